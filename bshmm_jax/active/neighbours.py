"""Walks outward from all sites at once, each only as far as its influence reaches."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from bshmm_jax.chain.schedule import Plan

# A chunk stops as soon as its own sites have all stopped.
_CPU_CHUNK = 2**9
_ACCELERATOR_CHUNK = 2**20

# From a distance, to each row's values at that distance from the sites of a chunk.
Window = Callable[[Any], tuple[Float[Array, " chunk"], ...]]


def walk_outward(
    rows: tuple[Float[Array, "batch N"], ...],
    begin: Callable[[Window], PyTree],
    widen: Callable[[PyTree, Window, Array], PyTree],
    goes_on: Callable[[PyTree, Window], Bool[Array, " chunk"]],
    plan: Plan,
) -> Float[Array, "batch N"]:
    """Widens a state by the distances 1, 2, ... while any site goes on, and returns its first part.

    The sequences are laid end to end, with zeros beyond, so a walk must die at a sequence's ends.
    """
    sites = rows[0].size
    chunk = min(sites, _CPU_CHUNK if plan.tuned_for_cpu else _ACCELERATOR_CHUNK)
    zeros = jnp.zeros(chunk, rows[0].dtype)
    padded = [jnp.concatenate([zeros, row.ravel(), zeros, zeros]) for row in rows]

    def of_chunk(start: Array) -> Float[Array, " chunk"]:
        def at(distance: Any) -> tuple[Array, ...]:
            # A slice that would leave the array is moved back into its zeros.
            first = jnp.maximum(chunk + start + distance, 0)
            return tuple(lax.dynamic_slice_in_dim(row, first, chunk) for row in padded)

        return lax.while_loop(
            lambda walk: goes_on(walk[1], at).any(),
            lambda walk: (walk[0] + 1, widen(walk[1], at, walk[0])),
            (jnp.int32(1), begin(at)),
        )[1][0]

    starts = jnp.arange(0, sites, chunk, dtype=jnp.int32)
    return lax.map(of_chunk, starts).ravel()[:sites].reshape(rows[0].shape)
