import io
import shlex
from pathlib import Path

import pytest

from bshmm_jax.cli import main
from tests.cli.tables import LOG, MODEL


@pytest.fixture(scope="session", autouse=True)
def cache_outside_the_home(tmp_path_factory):
    """Commands run as subprocesses share one compilation cache, in a temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def bshmm(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with the log and its model, and returns (stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(LOG)
    Path("model.json").write_text(MODEL)

    def run(command, *, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        returned, printed = main(shlex.split(command)), capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run
