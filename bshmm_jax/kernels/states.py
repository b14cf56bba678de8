"""Reductions, lookups and draws along the last axis, of states, written so that they fuse."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

# XLA does not fuse a reduction or a gather into its neighbours, but it does fuse a few slices.
FEW_STATES = 4
_REDUCTIONS: dict[Callable, Callable] = {
    jnp.add: jnp.sum,
    jnp.maximum: jnp.max,
    jnp.minimum: jnp.min,
}


def fold(combine: Callable, x: Shaped[Array, "..."], axis: int = -1) -> Shaped[Array, "..."]:
    """Reduces an axis with `jnp.add`, `jnp.maximum` or `jnp.minimum`."""
    if x.shape[axis] > FEW_STATES:
        return _REDUCTIONS[combine](x, axis=axis)
    return reduce(combine, jnp.unstack(x, axis=axis))


def numbers(like: Shaped[Array, "... K"]) -> Int[Array, "... K"]:
    """0..K-1, with the rank of `like`."""
    return jnp.arange(like.shape[-1], dtype=jnp.int32).reshape(*[1] * (like.ndim - 1), -1)


def pick(x: Shaped[Array, "... K"], state: Int[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """The entry of each state. A state out of range gives some entry."""
    state = jnp.expand_dims(state, range(x.ndim - 1 - jnp.ndim(state))).astype(jnp.int32)
    if x.shape[-1] > FEW_STATES:
        return jnp.take_along_axis(x, state[..., None], -1, mode="clip")[..., 0]
    picked = x[..., 0]
    for k in range(x.shape[-1]):
        picked = jnp.where(state == k, x[..., k], picked)
    return picked


def lowest(allowed: Bool[Array, "... K"]) -> Int[Array, "..."]:
    """The lowest allowed state, or the last state if none is."""
    return fold(jnp.minimum, jnp.where(allowed, numbers(allowed), allowed.shape[-1] - 1))


def tied(scores: Float[Array, "... K"], tolerance: float) -> Bool[Array, "... K"]:
    """Which states have the best score."""
    best = fold(jnp.maximum, scores)[..., None]
    return scores >= (best - tolerance * (1 + jnp.abs(best)) if tolerance else best)


def toward(allowed: Bool[Array, "... K"], hint: Int[Array, "..."]) -> Int[Array, "..."]:
    """The hinted state if it is allowed, and else the lowest that is."""
    return jnp.where(pick(allowed, hint) & (hint >= 0), hint.astype(jnp.int32), lowest(allowed))


def draw(weights: Float[Array, "... K"], bits: UInt32[Array, "..."]) -> Int[Array, "..."]:
    """A state drawn in proportion to `weights`, from 32 random bits.

    The likeliest state takes the top of the unit interval. Rounding then never yields a state of
    weight zero, and rare states lie near 0, where floats are dense.
    """
    likeliest = lowest(weights == fold(jnp.maximum, weights)[..., None])
    others = jnp.where(numbers(weights) == likeliest[..., None], 0, weights)
    point = (bits.astype(weights.dtype) + 0.5) * 2.0**-32 * fold(jnp.add, weights)
    reached = (point[..., None] < jnp.cumsum(others, -1)) & (others > 0)
    return jnp.where(fold(jnp.maximum, reached), lowest(reached), likeliest)
