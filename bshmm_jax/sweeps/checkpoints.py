"""When a sweep saves, what it records about itself, and whether a file may be resumed."""

import json
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bshmm_jax._version import VERSION
from bshmm_jax.kernels.random import GENERATOR
from bshmm_jax.sweeps import store
from bshmm_jax.sweeps.engine import describe_devices
from bshmm_jax.sweeps.layout import point_numbers
from bshmm_jax.sweeps.processes import is_writer, on_writer
from bshmm_jax.sweeps.tally import Tally

SECONDS_APART = 5.0
WORK_PER_SAVE = 30  # a large file is saved less often, to keep saving to about 3% of the time
_ORIGIN = ("device", "bshmm_jax_version", "jax_version", "jaxlib_version")


class Checkpoints:
    """Keeps a tally and its file in step. Without a file it only labels the dataset."""

    def __init__(
        self,
        file: store.ResultFile | None,
        tally: Tally,
        name: str,
        seed: int,
        realizations: int,
        settings: Mapping[str, Any],
        seconds_apart: float | None,
    ) -> None:
        self._file, self._tally, self._realizations = file, tally, realizations
        self._seconds_apart = seconds_apart
        self._due = time.monotonic() + (SECONDS_APART if seconds_apart is None else seconds_apart)
        self._saved = 0
        self._resumed_attributes: dict[Any, Any] = {}
        self.is_from_here = False  # whether the file was made on these devices, by these versions
        # All that must match for two runs' realisations to be pooled, keyed as a refusal names it.
        self._identity = {
            "study": name,
            "seed": seed,
            "generator": GENERATOR,
            "axes": list(tally.grid),
            **{f"axis {axis}": values.tolist() for axis, values in tally.grid.items()},
            **{f"setting {key}": value for key, value in settings.items()},
            "results": sorted(tally.results),
            "keep": sorted(key for key, result in tally.results.items() if result.is_kept),
            **{
                f"result {key}": [result.is_ratio, result.is_count, list(result.dims.items())]
                for key, result in tally.results.items()
            },
        }
        self._attributes = {
            **{key: value for key, value in settings.items() if _fits_netcdf(key, value)},
            "format": store.FORMAT,
            "format_version": store.FORMAT_VERSION,
            "study": name,
            "settings": json.dumps(settings),
            "seed": seed,
            "generator": GENERATOR,
            "device": describe_devices(),
            "bshmm_jax_version": VERSION,
            "jax_version": version("jax"),
            "jaxlib_version": version("jaxlib"),
        }

    def resume(self, content: bytes) -> None:
        """Fill the tally from a file's bytes, or refuse them."""
        if self._file is None or not content:
            return
        summary, state = store.read_checkpoint(content, self._file.path, self._identity)
        try:
            if (reached := int(state["count"].max())) > self._realizations:
                raise store.refusal(
                    self._file.path,
                    f"already holds {reached} realisations, "
                    f"more than the {self._realizations} wanted",
                )
            self._tally.restore(summary, state, self._stored_points(summary, self._file.path))
        except KeyError:
            raise store.refusal(
                self._file.path, "is damaged: part of its checkpoint is missing"
            ) from None
        self._saved = int(self._tally.count.sum())
        self.is_from_here = all(summary.attrs.get(key) == self._attributes[key] for key in _ORIGIN)
        if self._tally.count.min() == self._realizations:  # this run's device computes nothing
            self._resumed_attributes = summary.attrs

    def _stored_points(self, summary: xr.Dataset, path: Path) -> np.ndarray:
        """Where the file's points lie on this grid, which may have more values, in any order."""
        positions = {}
        for name, axis in self._tally.grid.items():
            stored = summary[name].values.tolist()
            known = {_rounded(value): place for place, value in enumerate(axis.tolist())}
            known |= {value: place for place, value in enumerate(axis.tolist())}
            positions[name] = [known.get(x, known.get(_rounded(x), -1)) for x in stored]
            if -1 in positions[name]:
                lost = stored[positions[name].index(-1)]
                raise store.refusal(path, f"holds {lost!r} on axis {name}, which this grid lacks")
        return point_numbers(self._tally.grid, positions)

    def dataset(self) -> xr.Dataset:
        everywhere = int(self._tally.count.min())
        return self._tally.summary().assign_attrs(
            self._attributes | self._resumed_attributes,
            realizations=everywhere,
            complete=int(everywhere == self._realizations),
        )

    def save_if_due(self) -> None:
        if self._file is not None:
            on_writer(lambda: self._write() if time.monotonic() >= self._due else None)

    def save(self) -> None:
        on_writer(self._write)

    def save_on_interrupt(self) -> str:
        """Save what can be saved, without waiting for other processes, and say how to go on."""
        if self._file is None:
            return "Nothing was saved; pass out= to make a sweep resumable."
        if is_writer() and self._tally.is_consistent:
            self._write()
        return f"Run the same command again to resume from {self._file.path}."

    def _write(self) -> None:
        done = int(self._tally.count.sum())
        if self._file is None or done == self._saved:
            return
        began = time.monotonic()
        self._file.replace(store.to_bytes(self.dataset(), self._tally.state(), self._identity))
        self._saved, now = done, time.monotonic()
        automatic = max(SECONDS_APART, WORK_PER_SAVE * (now - began))
        self._due = now + (automatic if self._seconds_apart is None else self._seconds_apart)


def _rounded(value: Any) -> Any:
    """A finer `linspace` repeats the values of a coarser one, but for their last bits."""
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _fits_netcdf(key: str, value: Any) -> bool:
    """Whether a setting can also be an attribute of its own, for convenience."""
    return not key.startswith("_") and (
        type(value) in (float, str) or (type(value) is int and abs(value) < 2**63)
    )
