"""Data from the couplings (J, h), decoded and labelled by someone who assumes others."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._labelling import ANY_MODEL, errors_left, label_counts
from bshmm_jax.studies.study import (
    COUPLING,
    Axis,
    Length,
    Share,
    integer,
    number,
    one_of,
)

NOISES = ("symmetric", "asymmetric", "bursts")


def misreading_rates(
    key: PRNGKeyArray, noise: str, eps: Array, asymmetry: float, burst_length: int, length: int
) -> Float[Array, "N 2"]:
    """The chance that each state would be misread at each site. It averages `eps` for any noise."""
    if noise == "asymmetric":
        return jnp.tile(eps * jnp.array([1 + asymmetry, 1 - asymmetry]), (length, 1))
    if noise == "symmetric":
        return jnp.full((length, 2), eps)
    # A share eps of the stretches are coin tosses, which makes half of the misreadings.
    is_burst = jax.random.bernoulli(key, eps, (-(-length // burst_length),))
    rate = jnp.where(is_burst, 0.5, eps / (2 - 2 * eps))[jnp.arange(length) // burst_length]
    return jnp.stack([rate, rate], axis=1)


def kernel(
    key: PRNGKeyArray,
    J_assumed: Annotated[Axis, COUPLING],
    h_assumed: Annotated[Axis, COUPLING],
    J: Annotated[float, COUPLING],
    h: Annotated[float, COUPLING],
    noises: Sequence[Annotated[str, one_of(*NOISES)]],
    asymmetry: Annotated[float, number(-1, 1)],
    burst_length: Annotated[int, integer(1, 10**8)],
    strategies: Sequence[Annotated[str, one_of(*ANY_MODEL)]],
    budget: Share,
    length: Length,
) -> dict[str, Ratio]:
    """One hidden chain, read through each noise. The true model also knows where the bursts are."""
    chain_key, burst_key, noise_key, site_key = jax.random.split(key, 4)
    source = bs.BinarySymmetricHMM.from_ising(J, h)
    assumed = bs.BinarySymmetricHMM.from_ising(J_assumed, h_assumed)
    truth = bs.LogLikelihoodHMM(source.initial, source.transition)
    states, _ = bs.sample(chain_key, source, length)
    luck = jax.random.uniform(noise_key, (length,))

    def errors(rates: Float[Array, "N 2"]) -> list[tuple[Array, Array]]:
        obs = states ^ (luck < jnp.where(states == 0, rates[:, 0], rates[:, 1]))
        matches = jnp.stack([obs == 0, obs == 1], axis=1)
        evidence = jnp.where(matches, jnp.log1p(-rates), jnp.log(rates))
        return [
            errors_left(site_key, model, seen, states, strategies, label_counts([budget], length))
            for model, seen in [(assumed, obs), (truth, evidence)]
        ]

    rates = [
        misreading_rates(burst_key, noise, source.eps, asymmetry, burst_length, length)
        for noise in noises
    ]
    (passive, active), (true_passive, true_active) = jax.lax.map(errors, jnp.stack(rates))
    return {
        "passive_error": Ratio(passive, length),
        "passive_regret": Ratio(passive - true_passive, length),
        "error": Ratio(active[..., 0], length),
        "regret": Ratio((active - true_active)[..., 0], length),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    passive = {"noise": settings["noises"]}
    active = {**passive, "strategy": settings["strategies"]}
    return {"passive_error": passive, "passive_regret": passive, "error": active, "regret": active}
