import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bshmm_jax import sweeps
from bshmm_jax.sweeps.study_file import load_study

STUDIES = Path(__file__).parents[2] / "bshmm_jax" / "studies"
HEAD = 'study = "figure1"\n'


def load(tmp_path, text, encoding="utf-8", **changes):
    path = tmp_path / "study.toml"
    path.write_bytes(text.encode(encoding))
    return load_study(path, changes)


@pytest.mark.parametrize("name", sweeps.study_names())
def test_a_study_has_its_defaults(name):
    run = load_study(name, {})
    assert run[1:] == load_study(STUDIES / name / "study.toml", {})[1:]
    assert run.study.name == name


def test_arguments_override_the_file_and_the_file_the_defaults(tmp_path):
    text = HEAD + "seed = 3\nrealizations = 9\n[grid]\neps = 0.1\n[settings]\nlength = 1e3\nJ = 1"
    run = load(tmp_path, text, seed=4, settings={"J": 2})
    assert (run.seed, run.realizations, run.grid) == (4, 9, {"eps": [0.1]})
    assert run.settings == load_study("figure1", {}).settings | {"J": 2.0, "length": 1000}
    assert [type(run.settings[key]) for key in ("J", "length")] == [float, int]


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ("{start = 0.01, stop = 0.04, count = 4}", [0.01, 0.02, 0.03, 0.04]),
        ('{start = 0.001, stop = 0.1, count = 3, spacing = "log"}', [0.001, 0.01, 0.1]),
    ],
)
def test_an_axis_may_be_a_range(tmp_path, entry, values):
    assert load(tmp_path, f"{HEAD}grid.eps = {entry}").grid == {"eps": values}


def test_values_may_be_spelt_as_people_and_numpy_do():
    plain = {"grid": {"eps": [0.25]}, "settings": {"strategies": ["gain"], "length": 1000}}
    other = {"grid": {"eps": np.array([0.25])}, "settings": {"strategies": "Gain", "length": 1e3}}
    assert load_study("figure1", other | {"seed": np.int64(0)}) == load_study("figure1", plain)


@pytest.mark.slow
def test_no_study_needs_matplotlib_until_it_is_drawn():
    program = (
        "import sys; from bshmm_jax.sweeps import study_file as f;"
        "[f.load_study(name, {}) for name in f.study_names()];"
        "sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=STUDIES.parents[1])


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = (STUDIES / "figure1" / "study.toml").read_text().replace("\n", "\r\n")
    assert load(tmp_path, text, "utf-8-sig") == load_study("figure1", {})
    with pytest.raises(ValueError, match="save the study file as UTF-8"):
        load(tmp_path, text, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the key study is missing"),
        ('study = "figure2"', "study must be one of .*figure1"),
        (HEAD + "realisations = 5", "unknown key realisations; did you mean realizations"),
        (HEAD + "[settings]\nlenght = 5", "unknown key settings.lenght; did you mean length"),
        (HEAD + "[settings]\nj = 1", "unknown key settings.j; did you mean J"),
        (HEAD + "length = 5", r"length belongs in \[settings\]"),
        (HEAD + "[grid]\nstrategies = ['map']", r"strategies belongs in \[settings\]"),
        (HEAD + "[grid]\neps = 0.1\nseed = 1", "seed belongs at the top"),
        (HEAD + "grid = 3", "grid must be a table"),
        (HEAD + "grid.eps = []", "grid.eps is empty"),
        (HEAD + "grid.eps = [0.1, 0.5]", "grid.eps must be a number above 0 and below 0.5"),
        (HEAD + "grid.eps = [nan]", "grid.eps must be a number"),
        (HEAD + 'grid.eps = ["low"]', "grid.eps must be a number"),
        (HEAD + "grid.eps = [0.1, 0.1]", "grid.eps repeats"),
        (HEAD + "grid.eps = {start = 0.1, stop = 0.2}", "grid.eps.count is missing"),
        (HEAD + "grid.eps = {start = 0.1, stop = 0.2, count = 0}", "grid.eps.count must be"),
        (HEAD + "grid.eps = {start = 0.1, stop = 0.2, step = 2}", "unknown key grid.eps.step"),
        (HEAD + 'grid.eps = {start = 0, stop = 0.2, count = 2, spacing = "log"}', "above 0"),
        (HEAD + "realizations = true", "realizations must be a whole number"),
        (HEAD + "seed = -1", "seed must be a whole number"),
        (HEAD + "settings.length = 10.5", "settings.length must be a whole number"),
        (HEAD + "settings.length = inf", "settings.length must be a whole number"),
        (HEAD + 'settings.strategies = ["best"]', "settings.strategies must be one of map, random"),
        (HEAD + "settings.J = 1,5", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"study\.toml: .*{message}"):
        load(tmp_path, text)
