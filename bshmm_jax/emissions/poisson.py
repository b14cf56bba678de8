"""Counts of independent events."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.independent import Counts, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.special import draw_poisson, gamma_cdf, log_poisson_peak, poisson_deviance

# A state that shows only zeros has a rate of 0, which no gradient could leave.
_LEAST_FITTED_RATE = 1e-9


class Poisson(Counts):
    """Counts whose variance is their mean, `rate`: (K,) or (K, D).

    >>> import bshmm_jax as bs
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], bs.emissions.Poisson([1, 8]))
    >>> bs.viterbi(model, [0, 2, None, 1, 9, 7]).tolist()
    [0, 0, 0, 0, 1, 1]
    """

    rate: Float[Array, "K *D"]

    name: ClassVar[str] = "poisson"
    constraints: ClassVar[dict[str, str]] = {"rate": "positive"}

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return log_poisson_peak(x) - poisson_deviance(x, self.rate)

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return jnp.where(
            x < 0, 0, 1 - gamma_cdf(jnp.maximum(x, 0) + 1, self.rate, x - self.rate + 1)
        )

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        return draw_poisson(key, self.rate[states])

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        data = Weighted.of(obs, weights)
        overall = jnp.broadcast_to(scales.centre, data.size.shape)
        return cls.unchecked(rate=0.99 * data.centre(overall) + 0.01 * overall + _LEAST_FITTED_RATE)

    def update(self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:
        rate = Weighted.of(obs, weights).centre(self.rate)
        return self.replace(rate=jnp.maximum(rate, _LEAST_FITTED_RATE))
