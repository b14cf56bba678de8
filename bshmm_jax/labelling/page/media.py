"""The pictures and sounds that a table's rows name."""

import mimetypes
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bshmm_jax.files.words import quoted

# Python's own table lacks these, and a system's may be absent or have other ideas.
_TYPES = mimetypes.MimeTypes()
for _suffix, _type in {
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".oga": "audio/ogg",
    ".ogg": "audio/ogg",
    ".weba": "audio/webm",
    ".webp": "image/webp",
}.items():
    _TYPES.add_type(_type, _suffix)


def media_type(path: Path) -> str:
    return _TYPES.types_map[True].get(path.suffix.lower(), "")


class Media:
    """The file that each place of the axis `names`, and its time in `seconds` if it has one."""

    def __init__(
        self, folder: Path, names: np.ndarray, seconds: Float[np.ndarray, " places"] | None
    ) -> None:
        self._folder, self._names, self._seconds = folder.resolve(), names, seconds
        self._run_starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1], True])

    def file(self, place: int) -> Path:
        """The picture or sound that a row names, if it lies in the data's folder or beneath."""
        if place >= len(self._names):
            raise ValueError("there is no such row")
        name = self._names[place].strip()
        path = Path(os.path.realpath(self._folder / name.replace("\\", "/")))
        if not path.is_relative_to(self._folder):
            raise ValueError(f"{quoted(name)} is outside the data's folder, so it is not shown.")
        if not media_type(path).startswith(("image/", "audio/")):
            raise ValueError(f"{quoted(name)} is neither a picture nor a sound.")
        if not os.path.isfile(path):
            raise ValueError(f"{quoted(name)} is not in the data's folder.")
        return path

    def describe(self, place: int) -> dict[str, Any] | None:
        if not (name := self._names[place].strip()):
            return None
        try:
            kind = media_type(self.file(place)).partition("/")[0]
        except ValueError as error:
            return {"name": name, "problem": str(error)}
        within = self._within(place) if kind == "audio" else None
        return {"name": name, "kind": kind, "within": within}

    def _within(self, place: int) -> dict[str, Any] | None:
        """Where a row lies among its neighbours that name the same sound, if any do."""
        run = np.searchsorted(self._run_starts, place, side="right")
        first, stop = self._run_starts[run - 1 : run + 1].tolist()
        if stop - first == 1:
            return None
        seconds = [np.nan] if self._seconds is None else self._seconds[[first, place, stop - 1]]
        return {
            "share": (place - first) / (stop - first),
            "seconds": list(map(float, seconds)) if np.isfinite(seconds).all() else None,
        }
