import os
import subprocess
import sys

import pytest

from bshmm_jax import sweeps
from bshmm_jax.cli import main

BSHMM = [sys.executable, "-m", "bshmm_jax"]


def python(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("JAX_")}
    command = [sys.executable, "-c", f"from bshmm_jax.cli import main; import os, sys; {code}"]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


def test_help_imports_nothing_heavy():
    heavy = "{'jax', 'numpy', 'pandas', 'matplotlib', 'xarray'}"
    assert python(f"main(['--help']); print({heavy} & set(sys.modules))") == "set()"


def test_compiled_programs_go_to_the_cache_folder_unless_the_user_chose_one(tmp_path):
    code = "main(['plot', '--help']); print(os.environ['JAX_COMPILATION_CACHE_DIR'])"
    assert python(code, XDG_CACHE_HOME=str(tmp_path)) == str(tmp_path / "bshmm")
    assert python(code, JAX_COMPILATION_CACHE_DIR="mine") == "mine"


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*BSHMM, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["figur1"], "figure1"),
        (["figure1", "--lenght", "5"], "--length"),
        (["sweep", "x"], "--out"),
    ],
)
def test_a_usage_error_is_one_line(capsys, words, cause):
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_ctrl_c_passes_on_how_to_resume(monkeypatch, capsys):
    def interrupt(*_, **__):
        stop = KeyboardInterrupt()
        stop.add_note("Run it again.")
        raise stop

    monkeypatch.setattr(sweeps, "run_study", interrupt)
    assert main(["figure1"]) == 130
    assert capsys.readouterr().err == "bshmm: interrupted. Run it again.\n"
