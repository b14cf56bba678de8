"""A session's recording along the page's one axis: sequence after sequence, from place 0."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.log import CANT_TELL
from bshmm_jax.labelling.page.decimation import extremes, shares
from bshmm_jax.labelling.page.media import Media
from bshmm_jax.labelling.session import Session

_MAX_BREAKS = 300  # more would hide the signal
_MAX_CELL = 1000


class Axis:
    """What the front end draws and prints. `media` names the column of pictures or sounds.

    Attributes:
        sites, places: the site at each place, and the place of each site.
        edges: where each sequence starts, and where the last one stops.
        numbers, times, seconds: each place's row, and its time as written and as a number.
    """

    def __init__(self, session: Session, media: str | None) -> None:
        recording = session.recording
        self._session, self._table = session, session.table
        self.sites = recording.order
        self.places = np.zeros(len(recording), np.intp)
        self.places[self.sites] = np.arange(len(self.sites))
        self.edges = np.unique([0, *np.cumsum(recording.lengths)])
        obs = np.asarray(recording.obs)[self.sites].reshape(len(self.sites), -1).T
        self._channels = np.where((obs == MISSING) & (obs.dtype.kind == "i"), np.nan, obs)
        self._names = [f"channel {i}" for i in range(len(obs))]
        self._symbols: Sequence[Sequence[str] | None] = [None] * len(obs)
        self.sequence_word = "sequence"
        self.sequence_names = list(map(str, np.flatnonzero(recording.lengths)))
        self.numbers = self.sites
        self.times: Any = None
        self.seconds: Any = None
        self.media: Media | None = None
        if self._table:
            self._read_table(media)

    def _read_table(self, media: str | None) -> None:
        table, recording = self._table, self._session.recording

        def column(name: str) -> np.ndarray:
            return table.column(name).to_numpy()[self.sites]

        self._names, self._symbols = list(recording.columns), recording.symbols or self._symbols
        self.numbers = table.cells.index.to_numpy()[self.sites]
        timeline = recording.timeline
        self.sequence_names = list(map(str, range(1, len(self.edges))))
        if timeline.sequence_column:
            self.sequence_word = timeline.sequence_column
            self.sequence_names = timeline.names
        if timeline.columns:
            self.times = functools.reduce(lambda a, b: a + " " + b, map(column, timeline.columns))
        if timeline.seconds is not None:
            self.seconds = timeline.seconds[self.sites]
        if media:
            self.media = Media(table.path.absolute().parent, column(media), self.seconds)

    def __len__(self) -> int:
        return len(self.sites)

    def sequence_at(self, places: Any) -> Any:
        return np.searchsorted(self.edges, places, side="right") - 1

    def sequence_title(self, place: int) -> str:
        if len(self.sequence_names) == 1:
            return ""
        return f"{self.sequence_word} {self.sequence_names[self.sequence_at(place)]}"

    def seconds_of(self, time: str) -> float:
        return self._session.recording.timeline.parse(time)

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

    def answer_name(self, answer: int) -> str:
        return "can't tell" if answer == CANT_TELL else self._session.names[answer]

    def doubt(self, places: Any = slice(None)) -> Float[np.ndarray, " places"]:
        return 1 - self._session.view.confidence[self.sites[places]].astype(float)

    def labels(self) -> tuple[Int[np.ndarray, " labels"], Int[np.ndarray, " labels"]]:
        """The first and last place of each run of one answer within one sequence."""
        answers = self.answers()
        firsts = np.union1d(np.flatnonzero(np.diff(answers)) + 1, self.edges[:-1])
        lasts = np.append(firsts[1:], len(self)) - 1
        given = answers[firsts] != MISSING
        return firsts[given], lasts[given]

    def view(self, start: int, stop: int, width: int, tick: int, blind: bool) -> dict[str, Any]:
        """The places from `start` to `stop` in buckets; if `blind`, without the model's opinion."""
        start -= start % width  # buckets that moved with the view would shimmer
        places, count = slice(start, stop), len(self._session.names)
        answers = self.answers(places)
        breaks = self.edges[(self.edges > start) & (self.edges < stop)]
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
            decoded = self._session.view.decoded[self.sites[places]]
            view["decoded"] = shares(decoded, count, width).tolist()
            view["doubt"] = _numbers(extremes(self.doubt(places), width)[1].round(2))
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
        ends = list(dict.fromkeys([first, last]))
        if self.times is not None:
            return " to ".join(self.times[ends])
        return "" if self.seconds is None else " to ".join(f"{x:.9g}" for x in self.seconds[ends])

    def rows_text(self, first: int, last: int) -> str:
        rows = " to ".join(f"{self.numbers[place]:,}" for place in dict.fromkeys([first, last]))
        return f"row {rows}" if first == last else f"rows {rows}"

    def describe(self, first: int, last: int) -> dict[str, Any]:
        """What the page says of a selection."""
        answers = self.answers(slice(first, last + 1))
        agreed = answers[0] != MISSING and (answers == answers[0]).all()
        return {
            "first": int(self.numbers[first]),
            "last": int(self.numbers[last]),
            "sequence": self.sequence_title(first),
            "time": self.time(first, last),
            "label": self.answer_name(answers[0]) if agreed else None,
            "labelled": bool((answers != MISSING).any()),
            "cells": self._cells(first),
            "media": self.media and self.media.describe(first),
        }

    def _cells(self, place: int) -> list[tuple[str, str]]:
        if self._table is None:
            values = self._channels[:, place]
            return [(each, f"{x:.6g}") for each, x in zip(self._names, values, strict=True)]
        row = self._table.cells.iloc[self.sites[place]]
        return [(str(name), cell[:_MAX_CELL]) for name, cell in row.items()]


def _numbers(values: Float[np.ndarray, " buckets"]) -> list[float | None]:
    """JSON has no NaN."""
    return [x if math.isfinite(x) else None for x in values.tolist()]
