"""Label files: rows or intervals of the data, each with the name of its state."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Int8

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import _exports, _intervals, _matching
from bshmm_jax.files._grid import NoSuchColumnError, read_bytes
from bshmm_jax.files.table import Table, parse_table
from bshmm_jax.files.words import Lookup, as_number, is_gap, listed, quoted, tidy
from bshmm_jax.files.writing import free_name

DONT_KNOW = "?"
# Text, so that a spreadsheet neither rounds the probability nor takes the name for a date.
_AUDIT = re.compile(r"p=(\S+) +decoded=(.+)", re.I | re.S)


class Answer(NamedTuple):
    """A label for the positions `first` to `last` of the data, inclusive.

    If `first` was an audit question, it was drawn with `probability` while `decoded` was its state.
    """

    first: int
    last: int
    label: str  # a state's name, or DONT_KNOW
    probability: float = 0.0
    decoded: str = ""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """What `read_labels` returns: a label file's answers, each tied to rows of the data."""

    _data: Table
    _file: Table  # a row for each run of rows of the data that has an answer
    _column: str
    _first: np.ndarray
    _last: np.ndarray
    _audits: dict[int, tuple[float, str]]  # by row of the file

    def __len__(self) -> int:
        return len(self._file)

    def __repr__(self) -> str:
        return f"Labels({self._file.path.name!r}, {len(self):,} answers)"

    def words(self) -> tuple[str, ...]:
        """The distinct labels."""
        return self._file.words(self._column)

    def states(self, names: Sequence[str]) -> Int[np.ndarray, " rows"]:
        """For each row of the data, its label's index in `names`, or `MISSING`."""
        given = self._codes(names)
        states = np.full(len(self._data), MISSING, np.int32)
        for state in np.unique(given[given != MISSING]):
            covered = self._covered(given == state)
            if (clash := covered & (states != MISSING)).any():
                at = int(np.argmax(clash))
                rows = self._file.cells.index[(self._first <= at) & (at <= self._last)]
                raise ValueError(
                    f"{self._file.path} gives row {self._data.cells.index[at]} of the data two "
                    f"different labels, in its rows {', '.join(map(str, rows[:5]))}; correct one"
                )
            states[covered] = state
        return states

    def unknown(self) -> Bool[np.ndarray, " rows"]:
        """The rows of the data answered with `?`, which are not worth asking again."""
        return self._covered((self._file.column(self._column).map(tidy) == DONT_KNOW).to_numpy())

    def _covered(self, chosen: np.ndarray) -> np.ndarray:
        starts, stops = (
            np.bincount(edges[chosen], minlength=len(self._data) + 1)
            for edges in (self._first, self._last + 1)
        )
        return np.cumsum(starts - stops)[:-1] > 0

    def _codes(self, names: Sequence[str]) -> np.ndarray:
        for row, label in self._file.column(self._column).drop_duplicates().items():
            if not is_gap(label):
                self._state(label, names, row, "the label")
        return self._file.symbols(self._column, names)

    def _state(self, word: str, names: Sequence[str], row: object, what: str) -> str:
        if (state := Lookup(names)(word)) is None:
            raise ValueError(
                f"{self._file.path}, row {row}: {what} {quoted(word)} is not one of the states "
                f"{listed(names)}; correct it, or rename them in --names or the model file"
            )
        return names[state]


def answers_by_row(labels: Labels, names: Sequence[str]) -> list[tuple[int, Answer]]:
    """Each answer, spelt as in `names`, with the row of the label file that it stands in."""
    answers = []
    columns = labels._file.cells.index, labels._first, labels._last, labels._codes(names)
    for row, first, last, code in zip(*(column.tolist() for column in columns), strict=True):
        probability, decoded = labels._audits.get(row, (0.0, ""))
        decoded = decoded and labels._state(decoded, names, row, "the audit's decoded state")
        label = DONT_KNOW if code == MISSING else names[code]
        answers.append((row, Answer(first, last, label, probability, decoded)))
    return answers


class Known(NamedTuple):
    """What several label files say together."""

    states: Int8[np.ndarray, " rows"]
    answers: list[Answer]


def merge(table: Table, files: Sequence[Labels], names: Sequence[str]) -> Known:
    """The labels of `files`, which must agree. An answer that is given twice counts once."""
    known = np.full(len(table), MISSING, np.int8)
    for file in files:
        states = file.states(names)
        given = states != MISSING
        if (clash := given & (known != MISSING) & (known != states)).any():
            row = table.cells.index[int(np.argmax(clash))]
            raise ValueError(f"the label files disagree about row {row} of the data; delete one")
        known[given] = states[given]
    answers = dict.fromkeys(answer for file in files for _, answer in answers_by_row(file, names))
    return Known(known, list(answers))


