"""Flip probabilities as Ising couplings, and the regime that a pair of couplings is in."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax.models.checks import parameter, require

BOUNDARY_TOLERANCE = 1e-6
# The highest regime whose whole-number scores float32 still adds exactly.
_LAST_REGIME = 2**21


def coupling(p: ArrayLike) -> Float[Array, "..."]:
    """½ ln((1 - p) / p): J for the flip probability q, and h for the noise eps."""
    require(
        parameter(p, "p"), "p", lambda p: (p >= 0) & (p <= 1), "a probability lies between 0 and 1"
    )
    p = jnp.asarray(p, dtype=float)
    return (jnp.log1p(-p) - jnp.log(p)) / 2


def flip_probability(c: ArrayLike) -> Float[Array, "..."]:
    """1 / (1 + exp(2c)), the inverse of `coupling`."""
    return jax.nn.sigmoid(-2 * jnp.asarray(c, dtype=float))


def _ratio(J: ArrayLike, h: ArrayLike) -> Float[Array, "..."]:
    J, h = jnp.broadcast_arrays(jnp.asarray(J, dtype=float), jnp.asarray(h, dtype=float))
    return jnp.clip(jnp.nan_to_num(jnp.abs(2 * J / h)), 0, _LAST_REGIME)


def on_boundary(J: ArrayLike, h: ArrayLike) -> Bool[Array, "..."]:
    """Whether 2J/h is a positive whole number, to a relative 1e-6."""
    ratio = _ratio(J, h)
    nearest = jnp.round(ratio)
    return (nearest > 0) & (jnp.abs(ratio - nearest) <= BOUNDARY_TOLERANCE * nearest)


def regime(J: ArrayLike, h: ArrayLike) -> Int[Array, "..."]:
    """The m with m - 1 < |2J/h| <= m: a boundary belongs to the regime that it ends."""
    ratio = _ratio(J, h)
    m = jnp.where(on_boundary(J, h), jnp.round(ratio), jnp.ceil(ratio))
    return jnp.maximum(m, 1).astype(jnp.int32)


def flip_cost(J: ArrayLike, h: ArrayLike) -> Int[Array, "..."]:
    """The whole-number cost of a flip that, with 4 for a mismatch, gives the same MAP paths."""
    return 2 * regime(J, h) - jnp.where(on_boundary(J, h), 0, 1)
