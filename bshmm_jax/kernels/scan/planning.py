"""What labels remove between them, for one sequence, with all its sites worked on at once.

Exact labels cut a chain, so the errors removed between consecutive labels i < j depend on those two
alone (Krause & Guestrin, 2009). They are the *leftward* gain of j, which it has with no label
before it, and the *onward* gain of i given j. That stops changing once j is past i's *horizon*.

`scores` decode, and `path` is their MAP path, or None for the sitewise decoder. A sequence
ends on one more site, which is in state 0 for sure, so its end is a label like any other.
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
from bshmm_jax.kernels.gain_table import FORGOTTEN, TrueStates
from bshmm_jax.kernels.scan.blocks import Scans, per_sequence
from bshmm_jax.kernels.states import fold, lowest, numbers, pick, tied, toward

Sites = Float[Array, " N"]
Matrices = Float[Array, "N K K"]


def _product(left: Array, right: Array) -> Array:
    """Of matrices, spelled out, since a GPU's own product would round to TF32."""
    return fold(jnp.add, left[..., :, None, :] * right.mT[..., None, :, :])


def _less_best(scores: Array, axes: int = 1) -> Array:
    best = scores
    for _ in range(axes):
        best = fold(jnp.maximum, best)
    return scores - jnp.expand_dims(jnp.nan_to_num(best), range(-axes, 0))


def _at(values: PyTree, distance: Any) -> PyTree:
    """For each site, the values that many sites later."""
    return jax.tree.map(lambda x: jnp.roll(x, -distance, 0), values)


def _where(sites: Bool[Array, " N"], these: PyTree, others: PyTree) -> PyTree:
    def choose(this: Any, other: Array) -> Array:
        return jnp.where(jnp.expand_dims(sites, range(1, other.ndim)), this, other)

    return jax.tree.map(choose, these, others)


def _folded(combine: Callable, values: PyTree, count: Array, onward: bool = False) -> PyTree:
    """The `count` values that end at each site, or start there, combined in order by doubling."""

    def double(level: Array, values: PyTree) -> PyTree:
        reach = 1 << level
        pair = (values, _at(values, reach)) if onward else (_at(values, -reach), values)
        return _where(count > reach, combine(*pair), values)

    return lax.fori_loop(0, (len(count) - 1).bit_length(), double, vary_like(values, count))


class _Rewards(NamedTuple):
    """What some bonds do to V(s, r): the sites that the best way into s gets right, less those that
    the path does, jointly with the true state r. V'(s) = V(pointer(s)) law + offset(s).
    """

    pointer: Int[Array, "N answers K"]
    law: Float[Array, "N 1 K K"]
    offset: Float[Array, "N answers K K"]

    def of(self, values: Array) -> Array:
        followed = pick(values.mT[:, :, None], self.pointer[..., None])
        return _product(followed, self.law) + self.offset

    def then(self, later: "_Rewards") -> "_Rewards":
        pointer = pick(self.pointer[:, :, None], later.pointer)
        return _Rewards(pointer, _product(self.law, later.law), later.of(self.offset))


def _trace(values: Float[Array, "N answers K K"]) -> Sites:
    """A label sends the decoder along the best way into the true state."""
    return fold(jnp.add, fold(jnp.add, jnp.diagonal(values, 0, -2, -1)))


class _Stretch(NamedTuple):
    """From one site to a later one: the decoder's log-weights, and the true probabilities."""

    scores: Matrices
    law: Matrices


