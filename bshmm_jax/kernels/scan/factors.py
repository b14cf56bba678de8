"""Products of weights as plain numbers, with derivatives that survive a weight of zero."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from bshmm_jax.kernels.chain import Weights
from bshmm_jax.kernels.scan.trellis import finite, largest
from bshmm_jax.kernels.separate import Arrays, exp, expand, ln, minimum, where
from bshmm_jax.kernels.states import fold


class Factor(NamedTuple):
    """The weights exp(log) + vanishing.

    Attributes:
        vanishing: the weight of the paths through a probability of zero. It is 0, but it has the
            derivative that a logarithm loses there. None where that is not wanted.
    """

    log: Float[Arrays, "..."]
    vanishing: Float[Arrays, "..."] | None = None

    def at(self, index: Any) -> "Factor":
        """Indexes the axes of states."""
        return Factor._make(None if x is None else x[index] for x in self)

    def transposed(self) -> "Factor":
        return Factor._make(None if x is None else x.swapaxes(0, 1) for x in self)

    def first(self) -> "Factor":
        """Of all sites, the first of each block."""
        return jax.tree.map(lambda x: x[0], self)


def vanishing_part(weights: Weights) -> Float[Arrays, "..."] | None:
    if weights.probability is None:
        return None
    return where(weights.log == -jnp.inf, weights.probability, 0)


def steepest(dtype: Any) -> float:
    """A derivative at a probability of zero can be astronomical. It stops growing here."""
    return float(jnp.finfo(dtype).max) ** 0.5 / 2**10


def bounded_exp(log: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    return exp(minimum(log, math.log(steepest(log.dtype))))


def _log(factors: Sequence[Factor]) -> Any:
    return reduce(operator.add, (factor.log for factor in factors)) if factors else 0


def product(factors: Sequence[Factor], scale: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    """The product of the factors, over exp(scale)."""
    amount = exp(_log(factors) - scale)
    for index, factor in enumerate(factors):
        if factor.vanishing is not None:
            others = _log([*factors[:index], *factors[index + 1 :]])
            amount += factor.vanishing * bounded_exp(others - scale)
    return amount


def sum_of(factors: Sequence[Factor], axes: int = 1) -> tuple[Arrays, Arrays]:
    """The product's sum over its first axes, as a scale and a number near 1. The axes stay."""
    scale = _log(factors)
    for _ in range(axes):
        scale = largest(scale)
    scale = expand(lax.stop_gradient(finite(scale)), tuple(range(axes)))
    total = product(factors, scale)
    for _ in range(axes):
        total = fold(jnp.add, total, 0)
    return scale, expand(where(total == 0, 1, total), tuple(range(axes)))


def shares(factors: Sequence[Factor], axes: int = 1) -> Float[Arrays, "..."]:
    """The product, as probabilities over its first axes. Zero over zero is zero."""
    scale, total = sum_of(factors, axes)
    return product(factors, scale) / total


def log_shares(factors: Sequence[Factor]) -> Float[Arrays, "..."]:
    """The logarithms of `shares`, however small. One of -inf has no derivative."""
    (scale, total), log = sum_of(factors), _log(factors)
    possible, log = log > -jnp.inf, log - scale - ln(total)
    for factor in factors:
        if factor.vanishing is not None:
            log += factor.vanishing * bounded_exp(-factor.log)
    return where(possible, log, -jnp.inf)
