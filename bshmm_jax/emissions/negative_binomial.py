"""Counts that vary more than a Poisson's."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.independent import Counts, PerState, Terms, Weighted
from bshmm_jax.emissions.poisson import Poisson
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.special import LOG_2PI, beta_cdf, deviance, draw_poisson, stirling_error


def _as_poisson(mean: PerState) -> PerState:
    """A dispersion past which the variance is the mean's to every digit."""
    return jnp.maximum(mean, 1) / jnp.finfo(mean.dtype).eps


def _by_moments(data: Weighted, mean: PerState) -> PerState:
    extra = data.mean((data.x - mean[None]) ** 2, 2 * mean) - mean
    return jnp.where(
        extra > 0, jnp.minimum(mean * (mean / extra), _as_poisson(mean)), _as_poisson(mean)
    )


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

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        n, count = self.dispersion, jnp.maximum(x, 1)
        success = 1 / (1 + self.mean / n)
        excess, growth = success * (count - self.mean), 1 + count / n
        log = stirling_error(n + count) - stirling_error(n) - stirling_error(count)
        log -= deviance(n, n * growth * success, -excess)
        log -= deviance(count, self.mean * growth * success, excess)
        log -= (jnp.log1p(count / n) + LOG_2PI + jnp.log(count)) / 2
        return jnp.where(x > 0, log, -n * jnp.log1p(self.mean / n))

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        odds, failures = self.dispersion / self.mean, jnp.maximum(x, 0) + 1
        excess = (self.mean - failures) / (1 + 1 / odds)
        return jnp.where(x < 0, 0, beta_cdf(self.dispersion, failures, odds, excess))

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        (for_rate, for_count), shape = jax.random.split(key), self.dispersion[states]
        rate = jax.random.gamma(for_rate, shape, dtype=shape.dtype) * self.mean[states] / shape
        return draw_poisson(for_count, rate)

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        mean = Poisson.start(obs, weights, scales).rate
        return cls.unchecked(mean=mean, dispersion=_by_moments(Weighted.of(obs, weights), mean))

    def update(self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:
        """The better dispersion of a Newton step's and the moments', which can leap far."""
        data = Weighted.of(obs, weights)
        new = self.replace(mean=Poisson.unchecked(rate=self.mean).update(obs, weights).rate)

        def terms_at(dispersion: PerState) -> Terms:
            return new.replace(dispersion=dispersion)._beside_sites()._log_pdf(data.x)

        near = jnp.minimum(data.newton_step(terms_at, self.dispersion), _as_poisson(new.mean))
        far = _by_moments(data, new.mean)
        leaps = data.total(terms_at(far) - terms_at(near)) > 0
        return new.replace(dispersion=jnp.where(leaps, far, near))
