"""Reductions and lookups along a short axis of states, written so that they fuse."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32


def larger(x: Float[Array, "..."], y: Float[Array, "..."]) -> Float[Array, "..."]:
    """`jnp.maximum` in one instruction, since it may drop a NaN."""
    return jnp.where(x > y, x, y)


# XLA does not fuse a reduction or a gather into its neighbours, but it does fuse a few slices.
_UNROLL_LIMIT = 16
_REDUCTIONS: dict[Callable, Callable] = {
    jnp.add: jnp.sum,
    jnp.maximum: jnp.max,
    jnp.minimum: jnp.min,
    larger: jnp.max,
}


def fold(combine: Callable, x: Shaped[Array, "..."], axis: int) -> Shaped[Array, "..."]:
    """Reduces an axis with `jnp.add`, `jnp.maximum` or `jnp.minimum`, and keeps it, at size 1."""
    size = x.shape[axis]
    if size > _UNROLL_LIMIT:
        return _REDUCTIONS[combine](x, axis=axis, keepdims=True)
    return reduce(combine, [lax.slice_in_dim(x, k, k + 1, axis=axis) for k in range(size)])


def fold_pairs(combine: Callable, pair: Callable, x: Array, y: Array, axis: int) -> Array:
    """`fold(combine, pair(x, y), axis)`, without ever storing all the pairs."""
    size = max(x.shape[axis], y.shape[axis])
    if size > _UNROLL_LIMIT or x.shape[axis] != y.shape[axis]:
        return fold(combine, pair(x, y), axis)
    parts = ([lax.slice_in_dim(z, k, k + 1, axis=axis) for k in range(size)] for z in (x, y))
    return reduce(combine, map(pair, *parts))


def state_numbers(like: Shaped[Array, "..."], axis: int) -> Int[Array, "..."]:
    """0..K-1 along `axis`, with the rank of `like`."""
    shape = [1] * like.ndim
    shape[axis] = like.shape[axis]
    return jnp.arange(like.shape[axis], dtype=jnp.int32).reshape(shape)


def pick(x: Shaped[Array, "..."], state: Int[Array, "..."], axis: int) -> Shaped[Array, "..."]:
    """`take_along_axis` for states in 0..K-1; any other state gives some entry."""
    size = x.shape[axis]
    if size > _UNROLL_LIMIT:
        return jnp.take_along_axis(x, state.astype(jnp.int32), axis, mode="clip")
    picked = lax.slice_in_dim(x, 0, 1, axis=axis)
    picked = jnp.broadcast_to(picked, jnp.broadcast_shapes(picked.shape, state.shape))
    for k in range(1, size):
        picked = jnp.where(state == k, lax.slice_in_dim(x, k, k + 1, axis=axis), picked)
    return picked


def lowest(allowed: Bool[Array, "..."], axis: int) -> Int[Array, "..."]:
    """The lowest allowed state, or the last state if none is."""
    last = allowed.shape[axis] - 1
    return fold(jnp.minimum, jnp.where(allowed, state_numbers(allowed, axis), last), axis)


def draw(weights: Float[Array, "..."], bits: UInt32[Array, "..."], axis: int) -> Int[Array, "..."]:
    """A state drawn in proportion to `weights`, from 32 random bits.

    The likeliest state takes the top of the unit interval. Rounding then never yields a state of
    weight zero, and rare states lie near 0, where floats are dense.
    """
    likeliest = lowest(weights == fold(jnp.maximum, weights, axis), axis)
    others = jnp.where(state_numbers(weights, axis) == likeliest, 0, weights)
    point = (bits.astype(weights.dtype) + 0.5) * 2.0**-32 * fold(jnp.add, weights, axis)
    size = weights.shape[axis]
    if size > _UNROLL_LIMIT:
        reached = (point < jnp.cumsum(others, axis)) & (others > 0)
        return jnp.where(reached.any(axis, keepdims=True), lowest(reached, axis), likeliest)
    drawn, below = likeliest, jnp.zeros_like(point)
    for k in range(size):
        above = below + lax.slice_in_dim(others, k, k + 1, axis=axis)
        drawn, below = jnp.where((below <= point) & (point < above), k, drawn), above
    return drawn
