"""The labelling loop on a user's table, whose rows are its sites."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from bshmm_jax._arrays import MISSING, BadValueError
from bshmm_jax.files.labels import Known
from bshmm_jax.files.named import NamedModel, check_words, read_channels
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import Lookup, as_number, is_gap, quoted, with_opposite
from bshmm_jax.files.writing import free_name
from bshmm_jax.inference.decoding import map_margin
from bshmm_jax.labelling.answers import Answers, Asked, answers_of
from bshmm_jax.labelling.candidates import Candidates, kind_of
from bshmm_jax.labelling.engine import Engine, Estimate, Learner
from bshmm_jax.labelling.labels_first import LabelsFirst
from bshmm_jax.labelling.recording import Batch, Recording, Sites
from bshmm_jax.models.binary import BinarySymmetricHMM

MAX_STATES = 32
MAX_ROW_STATE_PAIRS = 200_000_000


def check_size(table: Table, states: int) -> None:
    if states > MAX_STATES:
        raise ValueError(f"{states:,} states are past the limit of {MAX_STATES}")
    if len(table) * states**2 > MAX_ROW_STATE_PAIRS:
        raise ValueError(
            f"{table.path} is past the limit of {MAX_ROW_STATE_PAIRS // states**2:,} rows for "
            f"{states} states; split it"
        )


class TableRecording(Recording):
    """A recording whose errors name rows and columns."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[str],
        sequence: str | None,
        obs: Shaped[np.ndarray, "rows ..."],
        names: Sequence[str],
    ) -> None:
        self.table, self.columns, self._names = table, columns, names
        self.sequences = table.sequences(sequence)
        super().__init__(obs, self.sequences.batches(), self.sequences.one_batch())

    def sequence_of(self, site: int) -> Sites:
        return self.sequences.containing(site)

    def call(
        self, function: Callable[..., Any], batch: Batch, labels: Int[np.ndarray, " sites"]
    ) -> Any:
        with self.naming_rows(batch, labels):
            return super().call(function, batch, labels)

    @contextlib.contextmanager
    def naming_rows(self, batch: Batch, labels: Any = None) -> Iterator[None]:
        try:
            yield
        except BadValueError as error:
            position = batch.rows[error.index[:2]]
            where = f"{self.table.path}, row {self.table.cells.index[position]}"
            if not isinstance(error.value, str):
                column = self.columns[error.index[2] if len(error.index) > 2 else 0]
                raise ValueError(
                    f"{where}, column {quoted(column)} is {error.value:g}: {error.rule}"
                ) from error
            what = "what is observed"
            if error.argument == "labels":
                what = f"the label {quoted(self._names[labels[position]])}"
            raise ValueError(
                f"{where}: the model gives {what} here probability zero; "
                "correct it, or fit the model again"
            ) from error


def answers_in(known: Known) -> Answers:
    answers = answers_of(known.states, np.where(known.unknown, Asked.PLAIN, Asked.NEVER))
    answers["asked"][[answer.first for answer in known.answers if answer.probability]] = Asked.AUDIT
    return answers


def _symbols_of(
    table: Table, columns: Sequence[str], names: Sequence[str], kind: str | None
) -> Any:
    """Each column's words; the states' names if it holds just those; or None for numbers."""
    distinct = [
        [cell for cell in table.column(name).unique()[:2000] if not is_gap(cell)]
        for name in columns
    ]
    named = [all(Lookup(names)(cell) is not None for cell in cells) for cells in distinct]
    worded = [
        sum(as_number(cell) is None for cell in cells) > len(cells) / 2 and len(cells) < 500
        for cells in distinct
    ]
    if kind is None and not all(n or w for n, w in zip(named, worded, strict=True)):
        if any(worded):
            raise ValueError(
                f"column {quoted(columns[worded.index(True)])} holds words, "
                "and another numbers; use one kind"
            )
        kind = kind_of(read_channels(table, columns, None), len(names), len(columns) > 1)
    if kind not in (None, "symbols"):
        return None
    words = (
        tuple(names) if own else table.words(name) for name, own in zip(columns, named, strict=True)
    )
    return [with_opposite(each[0]) if len(each) == 1 else each for each in words]


