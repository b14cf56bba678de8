"""A model applied to a table: the library's batched results, in the order of the table's rows."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

import bshmm_jax as bs
from bshmm_jax.files.labels import Labels
from bshmm_jax.files.named import NamedModel
from bshmm_jax.files.sequences import Batch, Sequences
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import quoted

MAX_STATES = 32
MAX_ROW_STATE_PAIRS = 200_000_000


class Picks(NamedTuple):
    """Positions in the table, best first, and the strategy's score for each."""

    positions: Int[np.ndarray, " B"]
    scores: Float[np.ndarray, " B"]

    @classmethod
    def best(cls, parts: Sequence["Picks"], budget: int) -> Self:
        positions, scores = map(np.concatenate, zip(*parts, strict=True))
        # A batch's later picks assume its earlier ones, so they keep their order.
        ranks = np.concatenate([np.minimum.accumulate(part.scores) for part in parts])
        order = np.argsort(-ranks, kind="stable")[:budget]
        return cls(positions[order], scores[order])


def check_size(table: Table, states: int) -> None:
    if states > MAX_STATES:
        raise ValueError(f"{states:,} states are past the limit of {MAX_STATES}")
    if len(table) * states**2 > MAX_ROW_STATE_PAIRS:
        raise ValueError(
            f"{table.path} is past the limit of {MAX_ROW_STATE_PAIRS // states**2:,} rows for "
            f"{states} states; split it"
        )


def known_states(
    table: Table, files: Sequence[Labels], names: Sequence[str]
) -> Int8[np.ndarray, " rows"]:
    """The labels of several files together."""
    known = np.full(len(table), bs.MISSING, np.int8)
    for file in files:
        states = file.states(names)
        given = states != bs.MISSING
        if (clash := given & (known != bs.MISSING) & (known != states)).any():
            row = table.cells.index[int(np.argmax(clash))]
            raise ValueError(f"the label files disagree about row {row} of the data; delete one")
        known[given] = states[given]
    return known


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a command works on. `labels` and `excluded` may be changed in place."""

    table: Table
    named: NamedModel
    sequences: Sequences
    batches: list[Batch]
    obs: Shaped[np.ndarray, "rows ..."]
    labels: Int8[np.ndarray, " rows"]
    excluded: Bool[np.ndarray, " rows"]

    def call(self, function: Callable[..., Any], batch: Batch, *args: Any, **options: Any) -> Any:
        """`function(model, obs, ...)` on one batch."""
        obs, labels = batch.gather(self.obs), batch.gather(self.labels)
        with self._naming_rows(batch):
            model = self.named.model
            return function(model, obs, *args, labels=labels, lengths=batch.lengths, **options)

    def per_row(self, function: Callable[..., Any]) -> Shaped[np.ndarray, "rows ..."]:
        """The same on every batch, for a function with a result at each site."""
        out = None
        for batch in self.batches:
            result = np.asarray(self.call(function, batch))
            if out is None:
                out = np.empty((len(self.table), *result.shape[2:]), result.dtype)
            batch.scatter(result, out)
        assert out is not None
        return out

    def marginals(self) -> Float[np.ndarray, "rows K"]:
        return self.per_row(lambda *args, **options: bs.smooth(*args, **options).marginals)

    def decode(self) -> tuple[Int8[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
        """A MAP path, and the posterior probability of its state at each row."""
        path = self.per_row(bs.viterbi)
        return path, np.take_along_axis(self.marginals(), path[:, None].astype(np.intp), 1)[:, 0]

    def open_rows(self) -> Bool[np.ndarray, " rows"]:
        """The rows that may still be asked."""
        return (self.labels == bs.MISSING) & ~self.excluded

    def pick(self, budget: int, strategy: str, seed: int) -> Picks:
        """The best `budget` rows of the whole table, or all open rows if they are fewer."""
        indices = range(len(self.batches))
        return Picks.best([self.pick_in(i, budget, strategy, seed) for i in indices], budget)

    def pick_in(self, index: int, budget: int, strategy: str, seed: int) -> Picks:
        if strategy == "domains" and not isinstance(self.named.model, bs.BinarySymmetricHMM):
            raise ValueError(
                "the strategy 'domains' needs a symmetric model; fit one, or use 'gain'"
            )
        if strategy == "marginal_gain" and len(self.named.states) != 2:
            raise ValueError("the strategy 'marginal_gain' needs a model of two states; use 'gain'")
        batch = self.batches[index]
        budget = min(budget, int(batch.gather(self.open_rows()).sum()))
        if not budget:
            return Picks(np.empty(0, np.int32), np.empty(0, np.float32))
        selection = self.call(
            bs.select,
            batch,
            budget,
            strategy=strategy,
            key=jax.random.fold_in(jax.random.key(seed), index) if strategy == "random" else None,
            pooled=True,
            exclude=batch.gather(self.excluded),
        )
        sites = selection.sites()
        return Picks(batch.rows[sites], np.asarray(selection.score)[sites])

    def errors_removed(self, picks: Picks, strategy: str) -> Float[np.ndarray, " B"]:
        """The number of wrong rows that each pick's label is expected to correct."""
        if strategy == "gain":
            return picks.scores / 2
        elsewhere = self.per_row(bs.overlap_gain)[picks.positions] / 2
        return elsewhere + 1 - self.decode()[1][picks.positions]

    @contextlib.contextmanager
    def _naming_rows(self, batch: Batch) -> Iterator[None]:
        """Rewords the library's `obs[2, 17] is impossible` for someone who has a table."""
        try:
            yield
        except ValueError as error:
            if not (site := re.match(r"(obs|labels)\[(\d+), (\d+)\]", str(error))):
                raise
            position = batch.rows[int(site[2]), int(site[3])]
            what = "what is observed"
            if site[1] == "labels":
                what = f"the label {quoted(self.named.states[self.labels[position]])}"
            raise ValueError(
                f"{self.table.path}, row {self.table.cells.index[position]}: the model gives "
                f"{what} here probability zero; correct it, or fit the model again"
            ) from error
