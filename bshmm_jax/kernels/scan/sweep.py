"""One pass of a recursion along one sequence: site by site, or in blocks of sites."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.states import FEW_STATES

_BLOCK = 64
_UNROLLED_BLOCK = 8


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
    def of(cls, schedule: str, states: int | None, on_cpu: bool, dual: bool) -> "Scans":
        """Blocks cost K times the arithmetic, which a CPU regains only with a few states."""
        few = states is None or states <= FEW_STATES
        if schedule == "sequential" or (on_cpu and not few and schedule != "blocked"):
            return cls(dual=dual)
        return cls(_UNROLLED_BLOCK, True) if few and not on_cpu else cls(_BLOCK, dual=dual)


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


def _before_each(rule: Recursion, message: PyTree, sites: PyTree, scans: Scans) -> PyTree:
    """Composes each block's maps, recurses on those, and then walks all blocks at once."""
    size, block = _size(sites), scans.block
    step = jax.jit(lambda message, site: rule.apply(rule.map_of(site), message))
    if not block or size <= block:
        return _walk(step, message, sites, scans.unrolled)[1]

    def in_blocks(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, -size % block)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, block, *x.shape[1:])

    def total(sites: PyTree) -> PyTree:
        extend = jax.jit(lambda total, site: rule.compose(total, rule.map_of(site)))
        first = rule.map_of(_at(sites, 0))
        return _walk(extend, first, _at(sites, slice(1, None)), scans.unrolled)[0]

    blocks = jax.tree.map(in_blocks, sites)
    of_totals = rule._replace(map_of=lambda total: total)
    entries = _before_each(of_totals, message, jax.vmap(total)(blocks), scans)
    messages = jax.vmap(lambda *block: _walk(step, *block, scans.unrolled)[1])(entries, blocks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:size], messages)


def sweep(
    rule: Recursion, message: PyTree, sites: PyTree, scans: Scans, reverse: bool = False
) -> PyTree:
    """The message that arrives at each site. In blocks, the depth grows with log N."""
    if not reverse:
        return _before_each(rule, message, sites, scans)
    backward = slice(None, None, -1)
    return _at(_before_each(rule, message, _at(sites, backward), scans), backward)
