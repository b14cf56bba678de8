"""The result file, which is also the checkpoint: netCDF, locked, and only ever replaced whole."""

import contextlib
import errno
import io
import json
import os
import reprlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from bshmm_jax.files.atomic import locked, replacing

FORMAT = "bshmm-sweep"
FORMAT_VERSION = 1
STATE_GROUP = "checkpoint"
_ATTRIBUTES = ("format_version", "study", "settings", "realizations", "complete")


def read_result(path: str | os.PathLike[str]) -> xr.Dataset:
    """Load the means and standard errors that a sweep wrote, finished or not.

    Raises:
        ValueError: The file is not a sweep's result, or its format is newer than this package.
    """
    return _summary(Path(path).read_bytes(), path)


def _summary(content: bytes, path: str | os.PathLike[str]) -> xr.Dataset:
    summary = _load(content, path, group=None)
    if summary.attrs.get("format") != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not the result of a sweep")
    if (version := summary.attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this bshmm_jax reads up to "
            f"{FORMAT_VERSION}; upgrade bshmm_jax"
        )
    if missing := [name for name in _ATTRIBUTES if name not in summary.attrs]:
        raise ValueError(f"{path} is damaged: it lacks the attribute {missing[0]!r}")
    return summary


def _load(content: bytes, path: str | os.PathLike[str], group: str | None) -> xr.Dataset:
    try:
        return xr.load_dataset(io.BytesIO(content), engine="h5netcdf", group=group)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        problem = "holds no checkpoint" if group else "is not a sweep's result, or is damaged"
        raise ValueError(f"{path} {problem}; name another file") from error


def read_checkpoint(
    content: bytes, path: Path, identity: Mapping[str, Any]
) -> tuple[xr.Dataset, xr.Dataset]:
    """The summary and state in `content`, provided that they come from the run `identity`."""
    summary, state = _summary(content, path), _load(content, path, STATE_GROUP)
    stored, wanted = json.loads(state.attrs.get("identity", "{}")), json.loads(json.dumps(identity))
    for key in wanted | stored:
        if stored.get(key) != wanted.get(key) and not key.startswith("axis "):  # an axis may grow
            there, here = (reprlib.repr(run.get(key)) for run in (stored, wanted))
            raise refusal(path, f"comes from other settings ({key}: {there} there, {here} here)")
    return summary, state


def refusal(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} {reason}; choose another output, or delete it to start afresh")


def to_bytes(summary: xr.Dataset, state: xr.Dataset, identity: Mapping[str, Any]) -> bytes:
    # HDF5 only ever sees memory, so a full disk is an ordinary OSError from an ordinary write.
    buffer = io.BytesIO()
    summary.to_netcdf(buffer, engine="h5netcdf")
    state = state.assign_attrs(identity=json.dumps(identity))
    state.to_netcdf(buffer, engine="h5netcdf", mode="a", group=STATE_GROUP)
    return buffer.getvalue()


class ResultFile:
    """The output of one run. Only the run that has claimed it may write it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._held = Path(path), contextlib.ExitStack()

    def claim(self) -> bytes:
        """Lock the file, check that it can be written, and return what it holds so far."""
        if self.path.exists() and not self.path.is_file():
            raise ValueError(f"{self.path} is not a file; name one, such as results.nc")
        try:
            (folder := self.path.resolve().parent).mkdir(parents=True, exist_ok=True)
            self._held.enter_context(locked(self.path, timeout=0))
            tempfile.TemporaryFile(dir=folder).close()
        except TimeoutError as error:
            raise ValueError(str(error)) from None
        except OSError as error:
            code = errno.ENOTDIR if error.errno == errno.EEXIST else error.errno or errno.EIO
            raise OSError(code, f"cannot write {self.path}: {os.strerror(code)}") from error
        return self.path.read_bytes() if self.path.exists() else b""

    def replace(self, content: bytes) -> None:
        try:
            with replacing(self.path) as draft:
                draft.write_bytes(content)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write {self.path}: {error.strerror}. Its last checkpoint is unharmed; "
                "once it can be written, run the same command again to resume",
            ) from error

    def release(self) -> None:
        self._held.close()
