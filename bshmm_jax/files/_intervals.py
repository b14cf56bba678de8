"""From labels with a start and an end time to runs of rows."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bshmm_jax.files._dates import DAY
from bshmm_jax.files._grid import as_utf8
from bshmm_jax.files._matching import row_keys, shared_columns
from bshmm_jax.files.table import Clock, Table, clock, refuse, time_columns
from bshmm_jax.files.words import bare_name, quoted

_STARTS = ("start", "starttime", "begin", "begintime", "from", "onset", "time")
_ENDS = ("end", "endtime", "stop", "stoptime", "to", "until")
AUDACITY_TRACK = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+-?\d[\d.,eE+-]*+\t-?\d[\d.,eE+-]*+(?:[\t\r\n]|$)"
)

Run = tuple[int, int, int]  # the label's row in its file, and a first and last position in the data


def audacity_track(path: Path, content: bytes) -> Table:
    """Lines of start, end and label. One that starts with a backslash is a range of frequencies."""
    rows = {
        number: [*line.split("\t", 2), "", ""][:3]
        for number, line in enumerate(as_utf8(path, content).decode().split("\n"), 1)
        if line.strip() and not line.startswith("\\")
    }
    names = ("start", "end", "label")
    cells = pd.DataFrame(list(rows.values()), list(rows), list(names), object)
    return Table(path, cells, "\t", "," if "," in cells["start"].str.cat() else ".", names)


def interval_columns(table: Table, file: Table) -> tuple[str, str] | None:
    """The start and end columns of a label file, unless they are copies of the data's."""
    names = {bare_name(name): name for name in file.cells.columns}
    start = next((names[key] for key in _STARTS if key in names), None)
    end = next((names[key] for key in _ENDS if key in names and names[key] not in table), None)
    return (start, end) if start and end else None


def runs_by_time(
    table: Table,
    file: Table,
    columns: tuple[str, str],
    time: str | None,
    rate: float | None,
    from_start: bool,
) -> list[Run]:
    """The rows in each interval, if all readings of the times that fit the data agree on them.

    `from_start` says that the file may count seconds from the first row, as Audacity does.
    """
    for name in columns:
        refuse(file, name, (file.column(name).str.strip() == "").to_numpy(), "is no time; give one")
    data = _data_clock(table, file, time, rate)
    starts, ends = (clock(file, [name]) for name in columns)
    if starts.kind != ends.kind:
        raise ValueError(f"{file.path} has {starts.kind} as starts, and {ends.kind} as ends")
    shared = [name for name in shared_columns(table, file) if bare_name(name) not in _STARTS]
    groups = row_keys(table, file, [name for name in shared if bare_name(name) != "label"])
    found: list[list[Run]] = []
    errors = []
    for times in _readings(file, data, starts, ends, from_start):
        try:
            runs = list(_runs(table, file, groups, *times))
        except ValueError as error:
            errors.append(error)
            continue
        if found and runs != found[0]:
            raise ValueError(
                f"{file.path}: times such as {quoted(file.column(columns[0]).iloc[0])} fit "
                f"{table.path} in more than one way; write dates in full, as 2024-02-01 09:30, or "
                "for seconds from the first row give --rate"
            )
        found.append(runs)
    if not found:
        raise errors[0]
    return found[0]


def _data_clock(table: Table, file: Table, time: str | None, rate: float | None) -> Clock:
    if rate is not None:
        if time is not None or not 0 < rate <= 1e6:
            raise ValueError("give either a time column, or a rate above 0 and up to 10^6 a second")
        return Clock("numbers", [np.round(np.arange(len(table)) / rate, 6)] * 2)
    if not (names := time_columns(table, time)):
        raise ValueError(
            f"{file.path} gives times, and {table.path} has no column 'time'; name its own with "
            "--time, give the rows a second with --rate, or label from 'row' to 'end_row'"
        )
    return clock(table, names)


def _readings(
    file: Table, data: Clock, starts: Clock, ends: Clock, from_start: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each way to put the data's times, the starts and the ends on one clock."""
    in_utc = all(each.utc_offset is not None for each in (data, starts, ends))
    ours, *theirs = (each.readings_in(in_utc) for each in (data, starts, ends))
    bounds = [(a, b) for a, b in zip(*theirs, strict=True) if a is not None and b is not None]
    if not bounds:
        raise ValueError(f"{file.path} has the day first in some dates, and the month in others")
    for times, (start, end) in itertools.product((t for t in ours if t is not None), bounds):
        origins, first = [0.0], np.nanmin(times)
        if from_start and abs(first) > 1.5 * (np.nanmax(times) - first) / max(len(times) - 1, 1):
            origins = [first, 0.0] if data.kind == "numbers" else [first]
        elif (starts.kind, data.kind) == ("times of day", "dates"):
            origins = list(np.unique(times[~np.isnan(times)] // DAY) * DAY)
            end = end + DAY * (end < start)
        elif starts.kind != data.kind and not from_start:
            raise ValueError(
                f"{file.path} gives times as {starts.kind}, and the data as {data.kind}; write "
                "them alike, or label from 'row' to 'end_row'"
            )
        for origin in origins:
            yield np.round(times - origin, 6) if origin else times, start, end


def _runs(
    table: Table,
    file: Table,
    groups: tuple[np.ndarray, np.ndarray],
    times: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> Iterator[Run]:
    """An interval includes its end, unless another starts there. An instant is the nearest row."""
    ours, theirs = groups
    timed = np.flatnonzero(~np.isnan(times))
    members = pd.Series(timed).groupby(ours[timed]).indices
    for group, lines in pd.Series(theirs).groupby(theirs).indices.items():
        positions = timed[members.get(group, [])]
        order = np.argsort(times[positions], kind="stable")
        ordered, taken = times[positions][order], set(starts[lines])
        for row, start, end in zip(
            file.cells.index[lines], starts[lines], ends[lines], strict=True
        ):
            if end < start:
                raise ValueError(f"{file.path}, row {row}: the interval ends before it starts")
            low = np.searchsorted(ordered, start)
            high = np.searchsorted(
                ordered, end, "left" if start < end and end in taken else "right"
            )
            if start == end and 0 < low == high < len(ordered):
                low -= start - ordered[low - 1] <= ordered[low] - start
                high = low + 1
            if not len(inside := np.sort(order[low:high])):
                raise ValueError(
                    f"{file.path}, row {row}: no row of {table.path} lies in this interval; "
                    "correct it, or delete it"
                )
            if inside[-1] - inside[0] >= len(inside):
                raise ValueError(
                    f"{file.path}, row {row}: these times occur in several parts of {table.path}; "
                    "add its column of sequences to the labels, or label from 'row' to 'end_row'"
                )
            rows = positions[inside]
            for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                yield row, run[0], run[-1]
