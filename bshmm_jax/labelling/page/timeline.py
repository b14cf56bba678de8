"""A session's recording along the page's one axis: sequence after sequence, from place 0."""

import functools
import math
import mimetypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files.times import time_columns
from bshmm_jax.files.words import quoted
from bshmm_jax.labelling.log import CANT_TELL
from bshmm_jax.labelling.page.decimation import extremes, shares
from bshmm_jax.labelling.session import Session

_MAX_BREAKS = 300  # more would hide the signal
_MAX_CELL = 1000


class Timeline:
    """What the front end draws and prints. `media` names the column of pictures or sounds."""

    def __init__(self, session: Session, media: str | None, time: str | None) -> None:
        self._session, self._table = session, session.table
        self.sites = session.recording.order
        self.places = np.zeros(len(session.recording), np.intp)
        self.places[self.sites] = np.arange(len(self.sites))
        self.breaks = np.cumsum(session.recording.lengths)[:-1]
        obs = np.asarray(session.recording.obs)[self.sites].reshape(len(self.sites), -1).T
        gaps = (obs == MISSING) & (obs.dtype.kind == "i")
        self._channels = np.where(gaps, np.nan, obs)
        self._media = self._table.column(media) if self._table and media else None
        self._names = [f"channel {i}" for i in range(len(obs))]
        self._symbols: Sequence[Sequence[str] | None] = [None] * len(obs)
        self.numbers, self.times = self.sites, None
        if table := self._table:
            named = session.recording
            self._names, self._symbols = list(named.columns), named.symbols or self._symbols
            self.numbers = table.cells.index.to_numpy()[self.sites]
            if clock := [table.column(name) for name in time_columns(table, time)]:
                self.times = functools.reduce(lambda a, b: a + " " + b, clock).to_numpy()[
                    self.sites
                ]

    def __len__(self) -> int:
        return len(self.sites)

    def channels(self) -> list[dict[str, Any]]:
        """Each channel's name, the names of its symbols, and the range of all but outliers."""
        described = []
        for values, name, words in zip(self._channels, self._names, self._symbols, strict=True):
            seen = values[np.isfinite(values)]
            usual = np.quantile(seen, [0.001, 0.999]).tolist() if len(seen) else [0, 0]
            described.append(
                {"name": name, "symbols": words, "range": [0, len(words) - 1] if words else usual}
            )
        return described

    def answers(self, places: Any = slice(None)) -> Int[np.ndarray, " places"]:
        """The state that each place was given, or CANT_TELL, or MISSING."""
        return self._session.log.answers[self.sites[places]]

    def labels(self) -> tuple[Int[np.ndarray, " labels"], Int[np.ndarray, " labels"]]:
        """The first and last place of each run of one answer within one sequence."""
        answers = self.answers()
        firsts = np.union1d(np.flatnonzero(np.diff(answers)) + 1, [0, *self.breaks])
        lasts = np.append(firsts[1:], len(self)) - 1
        given = answers[firsts] != MISSING
        return firsts[given], lasts[given]

    def view(self, start: int, stop: int, width: int, tick: int, blind: bool) -> dict[str, Any]:
        """The places from `start` to `stop` in buckets; if `blind`, without the model's opinion."""
        start -= start % width  # buckets that moved with the view would shimmer
        places, count = slice(start, stop), len(self._session.names)
        answers, estimate, sites = self.answers(places), self._session.view, self.sites[places]
        breaks = self.breaks[(self.breaks > start) & (self.breaks < stop)]
        ticks = range(start + (self._tick_offset(tick) - start) % tick, stop, tick)
        bounds = [extremes(values[places], width) for values in self._channels]
        view = {
            "start": start,
            "width": width,
            "channels": [{"low": _numbers(low), "high": _numbers(high)} for low, high in bounds],
            "labelled": (shares(answers, count, width) > 0).tolist(),
            "unknown": extremes((answers == CANT_TELL).view(np.int8), width)[1].tolist(),
            "breaks": breaks.tolist() if len(breaks) <= _MAX_BREAKS else [],
            "ticks": [(place, self.tick_text(place)) for place in ticks],
        }
        if not blind:
            doubt = extremes(1 - estimate.confidence[sites].astype(float), width)[1]
            view["decoded"] = shares(estimate.decoded[sites], count, width).tolist()
            view["doubt"] = _numbers(doubt.round(2))
        return view

    def tick_text(self, place: int) -> str:
        if self.times is None:
            return f"{self.numbers[place]:,}"
        return self.times[place][:40].strip().replace(" ", "\n", 1)

    def _tick_offset(self, tick: int) -> int:
        """Puts the ticks on round numbers or times, if some are."""
        middle = len(self) // 2
        candidates = range(middle, min(middle + tick, middle + 1000, len(self)))
        return min(candidates, key=lambda place: len(self.tick_text(place).rstrip("0:.,")))

    def time(self, first: int, last: int) -> str:
        if self.times is None:
            return ""
        return " to ".join(self.times[place] for place in dict.fromkeys([first, last]))

    def cells(self, place: int) -> list[tuple[str, str]]:
        if self._table is None:
            values = self._channels[:, place]
            return [(each, f"{x:.6g}") for each, x in zip(self._names, values, strict=True)]
        row = self._table.cells.iloc[self.sites[place]]
        return [(str(name), cell[:_MAX_CELL]) for name, cell in row.items()]

    def media(self, place: int) -> dict[str, str] | None:
        if self._media is None or not (name := self._media.iloc[self.sites[place]].strip()):
            return None
        try:
            return {"name": name, "kind": _media_kind(self.media_file(place))}
        except ValueError as error:
            return {"name": name, "problem": str(error)}

    def media_file(self, place: int) -> Path:
        """The picture or sound that a row names, if it lies in the data's folder or beneath."""
        if self._table is None or self._media is None or place >= len(self):
            raise ValueError("this row names no picture or sound")
        name = self._media.iloc[self.sites[place]].strip()
        folder = self._table.path.absolute().parent.resolve()
        path = Path(os.path.realpath(folder / name.replace("\\", "/")))
        if not path.is_relative_to(folder):
            raise ValueError(f"{quoted(name)} is outside the data's folder, so it is not shown.")
        if _media_kind(path) not in ("image", "audio"):
            raise ValueError(f"{quoted(name)} is neither a picture nor a sound.")
        if not os.path.isfile(path):
            raise ValueError(f"{quoted(name)} is not in the data's folder.")
        return path


def _media_kind(path: Path) -> str:
    return (mimetypes.guess_type(path)[0] or "").partition("/")[0]


def _numbers(values: Float[np.ndarray, " buckets"]) -> list[float | None]:
    """JSON has no NaN."""
    return [x if math.isfinite(x) else None for x in values.tolist()]
