"""Flip probabilities as Ising couplings, and the regime that a pair of couplings is in."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import parameter, require

BOUNDARY_TOLERANCE = 1e-6
# The highest regime whose whole-number scores float32 still adds exactly.
_LAST_REGIME = 2**21


def coupling(p: ArrayLike) -> Float[Array, "..."]:
    """½ ln((1 - p) / p): J for the flip probability q, and h for the noise eps."""
    require(
        parameter(p, "p"), "p", lambda p: (p >= 0) & (p <= 1), "a probability lies between 0 and 1"
    )
    return _coupling(jnp.asarray(p, dtype=float))


def flip_probability(c: ArrayLike) -> Float[Array, "..."]:
    """1 / (1 + exp(2c)), the inverse of `coupling`."""
    return _flip_probability(jnp.asarray(c, dtype=float))


def log_flip(c: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The logarithm of `flip_probability`, which keeps one too small for a float."""
    finite = jax.nn.log_sigmoid(-2 * jnp.where(jnp.isinf(c), 0, c))
    sure = jnp.log(_flip_probability(jnp.where(c == -jnp.inf, c, 0)))
    return jnp.where(c == jnp.inf, -jnp.inf, jnp.where(c == -jnp.inf, sure, finite))


# At a probability of 0 or 1 the coupling is infinite and has no slope. Its tangent there stands for
# minus the probability's, so that derivatives in q and eps come through.
@jax.custom_jvp
def _coupling(p: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return (jnp.log1p(-p) - jnp.log(p)) / 2


@jax.custom_jvp
def _flip_probability(c: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.sigmoid(-2 * c)


_coupling.defjvps(lambda dp, c, p: -dp / jnp.where(jnp.isinf(c), 1, 2 * p * (1 - p)))
_flip_probability.defjvps(
    lambda dc, p, c: -dc * jnp.where(jnp.isinf(c), 1, 2 * p * _flip_probability(-c))
)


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
