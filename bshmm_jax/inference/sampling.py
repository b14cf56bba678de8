"""Random paths and observations, from the model and from its posterior."""

import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Int8, PRNGKeyArray, Shaped

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule, Seeds, random
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM, flip_threshold
from bshmm_jax.models.committee import single


def _binary(
    model: BinarySymmetricHMM, for_states: Seeds, for_obs: Seeds, length: int, schedule: Schedule
) -> tuple[Int8[Array, "*batch N"], Int8[Array, "*batch N"]]:
    """Each state is the parity of the flips so far, the first of which is a fair one.

    For a negative coupling the rare event is not to flip.
    """
    J = jnp.pad(model.J, (1, 0)) if model.J.ndim else jnp.full(length, model.J)
    rare = kernels.draw_flips(
        for_states, flip_threshold(J.at[0].set(0)), length, schedule, walk=True
    )
    states = rare ^ jnp.broadcast_to(jnp.cumsum(J < 0, dtype=jnp.int8) & 1, rare.shape)
    rare = kernels.draw_flips(
        for_obs, flip_threshold(model.h).ravel(), length, schedule, walk=False
    )
    return states, states ^ rare ^ jnp.broadcast_to(model.h < 0, rare.shape).astype(jnp.int8)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _sample(
    key: PRNGKeyArray, model: Any, length: int, batch: tuple[int, ...], schedule: Schedule
) -> tuple[Array, Array]:
    for_states, for_obs = jnp.unstack(random.seeds(key, (*batch, 2)), axis=-2)
    if isinstance(model, BinarySymmetricHMM):
        return _binary(model, for_states, for_obs, length, schedule)

    def emit(seed: Array, states: Array) -> Array:
        return random.with_key(lambda key: model.emit(key, states), seed)

    for _ in batch:
        emit = jax.vmap(emit)
    states: Any = kernels.draw_states(for_states, model.initial, model.transition, length, schedule)
    return states, emit(for_obs, states)


def _size(value: Any, name: str) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise ValueError(
            f"{name} is {value!r}; it must be a whole number, fixed under jit"
        ) from None
    if size < 1:
        raise ValueError(
            f"{name} is {size}, which would leave the sample empty; it must be 1 or more"
        )
    return size


def sample(
    key: PRNGKeyArray,
    model: Model,
    length: int,
    batch: int | tuple[int, ...] = (),
    *,
    schedule: Schedule = "auto",
) -> tuple[Int[Array, "*batch N"], Shaped[Array, "..."]]:
    """Draws `(states, obs)` for a batch of sequences. Every schedule gives the same ones.

    Any kind of key will do: it seeds Philox, which is ten times as fast as JAX's default on a CPU.

    >>> import jax, bshmm_jax as bs
    >>> states, obs = bs.sample(jax.random.key(0), bs.BinarySymmetricHMM(0.05, 0.1), 1000, (3,))
    >>> states.shape, str(obs.dtype)
    ((3, 1000), 'int8')
    """
    model, length = single(model, "sample"), _size(length, "length")
    model.check_unbatched()
    if model.fixed_length not in (None, length):
        raise ValueError(
            f"length is {length}, but the model's parameters vary along a chain of "
            f"{model.fixed_length} sites"
        )
    sizes = batch if isinstance(batch, tuple | list) else (batch,)
    batch = tuple(_size(n, "batch") for n in sizes) or model.fixed_batch
    if model.fixed_batch not in ((), batch):
        raise ValueError(
            f"batch is {batch}, but the model has transitions for each sequence of a batch of "
            f"shape {model.fixed_batch}; leave batch out"
        )
    return _sample(key, model, length, batch, kernels.checked_schedule(schedule))


def sample_posterior(
    key: PRNGKeyArray,
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Int[Array, "*batch N"]:
    """Draws a path from P(path | obs, labels), by filtering forward and sampling backward.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.0, eps=0.2)
    >>> bs.sample_posterior(jax.random.key(0), model, [0, 1, 0], labels=[1, None, None]).tolist()
    [1, 1, 1]
    """
    problem = Problem.of(single(model, "sample_posterior"), obs, labels, lengths, schedule)
    return problem.on_posterior(kernels.draw_path, random.seeds(key, problem.shape[:-1]))
