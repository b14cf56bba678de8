"""How near each strategy comes to the optimal batch."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
from jaxtyping import PRNGKeyArray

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
)

RIVALS = ("gain", "entropy", "domains", "random")


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    J: Annotated[float, COUPLING],
    budgets: Sequence[Share],
    length: Length,
) -> dict[str, Ratio]:
    chain_key, site_key = jax.random.split(key)
    model = bs.BinarySymmetricHMM.from_ising(J, ising.coupling(eps))
    states, obs = bs.sample(chain_key, model, length)
    before, after = errors_left(
        site_key, model, obs, states, ("optimal", *RIVALS), label_counts(budgets, length)
    )
    return {"share_of_optimum": Ratio(before - after[1:], before - after[:1])}


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"share_of_optimum": {"strategy": RIVALS, "budget": settings["budgets"]}}
