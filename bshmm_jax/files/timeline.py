"""The order of a table's rows in time, and where the recording breaks off."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bshmm_jax.files.sequences import Sequences
from bshmm_jax.files.table import Table
from bshmm_jax.files.times import DAY, Clock, Kind, moment, read_clock, time_columns
from bshmm_jax.files.words import as_number, counted, quoted

HOLE = 20  # usual steps
MAX_RATE = 1e6
_MOSTLY = 0.9
_SAMPLE = 1000  # rows
_LATE = 5  # usual steps by which a row may be logged late

Rows = Int[np.ndarray, " rows"]
Times = Float[np.ndarray, " rows"]


class Arrangement(NamedTuple):
    """Rows in the order of time, cut into unbroken pieces.

    Attributes:
        order: The rows, piece after piece.
        starts: Where in `order` each piece starts.
        times: Each row's time, counting on past midnight.
        step: The usual time from one row to the next; 0 if there is none.
        holes, restarts: The rows that start a piece after a hole, or as the clock is set back.
        moved: Whether any sequence had to be sorted.
    """

    order: Rows
    starts: Int[np.ndarray, " pieces"]
    times: Times
    step: float
    holes: Int[np.ndarray, " holes"]
    restarts: Int[np.ndarray, " restarts"]
    moved: bool

    def faults(self) -> int:
        return len(self.starts) + self.moved * len(self.order)


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """What `read_timeline` returns.

    Attributes:
        sequences: The unbroken stretches, each in the order of time.
        names: For each of them, its cell in the column of sequences, or "".
        sequence_column, columns: The columns that hold the sequences and the times.
        clock, arrangement: The times as written and as ordered; None if there are none.
        notes: What a person should be told of the order and the holes.
    """

    sequences: Sequences
    names: list[str]
    sequence_column: str | None = None
    columns: tuple[str, ...] = ()
    clock: Clock | None = None
    arrangement: Arrangement | None = None
    notes: tuple[str, ...] = ()

    @property
    def seconds(self) -> Times | None:
        """Each row's time on one even scale. Numbers without a unit count as seconds."""
        if self.clock is None or self.arrangement is None:
            return None
        return self.arrangement.times * np.nan_to_num(self.clock.unit or 1, nan=1)

    def parse(self, text: str) -> float:
        """A time typed as the column has it, or a time of day, on the scale of `seconds`."""
        if self.clock is None or (seconds := self.seconds) is None:
            raise ValueError("the data have no times; name their column with --time")
        if self.clock.kind == Kind.NUMBERS:
            if (number := as_number(text)) is None:
                raise ValueError(f"{quoted(text)} is not a number, as the times of the data are")
            return float(number * np.nan_to_num(self.clock.unit or 1, nan=1))
        typed = moment(text)
        if np.isnan(typed[:2]).all() or (typed.has_date and self.clock.kind != Kind.DATES):
            raise ValueError(f"{quoted(text)} is not a time like those of the data")
        has_offsets = self.clock.utc_offset is not None and not np.isnan(typed.utc_offset)
        offset = typed.utc_offset if has_offsets else self.clock.utc_offset
        wall = seconds + (0 if offset is None else offset)
        ahead = np.array(typed[:2])[:, None] - wall
        ahead = ahead if typed.has_date else (ahead + DAY / 2) % DAY - DAY / 2
        reading, row = np.unravel_index(np.nanargmin(np.abs(ahead)), ahead.shape)
        return float(seconds[row] + ahead[reading, row])


