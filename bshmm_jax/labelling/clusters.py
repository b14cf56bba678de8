"""Questions that cover a recording. The doubts of a model that no label has checked are idle."""

import numpy as np
from jaxtyping import Bool, Float, Int

from bshmm_jax.labelling.stretches import Stretches
from bshmm_jax.labelling.trees import Features

_POOL = 8192

Rows = Int[np.ndarray, " n"]


class Clusters:
    """`count` groups of rows that are alike in their readings, and as many in their context."""

    def __init__(self, features: Features, count: int, seed: int) -> None:
        from sklearn.cluster import kmeans_plusplus  # which takes long to import

        self._features, self._count = features, count
        self._pool = np.random.default_rng(seed).permutation(np.flatnonzero(features.seen))[:_POOL]
        readings = np.ma.masked_invalid(features.signals[self._pool].astype(np.float64))
        self._mean, self._std = readings.mean(0).filled(0), readings.std(0).filled(0)
        self._centres = [
            kmeans_plusplus(points, min(count, len(points)), random_state=seed)[0]
            for points in self._points(self._pool)
        ]
        self._members = self._of(self._pool)

    def _points(self, rows: Rows) -> tuple[Float[np.ndarray, "n _"], ...]:
        standard = (self._features.signals[rows] - self._mean) / np.where(self._std, self._std, 1)
        return np.nan_to_num(standard), self._features.ranks[rows].astype(np.float64)

    def _of(self, rows: Rows) -> Int[np.ndarray, "2 n"]:
        """Each row's cluster of either kind."""
        nearest = [
            ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
            for points, centres in zip(self._points(rows), self._centres, strict=True)
        ]
        return np.stack(nearest) + np.array([[0], [self._count]])

    def covering(self, known: Stretches, barred: Bool[np.ndarray, " rows"], budget: int) -> Rows:
        """Rows spread over the clusters, by the square roots of their sizes.

        Once there are as many stretches of labels as `count`, only clusters with none get one.
        """
        labelled = known.rows[:: 1 + len(known.rows) // _POOL]
        held = np.bincount(self._of(labelled).ravel(), minlength=2 * self._count)
        most = np.inf if len(known.states) < self._count else 1
        is_open, chosen = ~barred[self._pool], []
        sizes = np.bincount(self._members[:, is_open].ravel(), minlength=len(held))
        for _ in range(budget):
            claims = np.where(held < most, sizes**0.5 / (held + 0.25), 0)
            if not claims.any():
                break
            place = ((self._members == claims.argmax()).any(0) & is_open).argmax()
            chosen.append(self._pool[place])
            is_open[place] = False
            held[self._members[:, place]] += 1
            sizes[self._members[:, place]] -= 1
        return np.array(chosen, np.intp)
