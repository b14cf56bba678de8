"""Which rows lie in which interval, once the times of both are on one scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bshmm_jax.files.table import Table
from bshmm_jax.files.timeline import HOLE, Arrangement
from bshmm_jax.files.times import DAY

_HOUR = 3600

Run = tuple[int, int, int]  # an interval's position in its file, and its first and last in the data


class Reading(NamedTuple):
    """The rows' times and the intervals on one scale."""

    times: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    step: float
    from_first_row: bool = False
    any_day: bool = False  # the intervals are times of day
    wall_clock: bool = False  # the rows' times do not show changes of the clocks


class Matcher:
    """The intervals at `lines` of a file, against the rows that they may label."""

    def __init__(
        self,
        table: Table,
        file: Table,
        lines: np.ndarray,
        arrangement: Arrangement,
        reading: Reading,
        rows: np.ndarray,
    ) -> None:
        self._table, self._file, self._lines = table, file, lines
        order = arrangement.order[rows[arrangement.order]]
        self._refuse(np.array([not len(order)]), f"its sequence has no times in {table.path}")
        self._rows = order[np.argsort(reading.times[order], kind="stable")]
        self._times = reading.times[self._rows]
        self._step = reading.step
        origin = self._times[0] if reading.from_first_row else 0
        self._starts, self._ends = reading.starts[lines] + origin, reading.ends[lines] + origin
        rounding = max(1e-6, 1e-4 * self._step, 4 * np.spacing(np.abs(self._times).max()))
        self._rounding = min(rounding, self._step / 4 or rounding)
        if reading.any_day:
            self._choose_days()
        self._refuse(self._ends < self._starts, "the interval ends before it starts")
        if reading.wall_clock:
            self._refuse_changed_clocks(reading.times[order])
        self._refuse_repeated_times(np.where(rows, reading.times, np.nan), arrangement)

    def _refuse(self, where: np.ndarray, problem: str) -> None:
        if where.any():
            row = self._file.cells.index[self._lines[np.argmax(where)]]
            raise ValueError(f"{self._file.path}, row {row}: {problem}")

    def _choose_days(self) -> None:
        """Moves each interval between times of day to the one day on which it has rows."""
        times, starts = self._times, self._starts
        ends = self._ends + DAY * (self._ends < starts)
        days = np.unique(times // DAY)
        shifts = DAY * np.union1d(days - 1, days)
        chosen, fits = np.full(len(starts), days[0] * DAY), np.zeros(len(starts), int)
        for shift in shifts:
            low = np.searchsorted(times, starts + shift - self._step / 2)
            has_rows = np.searchsorted(times, ends + shift + self._step / 2) > low
            chosen[has_rows], fits = shift, fits + has_rows
        # Over half a day that runs off the data is likelier a slip than a night.
        slip = (self._ends < starts) & (ends - starts > DAY / 2)
        slip &= (ends + chosen > times[-1] + self._step) | (starts + chosen < times[0] - self._step)
        self._refuse(slip, "the interval ends before it starts")
        self._refuse(fits > 1, "the data have these times on several days; add the dates")
        self._starts, self._ends = starts + chosen, ends + chosen

    def _refuse_changed_clocks(self, times: np.ndarray) -> None:
        """Seconds from the first row are out by an hour after an unmarked change of the clocks."""
        jumps = np.abs(np.abs(np.diff(times) - self._step) - _HOUR) <= min(self._step, _HOUR) / 2
        before = pd.to_datetime(times[:-1][jumps], unit="s")
        likely = (
            (before.day_of_week == 6) & (before.hour < 4) & before.month.isin([3, 4, 9, 10, 11])
        )
        for change in times[:-1][jumps][likely][:1]:
            problem = "the clocks seem to change before this ends; give the data's times offsets"
            self._refuse(self._ends > change + self._step, f"{problem}, or use --rate")

    def _refuse_repeated_times(self, times: np.ndarray, arrangement: Arrangement) -> None:
        first, last = (
            extreme.reduceat(times[arrangement.order], arrangement.starts)
            for extreme in (np.fmin, np.fmax)
        )
        by_start = np.argsort(first)[: np.isfinite(first).sum()]
        first, last = first[by_start], last[by_start]
        low, high = first[1:], np.minimum(last[1:], np.maximum.accumulate(last)[:-1])
        low, high = low[low <= high], high[low <= high]
        reach = np.r_[-np.inf, np.maximum.accumulate(high)]
        self._refuse(
            reach[np.searchsorted(low, self._ends, "right")] >= self._starts,
            f"these times occur in several parts of {self._table.path}; give both files a column "
            "of sequences and name it with --sequence, or label from 'row' to 'end_row'",
        )

    def _meeting(self) -> np.ndarray:
        """For each interval, the start of the one that it meets up to rounding, or NaN."""
        starts, ends = self._starts, self._ends
        digits = (d for d in range(2, 7) if np.allclose(ends.round(d), ends, 0, self._rounding))
        coarse = np.allclose(ends.round(1), ends, 0, self._rounding)
        slack = max(self._step / 2, 0 if coarse else 1.01 * 10.0 ** -next(digits, 9))
        ordered = np.sort(starts)
        met = ordered[np.searchsorted(ordered, ends + self._rounding, "right") - 1]
        return np.where((met > starts) & (ends - met <= slack), met, np.nan)

    def runs(self, open_ended: bool) -> Iterator[Run]:
        """An interval includes its end, unless another starts there."""
        times, starts, met = self._times, self._starts, self._meeting()
        is_open = ~np.isnan(met) | (open_ended & (self._ends > starts))
        ends = np.fmin(met, self._ends) + np.where(is_open, -self._rounding, self._rounding)
        low, high = np.searchsorted(times, starts - self._rounding), np.searchsorted(times, ends)
        self._place_between_rows(low, high)
        for line, first, stop in zip(self._lines.tolist(), low, high, strict=True):
            rows = np.sort(self._rows[first:stop])
            for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else ():
                yield line, int(run[0]), int(run[-1])

    def _place_between_rows(self, low: np.ndarray, high: np.ndarray) -> None:
        """Gives an interval that holds no row the nearest, unless another has a better claim."""
        times, empty = self._times, low >= high
        middle = (self._starts + self._ends) / 2
        before, after = (low - 1).clip(0), low.clip(max=len(times) - 1)
        nearest = np.where(middle - times[before] <= times[after] - middle, before, after)
        distance = np.abs(times[nearest] - middle)
        unbroken = (before < after) & (times[after] - times[before] <= HOLE * self._step)
        self._refuse(
            empty & ~unbroken & (distance > self._step),
            f"no row of {self._table.path} lies in this interval; correct it, or delete it",
        )
        opened, closed = (np.bincount(x[~empty], minlength=len(times) + 1) for x in (low, high))
        taken = np.cumsum(opened - closed) > 0
        for line in np.flatnonzero(empty)[np.argsort(distance[empty], kind="stable")]:
            row = nearest[line]
            if not taken[row] or self._starts[line] == self._ends[line]:
                low[line], high[line], taken[row] = row, row + 1, True
