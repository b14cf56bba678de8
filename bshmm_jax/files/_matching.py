"""Whether a label file still describes its data, allowing for what spreadsheets do to cells."""

import functools
import itertools
import re
import warnings
import zlib
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd

from bshmm_jax.files._numbers import readings
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import as_number, is_gap, quoted, tidy, word_key

LABEL_FILE_VERSION = 1
_CHECKED_ROWS = 32
_CHECK = re.compile(r"v(\d+) (.*) ([0-9a-f]{8})", re.I | re.S)
_SERIAL_EPOCH = pd.Timestamp("1899-12-30")
_DATE_OR_TIME = re.compile(r"\d+[-/.]\w+[-/.]\d+|\d:\d\d|\d.*[a-z]{3}.*\d{4}", re.I)
# All that Excel keeps of a time with fractions of a second.
_MINUTES_AND_SECONDS = re.compile(r"(\d\d):(\d\d)[.,]\d")


@functools.lru_cache(maxsize=4096)
def _coarse(cell: str) -> str:
    """A spelling that survives being saved with fewer digits."""
    number = as_number(cell)
    if number is None:
        return "" if is_gap(cell) else word_key(cell)
    return f"{number + 0.0:.4g}"


def _checksum(cells: np.ndarray, position: int) -> str:
    recent = cells[max(0, position + 1 - _CHECKED_ROWS) : position + 1]
    text = "\n".join(map(_coarse, recent))
    return f"{zlib.crc32(text.encode()):08x}"


def check_cells(table: Table, column: str, positions: np.ndarray) -> list[str]:
    """A fingerprint of the observations up to each row, since a row of `0,1` says little."""
    cells = table.column(column).to_numpy()
    return [f"v{LABEL_FILE_VERSION} {column} {_checksum(cells, at)}" for at in positions]


def verify_checks(table: Table, labels: Table, checks: pd.Series, positions: np.ndarray) -> None:
    cells_of = functools.cache(lambda column: table.column(column).to_numpy())
    for (row, check), position in zip(checks.items(), positions, strict=True):
        version = re.match(r"\s*v(\d{1,9}) ", check, re.I)
        if version and int(version[1]) > LABEL_FILE_VERSION:
            raise ValueError(
                f"{labels.path} is a label file of version {version[1]}, and this bshmm_jax reads "
                f"version {LABEL_FILE_VERSION}; upgrade bshmm_jax"
            )
        if not (parts := _CHECK.fullmatch(tidy(check))):
            if is_gap(check):  # a row added by hand
                continue
            raise ValueError(f"{labels.path}, row {row}: the check {quoted(check)} was edited")
        _, column, checksum = parts.groups()
        if column not in table or _checksum(cells_of(column), position) != checksum.lower():
            raise mismatch(
                table,
                labels,
                row,
                f"column {quoted(column)} has changed at or just above row "
                f"{table.cells.index[position]} of the data",
            )


def verify_cells(table: Table, labels: Table, name: str, positions: np.ndarray) -> None:
    """Refuses a copy of the data's column `name` that says something else than the original."""
    copies, originals = labels.column(name).to_numpy(), table.column(name).to_numpy()[positions]
    for at in map(int, np.flatnonzero(copies != originals)):
        if copies[at].strip() and not _same_cell(originals[at], copies[at]):
            raise mismatch(
                table,
                labels,
                labels.cells.index[at],
                f"it has {quoted(copies[at])} in column {quoted(name)}, where row "
                f"{table.cells.index[positions[at]]} of the data has {quoted(originals[at])}",
            )


def mismatch(table: Table, labels: Table, row: object, cause: str) -> ValueError:
    return ValueError(
        f"{labels.path}, row {row} no longer matches {table.path}: {cause}. "
        "Undo the change, or use the data that these labels were made for"
    )


@functools.lru_cache(maxsize=4096)
def _same_cell(original: str, copy: str) -> bool:
    if word_key(original) == word_key(copy) or (is_gap(original) and is_gap(copy)):
        return True
    if pairs := list(itertools.product(readings(original), readings(copy))):
        return any(_same_when_rounded(*pair) for pair in pairs)
    if not (_DATE_OR_TIME.search(original) or _DATE_OR_TIME.search(copy)):
        return False
    if short := _MINUTES_AND_SECONDS.fullmatch(copy.strip()):
        seconds = 60 * int(short[1]) + int(short[2])
        return any((seconds - 60 * a.minute - a.second) % 3600 <= 1 for a in _moments(original))
    # Spreadsheets respell dates, and save them without their seconds.
    has_seconds = all(re.search(r"\d:\d\d:\d\d", cell) for cell in (original, copy))
    tolerance = pd.Timedelta(seconds=1 if has_seconds else 60)
    return any(abs(a - b) < tolerance for a in _moments(original) for b in _moments(copy))


def _same_when_rounded(a: Decimal, b: Decimal) -> bool:
    last_digit = max(int(number.as_tuple().exponent) for number in (a, b))
    return abs(a - b) <= max(Decimal(5).scaleb(last_digit - 1), abs(a).scaleb(-14))


def _moments(cell: str) -> Iterator[pd.Timestamp]:
    """Each moment that the cell may stand for."""
    if (days := as_number(cell)) is not None:
        if 0 <= days < 1e5:
            yield (pd.Timestamp.today().normalize() if days < 1 else _SERIAL_EPOCH) + pd.Timedelta(
                days=days
            )
        return
    for day_first in (False,) if re.match(r"\s*\d{4}", cell) else (False, True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            moment = pd.to_datetime(cell, dayfirst=day_first, errors="coerce")
        if not pd.isna(moment):
            yield moment.tz_localize(None)
