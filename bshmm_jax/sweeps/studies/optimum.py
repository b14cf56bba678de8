"""How near each strategy comes to the optimal batch, and how that fares under wrong (J, h)."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import ising
from bshmm_jax.sweeps.layout import Dims, Ratio
from bshmm_jax.sweeps.studies._labelling import errors_left
from bshmm_jax.sweeps.study import (
    COUPLING,
    LENGTH,
    PROBABILITY_BELOW_HALF,
    SHARE,
    Study,
    list_of,
    number,
)

RIVALS = ("gain", "entropy", "domains", "random")
PLANNERS = ("optimal", "gain")


def kernel(
    key: PRNGKeyArray,
    eps: Float[Array, ""],
    J: float,
    budgets: Sequence[float],
    factors: Sequence[float],
    length: int,
) -> dict[str, Ratio]:
    """One chain. A wrong model both chooses the labels and decodes, at the middle budget."""
    chain_key, site_key = jax.random.split(key)
    h = ising.coupling(eps)
    model = bs.BinarySymmetricHMM.from_ising(J, h)
    states, obs = bs.sample(chain_key, model, length)
    before, after = errors_left(site_key, model, obs, states, ("optimal", *RIVALS), budgets)

    def with_couplings(factor: Float[Array, " 2"]) -> Array:
        wrong = bs.BinarySymmetricHMM.from_ising(J * factor[0], h * factor[1])
        return errors_left(site_key, wrong, obs, states, PLANNERS, [budgets[len(budgets) // 2]])[1][
            :, 0
        ]

    scaled = jnp.array([pair for factor in factors for pair in ((factor, 1.0), (1.0, factor))])
    mistaken = jax.lax.map(with_couplings, scaled).reshape(len(factors), 2, -1)
    return {
        "share_of_optimum": Ratio(before - after[1:], before - after[:1]),
        "error_when_wrong": Ratio(mistaken.transpose(2, 1, 0), after[0, len(budgets) // 2]),
    }


def dims(settings: Mapping[str, Any]) -> Dims:
    return {
        "share_of_optimum": {"strategy": RIVALS, "budget": settings["budgets"]},
        "error_when_wrong": {
            "planner": PLANNERS,
            "wrong": ["J", "h"],
            "factor": settings["factors"],
        },
    }


STUDY = Study(
    kernel,
    axes={"eps": PROBABILITY_BELOW_HALF},
    settings={
        "J": COUPLING,
        "budgets": list_of(SHARE),
        "factors": list_of(number(0, 100)),
        "length": LENGTH,
    },
    dims=dims,
)
