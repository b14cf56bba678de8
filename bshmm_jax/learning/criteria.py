"""Comparing models with different numbers of parameters."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.objective import observed_sites
from bshmm_jax.learning.parameters import Free, Names, constraint_of, free_parameters
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.committee import single


def count_parameters(model: Model, free: Free) -> Any:
    """How many numbers can vary. A probability of 0 cannot, nor one of each row that sums to 1."""

    def count(name: str, value: Array) -> Any:
        if (kind := constraint_of(model, name)) == "simplex":
            return ((value > 0).sum(-1) - 1).sum()
        return (
            (value.size + value.size // value.shape[-1]) // 2
            if kind == "covariance"
            else value.size
        )

    return sum(count(name, model.parameters_by_name()[name]) for name in free)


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

    It is k ln n - 2 ln p(obs, labels), for k free parameters and n sites that are no gaps. A
    probability of exactly 0 is no parameter.

    >>> import bshmm_jax as bs
    >>> round(float(bs.bic(bs.BinarySymmetricHMM(0.5, 0.5), [0, 1])), 3)  # 2 ln 2 + 2 ln 4
    4.159
    """
    problem = Problem.of(single(model, "bic"), obs, labels, lengths, schedule)
    family = model.emission_family() if isinstance(model, HMM) else None
    if family is not None and family.not_generative:
        raise ValueError(f"BIC cannot judge {type(family).__name__}: {family.not_generative}")
    size = count_parameters(problem.model, free_parameters(model, fixed))
    value = problem.on_posterior(kernels.log_likelihood).sum()
    return size * jnp.log(observed_sites(model, problem.data)) - 2 * value
