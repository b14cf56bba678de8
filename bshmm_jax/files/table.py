"""A user's table: its cells as typed, and its columns as symbols, numbers or sequences."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._grid import NoSuchColumnError, as_utf8, read_bytes, read_delimited
from bshmm_jax.files._numbers import decimal_mark, is_number, parse_numbers
from bshmm_jax.files._rows import data_cells, refuse_totals
from bshmm_jax.files.sequences import Sequences
from bshmm_jax.files.times import Kind, read_clock, time_columns
from bshmm_jax.files.words import (
    SPREADSHEET_ERROR,
    Lookup,
    is_gap,
    listed,
    name_key,
    quoted,
    tidy,
    vocabulary,
    word_key,
)

MAX_SYMBOLS = 100
_MAX_MAGNITUDE = 1e15  # sums of squares must fit float32
_STRAYS = 2  # so many lines of metadata may look like data by chance
_OR_A_GAP = "empty the cell, or declare it a gap with --gap"


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `read_table` returns. Column names may be given in any letter case and spacing.

    Attributes:
        path: The file it came from.
        cells: Every cell as text, indexed by the row numbers that a spreadsheet shows.
        separator: The character between cells, or None for a workbook.
        decimal: "." or ",", or None where the file does not show which it uses.
        header: The header row, with the unnamed empty columns that `cells` leaves out.
        units: For each column that has any, its cells in the rows of units under the header.
        gaps: For each column that has any, the further words that `with_gaps` declared.
    """

    path: Path
    cells: pd.DataFrame
    separator: str | None
    decimal: str | None
    header: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict)
    gaps: Mapping[str, frozenset[str]] = field(default_factory=dict)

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

    def name_of(self, name: str) -> str:
        """A column's name as the header spells it."""
        return str(self.column(name).name).strip()

    def words(self, name: str) -> tuple[str, ...]:
        """The distinct words of a column: numbers rising, off before on, then alphabetical."""
        codes, cells = self.distinct(name)
        # Spellings of a word are few, so a column far past the limit need not be sorted.
        words = vocabulary(cells[: 20 * MAX_SYMBOLS])
        if len(words) > MAX_SYMBOLS:
            raise ValueError(
                f"{self.path}: column {quoted(name)} is past the limit of {MAX_SYMBOLS} different "
                "symbols; if it holds measurements, use a Gaussian model"
            )
        for code, cell in enumerate(cells):
            if SPREADSHEET_ERROR.fullmatch(cell.strip()):
                self.refuse(name, codes == code, "is a spreadsheet error; empty the cell")
        return words

    def symbols(self, name: str, words: Sequence[str] | None = None) -> Int[np.ndarray, " rows"]:
        """Each cell's index in `words` (by default the column's own), or `MISSING` for a gap."""
        words = self.words(name) if words is None else words
        find = Lookup(words)
        codes, cells = self.distinct(name)
        indices = np.full(len(cells), MISSING, np.int32)
        for code, cell in enumerate(cells):
            if (index := find(cell)) is not None:
                indices[code] = index
            elif not is_gap(cell):
                problem = f"is not one of {listed(words, 12)}; correct it, {_OR_A_GAP}"
                self.refuse(name, codes == code, problem)
        return indices[codes]

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        """A column as float64, with NaN for a gap. `1,234` is read only if the file shows how."""
        values = self.parse_numbers(name)
        problem = f"is past the limit of {_MAX_MAGNITUDE:.0e}; rescale the column, {_OR_A_GAP}"
        self.refuse(name, np.abs(values) > _MAX_MAGNITUDE, problem)
        return values

    def parse_numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        """`numbers` of any magnitude."""
        codes, cells = self.distinct(name)
        shown = decimal_mark(cells)
        decimal = shown or self.decimal
        # Another column's "15.03" may be a date, so it counts fully only if the separator agrees.
        if not shown and (self.separator, decimal) not in ((",", "."), (";", ",")):
            unclear = "[.]" if decimal == "," else ","
            unclear = "[.,]" if (self.separator, decimal) == (";", None) else unclear
            marked = pd.Series(cells).str.contains(unclear).to_numpy()
            marked = marked & np.fromiter(map(is_number, map(tidy, cells)), bool)
            problem = "has a decimal or a thousands mark; drop the mark, or add a fourth decimal"
            self.refuse(name, marked[codes], problem)
        values = parse_numbers(cells, decimal or ".")
        problem = f"is not a number like 12{decimal or '.'}5; correct it, {_OR_A_GAP}"
        self.refuse(name, np.isinf(values)[codes], problem)
        return values[codes]

    def sequences(self, name: str | None = None) -> Sequences:
        """The rows grouped by their cell in column `name`; with no name, one sequence."""
        if name is None:
            return Sequences(np.zeros(len(self), np.int32))
        return Sequences(self.sequence_ids(name)[0])

    def sequence_ids(self, name: str) -> tuple[Int[np.ndarray, " rows"], list[str]]:
        """Each row's index among the names in a column of sequences, and those names."""
        codes, cells = self.distinct(name)
        ids = pd.Series([tidy(cell) for cell in cells], dtype=object)
        self.refuse(name, (ids == "").to_numpy()[codes], "names no sequence; fill in every row")
        clash = (ids.str.casefold().duplicated() & ~ids.duplicated()).to_numpy()
        problem = "differs from an earlier sequence in letter case alone; respell one of them"
        self.refuse(name, clash[codes], problem)
        indices, names = pd.factorize(ids)
        return indices[codes], list(names)

    def times(self, name: str | None = None) -> Shaped[np.ndarray, " rows"] | None:
        """A column of times: dates as datetime64, anything else as float64 (seconds of the day).

        With no name, the column that is called `time` or the like; None if there is none, or if
        it cannot be read in just one way.
        """
        names = time_columns(self, name)
        with contextlib.suppress(ValueError) if name is None else contextlib.nullcontext():
            if names:
                clock = read_clock(self, names)
                times, *other = clock.distinct_readings()
                if other:
                    raise ValueError(f"{self.path}: write dates with the year first, as 2024-02-01")
                is_date = clock.kind == Kind.DATES
                return (times * 1e6).round().astype("datetime64[us]") if is_date else times
        return None

    def with_gaps(self, columns: Sequence[str], words: Sequence[str]) -> "Table":
        """The same table, in whose `columns` each of `words`, such as "-9999", is a gap."""
        keys = frozenset(map(word_key, words))
        return replace(self, gaps={str(self.column(name).name): keys for name in columns})

    def refuse(self, name: str, where: np.ndarray, problem: str) -> None:
        """Raises for the first cell of a column at which `where` is true, if there is one."""
        if where.any():
            column, first = self.column(name), int(np.argmax(where))
            raise ValueError(
                f"{self.path}, row {column.index[first]}, column "
                f"{quoted(str(column.name).strip())}: {quoted(column.iloc[first])} {problem}"
            )

    def distinct(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index among the distinct cells of a column, and those cells."""
        column = self.column(name)
        codes, cells = pd.factorize(column.to_numpy())
        if gaps := self.gaps.get(str(column.name)):
            cells = np.array(["" if word_key(cell) in gaps else cell for cell in cells], object)
        return codes, cells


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
    table = parse_table(
        path, content, columns, sheet=sheet, encoding=encoding, header=header, strays=_STRAYS
    )
    if not len(table):
        raise ValueError(f"{path} has a header but no rows" if header else f"{path} is empty")
    refuse_totals(path, table.cells)
    return table


def parse_table(
    path: Path,
    content: bytes,
    *choices: Sequence[str],
    sheet: str | None = None,
    encoding: str = "UTF-8",
    header: bool = True,
    strays: int = 0,
) -> Table:
    """A table that may have no rows, under the first of `choices` (sets of names) that it has.

    Rows of data above the header, where a sort left them, are read if there are over `strays`.
    """
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path}: {path.suffix} files are not read; save it as .xlsx or CSV")
    if content.startswith(b"PK\x03\x04"):
        from bshmm_jax.files._workbook import read_workbook  # openpyxl is slow to import

        read = functools.partial(read_workbook, path, content, header=header, sheet=sheet)
        if encoding.upper() != "UTF-8":
            raise ValueError(f"{path} is a workbook, which needs no encoding; leave it out")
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
    cells, units = data_cells(grid, None if header else columns, strays)
    decimal = "." if grid.separator is None else decimal_mark(cells.head(1000).to_numpy().ravel())
    names = tuple(grid.names if header else cells.columns)
    return Table(path, cells, grid.separator, decimal, names, units)
