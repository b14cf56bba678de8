"""Which sites to ask about, for a budget of labels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import real_sites
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, single
from bshmm_jax.selection.budgets import Selection, checked_budget, checked_cost, checked_exclude
from bshmm_jax.selection.gains import checked_path
from bshmm_jax.selection.planning import TRACED_WINDOW, Planner
from bshmm_jax.selection.strategies import Question, strategy_of

_SIGNIFICANT_BITS = 14


def select(
    model: Model | Committee,
    obs: Any,
    budget: Any,
    *,
    strategy: str | Callable[..., Any] = "gain",
    key: PRNGKeyArray | None = None,
    path: Any = None,
    pooled: bool = False,
    exclude: Any = None,
    cost: Any = None,
    spread: bool | None = None,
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
        path: the current MAP path, for "optimal", "gain" and "domains"; by default `viterbi`'s.
        pooled: whether the budget is for the whole batch.
        exclude: (..., N), true at the sites that cannot be asked about.
        cost: (..., N), the price of each site's label. Sites then rank by score over cost.
        spread: whether a site's score is cut by what a better site nearby will have told. By
            default it is for "gain", "marginal_gain", "uniqueness" and "information_gain".

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
    >>> obs = [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1]
    >>> bs.select(model, obs, budget=2).sites()[0].tolist()
    [3, 10]
    """
    rule = None if strategy == "optimal" else strategy_of(strategy)
    problem = Problem.of(model, obs, labels, lengths, schedule, path=path)
    budget = checked_budget(budget, problem.shape, pooled)
    exclude, cost = checked_exclude(exclude, problem.shape), checked_cost(cost, problem.shape)
    if rule is None:
        return _optimal(problem, budget, bool(pooled), exclude, cost)
    if path is not None:
        if isinstance(model, Committee):
            raise ValueError("each member of a committee has its own MAP path; leave path out")
        if strategy not in ("gain", "domains"):  # which check it themselves
            checked_path(problem)
    score, link = rule.scores(Question(problem, model, key))
    if not (rule.spread if spread is None else spread):
        link = None
    elif link is None:
        link = problem.mean(problem.on_posterior(kernels.links))
    rows = _Rows(score, link, cost, exclude, problem.data.labels, problem.data.lengths, budget)
    exact = callable(strategy) or strategy == "random"
    return _choose(rows, kernels.resolve(schedule, rows), bool(pooled), exact)


def _optimal(problem: Problem, budget: Any, pooled: bool, exclude: Any, cost: Any) -> Selection:
    single(problem.model, 'strategy "optimal"')
    if cost is not None:
        raise ValueError('strategy "optimal" counts labels; for a total cost, use bs.plan(cost=)')
    window = TRACED_WINDOW if kernels.is_compiling(problem[:3]) else None
    best = Planner(problem, "map", window, exclude, None).plan(budget, pooled)
    return Selection(best.mask, 2 * best.score)


class _Rows(NamedTuple):
    score: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"] | None
    cost: Float[Array, "*#batch #N"] | None
    exclude: Bool[Array, "*#batch #N"] | None
    labels: Any
    lengths: Any
    budget: Int[Array, "*#batch"]


@partial(jax.jit, static_argnums=(1, 2, 3))
def _choose(rows: _Rows, schedule: Schedule, pooled: bool, exact: bool) -> Selection:
    def rounded(score: Array) -> Array:
        """To four digits, so that rounding errors seldom decide between equal sites."""
        return (
            score
            if exact
            else jax.lax.reduce_precision(score, jnp.finfo(score.dtype).nexp, _SIGNIFICANT_BITS)
        )

    score, shape = jax.lax.stop_gradient(rows.score), rows.score.shape
    eligible = ~jnp.isnan(score)
    if rows.lengths is not None:
        eligible &= real_sites(rows.lengths, shape)
    if rows.labels is not None:
        eligible &= rows.labels < 0
    if rows.exclude is not None:
        eligible &= ~jnp.broadcast_to(rows.exclude, shape)
    if rows.cost is not None:
        score /= jnp.broadcast_to(jax.lax.stop_gradient(rows.cost), shape).astype(score.dtype)
    score = jnp.where(eligible, rounded(score), 0)
    if rows.link is not None:
        score = rounded(kernels.discounted(score, rows.link.astype(score.dtype), schedule))
    ranked = jnp.where(eligible, score, jnp.nan).reshape(-1 if pooled else shape)
    mask = kernels.best_sites(ranked, jnp.broadcast_to(rows.budget, ranked.shape[:-1]), schedule)
    return Selection(mask.reshape(shape), score)
