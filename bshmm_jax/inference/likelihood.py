"""The probability of the data, and its derivatives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.states import pick
from bshmm_jax.chain.trellis import Chain
from bshmm_jax.inference.chains import chain_of, on_posterior
from bshmm_jax.inference.data import Data, real_sites
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


@job(blank=0, differentiable=True)
def _sensitivities(model: Model, data: Data, plan: Plan) -> Outcome:
    return on_posterior(lambda t: t.sensitivities(chain_of(model, data)), model, data, plan)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def with_derivative(
    value: Float[Array, " batch"], model: Model, data: Data, plan: Plan
) -> Float[Array, " batch"]:
    """The log-likelihood `value`, made differentiable in the model and the observations.

    Its derivative in each weight of the chain comes from the forward and backward messages, so it
    is finite at a probability of zero, and is summed without the drift of a scan's transpose.
    """
    return value


@with_derivative.defjvp
def _differentiate(plan: Plan, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, model, data = primals
    _, change = jax.jvp(chain_of, primals[1:], tangents[1:])
    sensitivities, _ = _sensitivities.on_batch(model, data, plan)
    terms = [s * factor.mantissa for s, factor in zip(sensitivities, change, strict=True)]
    tangent = sum(term.reshape(len(value), -1).sum(-1) for term in terms)
    return with_derivative(value, model, data, plan), jnp.asarray(tangent)


@job(blank=-jnp.inf, finish=with_derivative)
def _log_likelihood(model: Model, data: Data, plan: Plan) -> Outcome:
    return on_posterior(lambda trellis: trellis.log_total, model, data, plan)


def log_mean(log_values: Float[Array, "members ..."]) -> Float[Array, "..."]:
    return jax.nn.logsumexp(log_values, 0) - jnp.log(len(log_values))


def log_likelihood(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """log p(obs), or log p(obs, labels); for a committee, the log of the members' mean.

    It has gradients and Hessians in every parameter and in real-valued `obs`, also at a
    probability of zero in a table. It costs O(N K²).

    >>> import jax, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.1, eps=0.2)
    >>> round(float(bs.log_likelihood(model, [0, 0])), 4)
    -1.1332
    >>> round(float(jax.grad(bs.log_likelihood)(model, [0, 0]).J), 4)
    0.1006
    """
    value = _log_likelihood(model, obs, labels, lengths, schedule)
    return log_mean(value) if isinstance(model, Committee) else value


def path_terms(chain: Chain, data: Data) -> Float[Array, "batch N"]:
    """What each site, with the bond into it, adds to the log-probability of `data.path`."""
    assert data.path is not None
    state = data.path[..., None]
    row = pick(chain.transition.log, jnp.roll(state, 1, 1)[..., None], -2)[..., 0, :]
    bond = pick(row, state, -1)[..., 0].at[:, 0].set(0)
    terms = bond + pick(chain.evidence.log, state, -1)[..., 0]
    return jnp.where(real_sites(data.lengths, data.path.shape), terms, 0)


def is_complete(data: Data) -> Array:
    """Whether each path has a state at every site."""
    assert data.path is not None
    return ((data.path >= 0) == real_sites(data.lengths, data.path.shape)).all(-1)


INCOMPLETE = "path has a gap; it needs a state at every site (for ragged batches, pass lengths=)"


@job(blank=-jnp.inf, differentiable=True, refusal=INCOMPLETE)
def _log_joint(model: Model, data: Data, plan: Plan) -> Outcome:
    return path_terms(chain_of(model, data), data).sum(-1), is_complete(data)


def log_joint(
    model: Model,
    obs: Any,
    path: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """log p(obs, path). It is -inf for a path that the model or a label rules out.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.1, eps=0.2)
    >>> round(float(bs.log_joint(model, [0, 1], path=[0, 0])), 4)  # ln(0.5 * 0.8 * 0.9 * 0.2)
    -2.6311
    """
    return _log_joint(single(model, "log_joint"), obs, labels, lengths, schedule, path=path)
