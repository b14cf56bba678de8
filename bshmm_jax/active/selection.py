"""Which sites to ask about, for a budget of labels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import as_array, first_index, is_traced, narrow, subscript
from bshmm_jax.active.ranking import best_sites, rounded
from bshmm_jax.active.reach import discounted
from bshmm_jax.active.strategies import (
    STRATEGIES,
    Question,
    Scores,
    Strategy,
    links_job,
    path_check,
)
from bshmm_jax.chain.batching import in_tiles, over_batch
from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.inference.data import given, outline, per_site, real_sites, sites_shape
from bshmm_jax.inference.likelihood import log_likelihood
from bshmm_jax.models.base import Model
from bshmm_jax._arrays import parameter, require
from bshmm_jax.models.committee import Committee


class Selection(NamedTuple):
    """The sites to ask about.

    Attributes:
        mask: true at the chosen sites.
        score: what the sites were ranked by; 0 where a site is labelled, excluded or padding.
    """

    mask: Bool[Array, "*batch N"]
    score: Float[Array, "*batch N"]

    def sites(self) -> tuple[np.ndarray, ...]:
        """The chosen sites, best first, as an index: one NumPy array for each axis of `mask`."""
        index = np.nonzero(np.asarray(self.mask))
        order = np.argsort(-np.asarray(self.score)[index], kind="stable")
        return tuple(axis[order] for axis in index)

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.mask, jax.Array | np.ndarray):
            return f"Selection(mask={self.mask}, score={self.score})"
        scores = np.asarray(self.score)[np.asarray(self.mask)]
        return f"Selection({len(scores)} of {self.mask.size} sites, total score {scores.sum():.4g})"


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
        strategy: "gain", "marginal_gain", "domains", "entropy", "margin", "uniqueness", "random",
            for a committee also "vote_entropy" and "information_gain", or a function of
            `(model, obs)` that gives each site a score. It is passed `labels=` and `lengths=`
            when there are any.
        key: for "random".
        path: the current MAP path, for "gain" and "domains"; by default `viterbi`'s.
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
    like, plan, rule = outline(model), Plan.of(schedule), _strategy(strategy)
    data = given(like, obs, labels, lengths, path)
    shape = sites_shape(like, data.obs)
    budget = _budget(budget, shape, pooled)
    exclude, cost = _exclude(exclude, shape), _cost(cost, shape)
    question = Question(model, data.obs, data.labels, data.lengths, schedule, data.path, key)
    if path is not None:
        if isinstance(model, Committee):
            raise ValueError("each member of a committee has its own MAP path; leave path out")
        if strategy not in ("gain", "domains"):  # which check it themselves
            question.run(path_check, path=data.path)
    score, link = rule.scores(question)
    if not (rule.spread if spread is None else spread):
        link = None
    elif link is None:
        link = question.run(links_job)
    known = jax.tree.map(narrow, data.labels)
    rows = _Rows(score, link, cost, exclude, known, data.lengths, budget)
    exact = callable(strategy) or strategy == "random"
    return _choose(rows, plan, bool(pooled), exact)


class _Rows(NamedTuple):
    score: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"] | None
    cost: Float[Array, "*#batch #N"] | None
    exclude: Bool[Array, "*#batch #N"] | None
    labels: Shaped[Array, "*batch N"] | None
    lengths: Int[Array, "*batch"] | None
    budget: Int[Array, "*#batch"]


def _ranked(rows: _Rows, plan: Plan, exact: bool) -> Float[Array, "batch N"]:
    """The scores to rank by, with NaN at the sites that are not eligible."""
    eligible = real_sites(rows.lengths, rows.score.shape) & ~jnp.isnan(rows.score)
    if rows.labels is not None:
        eligible &= ~(rows.labels >= 0)  # a gap may be NaN
    if rows.exclude is not None:
        eligible &= ~rows.exclude
    score = rows.score if rows.cost is None else rows.score / rows.cost.astype(rows.score.dtype)
    score = score if exact else rounded(score)
    if rows.link is not None:
        link = jnp.nan_to_num(rows.link).astype(score.dtype)
        score = discounted(jnp.where(eligible, score, 0), link, plan)
        score = score if exact else rounded(score)
    return jnp.where(eligible, score, jnp.nan)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _choose(rows: _Rows, plan: Plan, pooled: bool, exact: bool) -> Selection:
    shape = rows.score.shape

    def flat(parts: Any, *site: int) -> Any:
        full = (*shape[:-1], *site)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, full).reshape(-1, *site), parts)

    def kernel(_: None, rows: _Rows, plan: Plan) -> tuple[Array | None, Array]:
        score = _ranked(rows, plan, exact)
        return None if pooled else best_sites(score, rows.budget), score

    tiled = partial(in_tiles, kernel, length=shape[-1], states=2)
    batch = _Rows(*flat(rows[:-2], shape[-1]), *flat(rows[-2:]))
    mask, score = over_batch(tiled, None, jax.lax.stop_gradient(batch), plan)
    if pooled:
        mask = best_sites(score.reshape(1, -1), rows.budget[None])
    return Selection(mask.reshape(shape), jnp.where(jnp.isnan(score), 0, score).reshape(shape))


def _strategy(strategy: Any) -> Strategy:
    if callable(strategy):
        return Strategy(partial(_own_scores, strategy), spread=False)
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(
            f"strategy is {strategy!r}; choose from {', '.join(STRATEGIES)}, or pass a function "
            "of (model, obs) that scores each site"
        )
    return STRATEGIES[strategy]


def _own_scores(function: Callable[..., Any], question: Question) -> Scores:
    question.call(log_likelihood)  # checks the data, which the function may not
    known = {"labels": question.labels, "lengths": question.lengths}
    values = function(
        question.model, question.obs, **{k: v for k, v in known.items() if v is not None}
    )
    shape, name = sites_shape(outline(question.model), question.obs), "the strategy's score"
    score = jnp.asarray(per_site(as_array(values, name), name, shape), float)
    bad = jnp.isnan(score) & real_sites(question.lengths, shape)
    if not is_traced(bad) and bad.any():
        raise ValueError(
            f"{subscript(name, first_index(bad))} is NaN; to rule a site out, pass exclude="
        )
    return Scores(score)


def _budget(budget: Any, shape: tuple[int, ...], pooled: bool) -> Int[Array, "*#batch"]:
    counts = as_array(budget, "budget")
    if counts.shape not in ([()] if pooled else [(), shape[:-1]]):
        wanted = "one number" if pooled else f"one number, or one for each sequence {shape[:-1]}"
        raise ValueError(f"budget has shape {counts.shape}; it must be {wanted}")
    if not is_traced(counts):
        values, sites = np.asarray(counts), math.prod(shape) if pooled else shape[-1]
        bad = ~((values >= 0) & (values <= sites) & (values == np.rint(values)))
        if bad.any():
            index = first_index(bad)
            raise ValueError(
                f"{subscript('budget', index)} is {values[index]}; it is a whole number of labels, "
                f"from 0 to the {sites} sites of {'the batch' if pooled else 'a sequence'}"
            )
    return jnp.asarray(counts).astype(jnp.int32)


def _for_sites(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    array = as_array(values, name)
    if array.shape not in ((), shape[-1:], shape):
        raise ValueError(f"{name} has shape {array.shape}, but obs has sites of shape {shape}")
    return array


def _exclude(exclude: Any, shape: tuple[int, ...]) -> Bool[Array, "*#batch #N"] | None:
    if exclude is None:
        return None
    mask = _for_sites(exclude, "exclude", shape)
    if mask.dtype != bool:
        require(mask, "exclude", lambda x: (x == 0) | (x == 1), "it is a mask, not a list of sites")
    return mask.astype(bool)


def _cost(cost: Any, shape: tuple[int, ...]) -> Float[Array, "*#batch #N"] | None:
    if cost is None:
        return None
    price = parameter(_for_sites(cost, "cost", shape), "cost")
    rule = "a cost is finite and above 0; to rule a site out, pass exclude="
    require(price, "cost", lambda x: (x > 0) & (x < np.inf), rule)
    return jnp.asarray(price, float)
