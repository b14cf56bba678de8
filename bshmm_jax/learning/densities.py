"""The density that a prior gives to a model."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from bshmm_jax.inference.data import Data
from bshmm_jax.learning import gaussian
from bshmm_jax.learning.problem import Free
from bshmm_jax.learning.tables import concentrations_of, family, tables_of
from bshmm_jax.models.general import GaussianHMM


def log_prior(model: Any, free: Free, prior: Any, data: Data) -> Float[Array, ""]:
    """The log-density of the free probabilities, means and variances, up to a constant."""
    value = jnp.zeros((), model.dtype)
    concentrations = concentrations_of(model, free, prior)
    for name, p in tables_of(model, free).items():
        alpha = concentrations[name]
        allowed = xlogy(alpha - 1, jnp.maximum(p, jnp.finfo(p.dtype).tiny))
        value += jnp.where(alpha > 0, allowed, jnp.where(p > 0, -jnp.inf, 0)).sum()
    if family(model) is GaussianHMM:
        if prior.mean is None or prior.mean_std is None or prior.std is None:
            prior = gaussian.completed(prior, gaussian.scales_of(data.obs))
        if "mean" in free:
            value -= (((model.mean - prior.mean) / prior.mean_std) ** 2).sum() / 2
        if "std" in free:
            ratio = prior.std / model.std
            value += ((prior.emission + 2) * jnp.log(ratio) - prior.emission * ratio**2 / 2).sum()
    return value
