"""One round of labelling on one chain, for the kernels of studies."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Int32, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.models.base import Model
from bshmm_jax.selection.planning import Planner
from bshmm_jax.studies._sites import count

# "spread_entropy" tells how much of the lead of "gain" comes from keeping its labels apart.
ANY_MODEL = ("gain", "spread_entropy", "entropy", "margin", "uniqueness", "random", "optimal")
BINARY_ONLY = ("marginal_gain", "domains")


def label_counts(shares: Sequence[float], length: int) -> Int32[Array, " budget"]:
    return jnp.array([round(share * length) for share in shares], jnp.int32)


def errors_left(
    key: PRNGKeyArray,
    model: Model,
    obs: Array,
    states: Int[Array, " N"],
    strategies: Sequence[str],
    labels: Int[Array, " budget"],
) -> tuple[Int32[Array, ""], Int32[Array, "strategy budget"]]:
    """The wrong sites of the MAP path, before and after each number of labels."""
    path = bs.viterbi(model, obs)

    def masks(name: str) -> Bool[Array, "budget N"]:
        if name == "optimal":
            planner = Planner(Problem.of(model, obs, None, None), "map", 64, None, None)
            return jax.lax.map(lambda budget: planner.plan(budget, False).mask, labels)
        strategy = name.removeprefix("spread_")
        spread = None if strategy == name else True
        # A ranking serves every budget.
        score = bs.select(model, obs, 0, strategy=strategy, spread=spread, key=key).score
        return jax.lax.map(lambda budget: kernels.best_sites(score, budget, "auto"), labels)

    def errors_after(asked: Bool[Array, " N"]) -> Int32[Array, ""]:
        return count(bs.viterbi(model, obs, labels=bs.reveal(states, asked), prefer=path) != states)

    after = jax.lax.map(errors_after, jnp.concatenate([masks(name) for name in strategies]))
    return count(path != states), after.reshape(len(strategies), len(labels))
