"""Labels that give times: their columns, and each way to read them against the data's clock."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bshmm_jax.files._exports import RECORDINGS, TIERS
from bshmm_jax.files._interval_rows import Matcher, Reading, Run
from bshmm_jax.files._matching import row_keys, shared_columns
from bshmm_jax.files.table import Table
from bshmm_jax.files.timeline import Arrangement, arrangements, data_clock, sequence_ids
from bshmm_jax.files.times import DAY, Clock, Kind, bare_name, read_clock, time_columns
from bshmm_jax.files.words import Lookup, is_gap, listed, name_key, quoted, word_key

_STARTS = ("start", "starttime", "begin", "begintime", "from", "onset", "time", "timestamp")
_ENDS = ("end", "endtime", "stop", "stoptime", "to", "until", "offset", "finish")
_DURATIONS = ("duration", "dur", "length", "deltatime")


class Columns(NamedTuple):
    """The columns of a file of intervals. `end` holds their durations if `lasts`."""

    start: str
    end: str
    lasts: bool


class Placing(NamedTuple):
    """How intervals find their rows.

    Attributes:
        sequence, time, rate: As for `read_timeline`.
        elapsed: Whether the times may count from the first row, as in a media file.
    """

    sequence: str | None = None
    time: str | None = None
    rate: float | None = None
    elapsed: bool = False


def _named(table: Table, keys: tuple[str, ...]) -> str | None:
    names = {bare_name(name): name for name in table.cells.columns}
    return next((names[key] for key in keys if key in names), None)


def interval_columns(table: Table, file: Table) -> Columns | None:
    """The columns that make a label file one of intervals, unless they are copies of the data's."""
    start, end, duration = (_named(file, keys) for keys in (_STARTS, _ENDS, _DURATIONS))
    if not start or not (last := end or duration):
        return None
    if start in table and last in table:
        ours, theirs = row_keys(table, file, [start, last])
        if np.isin(theirs, ours).all() or all(name in file for name in table.cells.columns):
            return None
    return Columns(start, last, lasts=not end)


def instant_columns(table: Table, file: Table, sequence: str | None) -> Columns | None:
    """The column of a label file that gives times and copies no other cell of the data."""
    if not (time := _named(file, _STARTS)):
        return None
    own = {name_key(name) for name in (*time_columns(file, time), sequence or "", "", "label")}
    is_copy = any(name_key(name) not in own for name in shared_columns(table, file))
    return None if is_copy else Columns(time, time, lasts=False)


def runs_by_time(table: Table, file: Table, columns: Columns, placing: Placing) -> list[Run]:
    """The rows in each interval, if all readings of the times that fit the data agree on them."""
    for name in [columns.start] if columns.lasts else [columns.start, columns.end]:
        file.refuse(name, file.column(name).map(is_gap).to_numpy(bool), "is no time; give one")
    ids, names = sequence_ids(table, placing.sequence)
    time = placing.time
    if placing.rate is None and not time_columns(table, time):
        time = _named(table, _STARTS)
    data = data_clock(table, ids, time, placing.rate)
    owners = _owners(table, file, names, placing.sequence, data)
    # Rows that have an end of their own lie in an interval only if they start before its end.
    open_ended = columns.lasts or bool(_named(table, _STARTS[:4]) and _named(table, _ENDS[:4]))
    found: list[list[Run]] = []
    errors = []
    for arrangement in arrangements(table, data, ids):
        for reading in _readings(file, columns, data, arrangement, placing.elapsed):
            try:
                runs: list[Run] = []
                for owner in np.unique(owners):
                    lines = np.flatnonzero(owners == owner)
                    rows = ~np.isnan(reading.times) & ((ids == owner) | (owner == -1))
                    matcher = Matcher(table, file, lines, arrangement, reading, rows)
                    runs += matcher.runs(open_ended)
            except ValueError as error:
                errors.append(error)
                continue
            if found and runs != found[0]:
                raise ValueError(
                    f"{file.path}: times such as {quoted(file.column(columns.start).iloc[0])} fit "
                    f"{table.path} in more than one way; write dates in full, as 2024-02-01 09:30, "
                    "name the units, as 'time (ms)', or for seconds from the first row give --rate"
                )
            found.append(runs)
    if not found:
        raise errors[0]
    return found[0]


def _owners(
    table: Table, file: Table, names: list[str], sequence: str | None, data: Clock
) -> np.ndarray:
    """The sequence of each interval, or -1 where the file does not say."""
    owners, find = np.full(len(file), -1), Lookup(names)
    if sequence and sequence in file:
        owners = file.symbols(sequence, names).clip(-1)
    elif sequence:
        for name in (name for name in (*RECORDINGS, *TIERS) if name in file):
            if None not in (found := [find(cell) for cell in file.column(name)]):
                owners = np.array(found)
                break
    elif (times := pd.Series(data.distinct_readings()[0]).dropna()).duplicated().any():
        for name in filter(name_key, shared_columns(table, file)):
            cells = table.column(name).to_numpy()[times.index]
            if times.groupby(cells).diff().ne(0).all() and 1 < len(set(cells)) < len(times) / 2:
                raise ValueError(
                    f"{table.path} has each time once for each {quoted(name)}, which {file.path} "
                    "also has; name it with --sequence"
                )
    for name in (name for name in RECORDINGS if name in file and name not in table):
        if (file.column(name).map(word_key).groupby(owners).nunique() > 1).any():
            raise ValueError(
                f"{file.path} holds more than one {quoted(name)}: "
                f"{listed(list(file.column(name).unique()), 4)}; keep one, or name the data's "
                "column of these with --sequence"
            )
    return owners


