"""Growing the trees of `emissions.Context` from labelled rows."""

import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt16

from bshmm_jax.emissions.context import Context, chances, signals
from bshmm_jax.emissions.windows import window_features
from bshmm_jax.labelling.stretches import Stretches

_KNOTS = 1023
# Labels are few and most features say nothing, so each split chooses among many.
_FEATURES_TRIED = 0.3
_MOST_LEAVES = 512
_MOST_ROWS_TO_LEARN = 2000
_ROWS_AT_ONCE = 2**15


class Forest(NamedTuple):
    """Trees, and each state's probability by their vote at each row."""

    family: Context
    chances: Float[np.ndarray, "rows K"]


def _knots(values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " knots"]:
    """Quantiles, moved a little so that rounding never decides between equal values."""
    ordered = np.sort(values[np.isfinite(values)][:: 1 + len(values) // (8 * _KNOTS)])
    places = (np.arange(_KNOTS) + 1) * len(ordered) // (_KNOTS + 1)
    knots = np.pad(ordered, (0, 1))[places].astype(float)
    return (knots + 1e-4 * np.abs(knots).mean()).astype(values.dtype)


class Features:
    """A recording's windowed features as ranks, in which wild readings do no harm.

    Args:
        obs: centred readings or symbols, with gaps as padding.
        real: where `obs` is no padding.
        symbols: the size of the alphabet, or None.
    """

    def __init__(
        self, obs: Shaped[np.ndarray, "..."], real: Bool[np.ndarray, "*batch N"], symbols: Any
    ) -> None:
        self._site = obs.shape[real.ndim :]
        channels = obs.reshape(*real.shape, -1)
        self._frequencies = np.zeros(0, dtype := jnp.result_type(float))
        if symbols:
            counts = np.array([np.bincount(x[x >= 0], minlength=symbols) for x in channels[real].T])
            self._frequencies = (counts / real.sum()).astype(dtype).reshape(*self._site, symbols)
        self.signals = np.stack([x[real] for x in signals(channels, self._frequencies)], 1)
        self._knots, ranks = [], []
        for signal in signals(channels, self._frequencies):
            with warnings.catch_warnings(action="ignore"):  # of a sequence that is all gaps
                median = np.nanmedian(signal, -1, keepdims=True)
            for feature in window_features(signal, median):
                self._knots.append(knots := _knots(values := np.asarray(feature)[real]))
                ranks.append(np.searchsorted(knots, np.fmax(values, -np.inf)).astype(np.uint16))
        self.ranks: UInt16[np.ndarray, "rows features"] = np.stack(ranks).T
        self.seen = ~np.isnan(self.signals).all(1)

    def grow(self, known: Stretches, states: int, trees: int, seed: int) -> Forest:
        """Extremely randomised trees (Geurts, Ernst & Wehenkel, 2006). With no label, a guess."""
        generator = np.random.default_rng(seed)
        rows, say = (x[self.seen[known.rows]] for x in (known.rows, known.say))
        if len(rows) > _MOST_ROWS_TO_LEARN:
            rows = generator.choice(rows, _MOST_ROWS_TO_LEARN, p=say / say.sum())
            say = np.ones(len(rows))
        points, answers = self.ranks[rows].astype(np.float32), known.labels[rows]
        if not len(rows):
            votes = np.full((len(self.ranks), states), 1 / states, np.float32)
            return self._forest(np.array([[[0, 0, ~k, ~k]] for k in range(states)]), votes, True)
        from sklearn import config_context, tree  # which takes long to import

        options = {"max_features": _FEATURES_TRIED, "max_leaf_nodes": _MOST_LEAVES}
        shared = np.random.RandomState(generator.integers(2**31))
        # Squared error on indicators is Gini's impurity, with fewer checks for each tree.
        data = points, np.eye(states)[answers], say
        with config_context(skip_parameter_validation=True, assume_finite=True):
            unfitted = (
                tree.ExtraTreeRegressor(**options, random_state=shared) for _ in range(trees)
            )
            grown = [each.fit(*data, check_input=False) for each in unfitted]
        tables = list(map(self._splits, grown))
        widest = 1 << max(map(len, tables)).bit_length()  # few shapes, so few compilations
        filled = [np.vstack([x, np.tile([0, 0, -1, -1], (widest - len(x), 1))]) for x in tables]
        shown = np.bincount(answers, minlength=states) > 0
        return self._forest(np.stack(filled), self._votes(grown, states), shown)

    def _forest(
        self, tables: Float[np.ndarray, "trees splits 4"], votes: np.ndarray, shown: Any
    ) -> Forest:
        """A state that no label has shown gets an even prior, so that no vote counts against it."""
        each = chances(votes)
        prior = np.where(shown, each[self.seen].mean(0, np.float64), 1 / votes.shape[1])
        arrays = *np.moveaxis(tables, -1, 0), prior / prior.sum(), np.zeros(self._site)
        fields = [*(x.astype(self.signals.dtype) for x in arrays), self._frequencies]
        return Forest(Context.unchecked(**dict(zip(Context.fields, fields, strict=True))), each)

    def _splits(self, tree: Any) -> Float[np.ndarray, "splits 4"]:
        """Each split's feature, its threshold in the feature's units, and its branches."""
        nodes = tree.tree_
        if not (inner := nodes.children_left >= 0).any():
            return np.array([[0, 0, *[~_leaf_states(tree)[0]] * 2]])
        number = np.where(inner, np.cumsum(inner) - 1, ~_leaf_states(tree))
        feature, rank = nodes.feature[inner], nodes.threshold[inner].astype(np.intp)
        threshold = [self._knots[f][r] for f, r in zip(feature, rank, strict=True)]
        branches = number[nodes.children_left[inner]], number[nodes.children_right[inner]]
        return np.column_stack([feature, threshold, *branches])

    def _votes(self, trees: list[Any], states: int) -> Float[np.ndarray, "rows K"]:
        votes = np.empty((len(self.ranks), states), np.float32)
        for start in range(0, len(votes), _ROWS_AT_ONCE):
            points = self.ranks[start : start + _ROWS_AT_ONCE].astype(np.float32)
            cast = np.stack([_leaf_states(x)[x.apply(points, check_input=False)] for x in trees])
            for state in range(states):
                votes[start : start + _ROWS_AT_ONCE, state] = (cast == state).sum(0, np.int16)
        return votes / len(trees)


def _leaf_states(tree: Any) -> Int[np.ndarray, " nodes"]:
    return tree.tree_.value[..., 0].argmax(1).astype(np.int8)