class _Sequence:
    """A decoder's and the truth's view of each bond. A subclass is one decoder."""

    def __init__(self, scores: Chain, truth: TrueStates) -> None:
        scores, (size, states) = lax.stop_gradient(scores), truth.marginals.shape
        length = size if scores.lengths is None else scores.lengths
        self.sites = jnp.arange(size, dtype=jnp.int32)
        self.length = jnp.where(jnp.isnan(truth.marginals[0, 0]), 0, length)
        self.inside, self.tolerance = self.sites < self.length, scores.tolerance
        self.eye = jnp.eye(states, dtype=scores.dtype)[None]
        self.p = _where(self.inside, truth.marginals, jnp.zeros_like(truth.marginals))

        evidence = jnp.asarray(dense(scores.evidence).log)
        if (labels := scores.labels) is not None:
            allowed = (labels[:, None] < 0) | (labels[:, None] == numbers(evidence))
            evidence = jnp.where(allowed, evidence, -jnp.inf)
        evidence = _less_best(evidence)
        self.first = _less_best(scores.initial.log + evidence[0])

        one_more = (0, 1), (0, 0), (0, 0)
        last, end = self.sites >= self.length - 1, self.eye[:, :1]
        bonds = jnp.pad(jnp.broadcast_to(scores.transition.log, truth.pairs.shape), one_more)
        self.transition = _where(last, jnp.log(end), bonds)
        pairs = jnp.pad(truth.pairs, one_more)
        total = fold(jnp.add, pairs)[..., None]
        law = pairs / jnp.where(total > 1e-30, total, 1)
        self.bonds = _Stretch(
            _where(last, jnp.log(end), bonds + _at(evidence, 1)[:, None]), _where(last, end, law)
        )

    def total(self, scores: Array) -> Array:
        """How the decoder puts the weights of paths together, along the last axis."""
        raise NotImplementedError

    def joined(self, first: _Stretch, second: _Stretch) -> _Stretch:
        scores = self.total(first.scores[:, :, None] + second.scores.mT[:, None])
        return _Stretch(_less_best(scores, 2), _product(first.law, second.law))

    @property
    def labelled(self) -> _Stretch:
        """A site itself, for each answer that a label there may get."""
        law = self.eye * self.p[:, None]
        return _Stretch(jnp.broadcast_to(jnp.log(self.eye), law.shape), law)

    def since_label(self, mask: Bool[Array, " N"]) -> tuple[_Stretch, Int[Array, " N"]]:
        """From the latest label to each site, jointly with its answer; and the sites in that.

        Before the first label, the start of the sequence stands for the one answer 0.
        """
        start = _Stretch(self.first[None, None], self.eye[:, :, :1] * self.p[:1, None])
        steps = _where(mask, self.labelled, _where(self.sites == 0, start, _at(self.bonds, -1)))
        count = self.sites + 1 - lax.cummax(jnp.where(mask, self.sites, 0))
        return _folded(self.joined, steps, count), count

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
            left = jnp.where(_at(fits & back, -distance), jnp.maximum(left, sites - distance), left)
            return distance + 1, right, left, state

        def goes_on(walk: tuple) -> Bool[Array, ""]:
            distance, right, left, _ = walk
            remembered = (right == length) | _at(left < 0, distance)
            return (distance <= limit) & (remembered & (sites + distance < length)).any()

        walk = jnp.int32(1), jnp.full_like(sites, length), jnp.full_like(sites, -1), start
        _, right, left, state = lax.while_loop(goes_on, widen, vary_like(walk, self.bonds))
        # What one site has forgotten, so has every site before it.
        horizon = jnp.searchsorted(lax.cummax(left), lax.cummin(right, reverse=True))
        return jnp.minimum(horizon, length).astype(jnp.int32), state


class _MapDecoding(_Sequence):
    def __init__(self, scores: Chain, path: Array, truth: TrueStates) -> None:
        super().__init__(scores, truth)
        self.path = jnp.maximum(path, 0).astype(jnp.int32)

    def total(self, scores: Array) -> Array:
        return fold(jnp.maximum, scores)

    def _rewards(self, before: _Stretch, distance: Any = 0) -> _Rewards:
        """Of the site `distance` on from each, and its bond, after the stretch `before` it."""
        transition, law, path = _at((self.transition, self.bonds.law, self.path), distance)
        ways = _less_best(before.scores)[:, :, None] + transition.mT[:, None]
        pointer = toward(tied(ways, self.tolerance), path[:, None, None])
        right = jax.nn.one_hot(pointer, len(self.first)) - self.eye[0, path][:, None, None]
        offset = _product(right.astype(law.dtype) * before.law[:, :, None], law[:, None])
        return _Rewards(pointer, law[:, None], offset)

    def _removed(self, mask: Bool[Array, " N"]) -> tuple[Sites, _Stretch, _Rewards]:
        before, count = self.since_label(mask)
        rewards = self._rewards(before._replace(law=_where(mask, 0, before.law)))
        return _trace(_folded(_Rewards.then, rewards, count).offset), before, rewards

    def removed(self, mask: Bool[Array, " N"]) -> Sites:
        """The errors removed since the latest label, if the next site has one."""
        return self._removed(mask)[0]

    def horizons(self, window: int) -> tuple[Array, Sites]:
        removed, before, rewards = self._removed(jnp.zeros_like(self.inside))
        possible, pointers = before.scores[:, 0] > -jnp.inf, rewards.pointer[:, 0]

        def step(walk: tuple, distance: Array) -> tuple:
            scores, origins = walk
            bond, pointer = _at((self.bonds.scores, pointers), distance - 1)
            scores = _less_best(self.total(scores[:, :, None] + bond.mT[:, None]))
            own = pick(scores.mT, self.path[:, None])[:, None]
            close = jnp.abs(scores - own) <= self.tolerance * (1 - own) / 4
            same = (scores == own) | (close & (own > -jnp.inf)) | ~possible[..., None]
            origins = pick(origins[:, None], pointer)
            merged = (origins == self.path[:, None]) | ~_at(possible, distance)
            return (scores, origins), same.all((1, 2)), merged.all(1)

        start = self.labelled.scores, jnp.broadcast_to(numbers(self.p), self.p.shape)
        return self.horizon(step, start, window)[0], _at(removed, -1).at[0].set(0)

    def tabulate(self, add: Callable, table: Array, window: int) -> Array:
        def extend(distance: Array, walk: tuple) -> tuple:
            table, stretch, values = walk
            stretch = self.joined(stretch, _at(self.bonds, distance - 1))
            values = self._rewards(stretch, distance).of(values)
            return add(table, distance + 1, _trace(values)), stretch, values

        values = jnp.zeros_like(self.p, shape=(*self.bonds.law.shape, len(self.first)))
        return lax.fori_loop(
            1, window, extend, vary_like((table, self.labelled, values), self.bonds)
        )[0]


