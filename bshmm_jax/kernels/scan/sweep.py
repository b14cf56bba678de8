"""One pass of a recursion along one sequence: site by site, or in blocks of sites."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.scan.scalars import joined, on_entries, split
from bshmm_jax.kernels.states import FEW_STATES

_BLOCK = 64
_UNROLLED_BLOCK = 4
_UNROLLED_LEVELS = 4


class Scans(NamedTuple):
    """How the scans run.

    Attributes:
        block: the sites in a block, or 0 to take all sites in turn.
        unrolled: whether a block is straight-line code, which an accelerator fuses.
        dual: whether derivatives are taken, and must survive a weight of zero.
    """

    block: int = 0
    unrolled: bool = False
    dual: bool = False

    @classmethod
    def of(
        cls, schedule: str, states: int | None, on_cpu: bool, derivative: bool = False
    ) -> "Scans":
        """Blocks cost K times the arithmetic, which only an accelerator repays."""
        if schedule == "sequential" or (on_cpu and schedule != "blocked"):
            return cls()
        # Unrolling makes a large program.
        light = (states is None or states <= FEW_STATES) and not derivative
        return cls(_UNROLLED_BLOCK, True) if light and not on_cpu else cls(_BLOCK)


class Recursion(NamedTuple):
    """Each site is a map of messages, and maps compose.

    Attributes:
        map_of: from a site to its map.
        apply: from a map and a message to the next message.
        compose: from two maps, in the order of travel, to one.
    """

    map_of: Callable[[PyTree], PyTree]
    apply: Callable[[PyTree, PyTree], PyTree]
    compose: Callable[[PyTree, PyTree], PyTree]


def _at(tree: PyTree, index: int | slice) -> PyTree:
    return jax.tree.map(lambda x: x[index], tree)


def _size(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])


def _walk(step: Callable, carry: PyTree, sites: PyTree, unrolled: bool) -> tuple[PyTree, PyTree]:
    """The last carry, and the carry before each site."""
    if not unrolled:
        # A gradient then stores one message a site, and not every value within a step.
        body = jax.checkpoint(lambda carry, site: (step(carry, site), carry), prevent_cse=False)
        return lax.scan(body, vary_like(carry, (carry, sites)), sites)
    carries = [carry]
    for index in range(_size(sites)):
        carries.append(step(carries[-1], _at(sites, index)))
    return carries[-1], jax.tree.map(lambda *x: jnp.stack(x), *carries[:-1])


def _by_doubling(rule: Recursion, message: PyTree, maps: PyTree) -> PyTree:
    """All maps double their reach at once: log N passes, for a few maps and in little code."""
    place = jnp.arange(_size(maps))

    def earlier(distance: Any, maps: PyTree) -> PyTree:
        return split(jax.tree.map(lambda x: x[jnp.maximum(place - distance, 0)], maps), 1)

    # The loop carries whole arrays, since it would copy each entry's with a kernel of its own.
    def double(level: Any, maps: PyTree) -> PyTree:
        own = split(maps, 1)
        longer = jax.vmap(rule.compose)(earlier(1 << level, maps), own)
        return joined(jax.tree.map(partial(jnp.where, place >= 1 << level), longer, own))

    maps = lax.fori_loop(0, (len(place) - 1).bit_length(), double, joined(maps))
    after = jax.vmap(rule.apply, (0, None))(earlier(1, maps), message)
    return jax.tree.map(partial(jnp.where, place > 0), after, message)


def _before_each(
    rule: Recursion, message: PyTree, sites: PyTree, scans: Scans, level: int = 0
) -> PyTree:
    """Composes each block's maps, recurses on those, and then walks all blocks at once."""
    size, block = _size(sites), scans.block

    def step(message: PyTree, site: PyTree) -> PyTree:
        return rule.apply(rule.map_of(site), message)

    def extend(total: PyTree, site: PyTree) -> PyTree:
        return rule.compose(total, rule.map_of(site))

    if not block or size <= block:
        return _walk(step, message, sites, scans.unrolled)[1]

    if scans.unrolled and level == _UNROLLED_LEVELS:
        return _by_doubling(rule, message, sites)

    def in_blocks(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, -size % block)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, block, *x.shape[1:])

    def total(sites: PyTree) -> PyTree:
        first = rule.map_of(_at(sites, 0))
        return _walk(extend, first, _at(sites, slice(1, None)), scans.unrolled)[0]

    blocks = jax.tree.map(in_blocks, sites)
    of_totals = rule._replace(map_of=lambda total: total)
    entries = _before_each(of_totals, message, jax.vmap(total)(blocks), scans, level + 1)
    _, messages = jax.vmap(partial(_walk, step, unrolled=scans.unrolled))(entries, blocks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:size], messages)


def sweep(
    rule: Recursion, message: PyTree, sites: PyTree, scans: Scans, reverse: bool = False
) -> PyTree:
    """The message that arrives at each site. In blocks, the depth grows with log N."""
    order = slice(None, None, -1 if reverse else 1)
    if not scans.unrolled:
        return _at(_before_each(rule, message, _at(sites, order), scans), order)
    rule = Recursion(on_entries(rule.map_of), on_entries(rule.apply), on_entries(rule.compose))
    sites = _at(split(sites, 1), order)
    return joined(_at(_before_each(rule, split(message), sites, scans), order))
