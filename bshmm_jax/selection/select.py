"""Which sites to ask about, for a budget of labels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.selection.budgets import (
    Selection,
    checked_budget,
    checked_cost,
    checked_exclude,
    eligible_sites,
)
from bshmm_jax.selection.gains import checked_path, checked_truth
from bshmm_jax.selection.planning import Planner
from bshmm_jax.selection.strategies import Request, strategy_of

_SIGNIFICANT_BITS = 14


def select(
    model: Model | Committee,
    obs: Any,
    budget: Any,
    *,
    strategy: str | Callable[..., Any] = "gain",
    key: PRNGKeyArray | None = None,
    truth: Model | Committee | None = None,
    path: Any = None,
    pooled: bool = False,
    exclude: Any = None,
    cost: Any = None,
    spread: bool | None = None,
    window: int | None = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Selection:
    """Chooses `budget` sites of each sequence to label, or all that are eligible if they are fewer.

    A labelled, excluded or padded site is never chosen, and ties go to the earlier site. The score
    of `"gain"` is `overlap_gain` plus 2 P(the site itself is wrong), so half the sum of the chosen
    scores is the number of errors that the labels are expected to remove. The shared arguments are
    those of `smooth`.

    Args:
        budget: one whole number, or one for each sequence. It may be traced.
        strategy: "optimal" for `plan`'s batch; "gain", "marginal_gain", "domains", "entropy",
            "margin", "uniqueness", "random"; for a committee also "vote_entropy" and
            "information_gain"; or a function of `(model, obs)` that gives each site a score. It is
            passed `labels=` and `lengths=` when there are any.
        key: for "random".
        truth: for "optimal" and "gain", the model that made the data, or a committee of those that
            may have. The errors are expected under it, while `model` still decodes.
        path: the current MAP path, for "optimal", "gain" and "domains"; by default `viterbi`'s.
        pooled: whether the budget is for the whole batch.
        exclude: (..., N), true at the sites that cannot be asked about.
        cost: (..., N), the price of each site's label. Sites then rank by score over cost.
        spread: whether a site's score is cut by what a better site nearby will have told. By
            default it is for "gain", "marginal_gain", "uniqueness" and "information_gain".
        window: for "optimal", as in `plan`. Under `jit` it must be given.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
    >>> obs = [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1]
    >>> bs.select(model, obs, budget=2).sites()[0].tolist()
    [3, 10]
    """
    rule = strategy_of(strategy, model)
    if rule.consecutive:
        raise ValueError(f"strategy {strategy!r} is the labelling loop's; use bs.best_excerpt")
    refusals = (
        (truth is not None and "map" not in rule.decoders, 'truth; use "gain" or "optimal"'),
        (window is not None and not rule.planned, 'window; that is for "optimal"'),
        (cost is not None and rule.planned, "cost; for a total cost, use bs.plan(cost=)"),
        (spread is not None and rule.planned, "spread; it chooses its sites jointly"),
    )
    for refused, argument in refusals:
        if refused:
            raise ValueError(f"strategy {strategy!r} takes no {argument}")
    if rule.needs_key and key is None:
        raise ValueError(f"strategy {strategy!r} needs a key: pass key=jax.random.key(0)")
    if path is not None and isinstance(model, Committee):
        raise ValueError("each member of a committee has its own MAP path; leave path out")

    problem = Problem.of(model, obs, labels, lengths, schedule, path=path)
    budget = checked_budget(budget, problem.shape, pooled)
    if rule.scores is None:
        best = Planner(problem, "map", window, exclude, None, truth).plan(budget, bool(pooled))
        return Selection(best.mask, 2 * best.score)
    exclude, cost = checked_exclude(exclude, problem.shape), checked_cost(cost, problem.shape)
    if path is not None and not rule.reads_path:
        checked_path(problem)
    score, link = rule.scores(Request(problem, checked_truth(problem, truth), model, key))
    if not (rule.spread if spread is None else spread):
        link = None
    elif link is None:
        link = problem.mean(problem.on_posterior(kernels.links))
    sites = _Ranking(score, link, cost, exclude, problem.data.labels, problem.data.lengths, budget)
    return _choose(sites, problem.schedule, bool(pooled), rule.rounded)


class _Ranking(NamedTuple):
    score: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"] | None
    cost: Float[Array, "*#batch #N"] | None
    exclude: Bool[Array, "*#batch #N"] | None
    labels: Any
    lengths: Any
    budget: Int[Array, "*#batch"]


@partial(jax.jit, static_argnums=(1, 2, 3))
def _choose(sites: _Ranking, schedule: Schedule, pooled: bool, rounds: bool) -> Selection:
    def rounded(score: Array) -> Array:
        """To four digits, so that rounding errors seldom decide between equal sites."""
        exponent_bits = jnp.finfo(score.dtype).nexp
        return (
            jax.lax.reduce_precision(score, exponent_bits, _SIGNIFICANT_BITS) if rounds else score
        )

    score, shape = jax.lax.stop_gradient(sites.score), sites.score.shape
    eligible = ~jnp.isnan(score) & eligible_sites(shape, sites.labels, sites.lengths, sites.exclude)
    if sites.cost is not None:
        score /= jnp.broadcast_to(jax.lax.stop_gradient(sites.cost), shape).astype(score.dtype)
    score = jnp.where(eligible, rounded(score), 0)
    if sites.link is not None:
        score = rounded(kernels.discounted(score, sites.link.astype(score.dtype), schedule))
    ranked = jnp.where(eligible, score, jnp.nan).reshape(-1 if pooled else shape)
    mask = kernels.best_sites(ranked, jnp.broadcast_to(sites.budget, ranked.shape[:-1]), schedule)
    return Selection(mask.reshape(shape), score)
