"""Reading times: dates, times of day and numbers, with their units and offsets."""

import contextlib
import datetime
import enum
import functools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bshmm_jax.files._numbers import is_number
from bshmm_jax.files.words import is_gap, name_key, quoted, tidy

if TYPE_CHECKING:
    from bshmm_jax.files.table import Table

DAY = 86_400
_EPOCH = datetime.date(1970, 1, 1)
_MAX_LENGTH = 60
_TIME_NAMES = ("time", "timestamp", "datetime", "date", "elapsedtime", "elapsed", "seconds", "t")
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nanoseconds",
        1e-6: "us \N{GREEK SMALL LETTER MU}s usec microseconds",
        1e-3: "ms msec msecs millis millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        DAY: "d day days",
        math.nan: "frame frames sample samples epoch epochs tick ticks",
    }.items()
    for spelling in spellings.split()
}
_ZONE = r"(?:utc|gmt)(?: ?([+-])(\d\d?)(?::?(\d\d))?)?"
_ZONE_IN_NAME = re.compile(rf"(?<![a-z]){_ZONE}(?![a-z])", re.I)
_SUFFIX = re.compile(
    rf"\s*[(\[](.*)|(?:[\s_,/.-]+(?:in[\s_])?|(?-i:(?<=[a-z])(?=[A-Z])))"
    rf"({'|'.join(_UNITS)}|{_ZONE})\s*$",
    re.I,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:[\d:.]+")
_COMPACT = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:([0-2]\d)([0-5]\d)([0-5]\d)?)?"
)
_DAYS = re.compile(r"(\d{1,5}) days?,?")
_MINUTES_AND_SECONDS = re.compile(r"(\d{1,3}):([0-5]\d[.,]\d+)")
_TIME = re.compile(
    r"T?(?<!\d)(\d{1,3}):([0-5]\d)(?::(\d\d(?:[.,]\d+)?))?\s?(?:([ap])\.?m\.?)?\s?"
    r"(z|utc|gmt|([+-])(\d\d):?(\d\d)?)?",
    re.I,
)
_NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)", re.ASCII)
_NAMED_MONTH = re.compile(r"(?=.*\d\D+\d).*[a-z]{3}", re.I)


class Moment(NamedTuple):
    """Seconds on the wall clock since 1970, or since midnight if there is no date; else NaN."""

    month_first: float = math.nan
    day_first: float = math.nan
    utc_offset: float = math.nan
    has_date: bool = False


def moment(cell: str) -> Moment:
    if not (text := tidy(cell)) or len(text) > _MAX_LENGTH:
        return Moment()
    if short := _MINUTES_AND_SECONDS.fullmatch(text):
        text = f"{int(short[1]) // 60}:{int(short[1]) % 60:02}:{short[2]}"
    seconds, offset = 0.0, math.nan
    if time := _TIME.search(text):
        hours, minutes, second, half, zone, sign, zone_hours, zone_minutes = time.groups("")
        hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
        seconds = 3600 * hour + 60 * int(minutes) + float(second.replace(",", ".") or 0)
        if zone:
            offset = _offset(sign, zone_hours, zone_minutes)
        text = f"{text[: time.start()]} {text[time.end() :]}".strip(" ,")
    if days := _DAYS.fullmatch(text):  # as Python writes the time since a start
        seconds, text = seconds + DAY * int(days[1]), ""
    month_first, day_first = _midnights(text) if text else (0, 0)
    return Moment(month_first + seconds, day_first + seconds, offset, bool(text))


def _offset(sign: str, hours: str, minutes: str) -> float:
    return int(f"{sign}1") * (3600.0 * int(hours or 0) + 60 * int(minutes or 0))


@functools.lru_cache(maxsize=4096)
def _midnights(date: str) -> tuple[float, float]:
    date += "-01" * bool(re.fullmatch(r"\d{4}-\d\d", date))
    if numeric := _NUMERIC_DATE.fullmatch(date):
        a, b, c = map(int, numeric.groups())
        if len(numeric[1]) == 4:
            return _midnight(a, b, c), _midnight(a, b, c)
        year = c if len(numeric[3]) == 4 else 1969 + (c - 69) % 100
        return _midnight(year, a, b), _midnight(year, b, a)
    named = pd.to_datetime(date, errors="coerce") if _NAMED_MONTH.match(date) else pd.NaT
    seconds = math.nan if pd.isna(named) else _midnight(named.year, named.month, named.day)
    return seconds, seconds


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (datetime.date(year, month, day) - _EPOCH).days * DAY
    except ValueError:
        return math.nan


def split_name(name: str) -> tuple[str, str]:
    """A column's name, and the unit or zone that follows it."""
    if suffix := _SUFFIX.search(name := tidy(name)):
        return name[: suffix.start()], (suffix[1] or suffix[2] or "").rstrip(")]")
    return name, ""


def bare_name(name: str) -> str:
    """`name_key` without a unit or a zone: `Time (s)`, `time_ms` and `Time UTC` are `time`."""
    return name_key(split_name(name)[0])


