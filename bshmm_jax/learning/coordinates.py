"""Coordinates around a model in which no constraint is left."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from bshmm_jax.learning.problem import Free, replaced
from bshmm_jax.learning.tables import table_names
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import GaussianHMM


class Chart(NamedTuple):
    """A map from vectors to valid models, which takes `origin`, all zeros, to the given model.

    Probabilities move by their logarithms, so a zero stays zero; a Gaussian's mean in units of its
    std, and its std by the logarithm of its height above `floor`. Anything else moves as it is.

    Attributes:
        independent: coordinates that reach every nearby model, and each in one way only.
    """

    origin: Float[Array, " size"]
    model_at: Callable[[Float[Array, " size"]], Model]
    independent: Bool[Array, " size"]

    @classmethod
    def around(cls, model: Model, free: Free, floor: Array | float = 0.0) -> "Chart":
        tables = () if isinstance(model, BinarySymmetricHMM) else table_names(model, free)
        values = {name: getattr(model, name) for name in free}
        origin, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, values))

        def moved(name: str, step: Array) -> Array:
            value = values[name]
            if name in tables:
                return jax.nn.softmax(jnp.log(value) + step)
            if isinstance(model, GaussianHMM) and name == "mean":
                return value + model.std * step
            if isinstance(model, GaussianHMM) and name == "std":
                return value + jnp.maximum(value - floor, 1e-3 * value) * jnp.expm1(step)
            return value + step

        def model_at(x: Float[Array, " size"]) -> Model:
            return replaced(model, {name: moved(name, step) for name, step in unravel(x).items()})

        def independent(name: str, value: Array) -> Array:
            if name not in tables:
                return jnp.isfinite(value)
            largest = jax.nn.one_hot(value.argmax(-1), value.shape[-1], dtype=bool)
            return ~largest & (value > jnp.finfo(value.dtype).eps ** 2)

        masks = {name: independent(name, value) for name, value in values.items()}
        return cls(origin, model_at, ravel_pytree(masks)[0])
