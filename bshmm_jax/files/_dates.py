"""Dates and times of day, in each way that their spelling can be read."""

import datetime
import functools
import math
import re
from typing import NamedTuple

import pandas as pd

from bshmm_jax.files.words import tidy

DAY = 86_400
_EPOCH = datetime.date(1970, 1, 1)
_MAX_LENGTH = 60
_TIME = re.compile(
    r"T?(?<!\d)(\d\d?):([0-5]\d)(?::(\d\d(?:[.,]\d+)?))?\s?(?:([ap])\.?m\.?)?\s?"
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
    seconds, offset = 0.0, math.nan
    if time := _TIME.search(text):
        hours, minutes, second, half, zone, sign, zone_hours, zone_minutes = time.groups("")
        hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
        seconds = 3600 * hour + 60 * int(minutes) + float(second.replace(",", ".") or 0)
        if zone:
            offset = int(f"{sign}1") * (3600 * int(zone_hours or 0) + 60 * int(zone_minutes or 0))
        text = f"{text[: time.start()]} {text[time.end() :]}".strip(" ,")
    month_first, day_first = _midnights(text) if text else (0, 0)
    return Moment(month_first + seconds, day_first + seconds, offset, bool(text))


@functools.lru_cache(maxsize=4096)
def _midnights(date: str) -> tuple[float, float]:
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
