"""The batch of labels that removes the most errors, with a bound on every other batch."""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import as_sequences, is_traced, parameter, require, whole_number
from bshmm_jax.inference.problem import Outcome, Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.kernels.gain_table import TrueStates
from bshmm_jax.kernels.states import numbers
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, single
from bshmm_jax.selection.batch_gains import Decoding, batch_gains, horizons, removed_by
from bshmm_jax.selection.best_batch import best_batch
from bshmm_jax.selection.budgets import (
    Selection,
    checked_budget,
    checked_cost,
    checked_exclude,
    checked_mask,
    eligible_sites,
)
from bshmm_jax.selection.gains import checked_path, checked_truth
from bshmm_jax.selection.information import votes

Decoder = Literal["map", "sitewise"]

_CANNOT_DECODE = (
    "truth allows a state or a transition that model rules out, so some answers could not be "
    "decoded; give it a small probability in model"
)


class Plan(NamedTuple):
    """A batch of labels, and what it is worth in errors.

    Attributes:
        mask: true at the chosen sites.
        removed: the errors that these labels are expected to remove.
        bound: what no batch within the budget is expected to exceed.
        score: each label's part of `removed`, and 0 elsewhere.
    """

    mask: Bool[Array, "*batch N"]
    removed: Float[Array, "..."]
    bound: Float[Array, "..."]
    score: Float[Array, "*batch N"]

    def sites(self) -> tuple[np.ndarray, ...]:
        """The chosen sites, best first, as an index: one NumPy array for each axis of `mask`."""
        return Selection(self.mask, self.score).sites()

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.mask, jax.Array | np.ndarray):
            return f"Plan(mask={self.mask})"
        totals = self.mask.sum(), self.removed.sum(), self.bound.sum()
        return "Plan({} sites remove {:.4g} errors, and no others more than {:.4g})".format(*totals)


@jax.jit
def _wrong(
    marginals: Float[Array, "*batch N K"], decoded: Array | None, ok: Bool[Array, "*batch"]
) -> Float[Array, "*batch N"]:
    decoded = votes(marginals) if decoded is None else decoded
    wrong = jnp.where(numbers(marginals) == decoded[..., None], 0, marginals).sum(-1)
    return jnp.where(ok[..., None], wrong, jnp.nan)


@jax.jit
def _allows(scores: Chain, chain: Chain) -> Bool[Array, "*batch"]:
    """Whether `scores` give a positive weight to everything that `chain` does."""

    def lost(ours: Any, theirs: Any) -> Array:
        ours, theirs = jnp.broadcast_arrays(ours.log, theirs.log)
        return jnp.isneginf(ours) & (theirs > -jnp.inf)

    bonds = jnp.atleast_1d(lost(scores.transition, chain.transition).any((-2, -1))).any(-1)
    sites = lost(dense(scores.evidence), dense(chain.evidence)).any((-2, -1))
    return ~(lost(scores.initial, chain.initial).any() | bonds | sites)


def _decoding(problem: Problem, decoder: Decoder, truth: Any) -> tuple[Decoding, Schedule]:
    """What the kernels need to count errors, and the schedule with which they can."""
    if decoder not in get_args(Decoder):
        raise ValueError(f"decoder is {decoder!r}; choose from {get_args(Decoder)}")
    actual, model = checked_truth(problem, truth), problem.model
    path, schedule = None, problem.schedule
    if decoder == "map":
        scores, path = model.weigh_paths(*problem.data), checked_path(problem)
    elif problem.path is not None:
        raise ValueError('path is a MAP path, which decoder "sitewise" does not use; leave it out')
    else:
        scores = model.weigh_chain(*problem.data).in_logarithms()
    decoded = path
    if path is None and truth is not None:
        decoded = votes(problem.on_posterior(kernels.smooth).marginals)
        schedule = "blocked"  # the native kernels decode each site by the truth's own posterior

    def under(member: Model) -> Outcome:
        chain = member.weigh_chain(*actual.data)
        (marginals, _), ok = kernels.smooth(chain, problem.schedule)
        if truth is not None:
            ok &= _allows(scores, chain)
        states = TrueStates(marginals, kernels.pair_marginals(chain, problem.schedule)[0])
        return (states, _wrong(marginals, decoded, ok)), ok

    states, wrong = actual.run(under, _CANNOT_DECODE)
    committee = actual.model if isinstance(actual.model, Committee) else None
    return Decoding(scores, path, states, committee, actual.mean(wrong)), schedule


@jax.jit
def _finished(mask: Array, score: Array, bound: Array, wrong: Array) -> Plan:
    removed, errors = (x.sum(range(bound.ndim, x.ndim)) for x in (score, wrong))
    bound = jnp.maximum(jnp.minimum(bound, errors), removed)
    return Plan(mask, removed + 0 * errors, bound, score)  # a bad sequence's errors are NaN


