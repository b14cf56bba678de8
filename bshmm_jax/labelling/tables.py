"""The labelling loop on a user's table, whose rows are its sites."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from bshmm_jax._arrays import MISSING, BadValueError
from bshmm_jax.files.columns import holds_numbers, without_copies
from bshmm_jax.files.labels import Known
from bshmm_jax.files.named import NamedModel, check_words, read_channels
from bshmm_jax.files.table import Table
from bshmm_jax.files.timeline import Timeline
from bshmm_jax.files.words import Lookup, is_gap, name_key, quoted, with_opposite
from bshmm_jax.files.writing import free_name
from bshmm_jax.inference.decoding import map_margin
from bshmm_jax.labelling.candidates import Candidates, kind_of
from bshmm_jax.labelling.label_store import edits_of
from bshmm_jax.labelling.labels_first import DEFAULT_AUDIT, DEFAULT_STRATEGY, LabelsFirst
from bshmm_jax.labelling.learner import Learner
from bshmm_jax.labelling.log import Entry
from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.questions import Policy
from bshmm_jax.labelling.recording import Batch, Recording, Sites
from bshmm_jax.labelling.screening import without_outliers, without_unexplained
from bshmm_jax.labelling.stopping import RECENT
from bshmm_jax.models.stack import Stack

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
    """A table with a model, or with the names of its states. Errors name rows and columns."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[str],
        timeline: Timeline,
        obs: Shaped[np.ndarray, "rows ..."],
        names: Sequence[str],
        symbols: Any = None,
        model: Any = None,
        kind: str | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.table, self.columns, self.timeline, self.notes = table, columns, timeline, notes
        self.names, self.symbols, self.model, self.kind = names, symbols, model, kind
        super().__init__(obs, timeline.sequences.batches(), timeline.sequences.one_batch())

    @classmethod
    def of_model(
        cls,
        table: Table,
        columns: Sequence[str],
        timeline: Timeline,
        named: NamedModel,
        keep_outliers: bool = False,
    ) -> Self:
        check_size(table, len(named.states))
        columns, notes = [table.name_of(name) for name in columns], list[str]()
        if len(columns) > len(named.columns):
            own = [name for name in columns if name_key(name) in map(name_key, named.columns)]
            columns, notes = without_copies(table, columns, keep=own)
        columns = named.in_order(columns)
        obs = read_channels(table, columns, named.symbols)
        if not keep_outliers:
            obs, more = without_unexplained(table, columns, obs, timeline.sequences, named.model)
            notes += more
        obs = obs.reshape(len(table), *named.model.site_shape)
        return cls(
            table, columns, timeline, obs, named.states, named.symbols, named.model, notes=notes
        )

    @classmethod
    def of_names(
        cls,
        table: Table,
        columns: Sequence[str],
        timeline: Timeline,
        names: Sequence[str],
        kind: str | None,
    ) -> Self:
        check_words(names, "--names")
        if len(names) < 2:
            raise ValueError(
                "--names lists two states or more, with commas between: empty,occupied"
            )
        check_size(table, len(names))
        columns, notes = [table.name_of(name) for name in columns], list[str]()
        for column in columns:
            if all(map(is_gap, table.distinct(column)[1][:100])):
                raise ValueError(f"{table.path}: column {quoted(column)} is empty")
        places = [Lookup(names)(column) for column in columns]
        if None not in places and len(set(places)) == len(names):  # a classifier's probabilities
            columns = [columns[places.index(state)] for state in range(len(names))]
        symbols = _symbols_of(table, columns, names, kind)
        obs = read_channels(table, columns, symbols)
        kind = "symbols" if symbols else kind or kind_of(obs, len(names), len(columns) > 1)
        if kind != "probabilities":
            distinct, notes = without_copies(table, columns)
            kept = [columns.index(name) for name in distinct]
            columns, obs, symbols = distinct, obs[:, kept], symbols and [symbols[i] for i in kept]
        obs = obs if len(columns) > 1 else obs[:, 0]
        return cls(table, columns, timeline, obs, names, symbols, kind=kind, notes=notes)

    def set_outliers_aside(self, labels: Int[np.ndarray, " rows"]) -> list[str]:
        """With no model, makes gaps of the wild readings, unless `labels` show a state in them."""
        is_measured = self.model is None and self.kind not in ("symbols", "probabilities")
        obs, notes = without_outliers(
            self.table,
            self.columns,
            self.obs.reshape(len(self), -1),
            self.timeline.sequences,
            [is_measured] * len(self.columns),
            labels,
        )
        self.obs = obs.reshape(self.obs.shape)
        return notes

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

    def sequence_of(self, site: int) -> Sites:
        return self.timeline.sequences.containing(site)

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
                what = f"the label {quoted(self.names[labels[position]])}"
            raise ValueError(
                f"{where}: the model gives {what} here probability zero; "
                "correct it, or fit the model again"
            ) from error