@dataclass(frozen=True)
class TableLoop:
    """A table with a model, or with the names of its states; `start` sets a loop going on it."""

    recording: TableRecording
    names: Sequence[str]
    symbols: Any
    model: Any = None
    kind: str | None = None

    @classmethod
    def of_model(
        cls, table: Table, columns: Sequence[str], sequence: str | None, named: NamedModel
    ) -> Self:
        check_size(table, len(named.states))
        obs = named.observations(table, columns)
        recording = TableRecording(table, named.in_order(columns), sequence, obs, named.states)
        return cls(recording, named.states, named.symbols, named.model)

    @classmethod
    def of_names(
        cls,
        table: Table,
        columns: Sequence[str],
        sequence: str | None,
        names: Sequence[str],
        kind: str | None,
    ) -> Self:
        check_words(names, "--names")
        if len(names) < 2:
            raise ValueError(
                "--names lists two states or more, with commas between: empty,occupied"
            )
        check_size(table, len(names))
        columns = [str(table.column(name).name).strip() for name in columns]
        for column in columns:
            if all(map(is_gap, table.column(column).unique()[:100])):
                raise ValueError(f"{table.path}: column {quoted(column)} is empty")
        places = [Lookup(names)(column) for column in columns]
        if None not in places and len(set(places)) == len(names):  # a classifier's probabilities
            columns = [columns[places.index(state)] for state in range(len(names))]
        symbols = _symbols_of(table, columns, names, kind)
        obs = read_channels(table, columns, symbols)
        kind = "symbols" if symbols else kind or kind_of(obs, len(names), len(columns) > 1)
        recording = TableRecording(
            table, columns, sequence, obs if len(columns) > 1 else obs[:, 0], names
        )
        return cls(recording, names, symbols, kind=kind)

    @property
    def table(self) -> Table:
        return self.recording.table

    def learner(self, seed: int) -> Learner:
        if self.model is not None:
            return Learner()
        batch, channels = self.recording.whole, len(self.recording.columns) > 1
        with self.recording.naming_rows(batch):
            symbols = self.symbols and max(map(len, self.symbols))
            candidates = Candidates(
                jax.random.key(seed),
                batch.gather(self.recording.obs),
                len(self.names),
                batch.lengths,
                channels,
                self.kind,
                symbols,
            )
        return LabelsFirst(self.recording, candidates)

    def start(
        self,
        learner: Learner,
        answers: Answers,
        strategy: str,
        audit: float,
        seed: int,
        **more: Any,
    ) -> Engine:
        if strategy == "domains" and not isinstance(self.model, BinarySymmetricHMM):
            raise ValueError(
                "the strategy 'domains' needs a symmetric model; fit one, or use 'gain'"
            )
        engine = Engine(
            self.recording, learner, jax.random.key(seed), strategy, audit, memoryless=True, **more
        )
        engine.start(self.model, answers)
        return engine

    def named_model(self, estimate: Estimate) -> NamedModel:
        return NamedModel(estimate.fitted.model, self.names, self.recording.columns, self.symbols)

    def decoded_table(self, estimate: Estimate) -> pd.DataFrame:
        """The user's rows with three new columns."""
        confidence = np.take_along_axis(
            estimate.marginals, estimate.path[:, None].astype(np.intp), 1
        )[:, 0]
        if self.model is None:
            tied = (estimate.marginals >= confidence[:, None] - 1e-6).sum(1) > 1
        else:
            tied = (
                self.recording.per_site(
                    lambda *x, **y: map_margin(self.model, *x, **y), estimate.answers["state"]
                )
                == 0
            )
        added = {
            "decoded": np.array(self.names, object)[estimate.path],
            "confidence": confidence.astype(np.float64).round(4),
            "frustrated": tied.astype(np.int8),
        }
        frame = self.table.cells.copy(deep=False)
        for name, values in added.items():
            frame[free_name(self.table, name)] = pd.Series(values, frame.index, values.dtype)
        return frame

    def true_states(self, column: str) -> Int[np.ndarray, " rows"]:
        self.table.column(column)
        try:
            states = self.table.symbols(column, self.names)
        except ValueError as error:
            raise ValueError(
                f"{error}, or rename the states in the model file or --names"
            ) from None
        if (states == MISSING).all():
            raise ValueError(f"{self.table.path}: column {quoted(column)} is empty")
        return states