class Planner:
    """The slow part of planning, done once for any number of budgets."""

    def __init__(
        self,
        problem: Problem,
        decoder: Decoder,
        window: int | None,
        exclude: Any,
        cost: Any,
        truth: Model | Committee | None = None,
    ) -> None:
        barred = checked_exclude(exclude, problem.shape)
        self._eligible = eligible_sites(problem.shape, *problem.data[1:], barred)
        self._cost, self._search_schedule = checked_cost(cost, problem.shape), problem.schedule
        decoding, self._schedule = _decoding(problem, decoder, truth)
        self._decoding = jax.lax.stop_gradient(decoding)
        self.wrong = self._decoding.wrong
        if window is None and is_traced(self.wrong):
            raise ValueError(
                "under jit the posterior cannot set the window; pass window=, the number of sites "
                "over which one label can sway another, such as 64"
            )
        window = None if window is None else whole_number(window, "window")
        self._gains, self._window = batch_gains(self._decoding, window, self._schedule)

    def plan(self, budget: Any, pooled: bool) -> Plan:
        search = self._eligible, self._cost, budget, pooled, self._search_schedule
        mask, bound = best_batch(self._gains, self._window, *search)
        score = removed_by(self._decoding, self._gains.leftward, mask, self._schedule)
        return _finished(mask, score, bound, self.wrong)


def errors_removed(
    model: Model,
    obs: Any,
    mask: Any,
    *,
    truth: Model | Committee | None = None,
    decoder: Decoder = "map",
    path: Any = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """The errors that labels at exactly the sites of `mask` are expected to remove.

    It is exact, takes time in proportion to N, and is negative if the labels mislead the decoder
    more than they help. The other arguments are those of `plan`. It has derivatives in the truth,
    for the sitewise decoder only by `jax.jacfwd`.

    >>> import bshmm_jax as bs
    >>> model, truth = bs.BinarySymmetricHMM(0.05, 0.2), bs.BinarySymmetricHMM(0.4, 0.2)
    >>> obs, mask = [0, 0, 1, 0, 0], [False, False, True, False, False]
    >>> round(float(bs.errors_removed(model, obs, mask, truth=truth)), 2)  # a 1 flips every site
    -0.98
    """
    problem = Problem.of(single(model, "errors_removed"), obs, labels, lengths, schedule, path=path)
    mask = as_sequences(mask, "mask", problem.data.lengths)[0]
    mask = jnp.broadcast_to(checked_mask(mask, "mask", problem.shape), problem.shape)
    mask &= eligible_sites(problem.shape, *problem.data[1:], None)
    decoding, schedule = _decoding(problem, decoder, truth)
    score = removed_by(decoding, horizons(decoding, 1, schedule)[1], mask, schedule)
    return (score + 0 * decoding.wrong).sum(-1)  # a bad sequence's errors are NaN


def plan(
    model: Model,
    obs: Any,
    budget: Any,
    *,
    truth: Model | Committee | None = None,
    decoder: Decoder = "map",
    cost: Any = None,
    pooled: bool = False,
    exclude: Any = None,
    window: int | None = None,
    path: Any = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Plan:
    """The `budget` sites of each sequence whose labels are expected to remove the most errors.

    It takes time in proportion to N. `removed` is exact for the batch, and `bound` shows how near
    to the best that is; both trust `truth`, or else the model. They have the batch's shape, or none
    if `pooled`. The other arguments are those of `select`.

    Args:
        budget: a number of labels; with `cost`, a total cost that is not exceeded.
        decoder: "map" for `viterbi(labels=, prefer=path)`, or "sitewise" for each site's likeliest
            state.
        window: the greatest distance at which two labels are weighed together. By default it is
            what the posterior needs, up to 4096; under `jit` it must be given. One that is too
            narrow gives a poorer batch and a looser bound, which is still true.

    >>> import bshmm_jax as bs
    >>> obs = [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1]
    >>> best = bs.plan(bs.BinarySymmetricHMM(q=0.05, eps=0.1), obs, budget=2)
    >>> int(best.mask.sum()), bool(best.removed > 0.999 * best.bound)
    (2, True)
    """
    problem = Problem.of(single(model, "plan"), obs, labels, lengths, schedule, path=path)
    if cost is None:
        budget = checked_budget(budget, problem.shape, pooled)
    else:
        budget = parameter(budget, "budget")
        require(
            budget, "budget", lambda x: (x >= 0) & (x < np.inf), "it is a total cost, 0 or more"
        )
        if budget.shape not in ((), () if pooled else problem.shape[:-1]):
            raise ValueError(
                f"budget has shape {budget.shape}; give one number, or one for each sequence"
            )
    return Planner(problem, decoder, window, exclude, cost, truth).plan(budget, bool(pooled))
