"""A user's table: its cells as typed, and its columns as symbols, numbers or sequences."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._dates import moment
from bshmm_jax.files._grid import Grid, NoSuchColumnError, as_utf8, read_bytes, read_delimited
from bshmm_jax.files._numbers import decimal_mark, is_number, parse_numbers
from bshmm_jax.files.sequences import Sequences
from bshmm_jax.files.words import (
    SPREADSHEET_ERROR,
    Lookup,
    as_number,
    bare_name,
    is_gap,
    listed,
    name_key,
    quoted,
    tidy,
    vocabulary,
)

MAX_SYMBOLS = 100
_MAX_MAGNITUDE = 1e15  # sums of squares must fit float32
_TOTALS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_FOOTER_ROWS = 5
_TIME_NAMES = ("time", "timestamp", "datetime", "date", "seconds", "t")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `read_table` returns. Column names may be given in any letter case and spacing.

    Attributes:
        path: The file it came from.
        cells: Every cell as text, indexed by the row numbers that a spreadsheet shows.
        separator: The character between cells, or None for a workbook.
        decimal: "." or ",", or None where the file does not show which it uses.
        header: The header row, with the unnamed empty columns that `cells` leaves out.
    """

    path: Path
    cells: pd.DataFrame
    separator: str | None
    decimal: str | None
    header: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return (
            f"Table({self.path.name!r}, {len(self):,} rows: {listed(list(self.cells.columns), 8)})"
        )

    def __contains__(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.cells.columns)

    def column(self, name: str) -> pd.Series:
        """The cells of one column, as typed."""
        names = list(self.cells.columns)
        places = [i for i, each in enumerate(names) if each.strip() == name.strip()] or [
            i for i, each in enumerate(names) if name_key(each) == name_key(name)
        ]
        if not places:
            raise NoSuchColumnError(self.path, name, names)
        if len(places) > 1:
            raise ValueError(f"{self.path} has {len(places)} columns {quoted(name)}; rename one")
        return self.cells.iloc[:, places[0]]

    def words(self, name: str) -> tuple[str, ...]:
        """The distinct words of a column: numbers rising, off before on, then alphabetical."""
        codes, cells = self._distinct(name)
        # Spellings of a word are few, so a column far past the limit need not be sorted.
        words = vocabulary(cells[: 20 * MAX_SYMBOLS])
        if len(words) > MAX_SYMBOLS:
            raise ValueError(
                f"{self.path}: column {quoted(name)} is past the limit of {MAX_SYMBOLS} different "
                "symbols; if it holds measurements, use a Gaussian model"
            )
        for code, cell in enumerate(cells):
            if SPREADSHEET_ERROR.fullmatch(cell.strip()):
                refuse(self, name, codes == code, "is a spreadsheet error; empty the cell")
        return words

    def symbols(self, name: str, words: Sequence[str] | None = None) -> Int[np.ndarray, " rows"]:
        """Each cell's index in `words` (by default the column's own), or `MISSING` for a gap."""
        words = self.words(name) if words is None else words
        find = Lookup(words)
        codes, cells = self._distinct(name)
        indices = np.full(len(cells), MISSING, np.int32)
        for code, cell in enumerate(cells):
            if (index := find(cell)) is not None:
                indices[code] = index
            elif not is_gap(cell):
                problem = f"is not one of {listed(words, 12)}; correct it, or empty the cell"
                refuse(self, name, codes == code, problem)
        return indices[codes]

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        """A column as float64, with NaN for a gap. `1,234` is read only if the file shows how."""
        codes, cells = self._distinct(name)
        shown = decimal_mark(cells)
        decimal = shown or self.decimal
        # Another column's "15.03" may be a date, so it counts fully only if the separator agrees.
        if not shown and (self.separator, decimal) not in ((",", "."), (";", ",")):
            unclear = "[.]" if decimal == "," else ","
            unclear = "[.,]" if (self.separator, decimal) == (";", None) else unclear
            marked = pd.Series(cells).str.contains(unclear).to_numpy()
            marked = marked & np.fromiter(map(is_number, map(tidy, cells)), bool)
            problem = "has a decimal or a thousands mark; drop the mark, or add a fourth decimal"
            refuse(self, name, marked[codes], problem)
        values = parse_numbers(cells, decimal or ".")
        problem = f"is not a number like 12{decimal or '.'}5; correct it, or empty the cell"
        refuse(self, name, np.isinf(values)[codes], problem)
        problem = f"is past the limit of {_MAX_MAGNITUDE:.0e}; rescale the column"
        refuse(self, name, (np.abs(values) > _MAX_MAGNITUDE)[codes], problem)
        return values[codes]

    def sequences(self, name: str | None = None) -> Sequences:
        """The rows grouped by their cell in column `name`; with no name, one sequence."""
        if name is None:
            return Sequences(np.zeros(len(self), np.int32))
        codes, cells = self._distinct(name)
        ids = pd.Series([tidy(cell) for cell in cells], dtype=object)
        refuse(self, name, (ids == "").to_numpy()[codes], "names no sequence; fill in every row")
        clash = (ids.str.casefold().duplicated() & ~ids.duplicated()).to_numpy()
        problem = "differs from an earlier sequence in letter case alone; respell one of them"
        refuse(self, name, clash[codes], problem)
        return Sequences(pd.factorize(ids)[0][codes])

    def times(self, name: str | None = None) -> Shaped[np.ndarray, " rows"] | None:
        """A column of times: dates as datetime64, anything else as float64 (seconds of the day).

        With no name, the column that is called `time` or the like; None if there is none, or if
        it cannot be read in just one way.
        """
        names = time_columns(self, name)
        with contextlib.suppress(ValueError) if name is None else contextlib.nullcontext():
            if names:
                kind, readings, _ = clock(self, names)
                times, *other = (each for each in readings if each is not None)
                if other and not np.array_equal(times, other[0], equal_nan=True):
                    raise ValueError(f"{self.path}: write dates with the year first, as 2024-02-01")
                return (times * 1e6).round().astype("datetime64[us]") if kind == "dates" else times
        return None

    def _distinct(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return pd.factorize(self.column(name).to_numpy())


def refuse(table: Table, name: str, where: np.ndarray, problem: str) -> None:
    """Raises for the first cell of a column at which `where` is true, if there is one."""
    if where.any():
        column, first = table.column(name), int(np.argmax(where))
        raise ValueError(
            f"{table.path}, row {column.index[first]}, column {quoted(str(column.name).strip())}: "
            f"{quoted(column.iloc[first])} {problem}"
        )


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    *,
    sheet: str | None = None,
    encoding: str = "UTF-8",
    header: bool = True,
) -> Table:
    r"""Reads a CSV, TSV or xlsx file as people save it.

    Args:
        path: The file.
        columns: Names that the header must hold. They find the header below a title, the
            separator and the sheet; without them the first full row is the header.
        sheet: The sheet of a workbook, if `columns` are on several.
        encoding: The encoding of a text file.
        header: False if the file has no header. Its columns are then called "1", "2" and so on,
            except that a lone column takes the one name in `columns`.

    Example:
        >>> import pathlib, tempfile
        >>> from bshmm_jax.files import read_table
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "log.csv")
        ...     _ = path.write_text("Hall sensor\n\nLux;Motion\n0,5;no\nNA;Yes\n80;yes\n")
        ...     table = read_table(path, ["motion"])
        >>> table.words("motion"), table.symbols("motion").tolist(), table.numbers("lux").tolist()
        (('no', 'Yes'), [0, 1, 1], [0.5, nan, 80.0])
    """
    columns = [columns] if isinstance(columns, str) else columns
    content = read_bytes(path := Path(path))
    table = parse_table(path, content, columns, sheet=sheet, encoding=encoding, header=header)
    if not len(table):
        raise ValueError(f"{path} has a header but no rows" if header else f"{path} is empty")
    return table