def read_timeline(
    table: Table,
    sequence: str | None = None,
    time: str | None = None,
    rate: float | None = None,
    observed: Sequence[str] = (),
) -> Timeline:
    r"""Puts the rows of each sequence in the order of time, and cuts it at holes.

    Args:
        table: The data.
        sequence: The column that tells sequences apart.
        time: The column of times. By default one with a usual name, if it reads as a clock.
        rate: Instead of `time`, the rows a second. Each sequence starts at 0.
        observed: Columns of readings, which are no clock by name alone, as a `T` might seem.

    Example:
        >>> import pathlib, tempfile
        >>> from bshmm_jax.files import read_table, read_timeline
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "log.csv")
        ...     _ = path.write_text("time,x\n2,a\n0,b\n1,c\n900,d\n901,e\n")
        ...     timeline = read_timeline(read_table(path), time="time")
        >>> timeline.sequences.one_batch().rows.tolist()
        [[1, 2, 0], [3, 4, -1]]
    """
    ids, names = sequence_ids(table, sequence)
    untimed = Timeline(Sequences(ids), names, sequence)
    columns = [] if rate is not None else time_columns(table, time)
    guessed = time is None and rate is None
    if guessed and (not columns or set(columns) & set(map(table.name_of, observed))):
        return untimed
    try:
        clock = data_clock(table, ids, time, rate)
    except ValueError:
        if guessed and not _mostly_a_clock(table, columns[-1], ids):
            return untimed
        raise
    if guessed and clock.kind == Kind.NUMBERS and not _ticks(clock.distinct_readings()[0], ids):
        return untimed
    best = min(arrangements(table, clock, ids), key=Arrangement.faults)
    pieces = np.empty(len(table), np.int32)
    pieces[best.order] = np.searchsorted(best.starts, np.arange(len(table)), "right") - 1
    return Timeline(
        Sequences(pieces, best.order),
        [names[each] for each in ids[best.order[best.starts]]],
        sequence,
        tuple(columns),
        clock,
        best,
        _notes(table, columns, best),
    )


def sequence_ids(table: Table, sequence: str | None) -> tuple[Rows, list[str]]:
    return table.sequence_ids(sequence) if sequence else (np.zeros(len(table), np.int32), [""])


def data_clock(table: Table, ids: Rows, time: str | None, rate: float | None) -> Clock:
    if rate is not None:
        if time is not None or not 0 < rate <= MAX_RATE:
            raise ValueError("give either a time column, or a rate above 0 and up to 10^6 a second")
        seconds = pd.Series(ids).groupby(ids).cumcount().to_numpy() / rate
        return Clock(Kind.NUMBERS, (seconds, seconds))
    if not (names := time_columns(table, time)):
        raise ValueError(
            f"{table.path} has no column 'time' to match times with; name its own with --time, "
            "give the rows a second with --rate, or label from 'row' to 'end_row'"
        )
    return read_clock(table, names)


def _mostly_a_clock(table: Table, column: str, ids: Rows) -> bool:
    """Whether a column that does not read as times is a clock with a slip, or something else."""
    cells = table.column(column).iloc[:_SAMPLE]
    numbers = np.array([as_number(cell) for cell in cells], float)
    if np.isfinite(numbers).mean() > _MOSTLY:
        return _ticks(numbers, ids[:_SAMPLE])
    return bool(np.isfinite([moment(cell)[:2] for cell in cells]).any(1).mean() > _MOSTLY)


def _ticks(times: Times, ids: Rows) -> bool:
    """Whether numbers behave as a clock does, and not as a temperature or a reaction time."""

    def steps(order: Rows) -> np.ndarray:
        within = np.diff(times[order])[np.diff(ids[order]) == 0]
        return within[~np.isnan(within)]

    if not len(given := steps(np.argsort(ids, kind="stable"))):
        return False
    if (given >= 0).all() or max((given > 0).mean(), (given < 0).mean()) > _MOSTLY:
        return True
    ordered = steps(np.lexsort((times, ids)))
    return bool(
        (ordered > 0).all() and (abs(ordered / np.median(ordered) - 1) < 0.2).mean() > _MOSTLY
    )


