"""A round's questions: a share drawn at random, and the rest where a strategy finds most worth."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from bshmm_jax.labelling.audit import audit_slots
from bshmm_jax.labelling.log import Asked, Edits, Log, edits_at
from bshmm_jax.labelling.recording import NO_SITES, Mask, Sites
from bshmm_jax.selection.budgets import Selection
from bshmm_jax.selection.excerpts import best_excerpt
from bshmm_jax.selection.planning import plan
from bshmm_jax.selection.select import select
from bshmm_jax.selection.strategies import strategy_of


class Policy(NamedTuple):
    """How a loop asks. `audit` is the share of questions that are drawn at random."""

    strategy: Any
    key: PRNGKeyArray
    audit: float = 0.0
    exclude: Mask | None = None
    cost: Float[np.ndarray, " sites"] | None = None


class Picks(NamedTuple):
    """Sites, best first, and what each is worth for a unit of its cost."""

    sites: Sites
    worth: Float[np.ndarray, " questions"]


def next_questions(
    log: Log,
    is_open: Mask,
    dealt: int,
    budget: int,
    policy: Policy,
    pick: Callable[[Mask, int], Picks],
) -> tuple[Edits, Picks]:
    """Audits in their turn, and between them what `pick(barred, budget)` gives, while it lasts.

    Args:
        dealt: the number of sites that were answered or skipped before.
    """
    barred, left = ~is_open, int(is_open.sum())
    is_audit = audit_slots(policy.audit, dealt, min(budget, left))
    # Audits are drawn first, or they would never fall on the model's worst doubts.
    drawn = _drawn(log, is_open, int(is_audit.sum()), policy.key)
    barred[drawn] = True
    picks, slots = pick(barred, len(is_audit) - len(drawn)), np.flatnonzero(~is_audit)
    filled, unfilled = np.split(slots, [len(picks.sites)])
    questions, worth = edits_at(np.zeros(len(is_audit))), np.full(len(is_audit), np.nan)
    questions[is_audit] = edits_at(drawn, asked=Asked.AUDIT, chance=1 / max(left, 1))
    why = np.where(np.isnan(picks.worth), Asked.PLAIN, Asked.DOUBT)
    questions[filled], worth[filled] = edits_at(picks.sites, asked=why), picks.worth
    count = unfilled.min(initial=len(is_audit))
    return questions[:count], Picks(questions["first"][:count], worth[:count])


def _drawn(log: Log, is_open: Mask, count: int, key: PRNGKeyArray) -> Sites:
    """The first open sites of one random order, so that an audit that is put off comes back."""
    if not count:
        return NO_SITES
    seed = np.asarray(jax.random.key_data(key)).tolist()
    # Once someone has picked among the drawn sites, those that they left are no longer random.
    if picked := int(((log.edits["chance"] > 0) & (log.edits["asked"] != Asked.AUDIT)).sum()):
        seed.append(picked)
    order = np.random.default_rng(seed).permutation(log.size)
    return order[is_open[order]][:count]


def answered_fairly(questions: Edits, answered: Bool[np.ndarray, " questions"]) -> Edits:
    """The answered questions, of which audits count only if nobody can have picked among them.

    That is so once all of them are answered, and for those up to the first question left out.
    """
    is_audit, questions = questions["asked"] == Asked.AUDIT, questions.copy()
    fair = np.logical_and.accumulate(answered) | answered[is_audit].all()
    questions["asked"][is_audit & ~fair] = Asked.PLAIN
    return questions[answered]


def best_sites(
    model: Any,
    obs: Any,
    *,
    budget: int,
    strategy: Any,
    exclude: np.ndarray,
    sitewise: bool,
    **options: Any,
) -> Picks:
    """`select`'s sites for one batch, as flat indices, and their worth."""
    rule = strategy_of(strategy)
    if rule.consecutive:
        known = {"labels": options.get("labels"), "lengths": options["lengths"]}
        cost = np.broadcast_to(1.0 if options["cost"] is None else options["cost"], exclude.shape)
        sites, worth = _excerpt({"model": model, "obs": obs, **known}, budget, exclude, cost)
        return Picks(sites, np.full(len(sites), worth))
    if rule.planned and sitewise and options["cost"] is None:
        known = {"labels": options.get("labels"), "lengths": options["lengths"]}
        best = plan(model, obs, budget, decoder="sitewise", pooled=True, exclude=exclude, **known)
        selection = Selection(best.mask, 2 * best.score)
    else:
        selection = select(
            model, obs, budget, strategy=strategy, pooled=True, exclude=exclude, **options
        )
    index = selection.sites()
    worths = np.asarray(selection.score)[index] / (2 if rule.in_overlap else 1)
    return Picks(np.ravel_multi_index(index, exclude.shape), worths)


def spread_by(
    score: Float[np.ndarray, " sites"], is_open: Mask, budget: int, phase: float
) -> Picks:
    """Open sites at even steps of the running sum of the scores' cubes, from `phase` of a step.

    The very highest scores lie side by side, or in one kind of place, and teach the same thing.
    """
    weights, sites = np.where(is_open, score.astype(np.float64) ** 3 + 1e-12, 0), NO_SITES
    while left := min(budget - len(sites), int(np.count_nonzero(weights))):
        sums = weights.cumsum()
        steps = (np.arange(left) + phase) / left * sums[-1]
        sites = np.union1d(sites, np.searchsorted(sums, steps, "right"))
        weights[sites] = 0
    sites = sites[np.argsort(-score[sites], kind="stable")]
    return Picks(sites, score[sites])


def best_of(batches: Sequence[Picks], budget: int) -> Picks:
    """One budget's best picks among those of several batches."""
    if not batches:
        return Picks(NO_SITES, np.empty(0))
    sites, worth = map(np.concatenate, zip(*batches, strict=True))
    # A batch's later picks assume its earlier ones, so they keep their order.
    ranks = np.concatenate([np.minimum.accumulate(worth) for _, worth in batches])
    order = np.argsort(-ranks, kind="stable")[:budget]
    return Picks(sites[order], worth[order])


def _excerpt(
    search: dict[str, Any],
    budget: int,
    barred: Bool[np.ndarray, "*batch N"],
    cost: Float[np.ndarray, "..."],
) -> tuple[Sites, float]:
    """The batch's excerpt of the greatest worth for its cost, and that ratio.

    It has `budget` sites, or as many as the longest open stretch.

    This is Dinkelbach's iteration: at the price of the best ratio so far, only a better excerpt
    makes a profit. `search` holds the other arguments of `best_excerpt`.
    """
    walls = np.flatnonzero(np.pad(barred.reshape(-1, barred.shape[-1]), 1, constant_values=True))
    length = min(budget, int(np.diff(walls).max()) - 1)
    best, price = NO_SITES, 0.0
    while True:
        charge = np.where(barred, np.inf, price * cost)
        start, stop, profit = map(np.ravel, best_excerpt(**search, cost=charge, length=length))
        row = int(profit.argmax())
        sites = row * barred.shape[-1] + np.arange(start[row], stop[row])
        if (len(best) and profit[row] <= 0) or np.array_equal(sites, best):
            return best, price
        best, gained = sites, profit[row] / cost.ravel()[sites].sum()
        price += float(gained)
        if np.ptp(cost) == 0 or gained <= 1e-5 * price:
            return best, price