def _readings(
    file: Table, columns: Columns, data: Clock, arrangement: Arrangement, elapsed: bool
) -> Iterator[Reading]:
    """Each way to put the data's times and the intervals on one scale."""
    starts = read_clock(file, time_columns(file, columns.start))
    times, step = arrangement.times, arrangement.step
    if starts.kind == Kind.NUMBERS:
        yield from _numeric_readings(file, columns, starts, data, arrangement, elapsed)
        return
    if data.kind == Kind.NUMBERS or (starts.kind, data.kind) == (Kind.DATES, Kind.TIMES_OF_DAY):
        raise _unlike(file, starts, data)
    if starts.utc_offset is None and data.utc_offset is not None:
        times = times + data.utc_offset  # the labels were read off the data's own clock
    elif starts.utc_offset is not None and data.utc_offset is None:
        raise ValueError(
            f"{file.path} gives a time zone, and the data do not; name theirs in the header, as "
            "'time (UTC+01:00)', or write the labels on the data's clock, without an offset"
        )
    raw = data.distinct_readings()[0]
    any_day = starts.kind == Kind.TIMES_OF_DAY and (data.kind == Kind.DATES or np.nanmax(raw) < DAY)
    for start, end in _bounds(file, columns, starts):
        yield Reading(times, start, end, step, any_day=bool(any_day))


def _unlike(file: Table, starts: Clock, data: Clock) -> ValueError:
    return ValueError(
        f"{file.path} gives times as {starts.kind}, and the data as {data.kind}; write them alike, "
        "count from the first row in columns 'start (s)' and 'end (s)', or label from 'row' to "
        "'end_row'"
    )


def _numeric_readings(
    file: Table, columns: Columns, starts: Clock, data: Clock, rows: Arrangement, elapsed: bool
) -> Iterator[Reading]:
    ((start, end),) = _bounds(file, columns, starts)
    is_numbers = data.kind == Kind.NUMBERS
    if starts.unit is None and not is_numbers:
        raise _unlike(file, starts, data)
    if starts.unit is None or (is_numbers and np.isnan([starts.unit, data.unit or 0]).all()):
        scales = [1.0]
    elif np.isnan([starts.unit, data.unit or 0]).any():
        raise ValueError(
            f"{file.path} and the data count time in different units, one of them frames or "
            "samples; write both in seconds, or give the rows a second with --rate"
        )
    elif data.unit is None:  # the data are in seconds or, if this is no export, as the labels are
        scales = [1 / starts.unit, *[1.0] * (not elapsed and starts.unit != 1)]
    else:
        scales = [data.unit / starts.unit]
    far_from_zero = abs(np.nanmin(rows.times)) > 1.5 * rows.step
    origins = [True] if not is_numbers else [True, False] if elapsed and far_from_zero else [False]
    wall_clock = data.kind == Kind.DATES and data.utc_offset is None and starts.unit == 1
    for scale, from_first_row in itertools.product(scales, origins):
        times, step = rows.times * scale, rows.step * scale
        yield Reading(times, start, end, step, from_first_row, wall_clock=wall_clock)


def _bounds(file: Table, columns: Columns, starts: Clock) -> list[tuple[np.ndarray, np.ndarray]]:
    """The starts and ends, in the unit of the starts and in UTC if they have offsets."""
    offset = 0 if starts.utc_offset is None else starts.utc_offset
    if columns.lasts:
        lengths = _durations(file, columns.end, starts)
        return [(each - offset, each - offset + lengths) for each in starts.distinct_readings()]
    ends = read_clock(file, time_columns(file, columns.end))
    if starts.kind != ends.kind or (starts.utc_offset is None) != (ends.utc_offset is None):
        raise ValueError(
            f"{file.path} writes its starts and its ends differently; write them alike"
        )
    scale, end_offset = _ratio(ends, starts), 0 if ends.utc_offset is None else ends.utc_offset
    pairs = zip(starts.readings, ends.readings, strict=True)
    bounds = [
        (a - offset, b * scale - end_offset) for a, b in pairs if a is not None and b is not None
    ]
    if not bounds:
        raise ValueError(f"{file.path} has the day first in some dates, and the month in others")
    if starts.kind == Kind.DATES and len(time_columns(file, columns.end)) > 1:  # one date for both
        return [(start, end + DAY * (start - end > DAY / 2)) for start, end in bounds]
    return bounds[:1] if starts.kind == Kind.NUMBERS else bounds


def _ratio(clock: Clock, to: Clock) -> float:
    """A start without a unit is in seconds if its end or duration has one."""
    return float(np.nan_to_num(clock.unit / (to.unit or 1), nan=1)) if clock.unit else 1.0


def _durations(file: Table, name: str, starts: Clock) -> np.ndarray:
    if file.column(name).map(is_gap).all():
        return np.zeros(len(file))
    clock = read_clock(file, [name])
    if clock.kind == Kind.DATES or (clock.unit is None and starts.kind != Kind.NUMBERS):
        raise ValueError(
            f"{file.path}: column {quoted(name)} has no unit; call it 'duration (s)' or the like"
        )
    return np.nan_to_num(clock.distinct_readings()[0]) * _ratio(clock, starts)