def label_form(
    table: Table,
    positions: Int[np.ndarray, " B"],
    gains: Float[np.ndarray, " B"],
    *,
    obs: str,
    audit: Sequence[tuple[float, str] | None] | None = None,
    last: Int[np.ndarray, " B"] | None = None,
) -> pd.DataFrame:
    """The label file that asks about the rows at `positions`, ready for `write_table`.

    `obs` names an observed column: its fingerprint ties the file to this data. `audit` has, for
    each row that was drawn at random, the probability of that and the name of the state decoded
    there, and None for the others. `last` has the last position of each, if they are intervals.
    """
    form = table.cells.iloc[positions].copy()
    form.insert(0, free_name(table, "row"), form.index)
    first = np.asarray(positions)
    ends = first if last is None else np.asarray(last)
    if last is not None:
        numbers = np.where(ends > first, table.cells.index[ends].astype(str), "")
        form.insert(1, free_name(table, "end_row"), numbers)
    form[free_name(table, "check")] = _matching.check_cells(table, obs, first, ends)
    form[free_name(table, "gain")] = np.round(np.asarray(gains, np.float64), 4) + 0.0
    if audit is not None:
        cells = [f"p={float(each[0])} decoded={each[1]}" if each else "" for each in audit]
        form[free_name(table, "audit")] = cells
    form[free_name(table, "label")] = ""
    return form


def read_labels(
    path: str | os.PathLike[str],
    table: Table,
    *,
    sheet: str | None = None,
    time: str | None = None,
    rate: float | None = None,
    sequence: str | None = None,
) -> Labels:
    """Reads a label file, and refuses it if it does not fit `table`.

    A label belongs to the rows from `row` to `end_row`, or from its `start` time to its `end`.
    Without such columns, it belongs to the row of which it is a copy. The tables that
    Audacity, Raven, BORIS and ELAN export are read as they are.

    Args:
        path: The file.
        table: The data.
        sheet: The sheet of a workbook, if several have a `label` column.
        time: The data's column of times, if it has no usual name.
        rate: The rows a second, for data without times. The first row is at 0.
        sequence: The data's column of sequences, if labels that give times name those too.
    """
    content = read_bytes(path := Path(path))
    placing = _intervals.Placing(sequence, time, rate)
    if sheet is None and (export := _exports.without_header(path, content)) is not None:
        return locate(table, export, placing._replace(elapsed=True))
    try:
        file = parse_table(path, content, [free_name(table, "label")], ["label"], sheet=sheet)
    except NoSuchColumnError as error:
        try:
            file = parse_table(path, content, *_exports.HEADERS, sheet=sheet)
        except NoSuchColumnError:
            raise error from None
    if (export := _exports.with_header(file, sequence)) is not None:
        return locate(table, export, placing._replace(elapsed=True))
    return locate(table, file, placing)


def truth_labels(table: Table, column: str) -> Labels:
    """The labels in a column of the data itself."""
    positions = np.flatnonzero(_answered(table, column))
    return Labels(table, _rows(table, positions), column, positions, positions, {})


def locate(table: Table, file: Table, placing: _intervals.Placing | None = None) -> Labels:
    """Ties each answer of `file` to its rows of `table`."""
    column = free_name(table, "label") if free_name(table, "label") in file else "label"
    if below := file.units.get(str(file.column(column).name)):
        raise ValueError(
            f"{file.path}: the label {quoted(below)} just under the header names no row or time"
        )
    answered = _answered(file, column)
    answers = _rows(file, answered)
    placing = placing or _intervals.Placing()
    may_give_times = len(answers) and free_name(table, "row") not in file
    if not (span := may_give_times and _intervals.interval_columns(table, file)):
        try:
            first, last = _matching.find_rows(table, file, answered, column)
            return Labels(table, answers, column, first, last, _audits(table, file, answered))
        except ValueError:
            span = may_give_times and _intervals.instant_columns(table, file, placing.sequence)
            if not span:
                raise
    runs = _intervals.runs_by_time(table, answers, span, placing)
    lines, first, last = np.array(runs, int).reshape(-1, 3).T
    return Labels(table, _rows(answers, lines), column, first, last, {})


def _rows(file: Table, rows: np.ndarray) -> Table:
    return dataclasses.replace(file, cells=file.cells.iloc[rows])


def _answered(file: Table, column: str) -> np.ndarray:
    codes, labels = pd.factorize(file.column(column).to_numpy())
    return np.array([tidy(label) == DONT_KNOW or not is_gap(label) for label in labels], bool)[
        codes
    ]


def _audits(table: Table, file: Table, answered: np.ndarray) -> dict[int, tuple[float, str]]:
    """Where some of one draw are left empty, someone may have picked: only those above count."""
    if (name := free_name(table, "audit")) not in file:
        return {}
    cells = {row: tidy(cell) for row, cell in file.column(name).items() if not is_gap(cell)}
    if not (_matching.version(table, file) > 1 or any(map(_AUDIT.match, cells.values()))):
        return {}  # the user's own column
    audits: dict[Any, tuple[float, str]] = {}
    for row, cell in cells.items():
        if not (parts := _AUDIT.fullmatch(cell)) or not 0 < (p := as_number(parts[1]) or 0) <= 1:
            raise ValueError(
                f"{file.path}, row {row}: {quoted(cell)} in column {name!r} is not like "
                "'p=0.01 decoded=on'; put back what stood there, and labels in their own column"
            )
        audits[row] = p, parts[2]
    rows = file.cells.index
    unfinished = {audits[row][0] for row in rows[~answered] if row in audits}
    in_turn = set(rows[np.logical_and.accumulate(answered)])
    return {row: x for row, x in audits.items() if row in in_turn or x[0] not in unfinished}
