"""The posterior over states: site by site, bond by bond, and its entropy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Posterior as Posterior
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, single
from bshmm_jax.models.stack import Stack, mixed


def _averaged(model: Model | Committee, posterior: Posterior) -> Posterior:
    if not isinstance(model, Committee):
        return posterior
    return Posterior(model.mean(posterior.marginals), model.log_mean(posterior.log_likelihood))


@jax.jit
def _of_stack(posteriors: list[Posterior], weights: Array, temperature: Array) -> Posterior:
    marginals, logs = zip(*posteriors, strict=True)
    mean = jnp.tensordot(weights, jnp.stack(logs), 1, precision="highest")
    return Posterior(jnp.asarray(mixed(marginals, weights, temperature)), mean)


def smooth(
    model: Model | Committee | Stack,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Posterior:
    """P(state at t | all observations and labels), by the forward-backward algorithm, in O(N K²).

    Args:
        model: a model, or a committee or stack for the mean of its members' marginals. A stack has
            no likelihood, and gives the weighted mean of its members' logarithms.
        obs: (..., N) or (..., N, D), where leading axes are a batch; or a list of sequences of
            unequal length. NaN is a gap, and so is MISSING.
        labels: (..., N), the states that are known, and MISSING or NaN elsewhere.
        lengths: (...), for a ragged batch. What lies past a length is ignored.
        schedule: "native" for the C++ kernels, "sequential" or "blocked" for the scans, or "auto"
            to choose by device.

    >>> import bshmm_jax as bs
    >>> posterior = bs.smooth(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 1, 0])
    >>> [round(p, 3) for p in posterior.marginals[:, 1].tolist()]
    [0.247, 0.331, 0.247]
    """
    if isinstance(model, Stack):
        given = {"labels": labels, "lengths": lengths, "schedule": schedule}
        return _of_stack(
            [smooth(x, obs, **given) for x in model.members], model.weights, model.temperature
        )
    return _averaged(
        model, Problem.of(model, obs, labels, lengths, schedule).on_posterior(kernels.smooth)
    )


def log_marginals(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N K"]:
    """The logarithms of `smooth`'s marginals, for a loss on labels. The arguments are the same.

    They and their gradients are finite wherever the probability is not exactly 0, however small it
    is. Past a length they are 0, so padding adds nothing to a loss.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 40], std=[1, 1])
    >>> [round(x) for x in bs.log_marginals(model, [0.0])[0].tolist()]
    [0, -800]
    """
    problem = Problem.of(model, obs, labels, lengths, schedule)
    logs = problem.on_posterior(kernels.log_marginals)
    if not isinstance(model, Committee):
        return logs
    possible = ~jnp.isneginf(logs).all(0, keepdims=True)
    return jnp.where(possible[0], model.log_mean(jnp.where(possible, logs, 0)), -jnp.inf)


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
    return _averaged(
        model, Problem.of(model, obs, labels, lengths, schedule).on_posterior(kernels.filter)
    )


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
    problem = Problem.of(model, obs, labels, lengths, schedule)
    return problem.mean(problem.on_posterior(kernels.pair_marginals))


def entropy(p: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """The entropy along an axis, in nats, with a finite derivative at a probability of zero."""
    return entr(jnp.where(p <= 0, 1, p)).sum(axis)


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
    problem = Problem.of(single(model, "path_entropy"), obs, labels, lengths, schedule)
    return problem.on_posterior(kernels.path_entropy)
