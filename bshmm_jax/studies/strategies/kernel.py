"""The error left by each strategy against its budget, for two states and for more."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.models.base import Model
from bshmm_jax.studies._labelling import ANY_MODEL, BINARY_ONLY, errors_left, label_counts
from bshmm_jax.studies.study import (
    BELOW_HALF,
    Axis,
    Length,
    Share,
    integer,
    one_of,
)


def symmetric_model(states: int, q: float, eps: Float[Array, ""]) -> Model:
    """A state moves with probability `q`, and is misread with `eps`, as any other alike."""
    if states == 2:
        return bs.BinarySymmetricHMM(q, eps)
    same = jnp.eye(states, dtype=bool)
    transition, emission = (jnp.where(same, 1 - p, p / (states - 1)) for p in (q, eps))
    return bs.CategoricalHMM(jnp.full(states, 1 / states), transition, emission)


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    q: Annotated[float, BELOW_HALF],
    states: Sequence[Annotated[int, integer(2, 8)]],
    strategies: Sequence[Annotated[str, one_of(*ANY_MODEL, *BINARY_ONLY)]],
    budgets: Sequence[Share],
    length: Length,
) -> dict[str, Ratio]:
    """One chain for each number of states. A strategy that does not apply gives 0 / 0."""
    chain_key, site_key = jax.random.split(key)
    applies = [[size == 2 or name in ANY_MODEL for name in strategies] for size in states]
    before = jnp.zeros(len(states), jnp.int32)
    after = jnp.zeros((len(states), len(strategies), len(budgets)), jnp.int32)
    for row, size in enumerate(states):
        model = symmetric_model(size, q, eps)
        hidden, obs = bs.sample(chain_key, model, length)
        columns = [column for column, usable in enumerate(applies[row]) if usable]
        names = [strategies[column] for column in columns]
        passive, active = errors_left(
            site_key, model, obs, hidden, names, label_counts(budgets, length)
        )
        before, after = before.at[row].set(passive), after.at[row, columns].set(active)

    counted = jnp.array(applies)[:, :, None]
    removable = counted * before[:, None, None]
    compared = counted & counted[:, :1]
    return {
        "passive_error": Ratio(before, length),
        "error": Ratio(after, counted * length),
        "removed": Ratio(removable - after, removable),
        "behind_first": Ratio(compared * (after - after[:, :1]), compared * removable),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    if max(settings["states"]) > 2 and set(settings["strategies"]) <= set(BINARY_ONLY):
        raise ValueError(
            f"settings.strategies all need two states; add one of {', '.join(ANY_MODEL)}, "
            "or set settings.states = [2]"
        )
    models = {"states": settings["states"]}
    curves = {**models, "strategy": settings["strategies"], "budget": settings["budgets"]}
    return {"passive_error": models, "error": curves, "removed": curves, "behind_first": curves}
