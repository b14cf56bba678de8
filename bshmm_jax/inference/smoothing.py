"""The posterior over states: site by site, bond by bond, and its entropy."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.inference.chains import on_posterior
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Job, Outcome, job, single
from bshmm_jax.inference.likelihood import log_mean, with_derivative
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


class Posterior(NamedTuple):
    """The probability of each state at each site, and the log-probability of each sequence."""

    marginals: Float[Array, "*batch N K"]
    log_likelihood: Float[Array, "*batch"]


def _posterior_kernel(model: Model, data: Data, plan: Plan, causal: bool) -> Outcome:
    def posterior(trellis: Trellis) -> Posterior:
        layout = trellis.layout
        marginals = layout.unpack(trellis.forward.shares(-2)) if causal else trellis.smoothed()
        return Posterior(marginals, trellis.log_total)

    return on_posterior(posterior, model, data, plan)


def _finish(posterior: Posterior, model: Model, data: Data, plan: Plan) -> Posterior:
    value = with_derivative(posterior.log_likelihood, model, data, plan)
    return posterior._replace(log_likelihood=value)


posterior_job = Job(
    _posterior_kernel,
    blank=Posterior(jnp.nan, -jnp.inf),  # type: ignore[arg-type]
    differentiable=True,
    finish=_finish,
)


def _averaged(model: Model | Committee, posterior: Posterior) -> Posterior:
    if not isinstance(model, Committee):
        return posterior
    return Posterior(posterior.marginals.mean(0), log_mean(posterior.log_likelihood))


def smooth(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Posterior:
    """P(state at t | all observations and labels), by the forward-backward algorithm, in O(N K²).

    Args:
        model: a model, or a committee for the mean of its members' marginals.
        obs: (..., N) or (..., N, D). Leading axes are a batch; MISSING or NaN is a gap.
        labels: (..., N), the states that are known, and MISSING or NaN elsewhere.
        lengths: (...), for a ragged batch. What lies past a length is ignored.
        schedule: "sequential", "blocked", or "auto" to choose by shape and device.

    >>> import bshmm_jax as bs
    >>> posterior = bs.smooth(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 1, 0])
    >>> [round(p, 3) for p in posterior.marginals[:, 1].tolist()]
    [0.247, 0.331, 0.247]
    """
    return _averaged(model, posterior_job(model, obs, labels, lengths, schedule, causal=False))


def filter(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Posterior:
    """P(state at t | observations and labels up to t). The arguments are those of `smooth`.

    >>> import bshmm_jax as bs
    >>> posterior = bs.filter(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 1, 0])
    >>> [round(p, 3) for p in posterior.marginals[:, 1].tolist()]
    [0.2, 0.584, 0.247]
    """
    return _averaged(model, posterior_job(model, obs, labels, lengths, schedule, causal=True))


@job(differentiable=True)
def _pair_marginals(model: Model, data: Data, plan: Plan) -> Outcome:
    return on_posterior(lambda t: t.layout.unpack(t.pairs.marginals())[:, 1:], model, data, plan)


def pair_marginals(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N-1 K K"]:
    """P(state i at t, state j at t + 1 | all data), at [..., t, i, j].

    >>> import bshmm_jax as bs
    >>> pairs = bs.pair_marginals(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 1])
    >>> round(float(pairs[0, 0, 1]), 3)
    0.18
    """
    pairs = _pair_marginals(model, obs, labels, lengths, schedule)
    return pairs.mean(0) if isinstance(model, Committee) else pairs


def entropy(p: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """The entropy along an axis, in nats, with a finite derivative at a probability of zero."""
    return entr(jnp.where(p > 0, p, 1)).sum(axis)


@job(differentiable=True)
def _path_entropy(model: Model, data: Data, plan: Plan) -> Outcome:
    def given_previous(pairs: Any) -> Float[Array, " lanes"]:
        onward = (pairs.transition * pairs.ahead[None]).shares(-2)
        return (pairs.marginals().sum(-2) * entropy(onward, -2)).sum(-2)

    def total(trellis: Trellis) -> Float[Array, " batch"]:
        layout = trellis.layout
        first = entropy(layout.first(trellis.marginals), 0)
        return first + layout.accumulate(given_previous, trellis.pairs, layout.bonds)

    return on_posterior(total, model, data, plan)


def path_entropy(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """The entropy of the posterior over whole paths, in nats: H(x₀) + Σ H(xₜ | xₜ₋₁).

    >>> import bshmm_jax as bs
    >>> round(float(bs.path_entropy(bs.BinarySymmetricHMM(0.5, 0.5), [0, 1])), 4)  # ln 4
    1.3863
    """
    return _path_entropy(single(model, "path_entropy"), obs, labels, lengths, schedule)
