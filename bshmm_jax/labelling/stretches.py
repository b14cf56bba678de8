"""Labels as evidence. Rows side by side say little more than one of them, so a stretch is one."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bshmm_jax._arrays import MISSING

Labels = Int[np.ndarray, " rows"]

FOLDS = 4


def _ranks(groups: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Each item's position in its group, for groups that are numbered in order."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


class Fold(NamedTuple):
    """One turn of a cross-validation.

    Attributes:
        held: which of the labelled rows are to be foretold.
        learning: the labels without those.
        decoding: the labels without their neighbours too, which would give them away in a chain.
    """

    held: Bool[np.ndarray, " labelled"]
    learning: Labels
    decoding: Labels


class Stretches(NamedTuple):
    """The labelled rows, in runs of one state.

    Attributes:
        stretch: the number of each one's run.
        block: the same for runs of labelled rows, whatever their states.
    """

    labels: Labels
    rows: Int[np.ndarray, " labelled"]
    stretch: Int[np.ndarray, " labelled"]
    block: Int[np.ndarray, " labelled"]

    @classmethod
    def of(cls, labels: Labels, begins_sequence: Bool[np.ndarray, " rows"]) -> Self:
        rows = np.flatnonzero(labels >= 0)
        apart = (np.diff(rows, prepend=-2) > 1) | begins_sequence[rows]
        changed = np.diff(labels[rows], prepend=-1) != 0
        return cls(labels, rows, np.cumsum(apart | changed) - 1, np.cumsum(apart) - 1)

    @property
    def answers(self) -> Int[np.ndarray, " labelled"]:
        return self.labels[self.rows]

    @property
    def states(self) -> Int[np.ndarray, " stretches"]:
        return self.answers[_ranks(self.stretch) == 0].astype(np.intp)

    @property
    def sizes(self) -> Int[np.ndarray, " labelled"]:
        """The length of each labelled row's stretch."""
        return np.bincount(self.stretch)[self.stretch]

    @property
    def say(self) -> Float[np.ndarray, " labelled"]:
        """Each row's weight in learning what states look like: n in a stretch count as √n."""
        return self.sizes**-0.5

    def folds(self) -> Iterator[Fold]:
        """Stretches are dealt out state by state, so that each fold leaves some of every state.

        The only stretch of a state is cut, since without it nothing could foretell that state.
        """
        turns = np.argsort(np.argsort(self.states, kind="stable"))[self.stretch]
        alone = np.bincount(self.states)[self.answers] == 1
        turns = (turns + alone * (FOLDS * _ranks(self.stretch) // self.sizes)) % FOLDS
        for turn in np.unique(turns):
            held, learning, decoding = turns == turn, self.labels.copy(), self.labels.copy()
            learning[self.rows[held]] = MISSING
            decoding[self.rows[np.isin(self.block, self.block[held])]] = MISSING
            yield Fold(held, learning, decoding)
