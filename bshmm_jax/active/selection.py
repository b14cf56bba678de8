"""Which sites to ask about, for a budget of labels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import as_array, as_sequences, first_index, is_traced, parameter, real_sites, require, subscript
from bshmm_jax.active.strategies import Question, checked_path, strategy_of
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee

_SIGNIFICANT_BITS = 14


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
    rule, problem = strategy_of(strategy), Problem.of(model, obs, labels, lengths, schedule, path=path)
    budget = checked_budget(budget, problem.shape, pooled)
    exclude, cost = checked_exclude(exclude, problem.shape), checked_cost(cost, problem.shape)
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
        return score if exact else jax.lax.reduce_precision(score, jnp.finfo(score.dtype).nexp, _SIGNIFICANT_BITS)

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


def checked_budget(budget: Any, shape: tuple[int, ...], pooled: bool) -> Int[Array, "*#batch"]:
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
    array, lengths = as_sequences(values, name)
    if lengths is not None:
        array = np.where(real_sites(lengths, array.shape), array, 1)
    if array.shape not in ((), shape[-1:], shape):
        raise ValueError(f"{name} has shape {array.shape}, but obs has sites of shape {shape}")
    return array


def checked_exclude(exclude: Any, shape: tuple[int, ...]) -> Bool[Array, "*#batch #N"] | None:
    if exclude is None:
        return None
    mask = _for_sites(exclude, "exclude", shape)
    if mask.dtype != bool:
        require(parameter(mask, "exclude"), "exclude", lambda x: (x == 0) | (x == 1), "it is a mask, not a list of sites")
    return mask.astype(bool)


def checked_cost(cost: Any, shape: tuple[int, ...]) -> Float[Array, "*#batch #N"] | None:
    if cost is None:
        return None
    price = parameter(_for_sites(cost, "cost", shape), "cost")
    rule = "a cost is finite and above 0; to rule a site out, pass exclude="
    require(price, "cost", lambda x: (x > 0) & (x < np.inf), rule)
    return jnp.asarray(price, float)
