import errno
import stat
import sys

import pytest

from bshmm_jax.files.atomic import locked, replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes and flock")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_draft_is_as_private_as_its_file_before_its_first_byte(save, mode):
    (path := save("old")).chmod(mode)
    with replacing(path) as draft:
        assert (draft.stat().st_size, draft.stat().st_mode & 0o077) == (0, mode & 0o077)
        draft.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize("code", [None, errno.ENOLCK, errno.ENOTSUP])
def test_a_lock_keeps_others_out_also_where_the_file_system_has_none(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks")

    if code:
        monkeypatch.setattr("fcntl.flock", flock)
    path = tmp_path / "labels[1].csv"
    (stale := tmp_path / ".partial-0123abcd.labels[1].csv").touch()
    for _ in range(2):
        with (
            locked(path),
            pytest.raises(TimeoutError, match="another run"),
            locked(path, timeout=0),
        ):
            pass
    assert not stale.exists()
