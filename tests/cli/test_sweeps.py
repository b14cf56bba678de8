import shutil
from pathlib import Path

import pytest
import xarray as xr

from bshmm_jax.cli import main

PNG = b"\x89PNG"
SWEEP = Path(__file__).parents[1] / "fixtures" / "sweep_v1.nc"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SIZE = ["--length", "1e3", "--realizations", "8", "--seed", "3"]
FIGURE1 = ["figure1", "--J", "1", "--eps", "0.1, 0.02", *SIZE, "--out", "a/b"]


@pytest.mark.slow
def test_figure1_writes_its_files(capsys):
    assert main(FIGURE1) == 0
    printed = capsys.readouterr()
    assert Path("a/b/figure1.png").read_bytes().startswith(PNG)
    result = xr.load_dataset("a/b/figure1.nc")
    for name, dim in ("domain_fraction", "size"), ("gain", "spin"), ("error", "strategy"):
        assert result[name].dims == result[f"{name}_se"].dims == ("eps", dim)
    settings = {"J": 1, "length": 1000, "realizations": 8, "seed": 3, "format_version": 1}
    assert settings.items() <= result.attrs.items()
    assert result.attrs["device"] in printed.err
    row = printed.out.splitlines()[1].split()
    assert row[0] == "0.1"
    assert row[4] == f"{result['error'].sel(eps=0.1, strategy='map').item():.3%}"
    errors = result["error"].sel(eps=0.1)
    assert errors.sel(strategy="gain") < errors.sel(strategy="random")


@pytest.mark.slow
def test_figure1_is_the_study_of_that_name(capsys):
    assert main(FIGURE1) == 0
    # The study file is accepted as the same run, which it has recomputed in part to be sure.
    Path("mine.toml").write_text('study = "figure1"\ngrid.eps = [0.1, 0.02]\nsettings.J = 1')
    assert main(["sweep", "mine.toml", "--out", "a/b/figure1.nc", *SIZE]) == 0
    assert "already holds 16 realisations" in capsys.readouterr().err


def test_plot_draws_beside_the_result_or_where_it_is_told():
    shutil.copy(SWEEP, "toy.nc")
    assert main(["plot", "toy.nc"]) == 0
    assert Path("toy.png").read_bytes().startswith(PNG)
    assert main(["plot", "toy.nc", "--out", "new/toy.pdf"]) == 0
    assert Path("new/toy.pdf").read_bytes().startswith(b"%PDF")
    assert main(["plot", "toy.nc", "--out", "new/toy.pdf"]) == 0


def test_plot_replaces_another_kind_of_picture_only_by_force(capsys):
    shutil.copy(SWEEP, "toy.nc")
    Path("toy.svg").write_text("<svg>my drawing of bshmm's results, with Matplotlib</svg>")
    assert main(["plot", "toy.nc", "--out", "toy.svg"]) == 1
    assert "--force" in capsys.readouterr().err
    assert "my drawing" in Path("toy.svg").read_text()
    assert main(["plot", "toy.nc", "--out", "toy.svg", "--force"]) == 0
    assert "my drawing" not in Path("toy.svg").read_text()
    Path("toy.svg").write_text(Path("toy.svg").read_text() + "<!-- retouched -->")
    assert main(["plot", "toy.nc", "--out", "toy.svg"]) == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("figure1 --eps 0.1,0.6", "eps must be a number above 0 and below 0.5, not 0.6"),
        ("figure1 --eps low", "--eps must be numbers"),
        ("figure1 --eps ,", "eps is empty"),
        ("figure1 --J -1", "J must be a number above 0"),
        ("figure1 --J nan", "J must be a number above 0"),
        ("figure1 --length 0", "length must be a whole number"),
        ("figure1 --length 1e12", "length must be a whole number"),
        ("figure1 --realizations 0", "realizations must be a whole number"),
        ("figure1 --seed -1", "seed must be a whole number"),
        ("figure1 --out notes.txt", "cannot write notes.txt/figure1.nc: Not a directory"),
        ("sweep figure1 --out .", "is not a file"),
        ("sweep figure9 --out x.nc", "neither a file nor a built-in study"),
        ("sweep notes.txt --out x.nc", "not valid TOML"),
        ("plot absent.nc", "absent.nc: No such file"),
        ("plot notes.txt", "not a sweep's result"),
        ("plot toy.png", "would overwrite"),
        ("plot toy.png --out toy.doc", "must end in .png"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(capsys, command, cause):
    Path("notes.txt").write_text("my notes")
    shutil.copy(SWEEP, "toy.png")
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(path.name for path in Path().iterdir()) == ["notes.txt", "toy.png"]


def test_a_sweep_replaces_no_other_file(capsys):
    Path("notes.nc").write_text("my notes")
    assert main(["sweep", "figure1", "--length", "1e3", "--out", "notes.nc"]) == 1
    assert "not a sweep's result" in capsys.readouterr().err
    assert Path("notes.nc").read_text() == "my notes"
