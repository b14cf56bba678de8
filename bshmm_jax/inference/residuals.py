"""Whether the data look like the model's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import is_gap


@jax.jit
def _residuals(
    model: Any, obs: Array, filtered: Array, shares: Array | None
) -> Float[Array, "..."]:
    def of_sequence(obs: Array, onward: Float[Array, "N-1 K"], shares: Array | None) -> Array:
        forecast = jnp.concatenate([model.initial[None], onward])
        values = jnp.where(is_gap(obs), jnp.nan, obs).astype(model.dtype)
        below = model.emission_family().cdf(values)
        if shares is not None:
            step = below - model.emission_family().cdf(values - (shares > 0))
            below -= shares[:, None] * step
        chance = (jnp.expand_dims(forecast, range(2, below.ndim)) * below).sum(1)
        least = jnp.finfo(chance.dtype).eps
        return jnp.where(jnp.isnan(values), jnp.nan, ndtri(jnp.clip(chance, least, 1 - least)))

    for _ in filtered.shape[:-2]:
        of_sequence = jax.vmap(of_sequence)
    before = filtered[..., :-1, :, None]
    bonds = jnp.broadcast_to(model.transition, (*before.shape[:-1], model.num_states))
    return of_sequence(obs, (before * bonds).sum(-2), shares)


def residuals(
    model: Model,
    obs: Any,
    *,
    key: PRNGKeyArray | None = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "..."]:
    """Each observation's place in the forecast from the sites before it, as a normal score.

    Under the model these pseudo-residuals are standard normal, and independent along the chain
    (Zucchini, MacDonald & Langrock, chapter 6). They have the shape of `obs`, with NaN at gaps, and
    stop at ±5.2 in float32.

    Args:
        key: for counts and symbols, whose scores are spread evenly over their step of the law.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([1, 0], [[1, 0], [0, 1]], mean=[0, 3], std=[2, 1])
    >>> [round(z, 3) for z in bs.residuals(model, [1.0, -4.0]).tolist()]
    [0.5, -2.0]
    """
    problem = Problem.of(single(model, "residuals"), obs, labels, lengths, schedule)
    family, shape = problem.model.emission_family(), problem.data.obs.shape
    if np.any(family.discrete) and key is None and not family.not_generative:
        raise ValueError(
            "residuals of counts and symbols are randomised; pass key=jax.random.key(0)"
        )
    shares = None
    if key is not None and np.any(family.discrete):
        shares = jax.random.uniform(key, shape, model.dtype) * np.broadcast_to(
            family.discrete, shape
        )
    return _residuals(
        problem.model, problem.data.obs, problem.on_posterior(kernels.filter).marginals, shares
    )
