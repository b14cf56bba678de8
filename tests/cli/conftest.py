import pytest


@pytest.fixture(scope="session", autouse=True)
def cache_outside_the_home(tmp_path_factory):
    """Commands run as subprocesses share one compilation cache, in a temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