def parse_table(
    path: Path,
    content: bytes,
    *choices: Sequence[str],
    sheet: str | None = None,
    encoding: str = "UTF-8",
    header: bool = True,
) -> Table:
    """A table that may have no rows, under the first of `choices` (sets of names) that it has."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path}: {path.suffix} files are not read; save it as .xlsx or CSV")
    if content.startswith(b"PK\x03\x04"):
        from bshmm_jax.files._workbook import read_workbook  # openpyxl is slow to import

        read = functools.partial(read_workbook, path, content, header=header, sheet=sheet)
    elif sheet is not None:
        raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {quoted(sheet)}")
    else:
        text = as_utf8(path, content, encoding)
        read = functools.partial(read_delimited, path, text, header=header)
    for columns in choices:
        try:
            grid = read(columns)
            break
        except NoSuchColumnError:
            if columns is choices[-1]:
                raise
    cells = _data_cells(grid, None if header else columns)
    _refuse_totals(path, cells)
    decimal = "." if grid.separator is None else decimal_mark(cells.head(1000).to_numpy().ravel())
    return Table(
        path, cells, grid.separator, decimal, tuple(grid.names if header else cells.columns)
    )


def _blank(cells: np.ndarray) -> np.ndarray:
    return np.fromiter((not cell or cell.isspace() for cell in cells), bool, len(cells))


def _data_cells(grid: Grid, given: Sequence[str] | None) -> pd.DataFrame:
    """The grid without empty unnamed columns and rows that are not data.

    `given` are the names that the caller has for a grid without a header.
    """
    kept = [
        i for i, name in enumerate(grid.names) if name.strip() or "".join(grid.body[:, i]).strip()
    ]
    names = [grid.names[i] if given is None else str(i + 1) for i in kept]
    if given and len(given) == len(kept) == 1 and not given[0].isdigit():
        names = list(given)
    body = grid.body[:, kept or [0]]
    keep = _data_rows(body, names) if len(kept) > 1 else _data_lines(body[:, 0], "".join(names))
    rows = np.flatnonzero(keep) + grid.first_row
    return pd.DataFrame(body[keep], rows, pd.Index(names or [""], dtype=object), object)


def _is_comment(cell: str, tagged: bool) -> bool:
    """`tagged` says that cells of data may start with # too, as `#12` does."""
    cell = cell.strip()
    if is_gap(cell) or SPREADSHEET_ERROR.fullmatch(cell):
        return False
    return cell.startswith("```") or (cell[0] == "#" and not (tagged and " " not in cell))


