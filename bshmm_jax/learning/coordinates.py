"""Coordinates around a model in which no constraint is left."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from bshmm_jax.emissions.constraints import CONSTRAINTS
from bshmm_jax.learning.parameters import Free, constraint_of, family_names
from bshmm_jax.models.base import Model


class Chart(NamedTuple):
    """A map from vectors to valid models, which takes `origin`, all zeros, to the given model.

    Attributes:
        independent: coordinates that reach every nearby model, and each in one way only.
    """

    origin: Float[Array, " size"]
    model_at: Callable[[Float[Array, " size"]], Model]
    independent: Bool[Array, " size"]

    @classmethod
    def around(cls, model: Any, free: Free, floor: Array | float = 0.0) -> "Chart":
        """`floor` is the least spread of each channel."""
        values, names = (
            {name: model.parameters_by_name()[name] for name in free},
            family_names(model),
        )
        rules = {name: CONSTRAINTS[constraint_of(model, name)] for name in free}
        origin, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, values))

        def model_at(x: Float[Array, " size"]) -> Model:
            steps, moved = unravel(x), model
            if own := {names[name]: steps.pop(name) for name in free if name in names}:
                moved = model.with_emission_family(model.emission_family().moved(own, floor))
            return moved.with_parameters(
                **{k: rules[k].move(values[k], step, None) for k, step in steps.items()}
            )

        masks = {name: rules[name].independent(value) for name, value in values.items()}
        return cls(origin, model_at, ravel_pytree(masks)[0])
