"""What values a parameter may take, and how an optimiser moves it without leaving them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bshmm_jax._arrays import AnyArray, check_distributions, require

Value = Float[Array, "*shape"]

_NEGLIGIBLE = 1e-14


class Constraint(NamedTuple):
    """A set of values, with coordinates around each of them.

    Attributes:
        check: raises ValueError for a named value outside the set.
        move: from a value, a step of its shape and a length in the data's units, to another value.
        independent: which coordinates reach every nearby value, and each in one way only.
    """

    check: Callable[[AnyArray, str], None]
    move: Callable[[Value, Value, Any], Value]
    independent: Callable[[Value], Bool[Array, "*shape"]] = jnp.isfinite


def _limits() -> np.finfo:
    return np.finfo(jnp.result_type(float))


def _check_finite(value: AnyArray, name: str) -> None:
    require(value, name, lambda x: np.abs(x) <= _limits().max, "it must be finite")


def _check_positive(value: AnyArray, name: str) -> None:
    least, most = _limits().tiny, _limits().max
    require(value, name, lambda x: (x >= least) & (x <= most), "it must be positive and finite")


def _check_probability(value: AnyArray, name: str) -> None:
    require(value, name, lambda p: (p >= 0) & (p <= 1), "a probability lies between 0 and 1")


def _check_covariance(value: AnyArray, name: str) -> None:
    _check_finite(value, name)
    if isinstance(value, np.ndarray):
        std = np.sqrt(np.abs(np.diagonal(value, 0, -2, -1))) + _limits().tiny
        correlation = value / std[..., None] / std[..., None, :]
        rule = "a covariance is symmetric and positive definite"
        require(value, name, lambda _: np.abs(correlation - correlation.mT) < 1e-4, rule)
        least = np.linalg.eigvalsh(correlation)[..., 0]
        require(least, f"the least eigenvalue of the correlation in {name}", lambda x: x > 0, rule)


def _move_covariance(value: Value, step: Value, _: Any) -> Value:
    diagonal = jnp.broadcast_to(jnp.eye(value.shape[-1], dtype=bool), value.shape)
    factor = jnp.where(diagonal, jnp.exp(step), jnp.tril(step))
    root = jnp.matmul(jnp.linalg.cholesky(value), factor, precision="highest")
    return jnp.matmul(root, root.mT, precision="highest")


def _move_scale(value: Value, step: Value, floor: Any) -> Value:
    height = jnp.maximum(value - jnp.broadcast_to(floor, value.shape), 1e-3 * value)
    return value + height * jnp.expm1(step)


def at_least(value: Value, floor: Any, old: Any = jnp.inf) -> Value:
    """A spread that has not fallen below the floor, unless the old one was below it already."""
    return jnp.maximum(value, jnp.minimum(jnp.broadcast_to(floor, value.shape), old))


def _all_but_the_largest(value: Value) -> Bool[Array, "*shape"]:
    largest = jax.nn.one_hot(value.argmax(-1), value.shape[-1], dtype=bool)
    return ~largest & (value > _NEGLIGIBLE)


CONSTRAINTS = {
    "real": Constraint(_check_finite, lambda x, step, _: x + step),
    "positive": Constraint(_check_positive, lambda x, step, _: x * jnp.exp(step)),
    "probability": Constraint(
        _check_probability,
        lambda p, step, _: jax.nn.sigmoid(jnp.log(p) - jnp.log1p(-p) + step),
        lambda p: (p > 0) & (p < 1),
    ),
    # Probabilities move by their logarithms, so a zero stays zero.
    "simplex": Constraint(
        check_distributions,
        lambda p, step, _: jax.nn.softmax(jnp.log(p) + step),
        _all_but_the_largest,
    ),
    "covariance": Constraint(
        _check_covariance, _move_covariance, lambda x: jnp.tril(jnp.isfinite(x))
    ),
    # These two are in the data's units: one moves by the family's spread, one stays above a floor.
    "location": Constraint(
        _check_finite, lambda x, step, unit: x + jnp.broadcast_to(unit, x.shape) * step
    ),
    "scale": Constraint(_check_positive, _move_scale),
}