def _data_rows(body: np.ndarray, names: list[str]) -> np.ndarray:
    """False for empty rows, comments and repeated headers."""
    first, bare = body[:, 0], np.arange(len(body))
    for column in body.T[1:]:
        bare = bare[_blank(column[bare])]
    tagged = any(cell[:1] == "#" and cell[1:2] != " " for cell in set(np.delete(first, bare)))
    keep = np.ones(len(body), bool)
    keep[[i for i in bare if not first[i].strip() or _is_comment(first[i], tagged)]] = False
    repeats = np.flatnonzero((first == names[0]) | (first == "\ufeff" + names[0]))
    keep[repeats[(body[repeats, 1:] == np.array(names[1:], object)).all(1)]] = False
    return keep


def _data_lines(cells: np.ndarray, name: str) -> np.ndarray:
    """The same for one column, in which an empty row between others is a gap."""
    codes, distinct = pd.factorize(cells)
    comment = np.array([("#" in c or "`" in c) and _is_comment(c, True) for c in distinct], bool)
    keep, repeats = ~comment[codes], (cells == name) | (cells == "\ufeff" + name)
    # The name may be a symbol too, as in a column "rain" of rain and sun. Then it comes in runs.
    with_ends = np.r_[True, repeats, True]
    is_symbol = as_number(name) is not None or (with_ends[1:] & with_ends[:-1]).any()
    if not is_symbol and len(set(cells[keep & ~repeats]) - {""}) > 1:
        keep &= ~repeats
    filled = keep & ~_blank(cells)
    return keep & np.maximum.accumulate(filled) & np.maximum.accumulate(filled[::-1])[::-1]


def _refuse_totals(path: Path, cells: pd.DataFrame) -> None:
    for row, *texts in cells.iloc[2:].tail(_FOOTER_ROWS).itertuples(name=None):
        for place, cell in enumerate(texts):
            if name_key(cell).rstrip(":") in _TOTALS and (cells.iloc[:, place] == cell).sum() == 1:
                raise ValueError(
                    f"{path}, row {row}: {quoted(cell)} marks a summary, not data; delete that row"
                )


class Clock(NamedTuple):
    """A column of times, in seconds unless they are bare numbers."""

    kind: str  # "numbers", "times of day" or "dates"
    readings: list[np.ndarray | None]  # with the month first and the day first, where that fits
    utc_offset: np.ndarray | None = None

    def readings_in(self, utc: bool) -> list[np.ndarray | None]:
        return [r - self.utc_offset if utc and r is not None else r for r in self.readings]


def time_columns(table: Table, name: str | None) -> list[str]:
    """`name`, or the column with a usual name for times, or a pair of date and time."""
    usual = {bare_name(each): each for each in table.cells.columns}
    names = [name] if name else [usual[key] for key in _TIME_NAMES if key in usual][:1]
    if names and "date" in usual:
        cells = (cell for cell in table.column(names[0]) if not is_gap(cell))
        first = moment(next(cells, ""))
        if not first.has_date and first.day_first >= 0:
            return [usual["date"], *names]
    return names


def clock(table: Table, names: Sequence[str]) -> Clock:
    """The times in a column, or in a column of dates and one of times of day."""
    cells = table.column(names[-1])
    gaps = cells.map(is_gap).to_numpy(bool)
    if gaps.all():
        raise ValueError(f"{table.path}: column {quoted(names[-1])} holds no times")
    if is_number(tidy(cells[~gaps].iloc[0])):
        return Clock("numbers", [table.numbers(names[-1])] * 2)
    if len(names) > 1:
        cells = table.column(names[0]).str.removesuffix(" 00:00:00") + " " + cells
    *readings, offset, has_date = np.array([moment(cell) for cell in cells.mask(gaps, "")]).T
    unread = [(np.isnan(each) | (has_date != has_date[~gaps][0])) & ~gaps for each in readings]
    problem = "is not a time like the others; write times as 2024-02-01 09:30:00"
    refuse(table, names[-1], min(unread, key=np.sum), problem)
    return Clock(
        "dates" if has_date.any() else "times of day",
        [None if bad.any() else each for each, bad in zip(readings, unread, strict=True)],
        None if np.isnan(offset[~gaps]).any() else offset,
    )
