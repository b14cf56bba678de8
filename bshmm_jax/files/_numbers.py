"""Numbers written with a decimal point or a decimal comma, with or without thousands marks."""

import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from bshmm_jax.files.words import is_gap, tidy


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def is_number(text: str) -> bool:
    return any(grammar.fullmatch(text) for grammar in _GRAMMARS.values())


def readings(cell: str) -> list[Decimal]:
    """Each number that the cell may stand for, with its digits as typed."""
    text = tidy(cell)
    marks = (mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(text))
    return [Decimal(text.translate(_TO_PYTHON[mark])) for mark in marks]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark in the first cell that can be read one way only; None if there is no such cell."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(tidy(cell))]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """float64 values: NaN for a gap, and infinity for a cell that is not a finite number."""
    fits, to_python = _GRAMMARS[decimal].fullmatch, _TO_PYTHON[decimal]

    def parse(cell: str) -> float:
        if fits(cell) or fits(cell := tidy(cell)):
            return float(cell.translate(to_python))
        return np.nan if is_gap(cell) else np.inf

    return np.fromiter(map(parse, cells), np.float64, len(cells))