def arrangements(table: Table, clock: Clock, ids: Rows) -> list[Arrangement]:
    """One for each way to read the dates."""
    offset = 0 if clock.utc_offset is None else clock.utc_offset
    found, errors = [], []
    for times in clock.distinct_readings():
        try:
            found.append(_arrange(table, times - offset, ids, clock.kind == Kind.TIMES_OF_DAY))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _arrange(table: Table, times: Times, ids: Rows, daily: bool) -> Arrangement:
    order = np.argsort(ids, kind="stable")
    bounds = np.flatnonzero(np.diff(ids[order], prepend=-1, append=-1))
    owner = ids[order]
    # A row without a time stays beside its neighbour.
    known = pd.Series(times[order])
    known = known.groupby(owner).ffill().groupby(owner).bfill() if known.hasnans else known
    ordered, moved = known.to_numpy(copy=True), False
    going_back = (np.diff(ordered) < 0) & (np.diff(owner) == 0)
    for sequence in np.unique(owner[1:][going_back]):
        span = slice(bounds[sequence], bounds[sequence + 1])
        if daily:
            ordered[span] = _past_midnight(ordered[span])
        if (by_time := _sorting(table, order[span], ordered[span])) is not None:
            order[span], ordered[span], moved = order[span][by_time], ordered[span][by_time], True
    steps = np.where(np.diff(owner) == 0, np.diff(ordered), np.nan)
    forward = pd.Series(np.where(steps > 0, steps, np.nan))
    usual = forward.groupby(owner[1:]).quantile(0.5, "lower").reindex(owner[1:]).to_numpy()
    holes, restarts = (np.flatnonzero(each) + 1 for each in (steps > HOLE * usual, steps < 0))
    counted_on = np.empty_like(times)
    counted_on[order] = ordered
    return Arrangement(
        order,
        np.unique(np.concatenate([bounds[:-1], holes, restarts])),
        np.where(np.isnan(times), np.nan, counted_on),
        float(np.nan_to_num(forward.quantile(0.5, "lower"))),
        order[holes],
        order[restarts],
        moved,
    )


def _past_midnight(times: Times) -> Times:
    """Times of day that count on from one day to the next, unless they are in no order."""
    for direction in 1, -1:
        days = np.cumsum(direction * np.diff(times, prepend=times[0]) < -DAY / 2)
        counted_on = times + direction * DAY * days
        if (direction * np.diff(counted_on) >= 0).mean() > _MOSTLY:
            return counted_on
    return times


def _sorting(table: Table, rows: Rows, times: Times) -> Rows | None:
    """The order of one sequence's rows in time; None if its clock was set back, or starts again."""
    steps = np.diff(times)
    if not (steps < 0).any():
        return None
    if (steps <= 0).all():  # the newest first
        return np.arange(len(times))[::-1]
    by_time = np.argsort(times, kind="stable")
    runs = np.cumsum(np.r_[False, steps < 0])
    joins = np.diff(runs[by_time]) != 0
    if (steps >= 0).mean() >= _MOSTLY and (steps > 0).any():
        usual = np.median(steps[steps > 0])
        # Two runs over the same stretch of time would interleave, at half the step or less.
        overlap = (np.diff(times[by_time])[joins] < 0.6 * usual).mean() > 0.4
        return None if overlap and -steps.min() > _LATE * usual else by_time
    if (tied := joins & (np.diff(times[by_time]) == 0)).any():
        first, second = table.cells.index[rows[by_time[np.argmax(tied) :][:2]]]
        raise ValueError(
            f"{table.path} is out of time order, and rows {first} and {second} have the same time; "
            "sort the rows, name their recordings with --sequence, or keep this order with --rate"
        )
    return by_time


def _notes(table: Table, columns: list[str], arrangement: Arrangement) -> tuple[str, ...]:
    column = " and ".join(map(quoted, columns))
    notes = [f"the rows were put in the order of {column}"] * arrangement.moved
    for rows, what, where in (
        (arrangement.holes, "hole", f"of over {HOLE} usual steps in {column}"),
        (arrangement.restarts, "step", f"back in {column}"),
    ):
        if len(rows):
            notes.append(
                f"a new sequence starts after {counted(len(rows), what)} {where}, "
                f"first at row {table.cells.index[rows[0]]}"
            )
    return tuple(notes)
