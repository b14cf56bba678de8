"""One round of labels on data from any model file, with any strategy."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax.sweeps.layout import Ratio
from bshmm_jax.sweeps.studies._sites import count
from bshmm_jax.sweeps.study import LENGTH, SHARE, Rule, Study, one_of

STRATEGIES = (
    "optimal",
    "gain",
    "marginal_gain",
    "domains",
    "entropy",
    "margin",
    "uniqueness",
    "random",
)


def kernel(
    key: PRNGKeyArray, budget: Float[Array, ""], model: str, strategy: str, length: int
) -> dict[str, Ratio]:
    chain_key, site_key = jax.random.split(key)
    with jax.ensure_compile_time_eval():
        hmm = bs.light_switch() if model == "light_switch" else bs.files.read_model(model).model
    hmm = hmm.with_offset(-hmm.origin_of_readings())
    states, obs = bs.sample(chain_key, hmm, length)
    path, labels = bs.viterbi(hmm, obs), jnp.round(budget * length).astype(jnp.int32)
    asked = bs.select(hmm, obs, labels, strategy=strategy, key=site_key).mask
    before = count(path != states)
    after = count(bs.viterbi(hmm, obs, labels=bs.reveal(states, asked), prefer=path) != states)
    return {"error": Ratio(after, length), "removed": Ratio(before - after, before)}


STUDY = Study(
    kernel,
    axes={"budget": SHARE},
    settings={
        "model": Rule(
            '"light_switch", or the path of a model file',
            lambda x: x if isinstance(x, str) else None,
        ),
        "strategy": one_of(*STRATEGIES),
        "length": LENGTH,
    },
)
