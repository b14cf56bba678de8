"""One round of labels on data from any model file, with any strategy."""

from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from msgspec import Meta

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._labelling import ONE_MODEL, errors_left
from bshmm_jax.studies.study import (
    SHARE,
    Axis,
    Length,
    one_of,
)


def kernel(
    key: PRNGKeyArray,
    budget: Annotated[Axis, SHARE],
    model: Annotated[str, Meta(description='"light_switch", or the path of a model file')],
    strategy: Annotated[str, one_of(*ONE_MODEL)],
    length: Length,
) -> dict[str, Ratio]:
    chain_key, site_key = jax.random.split(key)
    with jax.ensure_compile_time_eval():
        hmm = bs.light_switch() if model == "light_switch" else bs.files.read_model(model).model
    hmm = hmm.with_offset(-hmm.origin_of_readings())
    states, obs = bs.sample(chain_key, hmm, length)
    labels = jnp.round(budget * length).astype(jnp.int32)
    before, ((after,),) = errors_left(site_key, hmm, obs, states, [strategy], labels[None])
    return {"error": Ratio(after, length), "removed": Ratio(before - after, before)}