def _symbols_of(
    table: Table, columns: Sequence[str], names: Sequence[str], kind: str | None
) -> Any:
    """Each column's words; the states' names if it holds just those; or None for numbers."""
    distinct = [[c for c in table.distinct(name)[1][:2000] if not is_gap(c)] for name in columns]
    named = [all(Lookup(names)(cell) is not None for cell in cells) for cells in distinct]
    worded = [
        not holds_numbers(table, name) and len(cells) < 500
        for name, cells in zip(columns, distinct, strict=True)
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


def learner_for(recording: TableRecording, seed: int) -> Learner:
    if recording.model is not None:
        return Learner(recording)
    batch, symbols = recording.whole, recording.symbols
    with recording.naming_rows(batch):
        candidates = Candidates(
            jax.random.key(seed),
            batch.gather(recording.obs),
            len(recording.names),
            batch.lengths,
            len(recording.columns) > 1,
            recording.kind,
            symbols and max(map(len, symbols)),
        )
    return LabelsFirst(recording, candidates)


def loop_on(
    recording: TableRecording,
    known: Known,
    strategy: str | None = None,
    audit: float | None = None,
    seed: int = 0,
    *,
    truth: Int[np.ndarray, " rows"] | None = None,
    learner: Learner | None = None,
) -> LabellingLoop:
    """A loop that starts from the `known` answers.

    Args:
        truth: to measure the error. Only rows that have one are asked about.
        learner: that of an earlier loop, to reuse its work.
    """
    model = recording.model
    usual = DEFAULT_STRATEGY if model is None or isinstance(model, Stack) else "gain"
    policy = Policy(
        str(strategy or usual),
        jax.random.key(seed),
        DEFAULT_AUDIT * (model is None) if audit is None else audit,
        None if truth is None else truth == MISSING,
    )
    learner, names = learner or learner_for(recording, seed), recording.names
    # Starting from the earlier answers shows what the later ones gained.
    later = int(RECENT * len(known.answers)) if model is None and truth is None else 0
    earlier = edits_of(known.answers[: len(known.answers) - later], names)
    loop = LabellingLoop.of_learner(learner, model, len(names), policy, earlier, truth)
    if later:
        loop.append(Entry(edits_of(known.answers, names)))
    return loop


def named_model(loop: LabellingLoop) -> NamedModel:
    recording: Any = loop.recording
    return NamedModel(loop.model, recording.names, recording.columns, recording.symbols)


def decoded_table(loop: LabellingLoop) -> pd.DataFrame:
    """The user's rows with three new columns."""
    recording: Any = loop.recording
    estimate = loop.estimate
    confidence = estimate.marginals[np.arange(len(recording)), estimate.path]
    if loop.learner.is_sitewise(estimate.fitted):
        tied = (estimate.marginals >= confidence[:, None] - 1e-6).sum(1) > 1
    else:
        tied = recording.per_site(partial(map_margin, estimate.fitted.model), estimate.labels) == 0
    added = {
        "decoded": np.array(recording.names, object)[estimate.path],
        "confidence": confidence.astype(np.float64).round(4),
        "frustrated": tied.astype(np.int8),
    }
    frame = recording.table.cells.copy(deep=False)
    for name, values in added.items():
        frame[free_name(recording.table, name)] = pd.Series(values, frame.index, values.dtype)
    return frame
