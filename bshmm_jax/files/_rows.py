"""Which rows of a grid are data, and which are titles, units, comments or totals."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bshmm_jax.files._grid import Cells, Grid, is_numeric
from bshmm_jax.files.words import SPREADSHEET_ERROR, as_number, is_gap, name_key, quoted

_TOTALS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_FOOTER_ROWS = 5
_UNIT_ROWS = 3
_SAMPLE_ROWS = 100
_FAILED_READING = re.compile(r"[<>].*|[+-]?inf(inity)?|err(or)?", re.I)


def data_cells(
    grid: Grid, given: Sequence[str] | None, strays: int
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The grid without empty unnamed columns and rows that are not data, and each column's units.

    `given` are the names that the caller has for a grid without a header.
    """
    body, rows = grid.body, np.arange(len(grid.body)) + grid.first_row
    if len(above := _sorted_above(grid)) > strays and not (strays and _are_settings(above, body)):
        body = np.concatenate([np.array(list(above.values()), object), body])
        rows = np.concatenate([list(above), rows])
    kept = [i for i, name in enumerate(grid.names) if name.strip() or "".join(body[:, i]).strip()]
    names = [grid.names[i] if given is None else str(i + 1) for i in kept]
    if given and len(given) == len(kept) == 1 and not given[0].isdigit():
        names = list(given)
    body = body[:, kept or [0]]
    keep = _data_rows(body, names) if len(kept) > 1 else _data_lines(body[:, 0], "".join(names))
    top = np.flatnonzero(keep)[: _UNIT_ROWS + _SAMPLE_ROWS]
    unit_rows = top[: _count_unit_rows(body[top]) if given is None else 0]
    keep[unit_rows] = False
    below = (" ".join(cells).strip() for cells in body[unit_rows].T)
    units = {name: text for name, text in zip(names, below, strict=False) if text}
    return pd.DataFrame(
        body[keep], rows[keep], pd.Index(names or [""], dtype=object), object
    ), units


def _numeric_columns(sample: np.ndarray) -> np.ndarray:
    filled = ([cell for cell in column if not is_gap(cell)] for column in sample.T)
    return np.array([sum(map(is_numeric, cells)) > len(cells) / 2 for cells in filled], bool)


def _sorted_above(grid: Grid) -> dict[int, list[str]]:
    """The rows above the header that have numbers where the rows below it do."""
    width, numeric = len(grid.names), _numeric_columns(grid.body[:_SAMPLE_ROWS])

    def is_data(row: Sequence[str]) -> bool:
        filled = [place for place, cell in enumerate(row) if not is_gap(cell)]
        numbers = [is_numeric(row[place]) for place in filled]
        if len(filled) < 2 or filled[-1] >= width or not any(numbers):
            return False
        return all(np.array(numbers)[numeric[filled]])

    rows: Cells = grid.above
    return {n: [*row, *[""] * width][:width] for n, row in enumerate(rows, 1) if is_data(row)}


def _are_settings(above: dict[int, list[str]], body: np.ndarray) -> bool:
    """Whether each row starts with a word of its own, over a column whose cells repeat."""
    keys, below = [row[0] for row in above.values()], body[:_SAMPLE_ROWS, 0]
    are_own = len(set(keys) - set(below)) == len(keys) and not any(map(is_numeric, keys))
    return are_own and len(set(below)) < len(below)


def _count_unit_rows(top: np.ndarray) -> int:
    """The leading rows of words that no later row has, over at least one column of numbers."""
    for count, row in enumerate(top[:_UNIT_ROWS]):
        later = top[count + 1 :]
        filled = [place for place, cell in enumerate(row) if not is_gap(cell)]
        if 2 * (ones := (row == "1").sum()) < len(filled) and ones:  # a quantity without a unit
            filled = [place for place in filled if row[place] != "1"]
        if not all(_is_unit(row[place].strip()) for place in filled):
            return count
        recurs = any(
            row[place] in later[_UNIT_ROWS:, place] for place in filled if row[place] != "-"
        )
        if recurs or not _numeric_columns(later[-(len(later) + 1) // 2 :, filled]).any():
            return count
    return min(len(top), _UNIT_ROWS)


def _is_unit(cell: str) -> bool:
    if SPREADSHEET_ERROR.fullmatch(cell) or _FAILED_READING.fullmatch(cell):
        return False
    return not is_numeric(cell) or bool(re.match(r"1/[^\d\s]|10\^", cell))


def _blank(cells: np.ndarray) -> np.ndarray:
    return np.fromiter((not cell or cell.isspace() for cell in cells), bool, len(cells))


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


def refuse_totals(path: Path, cells: pd.DataFrame) -> None:
    for row, *texts in cells.iloc[2:].tail(_FOOTER_ROWS).itertuples(name=None):
        for place, cell in enumerate(texts):
            if name_key(cell).rstrip(":") in _TOTALS and (cells.iloc[:, place] == cell).sum() == 1:
                raise ValueError(
                    f"{path}, row {row}: {quoted(cell)} marks a summary, not data; delete that row"
                )
