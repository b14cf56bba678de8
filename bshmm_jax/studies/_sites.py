"""Counting and drawing sites of one chain, for the kernels of studies."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Int32, PRNGKeyArray

from bshmm_jax._arrays import anywhere
from bshmm_jax.ising import _windows


def count(mask: Bool[Array, "... N"]) -> Int32[Array, "..."]:
    """The number of true sites."""
    return _windows.count(_windows.pad_to_lanes(mask))


def random_sites(key: PRNGKeyArray, length: int, budget: Int[Array, ""]) -> Bool[Array, " N"]:
    """Exactly `budget` sites, uniformly without replacement; quick while they are few.

    Each round draws, with replacement, no more sites than are still missing. No site is treated
    differently from another, so every subset is equally likely, and nothing is sorted.
    """
    draws = length // 128 + 1

    def add_sites(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mask, missing, attempt = state
        sites = jax.random.randint(jax.random.fold_in(key, attempt), (draws,), 0, length)
        mask = mask.at[jnp.where(jnp.arange(draws) < missing, sites, length)].set(True, mode="drop")
        return mask, budget - count(mask), attempt + 1

    budget = jnp.minimum(budget, length).astype(jnp.int32)
    start = jnp.zeros(length, bool), budget, jnp.int32(0)
    # A finished chain adds nothing, so a batch may loop as one and need not copy its masks.
    return jax.lax.while_loop(lambda state: anywhere(state[1] > 0), add_sites, start)[0]
