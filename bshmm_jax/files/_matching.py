"""Which rows of the data a label file means, allowing for what spreadsheets do to cells."""

import contextlib
import dataclasses
import functools
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from bshmm_jax.files._numbers import readings
from bshmm_jax.files.table import Table
from bshmm_jax.files.times import DAY, moment
from bshmm_jax.files.words import as_number, is_gap, listed, name_key, quoted, tidy, word_key
from bshmm_jax.files.writing import free_name

LABEL_FILE_VERSION = 3
_CHECKED_ROWS = 32
_CHECK = re.compile(r"v\d+ (.*) ([0-9a-f]{8})(?:\+(\d{1,9}))?", re.I | re.S)
_SERIAL_1970 = 25_569  # spreadsheets count days from 1899-12-30
# All that Excel keeps of a time with fractions of a second.
_MINUTES_AND_SECONDS = re.compile(r"(\d\d):(\d\d)[.,]\d")


def find_rows(
    table: Table, file: Table, answered: np.ndarray, label_column: str
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last position in `table` for each of the `answered` rows of `file`."""
    answers = dataclasses.replace(file, cells=file.cells[answered])
    shared = [name for name in shared_columns(table, file) if name_key(name) != label_column]
    row, end_row = free_name(table, "row"), free_name(table, "end_row")
    if row not in file and end_row not in file:
        if not len(answers):
            return np.empty(0, int), np.empty(0, int)
        first = _by_copy(table, file, answers, shared, answered)
        return first, first
    first = _by_number(table, answers, answers.column(row))
    _verify_checks(table, answers, first)
    # R and pandas number the rows afresh in an unnamed column when they save a file.
    _verify_cells(table, answers, [name for name in shared if name_key(name)], first)
    if end_row not in file:
        return first, first
    ends = answers.column(end_row)
    last = _by_number(table, answers, ends.mask(ends.map(is_gap).astype(bool), answers.column(row)))
    answers.refuse(end_row, last < first, f"is before {row!r}; an interval runs downwards")
    return first, last


def shared_columns(table: Table, file: Table) -> list[str]:
    """The columns that each file has once."""
    ours, theirs = (Counter(map(name_key, each.cells.columns)) for each in (table, file))
    return [n for n in table.cells.columns if ours[name_key(n)] == theirs[name_key(n)] == 1]


def row_keys(table: Table, file: Table, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row of both tables, equal where the rows agree in `columns`."""
    keys = np.zeros(len(table) + len(file), np.int64)
    for name in columns:
        codes, cells = pd.factorize(np.concatenate([table.column(name), file.column(name)]))
        words = pd.factorize(np.array([word_key(cell) for cell in cells], object))[0]
        keys = pd.factorize(keys * len(cells) + words[codes])[0]
    return keys[: len(table)], keys[len(table) :]


def _by_number(table: Table, file: Table, cells: pd.Series) -> np.ndarray:
    # A row number has no decimals, so any mark in it before three digits is a thousands mark.
    whole = cells.str.replace(r"[.,\s'](?=\d{3}\b)", "", regex=True)
    numbers = np.array([as_number(cell) for cell in whole], float)
    file.refuse(str(cells.name), np.isnan(numbers), "is not the number of a row of the data")
    positions = table.cells.index.get_indexer(pd.Index(numbers))
    for row, cell in cells[positions < 0].items():
        raise _mismatch(table, file, row, f"the data have no row {quoted(cell)}")
    return positions


def _by_copy(
    table: Table, file: Table, answers: Table, shared: Sequence[str], answered: np.ndarray
) -> np.ndarray:
    """Where the rows stand, if `file` is a copy of the data in order; else by their cells."""
    if not _may_be_a_copy(table, file, shared):
        return _by_cells(table, answers, shared)
    try:
        _verify_cells(table, file, shared, np.arange(len(file)))
    except ValueError:
        with contextlib.suppress(ValueError) if len(file) == len(table) else contextlib.ExitStack():
            return _by_cells(table, answers, shared)
        raise
    return np.flatnonzero(answered)


def _may_be_a_copy(table: Table, file: Table, shared: Sequence[str]) -> bool:
    """The data may have grown since it was copied, but a short excerpt could be from anywhere."""
    columns = [name for name in table.cells.columns if name_key(name) not in ("", "label")]
    if len(file) >= len(table) or not set(columns) <= set(shared):
        return len(file) == len(table)
    if 2 * len(file) > len(table):
        return True
    keys, _ = row_keys(table, file, shared)
    return keys[: len(file)].tobytes() not in keys[1:].tobytes()


def _by_cells(table: Table, file: Table, shared: Sequence[str]) -> np.ndarray:
    row = free_name(table, "row")
    if not shared:
        raise ValueError(
            f"{file.path} does not say which rows it labels; add a column {row!r}, columns "
            "'start' and 'end', or a column of the data that tells rows apart"
        )
    ours, theirs = row_keys(table, file, shared)
    matches = np.bincount(ours, minlength=theirs.max() + 1)[theirs]
    for at in np.flatnonzero(matches != 1).tolist():
        raise ValueError(
            f"{file.path}, row {file.cells.index[at]} matches {matches[at]} rows of "
            f"{table.path} in {listed(shared, 6)}; name the row in a column {row!r}"
        )
    return np.unique(ours, return_index=True)[1][theirs]


@functools.lru_cache(maxsize=4096)
def _coarse(cell: str) -> str:
    """A spelling that survives being saved with fewer digits."""
    if (number := as_number(cell)) is None:
        return "" if is_gap(cell) else word_key(cell)
    return f"{number + 0.0:.4g}"


def _checksum(cells: np.ndarray, first: int, last: int) -> str:
    text = "\n".join(map(_coarse, cells[max(0, first + 1 - _CHECKED_ROWS) : last + 1]))
    return f"{zlib.crc32(text.encode()):08x}"


def check_cells(table: Table, column: str, first: np.ndarray, last: np.ndarray) -> list[str]:
    """A fingerprint of the observations in and above each interval, since one row says little.

    It says how many more rows it covers, so that `end_row` may be edited.
    """
    cells = table.column(column).to_numpy()
    return [
        f"v{LABEL_FILE_VERSION} {column} {_checksum(cells, a, b)}" + f"+{b - a}" * (b > a)
        for a, b in zip(first.tolist(), last.tolist(), strict=True)
    ]


def version(table: Table, file: Table) -> int:
    """The newest version that a row of `file` is stamped with."""
    checks = list(file.column(name)) if (name := free_name(table, "check")) in file else []
    stamps = (re.match(r"\s*v(\d{1,9}) ", check, re.I) for check in checks)
    return max((int(stamp[1]) for stamp in stamps if stamp), default=1)


def _verify_checks(table: Table, file: Table, positions: np.ndarray) -> None:
    if (stamp := version(table, file)) > LABEL_FILE_VERSION:
        raise ValueError(
            f"{file.path} is a label file of version {stamp}, and this bshmm_jax reads up to "
            f"version {LABEL_FILE_VERSION}; upgrade bshmm_jax"
        )
    if (name := free_name(table, "check")) not in file:
        return
    cells_of = functools.cache(lambda column: table.column(column).to_numpy())
    for (row, check), position in zip(file.column(name).items(), positions, strict=True):
        if is_gap(check):  # a row added by hand
            continue
        if not (parts := _CHECK.fullmatch(tidy(check))):
            raise ValueError(f"{file.path}, row {row}: the check {quoted(check)} was edited")
        column, checksum, more = parts.groups("0")
        last = position + int(more)
        if column not in table or _checksum(cells_of(column), position, last) != checksum.lower():
            place = f"at or just above row {table.cells.index[position]} of the data"
            place += f", or in the {more} rows below" * bool(int(more))
            raise _mismatch(table, file, row, f"column {quoted(column)} has changed {place}")


def _verify_cells(table: Table, file: Table, columns: Sequence[str], positions: np.ndarray) -> None:
    """Refuses a copy of a cell of the data that says something else than the original."""
    for name in columns:
        copies, originals = file.column(name).to_numpy(), table.column(name).to_numpy()[positions]
        for at in map(int, np.flatnonzero(copies != originals)):
            if copies[at].strip() and not _same_cell(originals[at], copies[at]):
                cause = (
                    f"it has {quoted(copies[at])} in column {quoted(name)}, where row "
                    f"{table.cells.index[positions[at]]} of the data has {quoted(originals[at])}"
                )
                raise _mismatch(table, file, file.cells.index[at], cause)


def _mismatch(table: Table, file: Table, row: object, cause: str) -> ValueError:
    return ValueError(
        f"{file.path}, row {row} no longer matches {table.path}: {cause}. "
        "Undo the change, or use the data that these labels were made for"
    )


@functools.lru_cache(maxsize=4096)
def _same_cell(original: str, copy: str) -> bool:
    if word_key(original) == word_key(copy) or (is_gap(original) and is_gap(copy)):
        return True
    if pairs := list(itertools.product(readings(original), readings(copy))):
        return any(_same_when_rounded(*pair) for pair in pairs)
    if short := _MINUTES_AND_SECONDS.fullmatch(copy.strip()):
        seconds = 60 * int(short[1]) + int(short[2])
        return any((seconds - a // 1) % 3600 <= 1 for a in _seconds(original))
    # Spreadsheets respell dates, and save them without their seconds.
    tolerance = 1 if all(re.search(r"\d:\d\d:\d\d", cell) for cell in (original, copy)) else 60
    return any(abs(a - b) < tolerance for a in _seconds(original) for b in _seconds(copy))


def _same_when_rounded(a: Decimal, b: Decimal) -> bool:
    last_digit = max(int(number.as_tuple().exponent) for number in (a, b))
    return abs(a - b) <= max(Decimal(5).scaleb(last_digit - 1), abs(a).scaleb(-14))


def _seconds(cell: str) -> tuple[float, ...]:
    """Each moment that the cell may stand for."""
    if (days := as_number(cell)) is None:
        return moment(cell)[:2]
    return (DAY * (days if days < 1 else days - _SERIAL_1970),)
