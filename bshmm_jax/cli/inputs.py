"""From the data commands' options to what they work on, and where they may write."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

import bshmm_jax as bs
from bshmm_jax.cli.sweeps import PICTURE_SUFFIXES
from bshmm_jax.files import Labels, NamedModel, Table, read_labels, read_model, read_table
from bshmm_jax.files._problem import Problem, check_size, known_states
from bshmm_jax.files.answers import check_holds_no_labels, check_target
from bshmm_jax.files.named import two_symbols
from bshmm_jax.files.words import name_key, quoted
from bshmm_jax.files.writing import check_fits, free_name


class Source(NamedTuple):
    """The options that name a command's input."""

    data: Path
    obs: Sequence[str]
    sequence: str | None
    labels: Sequence[Path]
    sheet: str | None
    encoding: str
    model_file: Path | None = None
    q: float | None = None
    eps: float | None = None

    def check_targets(self, out: Path | None, plot: Path | None = None) -> None:
        inputs = [self.data, *self.labels, *filter(None, [self.model_file])]
        for target in filter(None, (out, plot)):
            check_target(target, inputs)
        if plot and plot.suffix.lower() not in PICTURE_SUFFIXES:
            raise ValueError(f"--plot {plot} must end in {', '.join(PICTURE_SUFFIXES)}")
        if plot and out and plot.resolve() == out.resolve():
            raise ValueError(f"--out and --plot both name {out}; give each its own file")

    def check_model_target(self, out: Path | None) -> None:
        self.check_targets(out)
        if out and out.is_file() and out.suffix.lower() != ".json":
            raise ValueError(f"{out} exists and is no .json file; write the model to another")

    def table(self) -> Table:
        columns = [*self.obs, *filter(None, [self.sequence])]
        for index, column in enumerate(columns):
            if not name_key(column):
                raise ValueError("a column's name cannot be empty")
            if column in columns[:index]:
                raise ValueError(f"column {quoted(column)} is named twice by --obs and --sequence")
        return read_table(self.data, columns, sheet=self.sheet, encoding=self.encoding)

    def label_files(self, table: Table) -> list[Labels]:
        files = [read_labels(path, table) for path in self.labels]
        for path, file in zip(self.labels, files, strict=True):
            if not len(file):
                column = quoted(free_name(table, "label"))
                print(f"{path} holds no labels in {column}; was it saved?", file=sys.stderr)
        return files

    def problem(self, table: Table) -> Problem:
        named = self._model(table)
        check_size(table, len(named.states))
        obs, label_files = named.observations(table, self.obs), self.label_files(table)
        excluded = np.zeros(len(table), bool)
        for file in label_files:
            excluded |= file.unknown()
        labels = known_states(table, label_files, named.states)
        sequences = table.sequences(self.sequence)
        return Problem(table, named, sequences, sequences.batches(), obs, labels, excluded)

    def _model(self, table: Table) -> NamedModel:
        if self.model_file and self.q is None and self.eps is None:
            return read_model(self.model_file)
        if self.model_file or self.q is None or self.eps is None:
            raise ValueError("give either --model-file (from bshmm fit), or both --q and --eps")
        symbols = two_symbols(table, self.obs)
        return NamedModel(bs.BinarySymmetricHMM(self.q, self.eps), symbols, self.obs, [symbols])


def check_table_target(out: Path | None, table: Table, rows: int) -> None:
    check_fits(out, rows)
    if out:
        check_holds_no_labels(out, table)


def true_states(problem: Problem, column: str) -> Int[np.ndarray, " rows"]:
    problem.table.column(column)
    try:
        states = problem.table.symbols(column, problem.named.states)
    except ValueError as error:
        raise ValueError(f"{error}, or rename the states in the model file") from None
    if (states == bs.MISSING).all():
        raise ValueError(f"{problem.table.path}: column {quoted(column)} is empty")
    return states
