"""How near each strategy comes to the optimal batch, and how that fares under wrong (J, h)."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import ising
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._labelling import errors_left, label_counts
from bshmm_jax.studies.study import (
    BELOW_HALF,
    COUPLING,
    Axis,
    Length,
    Share,
    number,
)

RIVALS = ("gain", "entropy", "domains", "random")
PLANNERS = ("optimal", "gain")


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    J: Annotated[float, COUPLING],
    budgets: Sequence[Share],
    factors: Sequence[Annotated[float, number(0, 100)]],
    length: Length,
) -> dict[str, Ratio]:
    """One chain. A wrong model both chooses the labels and decodes, at the middle budget."""
    chain_key, site_key = jax.random.split(key)
    h = ising.coupling(eps)
    model = bs.BinarySymmetricHMM.from_ising(J, h)
    states, obs = bs.sample(chain_key, model, length)
    before, after = errors_left(
        site_key, model, obs, states, ("optimal", *RIVALS), label_counts(budgets, length)
    )

    def with_couplings(factor: Float[Array, " 2"]) -> Array:
        wrong = bs.BinarySymmetricHMM.from_ising(J * factor[0], h * factor[1])
        return errors_left(
            site_key,
            wrong,
            obs,
            states,
            PLANNERS,
            label_counts([budgets[len(budgets) // 2]], length),
        )[1][:, 0]

    scaled = jnp.array([pair for factor in factors for pair in ((factor, 1.0), (1.0, factor))])
    mistaken = jax.lax.map(with_couplings, scaled).reshape(len(factors), 2, -1)
    return {
        "share_of_optimum": Ratio(before - after[1:], before - after[:1]),
        "error_when_wrong": Ratio(mistaken.transpose(2, 1, 0), after[0, len(budgets) // 2]),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "share_of_optimum": {"strategy": RIVALS, "budget": settings["budgets"]},
        "error_when_wrong": {
            "planner": PLANNERS,
            "wrong": ["J", "h"],
            "factor": settings["factors"],
        },
    }
