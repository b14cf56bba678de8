"""Measurements with outliers."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.base import Future
from bshmm_jax.emissions.constraints import at_least
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.independent import Independent, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.special import LOG_2PI, beta_cdf, deviance, stirling_error


def _log_standard(z: Array, df: Array) -> Array:
    half = df / 2
    peak = stirling_error(half + 0.5) - stirling_error(half) - LOG_2PI / 2
    peak -= deviance(half, half + 0.5, jnp.full_like(half, -0.5))
    return peak - (half + 0.5) * jnp.log1p(z**2 / df)


class StudentT(Independent):
    """Student's t: (obs - loc) / scale has `df` degrees of freedom. Each is (K,) or (K, D).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.StudentT(loc=[0, 3], scale=[1, 1], df=[2, 2])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [0.1, 40.0, -0.3, 3.2, 2.9]).tolist()
    [0, 0, 0, 1, 1]
    """

    loc: Float[Array, "K *D"]
    scale: Float[Array, "K *D"]
    df: Float[Array, "K *D"]

    name: ClassVar[str] = "student-t"
    constraints: ClassVar[dict[str, str]] = {"loc": "location", "scale": "scale", "df": "positive"}

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return _log_standard((x - self.loc) / self.scale, self.df) - jnp.log(self.scale)

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        z = (x - self.loc) / self.scale
        excess = (z**2 - 1) / (2 + 2 * z**2 / self.df)
        tail = beta_cdf(self.df / 2, jnp.full_like(z, 0.5), self.df / z**2, excess) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        df = self.df[states]
        return self.loc[states] + self.scale[states] * jax.random.t(key, df, df.shape, df.dtype)

    def forecast(self, future: Future) -> Float[Array, "steps *D"]:
        """With at most one degree of freedom there is no mean."""
        mean = jnp.where(self.df > 1, self.loc, jnp.nan)
        return jnp.tensordot(future.states, mean, 1, precision="highest")

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        normal = Gaussian.start(obs, weights, scales)
        return cls.unchecked(loc=normal.mean, scale=normal.std, df=jnp.full_like(normal.std, 5))

    def update(
        self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        """A t is a normal of random precision, so each site counts by its expected precision."""
        data, old = Weighted.of(obs, weights), self._beside_sites()
        precision = (old.df + 1) / (old.df + ((data.x - old.loc) / old.scale) ** 2)
        trusted = data._replace(weights=data.weights * precision)
        loc = self.loc + trusted.mean(data.x - old.loc, 0.0)
        scale = jnp.sqrt(trusted.mean((data.x - loc[None]) ** 2, self.scale**2))
        scale = at_least(scale, scales.floor, self.scale)
        z = (data.x - loc[None]) / scale[None]
        df = data.newton_step(lambda df: _log_standard(z, df[None]), self.df)
        as_normal = 1 / jnp.finfo(df.dtype).eps
        return self.replace(loc=loc, scale=scale, df=jnp.minimum(df, as_normal))
