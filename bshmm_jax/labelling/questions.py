"""A round's questions: where a strategy finds labels worth most."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bshmm_jax.labelling.recording import NO_SITES, Sites
from bshmm_jax.selection.budgets import Selection
from bshmm_jax.selection.excerpts import best_excerpt
from bshmm_jax.selection.planning import plan
from bshmm_jax.selection.select import select

# These score a label in overlap, which is 2 for each error.
IN_OVERLAP = ("gain", "marginal_gain", "domains", "optimal")


class Questions(NamedTuple):
    """Sites in the order in which to ask about them.

    Attributes:
        asked: why, as an `Asked`.
        worth: for a unit of the site's cost; NaN where the strategy did not choose the site.
    """

    sites: Int[np.ndarray, " questions"]
    asked: Int[np.ndarray, " questions"]
    worth: Float[np.ndarray, " questions"]


Picks = tuple[Sites, Float[np.ndarray, " questions"]]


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
    if strategy == "excerpt":
        known = {"labels": options.get("labels"), "lengths": options["lengths"]}
        cost = np.broadcast_to(1.0 if options["cost"] is None else options["cost"], exclude.shape)
        sites, worth = _excerpt({"model": model, "obs": obs, **known}, budget, exclude, cost)
        return sites, np.full(len(sites), worth)
    if strategy == "optimal" and sitewise and options["cost"] is None:
        known = {"labels": options.get("labels"), "lengths": options["lengths"]}
        best = plan(model, obs, budget, decoder="sitewise", pooled=True, exclude=exclude, **known)
        selection = Selection(best.mask, 2 * best.score)
    else:
        selection = select(
            model, obs, budget, strategy=strategy, pooled=True, exclude=exclude, **options
        )
    index = selection.sites()
    worths = np.asarray(selection.score)[index] / (2 if strategy in IN_OVERLAP else 1)
    return np.ravel_multi_index(index, exclude.shape), worths


def best_of(batches: Sequence[Picks], budget: int) -> Picks:
    """One budget's best picks among those of several batches."""
    if not batches:
        return NO_SITES, np.empty(0)
    sites, worth = map(np.concatenate, zip(*batches, strict=True))
    # A batch's later picks assume its earlier ones, so they keep their order.
    ranks = np.concatenate([np.minimum.accumulate(worth) for _, worth in batches])
    order = np.argsort(-ranks, kind="stable")[:budget]
    return sites[order], worth[order]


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
