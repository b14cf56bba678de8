"""The weights that a model puts on sites and bonds, in a form that suits every arithmetic."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int


class Factor(NamedTuple):
    """Weights, both as `log` and as `mantissa * exp(log_scale)`.

    The scale is a constant, and the mantissa carries the derivative. It is 1, except where the
    weight is a product with `zeros` > 0 probabilities that are exactly zero: there it is 0 and the
    scale is that of the other terms, so the derivative survives where a logarithm would lose it.
    The compiler drops whichever fields a kernel does not read.
    """

    log: Float[Array, "*shape"]
    mantissa: Float[Array, "*shape"]
    log_scale: Float[Array, "*shape"]
    zeros: Int[Array, "*shape"]

    @classmethod
    def of_probability(cls, p: Float[Array, "*shape"]) -> "Factor":
        is_zero = p == 0
        nonzero = jnp.where(is_zero, 1, p)
        scale = stop_gradient(nonzero)
        log = jnp.where(is_zero, -jnp.inf, jnp.log(nonzero))
        return cls(log, p / scale, jnp.log(scale), is_zero.astype(jnp.int32))

    @classmethod
    def of_log(cls, log: Float[Array, "*shape"]) -> "Factor":
        finite = jnp.where(jnp.isneginf(log), 0, log)
        mantissa = jnp.exp(finite - stop_gradient(finite))
        return cls(log, mantissa, stop_gradient(log), jnp.zeros(log.shape, jnp.int32))

    def times(self, other: "Factor") -> "Factor":
        return Factor(
            self.log + other.log,
            self.mantissa * other.mantissa,
            self.log_scale + other.log_scale,
            self.zeros + other.zeros,
        )

    def product(self, axis: int) -> "Factor":
        return Factor(
            self.log.sum(axis),
            self.mantissa.prod(axis),
            self.log_scale.sum(axis),
            self.zeros.sum(axis, dtype=jnp.int32),
        )

    def scaled_down(self, log_divisor: Float[Array, "..."]) -> "Factor":
        return self._replace(log=self.log - log_divisor, log_scale=self.log_scale - log_divisor)

    def scale(self) -> "Factor":
        """The constant `exp(log_scale)` alone."""
        return Factor.of_log(self.log_scale)
