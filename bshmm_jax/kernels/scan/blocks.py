"""Runs a recursion along all the sequences of a batch at once, each cut into blocks of sites.

Each block of each sequence is a *lane*. A *site* is one site of every lane: its arrays have their
axes of states first and the lanes last, where they vectorise. All sites are (L, ..., lanes).

Each site maps a message to the next, and maps compose. So one scan composes each block's map, a few
doublings give the message that enters each block, and a second scan walks all the blocks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Int, PyTree, Shaped

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.separate import Arrays, Separate, separated, together
from bshmm_jax.kernels.states import FEW_STATES

# Beyond this, sequences times K³, a batch needs no blocks.
_WORK_THAT_FILLS_AN_ACCELERATOR = 2**24
_LANES_OF_A_VECTOR = 8
# With many states, a function of each site takes so many pairs of states at a time.
_PAIRS_AT_ONCE = 2**22


class Recursion(NamedTuple):
    """Each site is a map of messages.

    Attributes:
        map_of: from a site to its map.
        apply: from a map and a message to the next message.
        compose: from two maps, in the order of travel, to one.
        identity: the map that changes nothing, for a single lane.
    """

    map_of: Callable[[PyTree], PyTree]
    apply: Callable[[PyTree, PyTree], PyTree]
    compose: Callable[[PyTree, PyTree], PyTree]
    identity: PyTree


def before(site: PyTree, arriving: PyTree, leaving: PyTree) -> PyTree:
    """For `sweep` to give the message that arrives at each site."""
    return arriving


def after(site: PyTree, arriving: PyTree, leaving: PyTree) -> PyTree:
    """For `sweep` to give the message that leaves each site."""
    return leaving


def _scan_reading_ahead(step: Callable, start: PyTree, sites: PyTree, reverse: bool) -> tuple:
    """`lax.scan`. A CPU does not vectorise a step into which XLA fuses the reading of its site."""

    def read_and_step(carry: tuple, upcoming: PyTree) -> tuple[tuple, PyTree]:
        message, emitted = step(*carry)
        return (message, upcoming), emitted

    first = jax.tree.map(lambda x: x[-1 if reverse else 0], sites)
    later = jax.tree.map(lambda x: jnp.roll(x, 1 if reverse else -1, 0), sites)
    (last, _), emitted = lax.scan(read_and_step, (start, first), later, reverse=reverse)
    return last, emitted


@dataclass(frozen=True)
class Blocks:
    """Sequences of shape (*batch, N), in blocks of `size` sites.

    Attributes:
        separate: whether messages and maps are held as `Separate` arrays.
    """

    shape: tuple[int, ...]
    states: int
    size: int
    separate: bool

    @property
    def count(self) -> int:
        """The blocks of one sequence."""
        return -(-self.shape[-1] // self.size)

    @property
    def lanes(self) -> int:
        return math.prod(self.shape[:-1]) * self.count

    @property
    def positions(self) -> Int[Arrays, "L lanes"]:
        """Each site's place in its sequence."""
        starts = jnp.arange(self.lanes, dtype=jnp.int32) % self.count * self.size
        return starts[None] + jnp.arange(self.size, dtype=jnp.int32)[:, None]

    def split(self, x: Any, rank: int = 0) -> Shaped[Arrays, "L ..."]:
        """(..., N, *S), with `rank` axes in S, as (L, *S, lanes). Padding is 0."""
        length, *own = x.shape[x.ndim - rank - 1 :]
        x = jnp.reshape(x, (math.prod(x.shape[: x.ndim - rank - 1]), length, *own))
        x = jnp.pad(x, [(0, 0), (0, self.count * self.size - length), *[(0, 0)] * rank])
        return jnp.moveaxis(x.reshape(-1, self.size, *own), 0, -1)

    def held(self, x: Any) -> Any:
        """A site's (*S, lanes) in the form in which these blocks compute."""
        return separated(x) if self.separate else x

    def join(self, x: Shaped[Arrays, "..."]) -> Shaped[Arrays, "..."]:
        """(L, *S, lanes) as (*batch, N, *S)."""
        x = together(x)
        own = x.shape[1:-1]
        x = jnp.moveaxis(x, -1, 0).reshape(-1, self.count * self.size, *own)
        return x[:, : self.shape[-1]].reshape(*self.shape, *own)

    def spread(self, x: Any) -> Shaped[Arrays, "..."]:
        """Each sequence's (*batch, *S) in each of its lanes: (*S, lanes)."""
        rows = jnp.reshape(x, (-1, *x.shape[len(self.shape) - 1 :]))
        return jnp.repeat(jnp.moveaxis(rows, 0, -1), self.count, -1)

    def widened(self, x: Shaped[Arrays, "..."]) -> Shaped[Arrays, "..."]:
        """A site of what was `split` with no batch axes, for all the sequences."""
        return jnp.tile(x, self.lanes // x.shape[-1])

    def gather(self, x: Shaped[Arrays, "..."]) -> Shaped[Arrays, "..."]:
        """(*S, lanes) as (blocks, *batch, *S)."""
        x = together(x)
        by_row = x.reshape(*x.shape[:-1], -1, self.count)
        return jnp.moveaxis(by_row, (-1, -2), (0, 1)).reshape(-1, *self.shape[:-1], *x.shape[:-1])

    def following(self, x: Shaped[Arrays, "L ..."]) -> Shaped[Arrays, "L ..."]:
        """At each site, the next site's value. At the very end of a sequence it means nothing."""
        return jnp.concatenate([x[1:], jnp.roll(x[:1], -1, -1)])

    @property
    def _at_once(self) -> int:
        many = max(1, _PAIRS_AT_ONCE // (self.states**2 * self.lanes))
        return self.size if self.states <= FEW_STATES else min(many, self.size)

    def map(self, function: Callable[..., PyTree], *sites: PyTree) -> PyTree:
        """A function of each site."""
        if self._at_once == self.size:
            return jax.vmap(function)(*sites)
        return lax.map(lambda site: function(*site), sites, batch_size=self._at_once)

    def sum(self, function: Callable[..., Arrays], *sites: PyTree) -> Shaped[Arrays, "..."]:
        """The sum of `map` over each sequence, (*batch, *S). A site of all zeros must give 0."""
        if (size := self._at_once) == self.size:
            return self.gather(jax.tree.map(lambda x: x.sum(0), jax.vmap(function)(*sites))).sum(0)

        def in_pieces(x: Arrays) -> Arrays:
            padded = jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1))
            return padded.reshape(-1, size, *x.shape[1:])

        def total(piece: PyTree) -> Arrays:
            return self.gather(jax.vmap(function)(*piece).sum(0)).sum(0)

        return lax.map(total, jax.tree.map(in_pieces, sites)).sum(0)

    def _in_lanes(self, tree: PyTree) -> PyTree:
        return jax.tree.map(
            lambda x: jnp.broadcast_to(x, (*x.shape[:-1], self.lanes)), self._all_held(tree)
        )

    def _all_held(self, tree: PyTree) -> PyTree:
        return jax.tree.map(self.held, tree, is_leaf=lambda x: isinstance(x, Separate))

    def walk(
        self, step: Callable, entries: PyTree, sites: PyTree, reverse: bool = False
    ) -> tuple[PyTree, PyTree]:
        """`lax.scan` along all the blocks."""
        entries = vary_like(self._in_lanes(entries), (entries, sites))
        computes = any(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(entries))
        if self.count == 1 and self.lanes >= _LANES_OF_A_VECTOR and computes:
            return _scan_reading_ahead(step, entries, sites, reverse)
        # A few steps on separate arrays are one kernel, which stores only their last message.
        light = self.states <= 2 and len(jax.tree.leaves(entries)) <= 4
        unroll = (4 if light else 2) if self.separate and self.count > 1 else 1
        return lax.scan(step, entries, sites, reverse=reverse, unroll=unroll)

    def totals(self, rule: Recursion, sites: PyTree, reverse: bool = False) -> PyTree:
        """Each block's map, or None if each sequence is one block."""

        def extend(total: PyTree, site: PyTree) -> tuple[PyTree, None]:
            return rule.compose(total, rule.map_of(site)), None

        return self.walk(extend, rule.identity, sites, reverse)[0] if self.count > 1 else None

    def entries(
        self, rule: Recursion, start: PyTree, totals: PyTree, reverse: bool = False
    ) -> PyTree:
        """The message that enters each block. All maps double their reach at once."""
        if totals is None:
            return start
        lane = jnp.arange(self.lanes, dtype=jnp.int32)
        behind = self.count - 1 - lane % self.count if reverse else lane % self.count

        def earlier(maps: PyTree, distance: Any) -> PyTree:
            def of(x: Arrays, identity: Arrays) -> Arrays:
                moved = jnp.take(x, lane + (distance if reverse else -distance), -1, mode="clip")
                return jnp.where(jnp.broadcast_to(behind >= distance, x.shape), moved, identity)

            return jax.tree.map(of, maps, self._all_held(rule.identity))

        def double(level: Any, maps: PyTree) -> PyTree:
            return rule.compose(earlier(maps, 1 << level), maps)

        maps = lax.fori_loop(0, (self.count - 2).bit_length(), double, totals)
        return rule.apply(earlier(maps, 1), self._all_held(start))

    def sweep(
        self,
        rule: Recursion,
        start: PyTree,
        sites: PyTree,
        reverse: bool = False,
        emit: Callable[[PyTree, PyTree, PyTree], PyTree] = before,
    ) -> tuple[PyTree, PyTree]:
        """The message that leaves each block, and what each site emits.

        Args:
            start: the first message, for a single lane or for each.
            emit: from a site and the messages before and after it.
        """

        def step(message: PyTree, site: PyTree) -> tuple[PyTree, PyTree]:
            onward = rule.apply(rule.map_of(site), message)
            return onward, emit(site, message, onward)

        entries = self.entries(rule, start, self.totals(rule, sites, reverse), reverse)
        return self.walk(step, entries, sites, reverse)


