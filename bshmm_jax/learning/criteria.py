"""Comparing models with different numbers of parameters."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.chain.schedule import Schedule
from bshmm_jax.inference.jobs import single
from bshmm_jax.inference.likelihood import log_likelihood
from bshmm_jax.learning.problem import Free, Names, Problem, flat, free_fields, observed_sites
from bshmm_jax.learning.tables import tables_of
from bshmm_jax.models.base import Model


def free_parameters(model: Model, free: Free) -> int:
    """How many numbers the free fields hold, less one for each row that sums to 1."""
    tables = tables_of(model, free)
    others = sum(getattr(model, name).size for name in free if name not in tables)
    return others + sum(p.size - p.size // p.shape[-1] for p in tables.values())


def bic(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    schedule: Schedule = "auto",
) -> Float[Array, ""]:
    """The Bayesian information criterion of a fitted model; the lowest is the best.

    It is k ln n - 2 ln p(obs, labels), for k free parameters and n sites that are no gaps.

    >>> import bshmm_jax as bs
    >>> round(float(bs.bic(bs.BinarySymmetricHMM(0.5, 0.5), [0, 1])), 3)  # 2 ln 2 + 2 ln 4
    4.159
    """
    model = single(model, "bic")
    size = free_parameters(model, free_fields(model, fixed))
    value = log_likelihood(model, obs, labels=labels, lengths=lengths, schedule=schedule).sum()
    sites = observed_sites(model, flat(model, Problem.of(model, obs, labels, lengths).compact))
    return size * jnp.log(jnp.maximum(sites, 1)) - 2 * value
