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
from bshmm_jax.selection.strategies import STRATEGIES
from bshmm_jax.studies._sites import count

ONE_MODEL = tuple(
    name for name, rule in STRATEGIES.items() if not (rule.needs_committee or rule.consecutive)
)
BINARY_ONLY = ("marginal_gain", "domains")
# "spread_entropy" tells how much of the lead of "gain" comes from keeping its labels apart.
ANY_MODEL = (*(name for name in ONE_MODEL if name not in BINARY_ONLY), "spread_entropy")
WINDOW = 64  # of an optimal plan, which the posterior cannot set under jit


def chosen(
    strategy: str,
    key: PRNGKeyArray,
    budget: Int[Array, ""],
    model: Model,
    obs: Array,
    path: Int[Array, " N"],
    labels: Int[Array, " N"] | None = None,
) -> Bool[Array, " N"]:
    """The sites that `select` asks about, given what that strategy takes."""
    rule = STRATEGIES[strategy]
    return bs.select(
        model,
        obs,
        budget,
        strategy=strategy,
        key=key if rule.needs_key else None,
        path=path if rule.reads_path else None,
        window=WINDOW if rule.planned else None,
        labels=labels,
    ).mask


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
        strategy = name.removeprefix("spread_")
        if STRATEGIES[strategy].planned:
            planner = Planner(Problem.of(model, obs, None, None), "map", WINDOW, None, None)
            return jax.lax.map(lambda budget: planner.plan(budget, False).mask, labels)
        spread = None if strategy == name else True
        # A ranking serves every budget.
        score = bs.select(model, obs, 0, strategy=strategy, spread=spread, key=key).score
        return jax.lax.map(lambda budget: kernels.best_sites(score, budget, "auto"), labels)

    def errors_after(asked: Bool[Array, " N"]) -> Int32[Array, ""]:
        return count(bs.viterbi(model, obs, labels=bs.reveal(states, asked), prefer=path) != states)

    after = jax.lax.map(errors_after, jnp.concatenate([masks(name) for name in strategies]))
    return count(path != states), after.reshape(len(strategies), len(labels))