class Scans(NamedTuple):
    """How the scans run.

    Attributes:
        blocked: whether sequences are cut into blocks, or None to decide by platform and shape.
        differentiated: whether they serve a derivative, whose program real axes keep small.
        messages: where the forward and backward messages come from, if they are to have
            derivatives: from a chain to a `Factor` for each direction.
        always_separate: whether a few states are `Separate` with no blocks too. That spares XLA
            from storing all the ways of all the sites, but slows a long walk.
        block: the sites in a block.
    """

    blocked: bool | None = None
    on_cpu: bool = True
    differentiated: bool = False
    messages: Callable[..., Any] | None = None
    always_separate: bool = False
    block: int = 64

    @property
    def in_blocks(self) -> bool:
        """Blocks cost K times the arithmetic, which only an accelerator repays."""
        return not self.on_cpu if self.blocked is None else self.blocked

    def blocks(self, shape: tuple[int, ...], states: int) -> Blocks:
        rows, length = math.prod(shape[:-1]), shape[-1]
        is_full = self.blocked is None and rows * states**3 >= _WORK_THAT_FILLS_AN_ACCELERATOR
        size = min(self.block, length) if self.in_blocks and not is_full else length
        separate = (size < length or self.always_separate) and not self.differentiated
        return Blocks(shape, states, size, separate and states <= FEW_STATES)


def per_sequence(operation: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Maps an operation on one sequence over the batch of its first argument."""

    @wraps(operation)
    def on_batch(*arguments: PyTree, **options: Any) -> PyTree:
        first, one = arguments[0], partial(operation, **options)
        for _ in first.shape[:-1]:
            one = jax.vmap(one, [x.batch_axes if isinstance(x, Chain) else 0 for x in arguments])
        return one(*arguments)

    return on_batch
