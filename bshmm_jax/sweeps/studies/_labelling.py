"""One round of labelling on one chain, for the kernels of studies."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Int32, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import kernels
from bshmm_jax.models.base import Model
from bshmm_jax.sweeps.studies._sites import count

# "spread_entropy" tells how much of the lead of "gain" comes from keeping its labels apart.
ANY_MODEL = ("gain", "spread_entropy", "entropy", "margin", "uniqueness", "random")
BINARY_ONLY = ("marginal_gain", "domains")


def errors_left(
    key: PRNGKeyArray,
    model: Model,
    obs: Array,
    states: Int[Array, " N"],
    strategies: Sequence[str],
    budgets: Sequence[float],
) -> tuple[Int32[Array, ""], Int32[Array, "strategy budget"]]:
    """The wrong sites of the MAP path, before and after labels on each share of the sites."""
    path = bs.viterbi(model, obs)
    labels = jnp.array([round(share * len(states)) for share in budgets], jnp.int32)

    def score(name: str) -> Float[Array, " N"]:
        strategy = name.removeprefix("spread_")
        spread = None if strategy == name else True
        return bs.select(model, obs, 0, strategy=strategy, spread=spread, key=key).score

    # A ranking serves every budget, and one loop compiles the second decoding once for all.
    scores = jnp.stack([score(name) for name in strategies])

    def errors_after(case: Int[Array, ""]) -> Int32[Array, ""]:
        strategy, budget = jnp.divmod(case, len(budgets))
        asked = kernels.best_sites(scores[strategy], labels[budget], "auto")
        return count(bs.viterbi(model, obs, labels=bs.reveal(states, asked), prefer=path) != states)

    after = jax.lax.map(errors_after, jnp.arange(len(strategies) * len(budgets)))
    return count(path != states), after.reshape(len(strategies), len(budgets))
