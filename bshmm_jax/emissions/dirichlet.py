"""Rows of probabilities under a Dirichlet prior. A concentration of 0 rules its entry out."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, PRNGKeyArray

Shares = Float[Array, "*rows M"]


def normalised(weights: Shares, otherwise: Any) -> Shares:
    """Rows that sum to 1; a row with no weight gets `otherwise`."""
    total = weights.sum(-1, keepdims=True)
    return jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), otherwise)


def mode(counts: Shares, concentration: Shares | None, otherwise: Shares) -> Shares:
    if concentration is not None:
        counts = jnp.where(concentration > 0, counts + jnp.maximum(concentration - 1, 0), 0)
    return normalised(counts, otherwise)


def draw(key: PRNGKeyArray, counts: Shares, concentration: Shares) -> Shares:
    allowed = concentration > 0
    logs = jax.random.loggamma(
        key, jnp.where(allowed, counts + concentration, 1), dtype=counts.dtype
    )
    rows = jax.nn.softmax(jnp.where(allowed, logs, -jnp.inf))
    # An entry that the prior allows must not round to 0, or a later label could be impossible.
    return jnp.where(allowed, jnp.maximum(rows, jnp.finfo(logs.dtype).tiny), 0)


def log_density(p: Shares, concentration: Shares) -> Float[Array, ""]:
    """Up to a constant."""
    allowed = xlogy(concentration - 1, jnp.maximum(p, jnp.finfo(p.dtype).tiny))
    return jnp.where(concentration > 0, allowed, jnp.where(p > 0, -jnp.inf, 0)).sum()
