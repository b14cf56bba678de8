"""Checks on the arguments of the labelling loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bshmm_jax.active.relearning import Learning
from bshmm_jax.active.strategies import STRATEGIES
from bshmm_jax._arrays import whole_number
from bshmm_jax.inference.data import Data, encoded, outline, valid
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.problem import Names, Problem, flat, free_fields
from bshmm_jax.models.base import Model
from bshmm_jax._arrays import parameter, require
from bshmm_jax.models.committee import Committee


@jax.jit
def _encoded(model: Model | Committee, data: Data) -> tuple[Data, Bool[Array, " batch"]]:
    like = outline(model)
    return encoded(like, data), valid(like, flat(like, data))


def checked_data(model: Model | Committee, obs: Any, lengths: Any) -> Data:
    """The observations in the kernels' types, in which a bad value could no longer be named."""
    problem = Problem.of(model, obs, None, lengths)
    data, ok = _encoded(model, problem.compact)
    problem.require(model[0] if isinstance(model, Committee) else model, ok)
    return data


def check_strategy(strategy: Any, model: Model | Committee, fallible: bool) -> None:
    """Refuses at once what `select` would refuse only after someone has begun to answer."""
    if not callable(strategy) and strategy not in (*STRATEGIES, "excerpt"):
        raise ValueError(
            f"strategy is {strategy!r}; choose from {', '.join(STRATEGIES)}, excerpt, or pass a "
            "function of (model, obs) that scores each site"
        )
    if strategy in ("information_gain", "vote_entropy") and not isinstance(model, Committee):
        raise ValueError(f"strategy {strategy!r} needs a Committee; see bs.sample_committee")
    if strategy == "domains" and fallible:
        raise ValueError('strategy "domains" needs answers that are right; use "gain"')


def checked_learning(
    model: Model | Committee, learn: bool, fixed: Names, prior: Prior | None, sweeps: int
) -> Learning | None:
    like = outline(model)
    held = tuple(name for name in like.fields if name not in free_fields(like, fixed))
    if not learn:
        if held or prior is not None:
            raise ValueError("fixed and prior say how to learn; pass learn=True too")
        return None
    if prior is not None:  # its values cannot be checked once they are traced
        checked_prior(prior, like, for_mode=not isinstance(model, Committee))
    return Learning(held, whole_number(sweeps, "sweeps"))


def _one_number(value: Any, name: str, holds: Callable[[Any], Any], rule: str) -> float:
    number = parameter(value, name)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}, not one number")
    require(number, name, holds, rule)
    return float(number)


def checked_mistakes(mistakes: Any, like: Model) -> Float[Array, ""] | None:
    guess = 1 - 1 / like.num_states
    rule = f"it is 0 or more, and below the {guess:.3g} of a blind guess"
    share = _one_number(mistakes, "mistakes", lambda x: (x == 0) | ((x > 0) & (x < guess)), rule)
    return jnp.asarray(share, like.dtype) if share else None


def checked_worth(min_worth: Any) -> float:
    if min_worth is None:
        return -np.inf
    return _one_number(min_worth, "min_worth", lambda x: x >= 0, "it is 0 or more")
