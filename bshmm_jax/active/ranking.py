"""The best sites of each row, for a budget that need not be known at compile time."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

_SIGNIFICANT_BITS = 14


def rounded(score: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scores to four digits, so that rounding errors seldom decide between equal sites."""
    return lax.reduce_precision(score, jnp.finfo(score.dtype).nexp, _SIGNIFICANT_BITS)


def _in_order(score: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Integers in the order of the scores, with NaN as the least integer."""
    whole = jnp.iinfo(f"int{8 * score.dtype.itemsize}")
    bits = lax.bitcast_convert_type(score, whole.dtype)
    return jnp.where(jnp.isnan(score), whole.min, jnp.where(bits < 0, -(bits & whole.max), bits))


def _count(mask: Bool[Array, "rows N"]) -> Int[Array, "rows 1"]:
    return mask.sum(-1, dtype=jnp.int32, keepdims=True)


def _cutoff(keys: Int[Array, "rows N"], budget: Int[Array, "rows 1"]) -> Int[Array, "rows 1"]:
    """A key that `budget` keys or more reach and no more than that exceed, by bisection."""

    def is_open(search: tuple[Array, Array]) -> Array:
        return (search[0] < search[1]).any()

    def halve(search: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = search
        middle = (low | high) - ((low ^ high) >> 1)  # the mean, rounded up, without overflow
        surplus = _count(keys >= middle) - budget
        high = jnp.where(surplus > 0, high, jnp.where(surplus == 0, middle, middle - 1))
        low = jnp.where(surplus >= 0, middle, low)
        return low, jnp.maximum(low, high)

    return lax.while_loop(is_open, halve, (keys.min(-1)[:, None], keys.max(-1)[:, None]))[0]


def best_sites(score: Float[Array, "rows N"], budget: Int[Array, " rows"]) -> Bool[Array, "rows N"]:
    """Each row's `budget` highest scores that are not NaN; of equal ones, the earliest."""
    keys, wanted = _in_order(score), jnp.minimum(budget[:, None], _count(~jnp.isnan(score)))
    cutoff = _cutoff(keys, wanted)
    above, level = keys > cutoff, keys == cutoff
    room = wanted - _count(above)
    earliness = jnp.where(level, score.shape[1] - lax.broadcasted_iota(jnp.int32, keys.shape, 1), 0)
    return above | (level & (room > 0) & (earliness >= _cutoff(earliness, room)))
