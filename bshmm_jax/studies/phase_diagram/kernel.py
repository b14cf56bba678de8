"""The MAP paths of the binary symmetric model, over the plane of q and eps."""

from typing import Annotated

import jax
from jaxtyping import Array, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._sites import count
from bshmm_jax.studies.study import (
    BELOW_HALF,
    Axis,
    Length,
)


def kernel(
    key: PRNGKeyArray,
    q: Annotated[Axis, BELOW_HALF],
    eps: Annotated[Axis, BELOW_HALF],
    length: Length,
) -> dict[str, Ratio | Array]:
    """One chain. The MAP path is drawn uniformly among the ties, as `ising.map_error` assumes."""
    chain_key, tie_key = jax.random.split(key)
    model = bs.BinarySymmetricHMM(q, eps)
    states, obs = bs.sample(chain_key, model, length)
    path = bs.viterbi(model, obs, key=tie_key)
    return {
        "error": Ratio(count(path != states), length),
        "entropy": bs.log_map_count(model, obs) / length,
        "frustrated": Ratio(count(bs.map_margin(model, obs) == 0), length),
        "best_gain": bs.overlap_gain(model, obs).max(),
    }
