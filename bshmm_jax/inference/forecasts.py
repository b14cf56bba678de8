"""The states and observations that are to come after a sequence."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import parameter, require, whole_number
from bshmm_jax.emissions.base import Future
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single


class Forecast(NamedTuple):
    """What `forecast` returns.

    Attributes:
        states: the probability of each state at each coming site.
        mean: the mean observation there: of a regression its response, and of an angle its mean
            direction. It is None for a family that has no mean, and NaN for an autoregression
            whose last sites are gaps.
    """

    states: Float[Array, "*batch steps K"]
    mean: Float[Array, "..."] | None


def _rescaled(rows: Array) -> Array:
    return rows / rows.sum(-1, keepdims=True)


def _ahead(now: Float[Array, " K"], transition: Float[Array, "K K"], steps: int) -> Array:
    """Doubles the known steps in each pass, and rescales, lest rounding grow with them."""
    product = partial(jnp.matmul, precision="highest")
    states = product(now[None], transition)
    while len(states) < steps:
        states = jnp.vstack([states, _rescaled(product(states[: steps - len(states)], transition))])
        transition = _rescaled(product(transition, transition))
    return states


@partial(jax.jit, static_argnames="steps")
def _forecast(
    model: Any, obs: Array, lengths: Array | None, filtered: Array, inputs: Array, steps: int
) -> Forecast:
    family = model.emission_family()

    def of_sequence(obs: Array, length: Array | None, filtered: Array, inputs: Array) -> Forecast:
        end = len(obs) if length is None else length.astype(jnp.int32)
        states = _ahead(filtered[end - 1], model.transition, steps)
        before = jnp.full((family.memory, *obs.shape[1:]), jnp.nan, model.dtype)
        past = lax.dynamic_slice_in_dim(jnp.concatenate([before, obs]), end, family.memory)[::-1]
        return Forecast(states, family.forecast(Future(states, model.transition, past, inputs)))

    for _ in filtered.shape[:-2]:
        of_sequence = jax.vmap(of_sequence)
    return of_sequence(obs, lengths, filtered, inputs)


def _checked_inputs(inputs: Any, shape: tuple[int, ...]) -> Any:
    if (inputs is None) != (shape[-1] == 0):
        wanted = f"the coming inputs, of shape {shape}" if shape[-1] else "no inputs"
        raise ValueError(f"inputs: this model takes {wanted}")
    inputs = np.zeros(shape) if inputs is None else parameter(inputs, "inputs")
    if inputs.shape not in (shape, shape[-2:]):
        raise ValueError(f"inputs has shape {inputs.shape}, not (..., steps, inputs) = {shape}")
    require(inputs, "inputs", np.isfinite, "the coming inputs are finite")
    return jnp.broadcast_to(inputs, shape)


def forecast(
    model: Model,
    obs: Any,
    steps: int,
    *,
    inputs: Any = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Forecast:
    """The states and the mean observation at the `steps` sites after each sequence's end, exactly.

    Args:
        inputs: (..., steps, P), the coming inputs of a regression.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 10], std=[1, 1])
    >>> [round(x, 2) for x in bs.forecast(model, [0.3, 9.5, 10.2], 3).mean.tolist()]
    [9.0, 8.2, 7.56]
    """
    steps = whole_number(steps, "steps")
    if single(model, "forecast").fixed_length is not None:
        raise ValueError(
            "the model's parameters vary along the chain, so the coming ones are unknown; extend "
            "them, pad obs with gaps, and use bs.filter"
        )
    problem = Problem.of(model, obs, labels, lengths, schedule)
    shape = *problem.shape[:-1], steps, problem.model.emission_family().num_inputs
    inputs = _checked_inputs(inputs, shape)
    filtered = problem.on_posterior(kernels.filter).marginals
    data = problem.data
    states, mean = _forecast(problem.model, data.obs, data.lengths, filtered, inputs, steps)
    if mean is not None and problem.origin.any():
        origin = problem.origin.flat[0] if shape[-1] else problem.origin
        mean += jnp.broadcast_to(origin, mean.shape)
    return Forecast(states, mean)
