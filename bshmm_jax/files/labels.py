"""Label files: rows of the data, copied out with a `label` column for someone to fill in."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._matching import check_cells, mismatch, verify_cells, verify_checks
from bshmm_jax.files.table import Table, read_rows
from bshmm_jax.files.words import (
    Lookup,
    as_number,
    is_gap,
    listed,
    name_key,
    quoted,
    tidy,
    word_key,
)
from bshmm_jax.files.writing import free_name

DONT_KNOW = "?"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """What `read_labels` returns: a label file's answers, each tied to a row of the data."""

    _data: Table
    _file: Table  # the answered rows only
    _column: str
    _positions: np.ndarray

    def __len__(self) -> int:
        return len(self._file)

    def __repr__(self) -> str:
        return f"Labels({self._file.path.name!r}, {len(self):,} answers)"

    def words(self) -> tuple[str, ...]:
        """The distinct labels."""
        return self._file.words(self._column)

    def states(self, names: Sequence[str]) -> Int[np.ndarray, " rows"]:
        """For each row of the data, its label's index in `names`, or `MISSING`."""
        answers, find = self._file.column(self._column), Lookup(names)
        for row, answer in answers.drop_duplicates().items():
            if find(answer) is None and not is_gap(answer):
                raise ValueError(
                    f"{self._file.path}, row {row}: the label {quoted(answer)} is not one of the "
                    f"states {listed(names)}; correct it, or rename them in the model file"
                )
        given = self._file.symbols(self._column, names)
        positions, given = self._positions[given != MISSING], given[given != MISSING]
        states = np.full(len(self._data), MISSING, np.int32)
        states[positions] = given
        if (clash := states[positions] != given).any():
            row = self._data.cells.index[positions[np.argmax(clash)]]
            raise ValueError(
                f"{self._file.path} gives row {row} of the data two different labels; delete one"
            )
        return states

    def unknown(self) -> Bool[np.ndarray, " rows"]:
        """The rows of the data answered with `?`, which are not worth asking again."""
        unknown = np.zeros(len(self._data), bool)
        answers = self._file.column(self._column).map(tidy)
        unknown[self._positions[(answers == DONT_KNOW).to_numpy()]] = True
        return unknown


def label_form(
    table: Table, positions: Int[np.ndarray, " B"], gains: Float[np.ndarray, " B"], *, obs: str
) -> pd.DataFrame:
    """The label file that asks about the rows at `positions`, ready for `write_table`.

    `obs` names an observed column: its fingerprint ties the file to this data.
    """
    form = table.cells.iloc[positions].copy()
    form.insert(0, free_name(table, "row"), form.index)
    form[free_name(table, "check")] = check_cells(table, obs, positions)
    form[free_name(table, "gain")] = np.round(np.asarray(gains, np.float64), 4) + 0.0
    form[free_name(table, "label")] = ""
    return form


def read_labels(path: str | os.PathLike[str], table: Table) -> Labels:
    """Reads a label file, and refuses it if it no longer matches `table`.

    A label belongs to the row that the `row` column names. Without that column, it belongs to the
    one row that agrees with it in every column that both files have.
    """
    file = read_rows(Path(path), [free_name(table, "label")], ["label"])
    column = free_name(table, "label") if free_name(table, "label") in file else "label"
    codes, answers = pd.factorize(file.column(column).to_numpy())
    answered = np.array([tidy(a) == DONT_KNOW or not is_gap(a) for a in answers], bool)[codes]
    row_for_row = len(file) == len(table)
    file = dataclasses.replace(file, cells=file.cells[answered])
    shared = _shared_columns(table, file, column)
    if (row := free_name(table, "row")) in file:
        positions = _by_row_number(table, file, row)
        # R and pandas number the rows afresh in an unnamed column when they save a file.
        shared = [name for name in shared if name_key(name)]
    elif row_for_row:
        positions = _in_place(table, file, shared, np.flatnonzero(answered))
    else:
        positions = _by_cells(table, file, shared)
    if (check := free_name(table, "check")) in file and row in file:
        verify_checks(table, file, file.column(check), positions)
    for name in shared:
        verify_cells(table, file, name, positions)
    return Labels(table, file, column, positions)


def _shared_columns(table: Table, file: Table, label_column: str) -> list[str]:
    """The columns that each file has once."""
    ours, theirs = ([name_key(name) for name in each.cells.columns] for each in (table, file))
    return [
        name
        for name, key in zip(table.cells.columns, ours, strict=True)
        if ours.count(key) == theirs.count(key) == 1 and key != name_key(label_column)
    ]


def _in_place(table: Table, file: Table, shared: Sequence[str], places: np.ndarray) -> np.ndarray:
    """The rows of a whole copy of the data: where they stand, unless it has been sorted."""
    try:
        for name in shared:
            verify_cells(table, file, name, places)
    except ValueError:
        with contextlib.suppress(ValueError):
            return _by_cells(table, file, shared)
        raise
    return places


def _by_row_number(table: Table, file: Table, column: str) -> np.ndarray:
    # A row number has no decimals, so any mark in it before three digits is a thousands mark.
    whole = file.column(column).str.replace(r"[.,\s'](?=\d{3}\b)", "", regex=True)
    numbers = np.array([as_number(cell) for cell in whole], float)
    if (unreadable := np.isnan(numbers)).any():
        first = int(np.argmax(unreadable))
        raise ValueError(
            f"{file.path}, row {file.cells.index[first]}, column {quoted(column)}: "
            f"{quoted(file.column(column).iloc[first])} is not the number of a row of the data"
        )
    positions = table.cells.index.get_indexer(pd.Index(numbers))
    if (absent := positions < 0).any():
        first = int(np.argmax(absent))
        cause = f"the data have no row {quoted(file.column(column).iloc[first])}"
        raise mismatch(table, file, file.cells.index[first], cause)
    return positions


def _by_cells(table: Table, file: Table, shared: Sequence[str]) -> np.ndarray:
    if not shared:
        raise ValueError(
            f"{file.path} does not say which rows it labels; add a column "
            f"{free_name(table, 'row')!r}, or a column of the data that tells rows apart"
        )
    keys = np.zeros(len(table) + len(file), np.int64)
    for name in shared:
        codes, cells = pd.factorize(np.concatenate([table.column(name), file.column(name)]))
        words = pd.factorize(np.array([word_key(cell) for cell in cells], object))[0]
        keys = pd.factorize(keys * len(cells) + words[codes])[0]
    ours, theirs = keys[: len(table)], keys[len(table) :]
    matches = np.bincount(ours, minlength=keys.max() + 1)[theirs]
    if (matches != 1).any():
        first = int(np.argmax(matches != 1))
        raise ValueError(
            f"{file.path}, row {file.cells.index[first]} matches {matches[first]} rows of "
            f"{table.path} in {listed(shared, 6)}; name the row in a column "
            f"{free_name(table, 'row')!r}"
        )
    position_of = np.empty(keys.max() + 1, np.int64)
    position_of[ours] = np.arange(len(table))
    return position_of[theirs]
