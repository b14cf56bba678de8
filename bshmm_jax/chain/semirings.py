"""The arithmetics in which one recursion gives posteriors, best paths and derivatives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.states import fold, fold_pairs, larger


class Weights(ABC):
    """An array of non-negative weights. Sums keep their axis, at size 1."""

    @classmethod
    @abstractmethod
    def of(cls, factor: Factor) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Self) -> Self: ...

    @abstractmethod
    def __truediv__(self, norm: Self) -> Self:
        """Rescales by the value of `norm`. Zero over zero is zero."""

    @abstractmethod
    def sum(self, axis: int) -> Self: ...

    @abstractmethod
    def log(self) -> Float[Array, "..."]: ...

    def linear(self) -> Float[Array, "..."]:
        return jnp.exp(self.log())

    def dot(self, other: Self, axis: int) -> Self:
        """The sum of products along an axis."""
        return (self * other).sum(axis)

    def over(self, total: Self) -> Float[Array, "..."]:
        """The ratio to `total`, as plain numbers."""
        return (self / total).linear()

    def shares(self, axis: int) -> Float[Array, "..."]:
        """Probabilities along `axis`, in proportion to the weights."""
        return self.over(self.sum(axis))

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda x: x[index], self)

    def swap_states(self) -> Self:
        """The transpose of packed matrices."""
        return jax.tree.map(lambda x: x.swapaxes(-2, -3), self)


def finite_or_zero(log: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A shift that can be subtracted from `log` even where every weight is zero."""
    return jnp.where(log == -jnp.inf, 0, log)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Linear(Weights):
    """Plain numbers: the fastest, and safe while no transition is below `smallest_transition`."""

    value: Float[Array, "..."]

    @staticmethod
    def smallest_transition(dtype: Any) -> float:
        """Messages and their products stay above the cube of this, far from underflow."""
        return float(jnp.finfo(dtype).tiny) ** 0.25

    @classmethod
    def of(cls, factor: Factor) -> Self:
        return cls(jnp.exp(factor.log))

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.value * other.value)

    def __truediv__(self, norm: Self) -> Self:
        return type(self)(self.value / jnp.where(norm.value == 0, 1, norm.value))

    def sum(self, axis: int) -> Self:
        return type(self)(fold(jnp.add, self.value, axis))

    def dot(self, other: Self, axis: int) -> Self:
        return type(self)(fold_pairs(jnp.add, jnp.multiply, self.value, other.value, axis))

    def log(self) -> Float[Array, "..."]:
        return jnp.log(self.value)

    def linear(self) -> Float[Array, "..."]:
        return self.value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Max(Weights):
    """Logarithms whose sum is the larger term: the arithmetic of best paths."""

    value: Float[Array, "..."]

    @classmethod
    def of(cls, factor: Factor) -> Self:
        return cls(factor.log)

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.value + other.value)

    def __truediv__(self, norm: Self) -> Self:
        return type(self)(self.value - finite_or_zero(norm.value))

    def sum(self, axis: int) -> Self:
        return type(self)(fold(larger, self.value, axis))

    def dot(self, other: Self, axis: int) -> Self:
        return type(self)(fold_pairs(larger, jnp.add, self.value, other.value, axis))

    def log(self) -> Float[Array, "..."]:
        return self.value


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Log(Max):
    """Logarithms with their true sum: safe for any weights."""

    dot = Weights.dot

    def sum(self, axis: int) -> Self:
        shift = finite_or_zero(fold(jnp.maximum, self.value, axis))
        return type(self)(shift + jnp.log(fold(jnp.add, jnp.exp(self.value - shift), axis)))

    def shares(self, axis: int) -> Float[Array, "..."]:
        shift = finite_or_zero(fold(jnp.maximum, self.value, axis))
        return Linear(jnp.exp(self.value - shift)).shares(axis)


class _Scaled(NamedTuple):
    """`mantissa * exp(log_scale)`, with a constant scale."""

    mantissa: Float[Array, "..."]
    log_scale: Float[Array, "..."]

    def times(self, other: "_Scaled") -> "_Scaled":
        return _Scaled(self.mantissa * other.mantissa, self.log_scale + other.log_scale)

    def inverse(self) -> "_Scaled":
        absent = self.log_scale == -jnp.inf
        return _Scaled(1 / jnp.where(absent, 1, self.mantissa), -finite_or_zero(self.log_scale))

    def sum(self, axis: int) -> "_Scaled":
        scale = Log(self.log_scale)
        return _Scaled(
            fold(jnp.add, self.mantissa * scale.shares(axis), axis), scale.sum(axis).value
        )

    def linear(self) -> Float[Array, "..."]:
        # An infinite scale times a zero mantissa or tangent would be NaN.
        largest = jnp.finfo(self.mantissa.dtype).max
        return self.mantissa * jnp.minimum(jnp.exp(self.log_scale), largest)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dual(Weights):
    """Weights that automatic differentiation gets right, at any magnitude and at zeros.

    `real` sums the paths of positive probability. `ghost` sums those that pass through exactly one
    probability of zero: its value is 0 but its derivative is not, and it needs a scale of its own
    because it may be vastly larger or smaller than `real`.
    """

    real: _Scaled
    ghost: _Scaled

    @classmethod
    def of(cls, factor: Factor) -> Self:
        real, ghost = (
            _Scaled(factor.mantissa, jnp.where(factor.zeros == zeros, factor.log_scale, -jnp.inf))
            for zeros in (0, 1)
        )
        return cls(real, ghost)

    def __mul__(self, other: Self) -> Self:
        terms = self.real.times(other.ghost), self.ghost.times(other.real)
        ghost = jax.tree.map(lambda *parts: jnp.stack(parts), *terms).sum(0)
        return type(self)(self.real.times(other.real), jax.tree.map(lambda x: x[0], ghost))

    def __truediv__(self, norm: Self) -> Self:
        inverse = norm.real.inverse()
        return type(self)(self.real.times(inverse), self.ghost.times(inverse))

    def sum(self, axis: int) -> Self:
        return type(self)(self.real.sum(axis), self.ghost.sum(axis))

    def log(self) -> Float[Array, "..."]:
        return self.real.log_scale

    def linear(self) -> Float[Array, "..."]:
        return self.real.linear() + self.ghost.linear()

    def over(self, total: Self) -> Float[Array, "..."]:
        # Division uses the real part of its divisor alone; this puts the ghost back.
        return (Linear((self / total).linear()) / Linear((total / total).linear())).value