class _SitewiseDecoding(_Sequence):
    def __init__(self, scores: Chain, truth: TrueStates) -> None:
        super().__init__(scores, truth)
        nowhere = jnp.zeros_like(self.inside)
        self.forward = self.since_label(nowhere)[0].scores[:, 0]
        self.backward = self._until_label(nowhere).scores[:, :, 0]
        self.path = lowest(tied(_less_best(self.forward + self.backward), self.tolerance))

    def total(self, scores: Array) -> Array:
        return jax.nn.logsumexp(scores, -1)

    def _until_label(self, mask: Bool[Array, " N"]) -> _Stretch:
        ends = jnp.where(_at(mask, 1), self.sites + 1, len(mask))
        count = lax.cummin(ends, reverse=True) - self.sites
        return _folded(self.joined, self.bonds, count, onward=True)

    def _corrected(self, before: _Stretch, after: _Stretch) -> Sites:
        """What the labels at the two ends add to the chance that each site is decoded rightly."""
        scores = _less_best(before.scores[:, :, None] + after.scores.mT[:, None])
        law, path = before.law[:, :, None] * after.law.mT[:, None], self.path[:, None, None]
        gains = pick(law, toward(tied(scores, self.tolerance), path)) - pick(law, path)
        return jnp.where(self.inside, fold(jnp.add, fold(jnp.add, gains)), 0)

    def removed(self, mask: Bool[Array, " N"]) -> Sites:
        """The errors removed since the latest label, at each site just before the next."""
        before, count = self.since_label(mask)
        gains = self._corrected(before, self._until_label(mask))
        return _folded(jnp.add, jnp.where(mask, 0, gains), count)

    def horizons(self, window: int) -> tuple[Array, Sites]:
        """It looks past the window, since the leftward gains need that."""
        unlabelled = _Stretch(self.forward[:, None], self.p[:, None])

        def is_forgotten(scores: Matrices) -> Bool[Array, " N"]:
            laws = jax.nn.softmax(scores)  # NaN for an answer that cannot be
            return fold(jnp.add, jnp.nanmax(laws, 1) - jnp.nanmin(laws, 1)) <= 2 * FORGOTTEN

        def step(walk: tuple, distance: Array) -> tuple:
            stretch = self.joined(walk[0], _at(self.bonds, distance - 1))
            gains = jnp.where(
                self.sites + distance < self.length, self._corrected(unlabelled, stretch), 0
            )
            onward = is_forgotten(stretch.scores + _at(self.backward, distance)[:, None])
            back = is_forgotten(stretch.scores.mT + self.forward[:, None])
            return (stretch, walk[1] + _at(gains, -distance)), onward, back

        start = self._nothing, jnp.zeros_like(self.p[:, 0])
        horizon, (_, leftward) = self.horizon(step, start, len(self.sites))
        return horizon, leftward

    @property
    def _nothing(self) -> _Stretch:
        return self.labelled._replace(law=jnp.broadcast_to(self.eye, self.bonds.law.shape))

    def tabulate(self, add: Callable, table: Array, window: int) -> Array:
        def from_label(near: Array, outer: tuple) -> tuple:
            before = self.joined(outer[1], _at(self.bonds, near - 1))

            def to_label(far: Array, inner: tuple) -> tuple:
                after = self.joined(inner[1], _at(self.bonds, far - 1))
                gains = _at(self._corrected(_at(before, -near), after), near)
                return add(inner[0], near + far, gains), after

            inner = vary_like((outer[0], self._nothing), self.bonds)
            return lax.fori_loop(1, window - near + 1, to_label, inner)[0], before

        return lax.fori_loop(1, window, from_label, vary_like((table, self.labelled), self.bonds))[
            0
        ]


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
        return add(table, span, -_at(leftward, span)[:-1])

    table = vary_like(jnp.zeros(size, scores.dtype), (leftward, spans))
    return decoding.tabulate(add, lax.fori_loop(1, window + 1, less_leftward, table), window)
