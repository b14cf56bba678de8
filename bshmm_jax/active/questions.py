"""A round's questions and their answers, on the host. A site is a flat index here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from bshmm_jax._arrays import MISSING, as_array, code_rule, first_index, index_dtype, subscript
from bshmm_jax.active.excerpts import best_excerpt
from bshmm_jax.inference.data import per_site

Index = tuple[np.ndarray, ...]
Sites = Int[np.ndarray, " questions"]

NO_SITES = np.empty(0, np.intp)


def flat_sites(sites: Any, real: Bool[np.ndarray, "*batch N"]) -> Sites:
    """A user's index, as `np.nonzero` gives it; for one sequence, also a plain list of sites."""
    axes = sites if isinstance(sites, tuple) else (sites,)
    index = [np.asarray(as_array(axis, "sites")).ravel() for axis in axes]
    if len(index) != real.ndim or len({len(axis) for axis in index}) != 1:
        raise ValueError(
            f"sites must be as ask gives them: a tuple of {real.ndim} equally long arrays, one for "
            f"each axis of {real.shape}"
        )
    if any(axis.dtype.kind not in "iu" and len(axis) for axis in index):
        raise ValueError("sites must hold whole numbers; for a mask, pass np.nonzero(mask)")
    table = np.array(index, np.intp)
    flat = np.ravel_multi_index(tuple(table), real.shape, mode="clip")
    bad = ((table < 0) | (real.shape <= table.T).T).any(0) | ~real.ravel()[flat]
    if bad.any():
        raise ValueError(f"{subscript('site', tuple(table[:, bad.argmax()]))} is outside the data")
    if len(np.unique(flat)) < len(flat):
        raise ValueError("sites names a site more than once; give each site one answer")
    return flat


def host_states(values: Any, name: str, count: int) -> Int[np.ndarray, "..."]:
    """`as_codes` in NumPy, since JAX would compile again for each number of answers."""
    numbers = np.asarray(values, float)
    absent = np.isnan(numbers) | (numbers == MISSING)
    if (bad := ~absent & ~np.isin(numbers, np.arange(count))).any():
        value = numbers[index := first_index(bad)]
        raise ValueError(
            f"{subscript(name, index)} is {value:g}: {code_rule(value, count, 'state')}"
        )
    return np.where(absent, MISSING, numbers).astype(index_dtype(count))


def states_at(
    values: Any, name: str, real: Bool[np.ndarray, "*batch N"], count: int
) -> Int[np.ndarray, "*batch N"]:
    """A user's state for each site. It is MISSING in the padding, and everywhere for None."""
    values = MISSING if values is None else per_site(values, name, real.shape)
    return host_states(np.where(real, values, np.nan), name, count)


def answerer(oracle: Any, real: Bool[np.ndarray, "*batch N"], count: int) -> Callable[[int], int]:
    """A function from a site to its checked answer, from a user's array or callback."""
    if not callable(oracle):
        return states_at(as_array(oracle, "oracle"), "oracle", real, count).item

    def answer(site: int) -> int:
        index = tuple(map(int, np.unravel_index(site, real.shape)))
        name = f"oracle({', '.join(map(str, index))})"
        reply = as_array(oracle(*index), name)
        if reply.ndim:
            raise ValueError(f"{name} has shape {reply.shape}; give one state, or None")
        return int(host_states(reply, name, count))

    return answer


def excerpt_sites(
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
