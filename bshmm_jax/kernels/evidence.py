"""Evidence of any kind, spelled out as a weight for each site and state."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bshmm_jax._arrays import is_code
from bshmm_jax.kernels.chain import AnyArray, Evidence, Normal, Symbols, Weights

# So few symbols are looked up by comparing with each, which fuses where a gather would not.
FEW_SYMBOLS = 8
_GATHER_CHUNK = 4096


def look_up(
    table: Float[AnyArray, "K M"], symbols: Int[AnyArray, "*sites"], gap: float
) -> Float[Array, "*sites K"]:
    """The column of each symbol, and `gap` for a negative one.

    The gradient of a plain gather is one running sum, which float32 gets wrong by percents over
    10^7 sites. Selections, and gathers from a copy of the table for each chunk, sum in a tree.
    """
    (states, count), flat = table.shape, jnp.ravel(symbols)
    if count <= FEW_SYMBOLS:
        rows = jnp.full((1, states), gap, table.dtype)
        for symbol in range(count):
            rows = jnp.where(flat[:, None] == symbol, table[None, :, symbol], rows)
        return rows.reshape(*symbols.shape, states)
    size = min(flat.size, max(_GATHER_CHUNK, count))
    chunks = jnp.pad(flat.astype(jnp.int32), (0, -flat.size % size)).reshape(-1, size, 1)
    copies = jnp.broadcast_to(table.T, (len(chunks), count, states))
    rows = jnp.take_along_axis(copies, chunks, 1, mode="clip").reshape(-1, states)[: flat.size]
    return jnp.where(flat[:, None] < 0, gap, rows).reshape(*symbols.shape, states)


def count_symbols(
    weights: Float[Array, "*batch N K"], symbols: Int[AnyArray, "*batch N"], count: int
) -> Float[Array, "*batch K M"]:
    """The total weight of each state at the sites of each symbol: `look_up`, transposed."""

    def of_sequence(weights: Array, symbols: Array) -> Array:
        table = jnp.zeros_like(weights, shape=(weights.shape[-1], count))
        return jax.vjp(lambda table: look_up(table, symbols, 0), table)[1](weights)[0]

    return jnp.vectorize(of_sequence, signature="(n,k),(n)->(k,m)")(weights, symbols)


def _normal_log_density(normal: Normal) -> Float[Array, "*sites K"]:
    sites = normal.obs.shape[: normal.obs.ndim - normal.mean.ndim + 1]
    mean, std = (x.reshape(1, len(x), -1) for x in normal[:2])
    obs = normal.obs.reshape(-1, 1, mean.shape[-1])
    # The gaps are filled first, so that their NaN cannot reach a gradient.
    z = jnp.where(jnp.isnan(obs), 0, obs - mean) / std
    terms = jnp.where(jnp.isnan(obs), 0, -(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(std))
    return jnp.where(jnp.isinf(obs), jnp.nan, terms).sum(-1).reshape(*sites, -1)


def dense(evidence: Evidence) -> Weights:
    """(*batch, N, K). The logarithm is NaN at a site whose observation is invalid."""
    match evidence:
        case Symbols(Weights(log, probability), obs):
            valid = is_code(obs, log.shape[-1])[..., None]
            return Weights(
                jnp.where(valid, look_up(log, obs, 0), jnp.nan),
                None if probability is None else look_up(probability, obs, 1),
            )
        case Normal():
            return Weights(_normal_log_density(evidence))
        case _:
            return evidence