def _unit(name: str, below: str) -> float | None:
    """The seconds in the unit that a column's name or its row of units gives."""
    bare, suffix = split_name(name)
    for text in suffix, below, bare * (bare.casefold() in _UNITS):
        for word in re.findall(r"[^\W\d_]+", tidy(text).casefold()):
            if word in _UNITS:
                return _UNITS[word]
    return None


class Kind(enum.StrEnum):
    NUMBERS = "numbers"
    TIMES_OF_DAY = "times of day"
    DATES = "dates"


class Clock(NamedTuple):
    """A column of times as written, with NaN for a gap: in seconds, unless they are numbers.

    Attributes:
        readings: With the month first and with the day first; None where that does not fit.
        utc_offset: In seconds, if the cells or the column's name give it.
        unit: The seconds in 1; None if that is not said, and NaN for frames and the like.
    """

    kind: Kind
    readings: tuple[np.ndarray | None, np.ndarray | None]
    utc_offset: np.ndarray | float | None = None
    unit: float | None = 1.0

    def distinct_readings(self) -> list[np.ndarray]:
        first, *others = (each for each in self.readings if each is not None)
        return [first, *(x for x in others if not np.array_equal(x, first, equal_nan=True))]


def time_columns(table: "Table", name: str | None) -> list[str]:
    """`name`, or the column with a usual name for times; or a pair of date and time of day."""
    usual = {bare_name(each): each for each in reversed(table.cells.columns)}
    names = [name] if name else [usual[key] for key in _TIME_NAMES if key in usual][:1]
    if names and bare_name(names[0]) == "date" and "time" in usual:
        dates_alone = ":" not in _first_cell(table, names[0]).removesuffix(" 00:00:00")
        if dates_alone and len(pair := time_columns(table, usual["time"])) == 2:
            return pair
    if names and "date" in usual:
        first = moment(_first_cell(table, names[0]))
        if not first.has_date and first.day_first >= 0:
            return [usual["date"], *names]
    return names


def _first_cell(table: "Table", name: str) -> str:
    return tidy(next((cell for cell in table.column(name) if not is_gap(cell)), ""))


def read_clock(table: "Table", names: Sequence[str]) -> Clock:
    """The times in a column, or in a column of dates and one of times of day."""
    cells = table.column(names[-1])
    name, below = str(cells.name), table.units.get(str(cells.name), "")
    if not (first := _first_cell(table, name)):
        raise ValueError(f"{table.path}: column {quoted(name)} holds no times")
    if all(map(_COMPACT.fullmatch, cells)):  # 202402010930
        cells = cells.map(_spelt_out)
    elif is_number(first):
        numbers = table.parse_numbers(name)
        unit = _unit(name, below) or _unit_since_1970(np.nanmin(numbers))
        return Clock(Kind.NUMBERS, (numbers, numbers), None, unit)
    zone = _ZONE_IN_NAME.search(f"{name} {below}")
    named_offset = _offset(*zone.groups("")) if zone else None
    if len(names) > 1:
        dates = table.column(names[0]).str.replace(_COMPACT, r"\1-\2-\3", regex=True)
        dates = dates.str.removesuffix(" 00:00:00")
        cells = (dates + " " + cells).mask(cells.map(is_gap).astype(bool), "")
    if (seconds := _iso_seconds(cells)) is not None:
        return Clock(Kind.DATES, (seconds, seconds), named_offset)
    codes, distinct = pd.factorize(cells.to_numpy())
    gaps = np.fromiter(map(is_gap, distinct), bool)
    *readings, offset, has_date = np.fromiter(map(moment, distinct), np.dtype((float, 4))).T
    unread = [(np.isnan(each) | (has_date != has_date[~gaps][0])) & ~gaps for each in readings]
    problem = "is not a time like the others; write times as 2024-02-01 09:30:00"
    table.refuse(name, min(unread, key=np.sum)[codes], problem)
    if (zoned := ~np.isnan(offset)).any() and named_offset is None:
        problem = "has no offset from UTC, as other times do; give one to all, or to none"
        table.refuse(name, (~zoned & ~gaps)[codes], problem)
    month_first, day_first = (
        None if bad.any() else each[codes] for each, bad in zip(readings, unread, strict=True)
    )
    return Clock(
        Kind.DATES if has_date[~gaps][0] else Kind.TIMES_OF_DAY,
        (month_first, day_first),
        np.where(zoned, offset, named_offset or 0)[codes] if zoned.any() else named_offset,
    )


def _spelt_out(compact: str) -> str:
    return "{}{}-{}-{} {}:{}:{}".format(*re.findall("..", compact.ljust(14, "0")))


def _unit_since_1970(number: float) -> float | None:
    """The unit in which `number` is a Unix time between 2001 and 2096, if there is one."""
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 < number * unit < 4e9), None)


def _iso_seconds(cells: pd.Series) -> np.ndarray | None:
    """The commonest spelling, which pandas reads many times as fast as `moment`."""
    if all(map(_ISO.fullmatch, cells)):
        with contextlib.suppress(ValueError):
            times = pd.to_datetime(cells, format="ISO8601", cache=False).to_numpy("datetime64[us]")
            return times.astype(np.int64) / 1e6
    return None
