"""Reductions, lookups and draws along an axis of states, written so that they fuse."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt32

from bshmm_jax.kernels.separate import Arrays, elementwise, expand, stack, unstack, where

# XLA does not fuse a reduction or a gather into its neighbours, but it does fuse a few slices.
FEW_STATES = 4
_REDUCTIONS: dict[Callable, Callable] = {
    jnp.add: jnp.sum,
    jnp.maximum: jnp.max,
    jnp.minimum: jnp.min,
}


def fold(combine: Callable, x: Shaped[Arrays, "..."], axis: int = -1) -> Shaped[Arrays, "..."]:
    """Reduces an axis with `jnp.add`, `jnp.maximum` or `jnp.minimum`."""
    if x.shape[axis] > FEW_STATES:
        return _REDUCTIONS[combine](x, axis=axis)
    return reduce(elementwise(combine), unstack(x, axis))


def numbers(like: Shaped[Arrays, "..."], axis: int = -1) -> Int[Arrays, "..."]:
    """0..K-1 along the axis, with the rank of `like`."""
    shape = [1] * like.ndim
    shape[axis] = like.shape[axis]
    return np.arange(like.shape[axis], dtype=np.int32).reshape(shape)


def _with_rank(states: Any, rank: int) -> Int[Arrays, "..."]:
    return expand(states, tuple(range(rank - np.ndim(states)))).astype(jnp.int32)


def pick(
    x: Shaped[Arrays, "..."], state: Int[Arrays, "..."], axis: int = -1
) -> Shaped[Arrays, "..."]:
    """The entry of each state. A state out of range gives some entry."""
    state = _with_rank(state, x.ndim - 1)
    if x.shape[axis] > FEW_STATES:
        return jnp.take_along_axis(x, jnp.expand_dims(state, axis), axis, mode="clip").squeeze(axis)
    picked, *others = unstack(x, axis)
    for k, entry in enumerate(others or [picked], 1):
        picked = where(state == k, entry, picked)
    return picked


def lowest(allowed: Bool[Arrays, "..."], axis: int = -1) -> Int[Arrays, "..."]:
    """The lowest allowed state, or the last state if none is."""
    states = where(allowed, numbers(allowed, axis), allowed.shape[axis] - 1)
    return fold(jnp.minimum, states, axis)


def tied(scores: Float[Arrays, "..."], tolerance: float, axis: int = -1) -> Bool[Arrays, "..."]:
    """Which states have the best score."""
    best = expand(fold(jnp.maximum, scores, axis), axis)
    return scores >= (best - tolerance * (1 + abs(best)) if tolerance else best)


def toward(
    allowed: Bool[Arrays, "..."], hint: Int[Arrays, "..."] | None, axis: int = -1
) -> Int[Arrays, "..."]:
    """The hinted state if it is allowed, and else the lowest that is."""
    if hint is None:
        return lowest(allowed, axis)
    hint = _with_rank(hint, allowed.ndim - 1)
    return where(pick(allowed, hint, axis) & (hint >= 0), hint, lowest(allowed, axis))


def draw(
    weights: Float[Arrays, "..."], bits: UInt32[Arrays, "..."], axis: int = -1
) -> Int[Arrays, "..."]:
    """A state drawn in proportion to `weights`, from 32 random bits.

    The likeliest state takes the top of the unit interval. Rounding then never yields a state of
    weight zero, and rare states lie near 0, where floats are dense.
    """
    likeliest = lowest(tied(weights, 0, axis), axis)
    others = where(numbers(weights, axis) == expand(likeliest, axis), 0, weights)
    if weights.shape[axis] > FEW_STATES:
        below = jnp.cumsum(others, axis)
    else:
        below = stack(list(accumulate(unstack(others, axis))), others, axis)
    point = (bits.astype(weights.dtype) + 0.5) * 2.0**-32 * fold(jnp.add, weights, axis)
    reached = (expand(point, axis) < below) & (others > 0)
    return where(fold(jnp.maximum, reached, axis), lowest(reached, axis), likeliest)
