"""Counts that vary more than a Poisson's."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy import special, stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.independent import Counts, Terms, Weighted
from bshmm_jax.emissions.poisson import Poisson
from bshmm_jax.emissions.scales import UNSCALED, Scales

# Past the upper limit, float32 cannot tell a better value.
_FITTED_DISPERSION = 1e-3, 1e3


class NegativeBinomial(Counts):
    """Counts with the variance mean + mean² / dispersion. Both are (K,) or (K, D).

    >>> import bshmm_jax as bs
    >>> bs.emissions.NegativeBinomial(mean=[1, 20], dispersion=[2, 5])
    NegativeBinomial(mean=[1, 20], dispersion=[2, 5])
    """

    mean: Float[Array, "K *D"]
    dispersion: Float[Array, "K *D"]

    name: ClassVar[str] = "negative-binomial"
    constraints: ClassVar[dict[str, str]] = {"mean": "positive", "dispersion": "positive"}

    def _success(self) -> Array:
        """Short of 1, where the density would lose every count but 0."""
        chance = self.dispersion / (self.dispersion + self.mean)
        return jnp.minimum(chance, 1 - jnp.finfo(chance.dtype).eps)

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return stats.nbinom.logpmf(x, self.dispersion, self._success())

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        below = special.betainc(self.dispersion, jnp.maximum(x, 0) + 1, self._success())
        return jnp.where(x < 0, 0, below)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        (for_rate, for_count), shape = jax.random.split(key), self.dispersion[states]
        rate = jax.random.gamma(for_rate, shape, dtype=shape.dtype) * self.mean[states] / shape
        return jax.random.poisson(for_count, rate).astype(rate.dtype)

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        mean = Poisson.start(obs, weights, scales).rate
        return cls.unchecked(mean=mean, dispersion=jnp.full_like(mean, 5))

    def update(self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:
        data = Weighted.of(obs, weights)
        new = self.replace(mean=Poisson.unchecked(rate=self.mean).update(obs, weights).rate)
        dispersion = data.newton_step(
            lambda value: new.replace(dispersion=value)._beside_sites()._log_pdf(data.x),
            self.dispersion,
        )
        return new.replace(dispersion=jnp.clip(dispersion, *_FITTED_DISPERSION))
