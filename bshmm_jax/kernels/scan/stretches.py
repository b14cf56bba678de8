"""Stretches of one sequence as matrices, for planning: those of all its sites are built at once.

A sequence ends on one more site, which is in state 0 for sure, so its end is like any label.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.kernels.gain_table import TrueStates
from bshmm_jax.kernels.states import fold, numbers

Matrices = Float[Array, "N K K"]


def product(left: Array, right: Array) -> Array:
    """Of matrices, spelled out, since a GPU's own product would round to TF32."""
    return fold(jnp.add, left[..., :, None, :] * right.mT[..., None, :, :])


def less_best(scores: Array, axes: int = 1) -> Array:
    best = scores
    for _ in range(axes):
        best = fold(jnp.maximum, best)
    return scores - jnp.expand_dims(jnp.nan_to_num(best), range(-axes, 0))


def ahead(values: PyTree, distance: Any) -> PyTree:
    """For each site, the values that many sites later."""
    return jax.tree.map(lambda x: jnp.roll(x, -distance, 0), values)


def at_sites(sites: Bool[Array, " N"], these: PyTree, others: PyTree) -> PyTree:
    def choose(this: Any, other: Array) -> Array:
        return jnp.where(jnp.expand_dims(sites, range(1, other.ndim)), this, other)

    return jax.tree.map(choose, these, others)


def folded(combine: Callable, values: PyTree, count: Array, onward: bool = False) -> PyTree:
    """The `count` values that end at each site, or start there, combined in order by doubling."""

    def double(level: Array, values: PyTree) -> PyTree:
        reach = 1 << level
        pair = (values, ahead(values, reach)) if onward else (ahead(values, -reach), values)
        return at_sites(count > reach, combine(*pair), values)

    return lax.fori_loop(0, (len(count) - 1).bit_length(), double, vary_like(values, count))


class Stretch(NamedTuple):
    """From one site to a later one: the decoder's log-weights, and the true probabilities."""

    scores: Matrices
    law: Matrices


class Bonds:
    """A decoder's and the truth's view of each bond. A subclass is one decoder."""

    def __init__(self, scores: Chain, truth: TrueStates) -> None:
        scores, (size, states) = lax.stop_gradient(scores), truth.marginals.shape
        length = size if scores.lengths is None else scores.lengths
        self.sites = jnp.arange(size, dtype=jnp.int32)
        self.length = jnp.where(jnp.isnan(truth.marginals[0, 0]), 0, length)
        self.inside, self.tolerance = self.sites < self.length, scores.tolerance
        self.eye = jnp.eye(states, dtype=scores.dtype)[None]
        self.p = at_sites(self.inside, truth.marginals, jnp.zeros_like(truth.marginals))

        evidence = jnp.asarray(dense(scores.evidence).log)
        if (labels := scores.labels) is not None:
            allowed = (labels[:, None] < 0) | (labels[:, None] == numbers(evidence))
            evidence = jnp.where(allowed, evidence, -jnp.inf)
        evidence = less_best(evidence)
        self.first = less_best(evidence[0] + scores.initial.log)

        one_more = (0, 1), (0, 0), (0, 0)
        last, end = self.sites >= self.length - 1, self.eye[:, :1]
        bonds = jnp.pad(jnp.broadcast_to(scores.transition.log, truth.pairs.shape), one_more)
        self.transition = at_sites(last, jnp.log(end), bonds)
        pairs = jnp.pad(truth.pairs, one_more)
        total = fold(jnp.add, pairs)[..., None]
        law = pairs / jnp.where(total > 1e-30, total, 1)
        self.bonds = Stretch(
            at_sites(last, jnp.log(end), bonds + ahead(evidence, 1)[:, None]),
            at_sites(last, end, law),
        )

    def total(self, scores: Array) -> Array:
        """How the decoder puts the weights of paths together, along the last axis."""
        raise NotImplementedError

    def joined(self, first: Stretch, second: Stretch) -> Stretch:
        scores = self.total(first.scores[:, :, None] + second.scores.mT[:, None])
        return Stretch(less_best(scores, 2), product(first.law, second.law))

    @property
    def labelled(self) -> Stretch:
        """A site itself, for each answer that a label there may get."""
        law = self.eye * self.p[:, None]
        return Stretch(jnp.broadcast_to(jnp.log(self.eye), law.shape), law)

    def since_label(self, mask: Bool[Array, " N"]) -> tuple[Stretch, Int[Array, " N"]]:
        """From the latest label to each site, jointly with its answer; and the sites in that.

        Before the first label, the start of the sequence stands for the one answer 0.
        """
        start = Stretch(self.first[None, None], self.eye[:, :, :1] * self.p[:1, None])
        steps = at_sites(
            mask, self.labelled, at_sites(self.sites == 0, start, ahead(self.bonds, -1))
        )
        count = self.sites + 1 - lax.cummax(jnp.where(mask, self.sites, 0))
        return folded(self.joined, steps, count), count

    def horizon(self, step: Callable, start: PyTree, limit: int) -> tuple[Array, PyTree]:
        """Walks from every site until labels are forgotten, or for `limit` sites.

        `step` tells whether, at that distance from each site, a label at the near end no longer
        matters at the far end, and whether one at the far end no longer matters at the near.
        """
        sites, length = self.sites, self.length

        def widen(walk: tuple) -> tuple:
            distance, right, left, state = walk
            state, onward, back = step(state, distance)
            fits = sites + distance < length
            right = jnp.where(fits & onward, jnp.minimum(right, sites + distance), right)
            left = jnp.where(
                ahead(fits & back, -distance), jnp.maximum(left, sites - distance), left
            )
            return distance + 1, right, left, state

        def goes_on(walk: tuple) -> Bool[Array, ""]:
            distance, right, left, _ = walk
            remembered = (right == length) | ahead(left < 0, distance)
            return (distance <= limit) & (remembered & (sites + distance < length)).any()

        walk = jnp.int32(1), jnp.full_like(sites, length), jnp.full_like(sites, -1), start
        _, right, left, state = lax.while_loop(goes_on, widen, vary_like(walk, self.bonds))
        # What one site has forgotten, so has every site before it.
        horizon = jnp.searchsorted(lax.cummax(left), lax.cummin(right, reverse=True))
        return jnp.minimum(horizon, length).astype(jnp.int32), state
