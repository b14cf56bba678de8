"""The arithmetics in which one recursion gives best paths, posteriors and derivatives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from bshmm_jax._arrays import AnyArray
from bshmm_jax.kernels.chain import Weights
from bshmm_jax.kernels.states import fold


class Semiring(ABC):
    """An array of non-negative weights."""

    @classmethod
    @abstractmethod
    def of(cls, weights: Weights) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Self) -> Self: ...

    @abstractmethod
    def sum(self, axis: int = -1) -> Self: ...

    @abstractmethod
    def rescaled(self) -> Self:
        """These weights times one constant, which brings the largest near 1."""

    @abstractmethod
    def log(self) -> Float[Array, "..."]: ...

    def over(self, total: Self) -> Float[Array, "..."]:
        """The ratio to `total`, as plain numbers. Zero over zero is zero."""
        return jnp.exp(self.log() - _finite(total.log()))

    def shares(self) -> Float[Array, "..."]:
        """Probabilities along the last axis."""
        return self.over(self.sum()[..., None])

    def where(self, mask: Bool[Array, "..."], other: Self) -> Self:
        return jax.tree.map(lambda x, y: jnp.where(mask, x, y), self, other)

    def transposed(self) -> Self:
        return jax.tree.map(jnp.matrix_transpose, self)

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda x: x[index], self)


def _finite(shift: Float[AnyArray, "*shape"]) -> Float[Array, "*shape"]:
    """A shift that can be subtracted even where every weight is zero."""
    return jnp.where(shift == -jnp.inf, 0, shift)


def _largest(x: Float[Array, "..."]) -> Float[Array, ""]:
    while x.ndim:
        x = fold(jnp.maximum, x)
    return _finite(x)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Max(Semiring):
    """Logarithms whose sum is the larger term: the arithmetic of best paths."""

    score: Float[Array, "..."]

    @classmethod
    def of(cls, weights: Weights) -> Self:
        return cls(jnp.asarray(weights.log))

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.score + other.score)

    def sum(self, axis: int = -1) -> Self:
        return type(self)(fold(jnp.maximum, self.score, axis))

    def rescaled(self) -> Self:
        return type(self)(self.score - _largest(self.score))

    def log(self) -> Float[Array, "..."]:
        return self.score


def _power_of_two(exponent: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Exact for a whole exponent, which `exp2` is not. It is 0 below the type's range."""
    info = jnp.finfo(exponent.dtype)
    biased = jnp.clip(exponent + (info.maxexp - 1), 0, 2 * info.maxexp - 2)
    return lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, info.dtype)


def _exponent_of(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """⌊log₂ x⌋ of a positive number, and 0 for 0."""
    info = jnp.finfo(x.dtype)
    biased = lax.bitcast_convert_type(stop_gradient(x), f"int{info.bits}") >> info.nmant
    return jnp.where(biased > 0, biased - (info.maxexp - 1), 0).astype(x.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaled(Semiring):
    """mantissa * 2^exponent: as precise as a float, with the range of a logarithm.

    The exponent is a whole number, or -inf for a weight of zero. The mantissa has the derivative.
    """

    mantissa: Float[Array, "..."]
    exponent: Float[Array, "..."]

    @classmethod
    def of(cls, weights: Weights) -> Self:
        log = _finite(weights.log)
        exponent = jnp.round(stop_gradient(log) / math.log(2))
        # The rest is at most ½ ln 2, but for rounding, which is large in a huge logarithm.
        rest = jnp.clip(stop_gradient(log) - exponent * math.log(2), -1, 1)
        mantissa = jnp.exp(rest + (log - stop_gradient(log)))
        return cls(mantissa, jnp.where(weights.log == -jnp.inf, -jnp.inf, exponent))

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __add__(self, other: Self) -> Self:
        top = jnp.maximum(self.exponent, other.exponent)
        return type(self)(self._in_units(top) + other._in_units(top), top)

    def _in_units(self, exponent: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.mantissa * _power_of_two(self.exponent - _finite(exponent))

    def sum(self, axis: int = -1) -> Self:
        top = fold(jnp.maximum, self.exponent, axis)
        total = fold(jnp.add, self._in_units(jnp.expand_dims(top, axis)), axis)
        carry = _exponent_of(total)
        return type(self)(total * _power_of_two(-carry), top + carry)

    def rescaled(self) -> Self:
        return type(self)(self.mantissa, self.exponent - _largest(self.exponent))

    def log(self) -> Float[Array, "..."]:
        return jnp.log(self.mantissa) + self.exponent * math.log(2)

    def over(self, total: Self) -> Float[Array, "..."]:
        divisor = jnp.where(total.exponent == -jnp.inf, 1, total.mantissa)
        return type(self)(self.mantissa / divisor, self.exponent)._in_units(total.exponent)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dual(Semiring):
    """Weights that automatic differentiation gets right at zeros too.

    `positive` sums the paths of positive probability. `vanishing` sums those that pass through
    exactly one probability of zero: its value is 0 but its derivative is not, and it needs an
    exponent of its own because it may be vastly larger or smaller than `positive`.
    """

    positive: Scaled
    vanishing: Scaled

    @classmethod
    def of(cls, weights: Weights) -> Self:
        log, probability = jnp.asarray(weights.log), weights.probability
        zero = (log == -jnp.inf) & (probability is not None)
        mantissa = jnp.where(zero, 0 if probability is None else probability, jnp.zeros_like(log))
        exponent = jnp.where(zero, 0, jnp.full_like(log, -jnp.inf))
        return cls(Scaled.of(weights), Scaled(mantissa, exponent))

    def __mul__(self, other: Self) -> Self:
        vanishing = self.positive * other.vanishing + self.vanishing * other.positive
        return type(self)(self.positive * other.positive, vanishing)

    def sum(self, axis: int = -1) -> Self:
        return type(self)(self.positive.sum(axis), self.vanishing.sum(axis))

    def rescaled(self) -> Self:
        shift = _largest(self.positive.exponent)
        parts = self.positive, self.vanishing
        return type(self)(*(Scaled(x.mantissa, x.exponent - shift) for x in parts))

    def log(self) -> Float[Array, "..."]:
        return self.positive.log()

    def over(self, total: Self) -> Float[Array, "..."]:
        part = self.positive.over(total.positive) + self.vanishing.over(total.positive)
        return part / (1 + total.vanishing.over(total.positive))
