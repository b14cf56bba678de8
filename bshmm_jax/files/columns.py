"""What an observed column holds, and whether it only repeats another."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from bshmm_jax.files._numbers import is_number
from bshmm_jax.files.table import MAX_SYMBOLS, Table
from bshmm_jax.files.words import is_gap, quoted, tidy

_FEW_VALUES = 10
_FRACTIONAL_CODES = 3  # as 0, 0.5 and 1 are
_ROWS_TO_SHOW_A_COPY = 30
_SAMPLE = 2000


def holds_numbers(table: Table, name: str) -> bool:
    """Whether most of a column's distinct cells are numbers, so that any other is a slip."""
    cells = [tidy(cell) for cell in table.distinct(name)[1][:_SAMPLE] if not is_gap(cell)]
    return 2 * sum(map(is_number, cells)) > len(cells)


def holds_measurements(table: Table, name: str) -> bool:
    """Whether a column's numbers are quantities, and not codes that merely name things."""
    if not holds_numbers(table, name):
        return False
    distinct = table.distinct(name)[1]
    if len(distinct) > MAX_SYMBOLS:
        return True
    numbers = [cell for cell in map(tidy, distinct) if is_number(cell)]
    values = np.unique([float(cell.replace(",", ".")) for cell in numbers if _is_plain(cell)])
    if (values != values.round()).any():
        return len(numbers) > _FRACTIONAL_CODES
    are_codes = len(values) and values[0] in (0, 1) and values[-1] < 2 * len(values)
    return len(numbers) > _FEW_VALUES and (not are_codes or len(numbers) > len(table) / 4)


def _is_plain(number: str) -> bool:
    return sum(map(number.count, ".,")) <= 1 and not {" ", "'"} & set(number)


def copies(table: Table, columns: Sequence[str], keep: Sequence[str] = ()) -> dict[str, str]:
    """Each of `columns` that says what another does, in other units or words, with that other.

    The one that is kept is one of `keep`, or else has the most readings and the finest steps.
    """
    if len(columns) < 2:
        return {}
    values = {name: _ranks(table, name) for name in columns}

    def worth(name: str) -> tuple[bool, int, float]:
        return (
            name in keep,
            int(np.isfinite(values[name]).sum()),
            values[name].max(where=np.isfinite(values[name]), initial=0),
        )

    found: dict[str, str] = {}
    sample = slice(None, None, len(table) // _SAMPLE + 1)
    for kept, other in itertools.combinations(sorted(columns, key=worth, reverse=True), 2):
        x, y = values[kept], values[other]
        if kept in found or other in found or other in keep:
            continue
        if _agree(x[sample], y[sample], loosely=True) and _agree(x, y):
            found[other] = kept
    return found


def without_copies(
    table: Table, columns: Sequence[str], keep: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """The `columns` that are no `copies`, and a note on each other."""
    found = copies(table, columns, keep)
    notes = [f"column {quoted(a)} copies {quoted(b)}, so they count once" for a, b in found.items()]
    return [name for name in columns if name not in found], notes


def _ranks(table: Table, name: str) -> Float[np.ndarray, " rows"]:
    """Numbers by their size, and words by their first appearance; NaN at a gap."""
    is_quantity = holds_measurements(table, name)
    if is_quantity:
        values = table.numbers(name)
    else:
        values = np.where((symbols := table.symbols(name)) < 0, np.nan, symbols)
    codes, _ = pd.factorize(values, sort=is_quantity)
    return np.where(codes < 0, np.nan, codes).astype(np.float32)


def _agree(x: np.ndarray, y: np.ndarray, loosely: bool = False) -> bool:
    """Whether `y` follows `x` without one exception, as any rounded change of units does."""
    both = np.isfinite(x) & np.isfinite(y)
    unseen = np.isfinite(y).sum() - both.sum()
    x, y = x[both], y[both]
    rising, falling = (np.diff(each[np.lexsort((each, x))]) >= 0 for each in (y, -y))
    if not (follows := rising.all() or falling.all()) or loosely:
        return bool(follows)
    if len(x) < _ROWS_TO_SHOW_A_COPY or unseen > 0.01 * len(x):
        return False
    levels, pairs = sorted(len(np.unique(each)) for each in (x, y)), len(np.unique(x + 1j * y))
    # Two counters both rise, and a switch follows whatever it is a threshold of.
    wanders = (np.diff(x) > 0).any() and (np.diff(x) < 0).any()
    return bool(wanders and (levels[0] >= _FEW_VALUES or levels[0] == pairs))
