"""The scheduler: lays sequences out in lanes, and runs any recursion along them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree, Shaped

from bshmm_jax.chain.walks import Span, along_lanes, unfused, walk, where_lanes
from bshmm_jax.chain.walks import vary_like as vary_like

Schedule = Literal["auto", "sequential", "blocked"]

_BLOCK_STEPS = 125
# A CPU step costs little more for this many lanes than for one, and they still fit its L1 cache.
_CPU_BYTE_LANES, _CPU_FLOAT_LANES = 2048, 640
_WORTH_A_PASS = 2**15


class Plan(NamedTuple):
    """How a kernel is to run."""

    schedule: Schedule = "auto"
    differentiating: bool = False

    @classmethod
    def of(cls, schedule: str) -> "Plan":
        if schedule not in get_args(Schedule):
            raise ValueError(f"schedule is {schedule!r}; choose from {get_args(Schedule)}")
        return cls(schedule)  # type: ignore[arg-type]

    @property
    def tuned_for_cpu(self) -> bool:
        return self.schedule == "auto" and jax.default_backend() == "cpu"

    def block_steps(self, batch: int, length: int, states: int) -> int:
        """The number of sites in a block; `length` itself for the sequential schedule."""
        if self.schedule == "sequential":
            return length
        if self.schedule == "blocked":
            return _fitting(min(_BLOCK_STEPS, math.isqrt(length)), length)
        if self.tuned_for_cpu:
            if batch >= full_lanes(states) or length < 256 or batch * length <= 2048:
                return length
            lanes = _CPU_BYTE_LANES if states == 1 else _CPU_FLOAT_LANES
            return _fitting(max(math.isqrt(length) // 4, batch * length // lanes), length)
        if states > 16 or length < 4 * _BLOCK_STEPS:
            return length
        return _fitting(_BLOCK_STEPS, length)


def full_lanes(states: int) -> int:
    """The batch from which a CPU is faster without blocks. One state stands for messages of a byte.

    Composing costs `states` times more than applying, which only idle lanes repay.
    """
    return {1: 384, 2: 192}.get(states, max(1, 256 // states**2))


def _fitting(steps: int, length: int) -> int:
    """A block size near `steps` that needs no padding, if any, and whose stride suits a cache."""
    nearby = sorted(range(max(1, steps * 3 // 4), steps * 5 // 4 + 1), key=lambda n: abs(n - steps))
    return next((n for n in nearby if length % n == 0 and n % 64), steps | 1)


class Recursion(ABC):
    """A map on a small message at each site, in a form in which consecutive maps compose."""

    @property
    def prefetch(self) -> bool:
        """Whether a step takes its site apart by state; see `walk`."""
        return False

    def element(self, site: PyTree) -> PyTree:
        """The map at a site."""
        return site

    @abstractmethod
    def identity(self, message: PyTree) -> PyTree:
        """The map that changes no message like this one."""

    @abstractmethod
    def apply(self, element: PyTree, message: PyTree) -> PyTree: ...

    @abstractmethod
    def compose(self, first: PyTree, second: PyTree) -> PyTree: ...

    def step(self, message: PyTree, site: PyTree) -> PyTree:
        """Takes a message over a site. Override it where that is cheaper than building the map."""
        return self.apply(self.element(site), message)

    def extend(self, element: PyTree, site: PyTree) -> PyTree:
        """Takes a map over a site."""
        return self.compose(element, self.element(site))


@dataclass(frozen=True)
class Layout:
    """A batch of sequences cut into blocks of `steps` sites, each block in a lane of its own.

    The sequential schedule is the case of one block a sequence.
    """

    batch: int
    length: int
    steps: int
    lengths: Int[Array, " batch"] | None = None
    for_cpu: bool = False

    @classmethod
    def choose(
        cls, plan: Plan, batch: int, length: int, states: int, lengths: Array | None = None
    ) -> "Layout":
        # Two steps or more, since a packed array of one step stands for a constant.
        steps = max(2, plan.block_steps(batch, length, states))
        return cls(
            batch,
            length,
            min(length, steps),
            lengths,
            plan.tuned_for_cpu and not plan.differentiating,
        )

    @property
    def blocks(self) -> int:
        return -(-self.length // self.steps)

    @property
    def lanes(self) -> int:
        return self.batch * self.blocks

    @property
    def _block(self) -> Int[Array, " lanes"]:
        return jnp.arange(self.lanes, dtype=jnp.int32) % self.blocks

    @property
    def positions(self) -> Int[Array, "steps lanes"]:
        return jnp.arange(self.steps, dtype=jnp.int32)[:, None] + self._block[None] * self.steps

    def _from(self, first: int) -> Span:
        stop = self.length if self.lengths is None else self.per_lane(self.lengths)
        offset = self._block * self.steps
        return Span(first - offset, stop - offset)

    @property
    def sites(self) -> Span:
        """Every site within its sequence's length."""
        return self._from(0)

    @property
    def bonds(self) -> Span:
        """Every site that has a site before it. A site holds the bond that leads into it."""
        return self._from(1)

    @property
    def ends(self) -> Bool[Array, "steps lanes"]:
        """True at each sequence's last site."""
        return jnp.arange(1, self.steps + 1, dtype=jnp.int32)[:, None] == self.sites.stop[None]

    def starting_with(self, first: PyTree, packed: PyTree) -> PyTree:
        """`packed`, with `first`, shaped (..., batch), at each sequence's first site."""

        def put(first: Array, x: Array) -> Array:
            x = self.stored(x)
            row = where_lanes(self._block == 0, self.spread(first), x[0])
            return lax.dynamic_update_index_in_dim(x, row, 0, 0)

        return jax.tree.map(put, first, packed)

    def cleared(self, x: Shaped[Array, "batch length K"]) -> Shaped[Array, "batch length K"]:
        """An unpacked array, with zeros past each sequence's length."""
        if self.lengths is None:
            return x
        return jnp.where(jnp.arange(self.length)[None, :, None] < self.lengths[:, None, None], x, 0)

    def within(self, span: Span, packed: Array, fill: Any) -> Array:
        """A packed array with `fill` outside the span."""
        step = jnp.arange(self.steps)[:, None]
        inside = (span.start[None] <= step) & (step < span.stop[None])
        return jnp.where(along_lanes(inside, packed), packed, fill)

    def stored(self, x: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
        """`x`, computed in a pass of its own where that is faster."""
        large = x.size >= self.lanes and self.steps * self.lanes >= _WORTH_A_PASS
        return unfused(x) if self.for_cpu and large else x

    def pack(
        self, x: Shaped[Array, "#batch length ..."], fill: Any = 0
    ) -> Shaped[Array, "steps ... lanes"]:
        """Time first and lanes last. The last block is filled up with `fill`."""
        site = x.shape[2:]
        padding = [(0, 0), (0, self.blocks * self.steps - self.length), *[(0, 0)] * len(site)]
        x = jnp.pad(x, padding, constant_values=fill)
        x = jnp.broadcast_to(x, (self.batch, self.blocks * self.steps, *site))
        return self.stored(jnp.moveaxis(x.reshape(self.lanes, self.steps, *site), 0, -1))

    def unpack(
        self, packed: Shaped[Array, "steps ... lanes"], fill: Any = 0
    ) -> Shaped[Array, "batch length ..."]:
        """The inverse of `pack`, with `fill` past each sequence's length unless it is None."""
        if self.lengths is not None and fill is not None:
            packed = self.within(self.sites, packed, fill)
        x = self.stored(jnp.moveaxis(packed, -1, 0))
        return x.reshape(self.batch, -1, *x.shape[2:])[:, : self.length]

    def per_lane(self, x: Shaped[Array, "#batch ..."]) -> Shaped[Array, "... #lanes"]:
        """One value a sequence, or one for all, as one a lane."""
        return self.spread(jnp.moveaxis(x, 0, -1)) if len(x) > 1 else jnp.moveaxis(x, 0, -1)

    def spread(self, x: Shaped[Array, "... batch"]) -> Shaped[Array, "... lanes"]:
        """Each sequence's value in all of its lanes."""
        return jnp.repeat(x, self.blocks, axis=-1)

    def by_sequence(self, x: Shaped[Array, "... lanes"]) -> Shaped[Array, "... batch blocks"]:
        return x.reshape(*x.shape[:-1], self.batch, self.blocks)

    def first(self, packed: PyTree) -> PyTree:
        """The value at each sequence's first site, shaped (..., batch)."""
        return jax.tree.map(lambda x: self.by_sequence(x[0])[..., 0], packed)

    def last(self, packed: Shaped[Array, "steps ... lanes"]) -> Shaped[Array, "... batch"]:
        """The value at each sequence's last site."""
        end = jnp.full(self.batch, self.length) if self.lengths is None else self.lengths
        block, step = jnp.divmod(end.astype(jnp.int32) - 1, self.steps)
        return jnp.moveaxis(packed[step, ..., jnp.arange(self.batch) * self.blocks + block], 0, -1)

    def previous(self, packed: PyTree) -> PyTree:
        """At each site, the value of the site before; arbitrary at a sequence's first site."""
        return jax.tree.map(
            lambda x: self.stored(jnp.concatenate([jnp.roll(x[-1:], 1, -1), x[:-1]])), packed
        )

    def following(self, packed: PyTree) -> PyTree:
        """At each site, the value of the site after; arbitrary at a sequence's last site."""
        return jax.tree.map(
            lambda x: self.stored(jnp.concatenate([x[1:], jnp.roll(x[:1], -1, -1)])), packed
        )

    def sum(self, packed: Shaped[Array, "steps ... lanes"], span: Span) -> Array:
        """Each sequence's sum over the span, shaped (batch, ...)."""
        return self.sum_blocks(self.within(span, packed, 0).sum(0))

    def sum_blocks(self, x: Shaped[Array, "... lanes"]) -> Shaped[Array, "batch ..."]:
        """Each sequence's sum over its lanes."""
        return jnp.moveaxis(self.by_sequence(self.stored(x)).sum(-1), -1, 0)

    def accumulate(self, term: Callable[[PyTree], Array], sites: PyTree, span: Span) -> Array:
        """`sum` of `term(site)`, for terms too large to store for every site."""

        def add(carry: tuple[Array, Array], site: PyTree) -> tuple[Array, Array]:
            # Kahan's compensation: a plain running sum loses percents over 10^7 terms.
            total, excess = carry
            corrected = term(site) - excess
            updated = total + corrected
            return updated, jnp.where(jnp.isfinite(updated), (updated - total) - corrected, 0)

        shape = jax.eval_shape(term, jax.tree.map(lambda x: x[0], sites))
        zeros = jnp.zeros(shape.shape, shape.dtype)
        (total, _), _ = walk(add, (zeros, zeros), sites, self.steps, span, prefetch=self.for_cpu)
        return self.sum_blocks(total)

    def scan(
        self,
        recursion: Recursion,
        start: PyTree,
        sites: PyTree,
        *,
        span: Span | None = None,
        reverse: bool = False,
        emit: Callable[[PyTree, PyTree, PyTree], PyTree] = lambda before, after, site: after,
        totals: PyTree = None,
    ) -> tuple[PyTree, PyTree]:
        """Runs a recursion along every sequence.

        Args:
            start: each sequence's first message, shaped (..., batch).
            sites: packed arrays. One with a single step holds for every step.
            span: where the recursion acts. Leave it out if padding is neutral.
            emit: what to keep of each site, given the messages on either side of it.
            totals: the result of `totals`, if it is already known.

        Returns:
            Each sequence's last message, and the packed values emitted.
        """
        message = jax.tree.map(self.spread, start)
        if self.blocks > 1:
            if totals is None:
                totals = self.totals(recursion, start, sites, span, reverse)
            message = self._enter_blocks(recursion, message, totals, reverse)
        prefetch = self.for_cpu and recursion.prefetch
        message, emitted = walk(
            recursion.step, message, sites, self.steps, span, reverse, prefetch, emit
        )
        end = 0 if reverse else -1
        return jax.tree.map(lambda x: self.by_sequence(x)[..., end], message), emitted

    def along_bonds(
        self,
        recursion: Recursion,
        start: PyTree,
        bonds: PyTree,
        reverse: bool,
        keep: Callable[[PyTree], PyTree] = lambda message: message,
        totals: PyTree = None,
    ) -> PyTree:
        """The message at each site, from a recursion that steps over the bonds."""
        return self.scan(
            recursion,
            start,
            bonds,
            span=self.bonds,
            reverse=reverse,
            emit=lambda before, after, site: keep(before if reverse else after),
            totals=totals,
        )[1]

    def totals(
        self, recursion: Recursion, start: PyTree, sites: PyTree, span: Span | None, reverse: bool
    ) -> PyTree:
        """The composed map of each block."""
        identity = recursion.identity(jax.tree.map(self.spread, start))
        prefetch = self.for_cpu and recursion.prefetch
        return walk(recursion.extend, identity, sites, self.steps, span, reverse, prefetch)[0]

    def _enter_blocks(
        self, recursion: Recursion, start: PyTree, totals: PyTree, reverse: bool
    ) -> PyTree:
        """The message that enters each block, by doubling: log2(blocks) steps in one scan."""
        blocks_before = self.blocks - 1 - self._block if reverse else self._block

        def earlier(tree: PyTree, distance: Any) -> PyTree:
            return jax.tree.map(lambda x: jnp.roll(x, -distance if reverse else distance, -1), tree)

        def double(reach: PyTree, distance: Array) -> tuple[PyTree, None]:
            joined = recursion.compose(earlier(reach, distance), reach)
            return where_lanes(blocks_before >= distance, joined, reach), None

        distances = 2 ** jnp.arange((self.blocks - 2).bit_length(), dtype=jnp.int32)
        reach, _ = lax.scan(double, totals, distances)
        return where_lanes(blocks_before > 0, recursion.apply(earlier(reach, 1), start), start)
