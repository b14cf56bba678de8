"""What labels remove between them, for one sequence, with all its sites worked on at once.

Exact labels cut a chain, so the errors removed between consecutive labels i < j depend on those two
alone (Krause & Guestrin, 2009). They are the *leftward* gain of j, which it has with no label
before it, and the *onward* gain of i given j. That stops changing once j is past i's *horizon*.

`scores` decode, and `path` is their MAP path, or None for the sitewise decoder.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.gain_table import FORGOTTEN, TrueStates
from bshmm_jax.kernels.scan.blocks import Scans, per_sequence
from bshmm_jax.kernels.scan.stretches import (
    Bonds,
    Matrices,
    Stretch,
    ahead,
    at_sites,
    folded,
    less_best,
    product,
)
from bshmm_jax.kernels.states import fold, lowest, numbers, pick, tied, toward

Sites = Float[Array, " N"]


class _Rewards(NamedTuple):
    """What some bonds do to V(s, r): the sites that the best way into s gets right, less those that
    the path does, jointly with the true state r. V'(s) = V(pointer(s)) law + offset(s).
    """

    pointer: Int[Array, "N answers K"]
    law: Float[Array, "N 1 K K"]
    offset: Float[Array, "N answers K K"]

    def of(self, values: Array) -> Array:
        followed = pick(values.mT[:, :, None], self.pointer[..., None])
        return product(followed, self.law) + self.offset

    def then(self, later: "_Rewards") -> "_Rewards":
        pointer = pick(self.pointer[:, :, None], later.pointer)
        return _Rewards(pointer, product(self.law, later.law), later.of(self.offset))


def _trace(values: Float[Array, "N answers K K"]) -> Sites:
    """A label sends the decoder along the best way into the true state."""
    return fold(jnp.add, fold(jnp.add, jnp.diagonal(values, 0, -2, -1)))


class _MapDecoding(Bonds):
    def __init__(self, scores: Chain, path: Array, truth: TrueStates) -> None:
        super().__init__(scores, truth)
        self.path = jnp.maximum(path, 0).astype(jnp.int32)

    def total(self, scores: Array) -> Array:
        return fold(jnp.maximum, scores)

    def _rewards(self, before: Stretch, distance: Any = 0) -> _Rewards:
        """Of the site `distance` on from each, and its bond, after the stretch `before` it."""
        transition, law, path = ahead((self.transition, self.bonds.law, self.path), distance)
        ways = less_best(before.scores)[:, :, None] + transition.mT[:, None]
        pointer = toward(tied(ways, self.tolerance), path[:, None, None])
        right = jax.nn.one_hot(pointer, len(self.first)) - self.eye[0, path][:, None, None]
        offset = product(right.astype(law.dtype) * before.law[:, :, None], law[:, None])
        return _Rewards(pointer, law[:, None], offset)

    def _removed(self, mask: Bool[Array, " N"]) -> tuple[Sites, Stretch, _Rewards]:
        before, count = self.since_label(mask)
        rewards = self._rewards(before._replace(law=at_sites(mask, 0, before.law)))
        return _trace(folded(_Rewards.then, rewards, count).offset), before, rewards

    def removed(self, mask: Bool[Array, " N"]) -> Sites:
        """The errors removed since the latest label, if the next site has one."""
        return self._removed(mask)[0]

    def horizons(self, window: int) -> tuple[Array, Sites]:
        removed, before, rewards = self._removed(jnp.zeros_like(self.inside))
        possible, pointers = before.scores[:, 0] > -jnp.inf, rewards.pointer[:, 0]

        def step(walk: tuple, distance: Array) -> tuple:
            scores, origins = walk
            bond, pointer = ahead((self.bonds.scores, pointers), distance - 1)
            scores = less_best(self.total(scores[:, :, None] + bond.mT[:, None]))
            own = pick(scores.mT, self.path[:, None])[:, None]
            close = jnp.abs(scores - own) <= self.tolerance * (1 - own) / 4
            same = (scores == own) | (close & (own > -jnp.inf)) | ~possible[..., None]
            origins = pick(origins[:, None], pointer)
            merged = (origins == self.path[:, None]) | ~ahead(possible, distance)
            return (scores, origins), same.all((1, 2)), merged.all(1)

        start = self.labelled.scores, jnp.broadcast_to(numbers(self.p), self.p.shape)
        return self.horizon(step, start, window)[0], ahead(removed, -1).at[0].set(0)

    def tabulate(self, add: Callable, table: Array, window: int) -> Array:
        def extend(distance: Array, walk: tuple) -> tuple:
            table, stretch, values = walk
            stretch = self.joined(stretch, ahead(self.bonds, distance - 1))
            values = self._rewards(stretch, distance).of(values)
            return add(table, distance + 1, _trace(values)), stretch, values

        values = jnp.zeros_like(self.p, shape=(*self.bonds.law.shape, len(self.first)))
        start = vary_like((table, self.labelled, values), self.bonds)
        return lax.fori_loop(1, window, extend, start)[0]


class _SitewiseDecoding(Bonds):
    def __init__(self, scores: Chain, truth: TrueStates) -> None:
        super().__init__(scores, truth)
        nowhere = jnp.zeros_like(self.inside)
        self.forward = self.since_label(nowhere)[0].scores[:, 0]
        self.backward = self._until_label(nowhere).scores[:, :, 0]
        self.path = lowest(tied(less_best(self.forward + self.backward), self.tolerance))

    def total(self, scores: Array) -> Array:
        return jax.nn.logsumexp(scores, -1)

    def _until_label(self, mask: Bool[Array, " N"]) -> Stretch:
        ends = jnp.where(ahead(mask, 1), self.sites + 1, len(mask))
        count = lax.cummin(ends, reverse=True) - self.sites
        return folded(self.joined, self.bonds, count, onward=True)

    def _corrected(self, before: Stretch, after: Stretch) -> Sites:
        """What the labels at the two ends add to the chance that each site is decoded rightly."""
        scores = less_best(before.scores[:, :, None] + after.scores.mT[:, None])
        law, path = before.law[:, :, None] * after.law.mT[:, None], self.path[:, None, None]
        gains = pick(law, toward(tied(scores, self.tolerance), path)) - pick(law, path)
        return jnp.where(self.inside, fold(jnp.add, fold(jnp.add, gains)), 0)

    def removed(self, mask: Bool[Array, " N"]) -> Sites:
        """The errors removed since the latest label, at each site just before the next."""
        before, count = self.since_label(mask)
        gains = self._corrected(before, self._until_label(mask))
        return folded(jnp.add, jnp.where(mask, 0, gains), count)

    def horizons(self, window: int) -> tuple[Array, Sites]:
        """It looks past the window, since the leftward gains need that."""
        unlabelled = Stretch(self.forward[:, None], self.p[:, None])

        def is_forgotten(scores: Matrices) -> Bool[Array, " N"]:
            laws = jax.nn.softmax(scores)  # NaN for an answer that cannot be
            return fold(jnp.add, jnp.nanmax(laws, 1) - jnp.nanmin(laws, 1)) <= 2 * FORGOTTEN

        def step(walk: tuple, distance: Array) -> tuple:
            stretch = self.joined(walk[0], ahead(self.bonds, distance - 1))
            gains = jnp.where(
                self.sites + distance < self.length, self._corrected(unlabelled, stretch), 0
            )
            onward = is_forgotten(stretch.scores + ahead(self.backward, distance)[:, None])
            back = is_forgotten(stretch.scores.mT + self.forward[:, None])
            return (stretch, walk[1] + ahead(gains, -distance)), onward, back

        start = self._nothing, jnp.zeros_like(self.p[:, 0])
        horizon, (_, leftward) = self.horizon(step, start, len(self.sites))
        return horizon, leftward

    @property
    def _nothing(self) -> Stretch:
        return self.labelled._replace(law=jnp.broadcast_to(self.eye, self.bonds.law.shape))

    def tabulate(self, add: Callable, table: Array, window: int) -> Array:
        def from_label(near: Array, outer: tuple) -> tuple:
            before = self.joined(outer[1], ahead(self.bonds, near - 1))

            def to_label(far: Array, inner: tuple) -> tuple:
                after = self.joined(inner[1], ahead(self.bonds, far - 1))
                gains = ahead(self._corrected(ahead(before, -near), after), near)
                return add(inner[0], near + far, gains), after

            inner = vary_like((outer[0], self._nothing), self.bonds)
            return lax.fori_loop(1, window - near + 1, to_label, inner)[0], before

        start = vary_like((table, self.labelled), self.bonds)
        return lax.fori_loop(1, window, from_label, start)[0]


def _decoding(scores: Chain, path: Any, truth: TrueStates) -> _MapDecoding | _SitewiseDecoding:
    return _SitewiseDecoding(scores, truth) if path is None else _MapDecoding(scores, path, truth)


@per_sequence
def horizons(
    scores: Chain, path: Any, truth: TrueStates, *, scans: Scans, window: int
) -> tuple[Int[Array, " N"], Sites]:
    decoding = _decoding(scores, path, truth)
    horizon, leftward = decoding.horizons(window)
    return jnp.where(decoding.inside, horizon, 0), jnp.where(decoding.inside, leftward, 0)


@per_sequence
def onward_gains(
    scores: Chain,
    path: Any,
    truth: TrueStates,
    leftward: Sites,
    spans: Int[Array, " N"],
    offsets: Int[Array, " N"] | None,
    *,
    scans: Scans,
    window: int,
    size: int,
) -> Float[Array, " size"]:
    decoding = _decoding(scores, path, truth)
    sites, leftward = decoding.sites, jnp.append(leftward, 0)
    if offsets is None:
        following = jnp.minimum(sites + spans, decoding.length)
        return jnp.where(
            spans > 0, decoding.removed(spans > 0)[following - 1] - leftward[following], 0
        )

    def add(table: Array, span: Array, gains: Sites) -> Array:
        """No two sites share an entry, so the order of the additions cannot matter."""
        return table.at[jnp.where(span <= spans, offsets + span - 1, size)].add(gains, mode="drop")

    def less_leftward(span: Array, table: Array) -> Array:
        return add(table, span, -ahead(leftward, span)[:-1])

    table = vary_like(jnp.zeros(size, scores.dtype), (leftward, spans))
    return decoding.tabulate(add, lax.fori_loop(1, window + 1, less_leftward, table), window)
