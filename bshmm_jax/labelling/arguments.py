"""The arguments of the labelling loop, checked and laid out by flat site."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int

from bshmm_jax._arrays import (
    MISSING,
    as_array,
    as_sequences,
    code_rule,
    first_index,
    index_dtype,
    one_number,
    per_site,
    subscript,
)
from bshmm_jax.labelling.log import Edits, edits_at, joined
from bshmm_jax.labelling.questions import Policy
from bshmm_jax.labelling.recording import Sites
from bshmm_jax.models.stack import one_chain
from bshmm_jax.selection.budgets import checked_cost, checked_exclude
from bshmm_jax.selection.strategies import strategy_of


def checked_policy(
    strategy: Any, key: Any, audit: Any, exclude: Any, cost: Any, shape: tuple[int, ...]
) -> Policy:
    rule = "it is a share of the questions, from 0 to 1"
    share = one_number(audit, "audit", lambda x: (x >= 0) & (x <= 1), rule)
    at_sites = checked_exclude(exclude, shape), checked_cost(cost, shape)
    exclude, cost = (x if x is None else np.broadcast_to(x, shape).ravel() for x in at_sites)
    return Policy(strategy, jax.random.key(0) if key is None else key, float(share), exclude, cost)


def check_policy(policy: Policy, model: Any, mistakes: float | None) -> None:
    """Refuses at once what `select` would refuse only after someone has begun to answer."""
    rule, strategy = strategy_of(policy.strategy, one_chain(model)), f"strategy {policy.strategy!r}"
    if model is None and (rule.needs_binary or rule.needs_committee):
        needed = "a Committee" if rule.needs_committee else "the binary symmetric model"
        raise ValueError(f"{strategy} needs {needed}; give one, or leave the strategy out")
    if rule.needs_binary and mistakes:
        raise ValueError(f'{strategy} needs answers that are right; use "gain"')
    if rule.planned and policy.cost is not None:
        raise ValueError(f'{strategy} counts labels; with cost, use "gain"')


def checked_mistakes(mistakes: Any, states: int) -> float | None:
    guess = 1 - 1 / states
    rule = f"it is 0 or more, and below the {guess:.3g} of a blind guess"
    share = one_number(mistakes, "mistakes", lambda x: (x == 0) | ((x > 0) & (x < guess)), rule)
    return float(share) or None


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
) -> Int[np.ndarray, " sites"]:
    """A user's state for each site, flat. It is MISSING in the padding, and everywhere for None."""
    values = MISSING if values is None else per_site(values, name, real.shape, real.sum(-1))
    return host_states(np.where(real, values, np.nan), name, count).ravel()


def given_labels(labels: Any, real: Bool[np.ndarray, "*batch N"], count: int) -> Edits:
    states = states_at(labels, "labels", real, count)
    return joined(edits_at(sites := np.flatnonzero(states != MISSING), states[sites]))


def true_states(states: Any, real: Bool[np.ndarray, "*batch N"], count: int) -> Any:
    return None if states is None else states_at(states, "states", real, count)


def answerer(oracle: Any, real: Bool[np.ndarray, "*batch N"], count: int) -> Callable[[int], int]:
    """A function from a site to its checked answer, from a user's array or callback."""
    if not callable(oracle):
        return states_at(as_sequences(oracle, "oracle")[0], "oracle", real, count).item

    def answer(site: int) -> int:
        index = tuple(map(int, np.unravel_index(site, real.shape)))
        name = f"oracle({', '.join(map(str, index))})"
        reply = as_array(oracle(*index), name)
        if reply.ndim:
            raise ValueError(f"{name} has shape {reply.shape}; give one state, or None")
        return int(host_states(reply, name, count))

    return answer
