"""A user's table: its cells as typed, and its columns as symbols, numbers or sequences."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._grid import Grid, NoSuchColumnError, read_grid
from bshmm_jax.files._numbers import decimal_mark, is_number, parse_numbers
from bshmm_jax.files.sequences import Sequences
from bshmm_jax.files.words import (
    SPREADSHEET_ERROR,
    Lookup,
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
                raise self._bad_cell(name, codes == code, "is a spreadsheet error; empty the cell")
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
                raise self._bad_cell(name, codes == code, problem)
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
            if marked.any():
                problem = (
                    "has a decimal or a thousands mark; drop the mark, or add a fourth decimal"
                )
                raise self._bad_cell(name, marked[codes], problem)
        values = parse_numbers(cells, decimal or ".")
        if (bad := np.isinf(values)).any():
            problem = f"is not a number like 12{decimal or '.'}5; correct it, or empty the cell"
            raise self._bad_cell(name, bad[codes], problem)
        if (huge := np.abs(values) > _MAX_MAGNITUDE).any():
            problem = f"is past the limit of {_MAX_MAGNITUDE:.0e}; rescale the column"
            raise self._bad_cell(name, huge[codes], problem)
        return values[codes]

    def sequences(self, name: str | None = None) -> Sequences:
        """The rows grouped by their cell in column `name`; with no name, one sequence."""
        if name is None:
            return Sequences(np.zeros(len(self), np.int32))
        codes, cells = self._distinct(name)
        ids = pd.Series([tidy(cell) for cell in cells], dtype=object)
        if (empty := (ids == "").to_numpy()).any():
            raise self._bad_cell(name, empty[codes], "names no sequence; fill in every row")
        if (clash := (ids.str.casefold().duplicated() & ~ids.duplicated()).to_numpy()).any():
            problem = "differs from an earlier sequence in letter case alone; respell one of them"
            raise self._bad_cell(name, clash[codes], problem)
        return Sequences(pd.factorize(ids)[0][codes])

    def _distinct(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return pd.factorize(self.column(name).to_numpy())

    def _bad_cell(self, name: str, where: np.ndarray, problem: str) -> ValueError:
        column, first = self.column(name), int(np.argmax(where))
        return ValueError(
            f"{self.path}, row {column.index[first]}, column {quoted(str(column.name).strip())}: "
            f"{quoted(column.iloc[first])} {problem}"
        )


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    *,
    sheet: str | None = None,
    encoding: str = "UTF-8",
) -> Table:
    r"""Reads a CSV, TSV or xlsx file as people save it.

    Args:
        path: The file.
        columns: Names that the header must hold. They find the header below a title, the
            separator and the sheet; without them the first full row is the header.
        sheet: The sheet of a workbook, if `columns` are on several.
        encoding: The encoding of a text file.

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
    table = read_rows(Path(path), columns, sheet=sheet, encoding=encoding)
    if not len(table):
        raise ValueError(f"{path} has a header but no rows")
    return table


def read_rows(
    path: Path, *headers: Sequence[str], sheet: str | None = None, encoding: str = "UTF-8"
) -> Table:
    """`read_table` for a table that may have no rows, under the first of `headers` that it has."""
    grid = read_grid(path, headers, sheet, encoding)
    cells = _data_cells(grid)
    _refuse_totals(path, cells)
    decimal = "." if grid.separator is None else decimal_mark(cells.head(1000).to_numpy().ravel())
    return Table(path, cells, grid.separator, decimal, tuple(grid.names))


def _blank(cells: np.ndarray) -> np.ndarray:
    return np.fromiter((not cell or cell.isspace() for cell in cells), bool, len(cells))


def _has_tags(first: np.ndarray, bare: np.ndarray) -> bool:
    """Whether a row of data starts like `#12`, so that such a cell alone is no comment."""
    starts = np.delete(first, bare).astype("U2")
    return bool((np.char.startswith(starts, "#") & (starts != "# ")).any())


def _data_cells(grid: Grid) -> pd.DataFrame:
    """Drops what is not data: empty unnamed columns, empty rows, comments, repeated headers."""
    kept = [
        place
        for place, name in enumerate(grid.names)
        if name.strip() or not _blank(grid.body[place].to_numpy()).all()
    ]
    names = [grid.names[place] for place in kept]
    first, *others = (grid.body[place].to_numpy() for place in kept)
    if others:
        bare, repeated = np.arange(len(first)), np.flatnonzero(first == names[0])
        for name, column in zip(names[1:], others, strict=True):
            bare, repeated = bare[_blank(column[bare])], repeated[column[repeated] == name]
        marks = ("# ", "```") if _has_tags(first, bare) else ("#", "```")
        notes = [i for i in bare if not (cell := first[i].strip()) or cell.startswith(marks)]
        keep = np.ones(len(first), bool)
        keep[notes] = keep[repeated] = False
    else:  # in a table of one column, an empty row between others is an empty cell
        filled = ~_blank(first)
        keep = np.maximum.accumulate(filled) & np.maximum.accumulate(filled[::-1])[::-1]
    cells = grid.body[kept] if keep.all() else grid.body.loc[keep, kept]
    return cells.set_axis(pd.Index(names, dtype=object), axis="columns")


def _refuse_totals(path: Path, cells: pd.DataFrame) -> None:
    for row, *texts in cells.iloc[2:].tail(_FOOTER_ROWS).itertuples(name=None):
        for place, cell in enumerate(texts):
            if name_key(cell).rstrip(":") in _TOTALS and (cells.iloc[:, place] == cell).sum() == 1:
                raise ValueError(
                    f"{path}, row {row}: {quoted(cell)} marks a summary, not data; delete that row"
                )
