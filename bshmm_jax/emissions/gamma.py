"""Positive measurements, such as step lengths and durations."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.independent import Independent, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.special import LOG_2PI, deviance, gamma_cdf, stirling_error

# Beyond this shape the first guess is better than float32 can make Newton's steps.
_LARGEST_SHAPE_TO_REFINE = 50


def _relative_deviance(x: Array, mean: Array) -> Array:
    """x / mean - 1 - ln(x / mean)."""
    return deviance(mean, x, mean - x) / mean


class Gamma(Independent):
    """The gamma law, by its `mean` and `std`, each (K,) or (K, D). Its shape is (mean / std)².

    >>> import bshmm_jax as bs
    >>> bs.emissions.Gamma(mean=[0.2, 5], std=[0.2, 2])
    Gamma(mean=[0.2, 5], std=[0.2, 2])
    """

    mean: Float[Array, "K *D"]
    std: Float[Array, "K *D"]

    name: ClassVar[str] = "gamma"
    constraints: ClassVar[dict[str, str]] = {"mean": "positive", "std": "scale"}
    obs_rule: ClassVar[str] = (
        "Gamma takes values above 0; replace a zero by half the instrument's resolution, or mark "
        "it as a gap with NaN"
    )

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return jnp.isnan(obs) | ((obs > 0) & (obs < jnp.inf))

    def _shape_and_scale(self) -> tuple[Array, Array]:
        return (self.mean / self.std) ** 2, self.std * (self.std / self.mean)

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        shape, _ = self._shape_and_scale()
        at_mean = (jnp.log(shape) - LOG_2PI) / 2 - stirling_error(shape)
        return at_mean - shape * _relative_deviance(x, self.mean) - jnp.log(x)

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        shape, scale = self._shape_and_scale()
        return gamma_cdf(shape, x / scale, (self.mean - x) / scale)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        shape, scale = (x[states] for x in self._shape_and_scale())
        values = scale * jax.random.gamma(key, shape, dtype=shape.dtype)
        return jnp.maximum(values, jnp.finfo(values.dtype).tiny)

    def features(self, key: PRNGKeyArray, obs: Float[Array, "N *D"]) -> Float[Array, "N F"]:
        return jnp.cbrt(obs).reshape(len(obs), -1)  # nearly normal, by Wilson and Hilferty

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        level = jnp.maximum(scales.centre, scales.extent / 100)
        level = jnp.broadcast_to(level, (weights.shape[1], *obs.shape[1:]))
        return cls.unchecked(mean=level, std=level).m_step(obs, weights, scales)

    def update(
        self,
        obs: Float[Array, "N *D"],
        weights: Float[Array, "N K"],
    ) -> Self:
        """The shape a solves ln a - ψ(a) = ln E x - E ln x (Minka, 2002)."""
        data = Weighted.of(obs, weights)
        mean = data.centre(self.mean)
        gap = data.mean(_relative_deviance(data.x, mean[None]), 1.0)
        gap = jnp.maximum(gap, jnp.finfo(gap.dtype).eps ** 2)  # where all readings are one number
        shape = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(2):
            miss = jnp.log(shape) - special.digamma(shape) - gap
            better = 1 / (1 / shape + miss / (shape - shape**2 * special.polygamma(1, shape)))
            shape = jnp.where(shape < _LARGEST_SHAPE_TO_REFINE, better, shape)
        std = mean / jnp.sqrt(shape)
        return self.replace(mean=mean, std=jnp.where(data.size > 0, std, self.std))
