"""What a label would tell about the model: how much a committee's members disagree on a site."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.smoothing import entropy
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import tie_tolerance
from bshmm_jax.models.committee import Committee


def several(model: Any, function: str) -> Committee:
    """`model`, if it is a committee."""
    if not isinstance(model, Committee):
        raise TypeError(
            f"{function} measures disagreement, so it takes a Committee, not "
            f"{type(model).__name__}; draw one with bs.sample_committee"
        )
    return model


def divergence(p: Float[Array, "..."], q: Float[Array, "..."]) -> Float[Array, "..."]:
    """The terms p ln(p / q) - p + q of a relative entropy, where q is 0 only if p is negligible.

    None is negative, so a small sum does not drown in the rounding of large terms.
    """
    absent = (p == 0) | (q == 0)
    log_ratio = jnp.log(jnp.where(absent, 1, p) / jnp.where(absent, 1, q))
    return jnp.maximum(p * log_ratio + (q - p), 0)


def mutual_information(
    committee: Committee, laws: Float[Array, "members ... K"]
) -> Float[Array, "..."]:
    """I(outcome; member), from each member's distribution of the outcome."""
    return committee.mean(divergence(laws, committee.mean(laws)[None]).sum(-1))


def votes(marginals: Float[Array, "... K"]) -> Int[Array, "..."]:
    """The likeliest state. A tie goes to the lowest, so that rounding is no disagreement."""
    best = marginals.max(-1, keepdims=True)
    return jnp.argmax(marginals >= best * (1 - tie_tolerance(marginals.dtype)), -1)


def _entropy_of_votes(
    committee: Committee, marginals: Float[Array, "members ... K"]
) -> Float[Array, "..."]:
    ballots = jax.nn.one_hot(votes(marginals), marginals.shape[-1], dtype=marginals.dtype)
    shares = committee.mean(jnp.where(jnp.isnan(marginals), jnp.nan, ballots))
    # Rounded weights may leave unanimity short of 1.
    return entropy(jnp.where(shares == shares.sum(-1, keepdims=True), 1 * (shares > 0), shares), -1)


@partial(jax.jit, static_argnums=0)
def _disagreement(
    measure: Callable[..., Array], committee: Committee, marginals: Float[Array, "members ... K"]
) -> Float[Array, "..."]:
    """`measure`, and exactly 0 where the members that count are alike."""
    apart = jnp.abs(marginals - marginals[committee.weights.argmax()][None]).sum(-1)
    return jnp.where(committee.mean(apart) == 0, 0, measure(committee, marginals))


def information_gain(
    committee: Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """What each site's label would tell about the model: H(xₜ) - H(xₜ | member), in nats.

    It is at most ln K and ln(members), and 0 where the members agree, however unsure they all are.
    Their weights are the posterior given these data (Anderson & Moore, "HMM Active
    Learning"). The other arguments are those of `smooth`.

    >>> import bshmm_jax as bs
    >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, eps=0.1) for q in (0.01, 0.4)])
    >>> [round(gain, 2) for gain in bs.information_gain(committee, [0, 0, 1, 0, 0]).tolist()]
    [0.02, 0.03, 0.43, 0.03, 0.02]
    """
    committee = several(committee, "information_gain")
    posterior = Problem.of(committee, obs, labels, lengths, schedule).on_posterior(kernels.smooth)
    return _disagreement(mutual_information, committee, posterior.marginals)


def vote_entropy(
    committee: Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """The entropy, in nats, of the members' weighted votes for each site's likeliest state.

    This is Dagan & Engelson's rule, as Anderson & Moore give it. Unlike `information_gain`, it
    ignores how sure each member is. The other arguments are those of `smooth`.

    >>> import bshmm_jax as bs
    >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, eps=0.1) for q in (0.01, 0.4)])
    >>> [round(score, 2) for score in bs.vote_entropy(committee, [0, 0, 1, 0, 0]).tolist()]
    [0.0, 0.0, 0.69, 0.0, 0.0]
    """
    committee = several(committee, "vote_entropy")
    posterior = Problem.of(committee, obs, labels, lengths, schedule).on_posterior(kernels.smooth)
    return _disagreement(_entropy_of_votes, committee, posterior.marginals)
