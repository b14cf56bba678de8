"""Replacing a file whole or not at all, and keeping other writers out meanwhile."""

import contextlib
import errno
import glob
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

import filelock

# What `flock` answers on file systems that have no locks, as on some clusters.
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty draft that takes the place of `path` once it is complete and on disk.

    Nobody may read the draft who may not read the file that it replaces.
    """
    real = path.resolve()
    draft = real.with_name(f".partial-{secrets.token_hex(4)}.{real.name}")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            yield path
            return
        mode = _create(draft, like=real)
        yield draft
        _sync(draft, os.O_RDWR)
        _set_mode(draft, mode)
        draft.replace(real)
        with contextlib.suppress(OSError):  # not every system can sync a folder
            _sync(real.parent, os.O_RDONLY)
    except OSError as error:  # it names the draft, or no file at all
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _create(draft: Path, like: Path) -> int:
    """Makes a draft that its owner can write, and returns the mode that it is to end with."""
    draft.touch(0o600 if like.exists() else 0o666, exist_ok=False)
    old = (like if like.exists() else draft).stat()
    mode = stat.S_IMODE(old.st_mode)
    if draft.stat().st_gid != old.st_gid:
        try:
            os.chown(draft, -1, old.st_gid)
        except OSError:  # the rights of that group must not pass to another
            mode &= ~stat.S_IRWXG
    _set_mode(draft, mode | 0o600)
    return mode


def _set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(OSError):  # some shares have no modes
        path.chmod(mode)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path, *, timeout: float = 30) -> Iterator[None]:
    """Keeps out every other holder of this lock on `path`, under any of its names.

    The system drops the lock when its process dies. Where the file system has no locks, a marker
    file stands in for one.

    Raises:
        TimeoutError: Another still holds the lock after `timeout` seconds.
    """
    real = path.resolve()
    lock: filelock.BaseFileLock = filelock.FileLock(real.with_name(f".{real.name}.lock"))
    remedy = "wait for it, or choose another output"
    try:
        try:
            lock.acquire(timeout)
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            lock = filelock.SoftFileLock(real.with_name(f".{real.name}.held"))
            remedy += f"; if it was killed, delete {lock.lock_file}"
            lock.acquire(timeout)
    except filelock.Timeout:
        raise TimeoutError(f"another run is writing {path}; {remedy}") from None
    try:
        for left_by_a_killed_run in real.parent.glob(
            f".partial-{'?' * 8}.{glob.escape(real.name)}"
        ):
            with contextlib.suppress(OSError):
                left_by_a_killed_run.unlink()
        yield
    finally:
        lock.release()
