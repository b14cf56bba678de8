"""Measurements with outliers."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy import special, stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.constraints import at_least
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.independent import Independent, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales

# Past the upper limit the law is as good as normal, and float32 cannot tell a better value.
_FITTED_DF = 0.5, 100.0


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
        return stats.t.logpdf((x - self.loc) / self.scale, self.df) - jnp.log(self.scale)

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        z = (x - self.loc) / self.scale
        tail = special.betainc(self.df / 2, 0.5, self.df / (self.df + z**2)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        df = self.df[states]
        return self.loc[states] + self.scale[states] * jax.random.t(key, df, df.shape, df.dtype)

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
        df = data.newton_step(lambda df: stats.t.logpdf(z, df[None]), self.df)
        return self.replace(loc=loc, scale=scale, df=jnp.clip(df, *_FITTED_DF))
