"""Normal measurements on channels that move together."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import AnyArray, namespace
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.linear import einsum
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.kernels.chain import Evidence, Weights
from bshmm_jax.kernels.states import fold

Obs = Float[Array, "N D"]


def log_normal(
    misses: Float[Array, "N K D"], covariance: Float[Array, "K D D"]
) -> Float[Array, "N K"]:
    root = jnp.linalg.cholesky(covariance)
    z = einsum("kij,nkj->kin", jnp.linalg.inv(root), misses)
    return fold(
        jnp.add, stats.norm.logpdf(z) - jnp.log(jnp.diagonal(root, 0, 1, 2))[..., None], 1
    ).T


def _given_seen(mean: Array, covariance: Array, x: Array) -> tuple[Array, Array, Array]:
    """The log-density of one site's channels that are no gaps, and the law of all given those."""

    def observe(law: tuple[Array, Array], d: Array) -> tuple[tuple[Array, Array], Array]:
        (mean, covariance), seen = law, ~jnp.isnan(x[d])
        miss, variance = jnp.where(seen, x[d] - mean[d], 0), covariance[d, d]
        gain = jnp.where(seen, covariance[d] / variance, 0)
        term = jnp.where(seen, -(miss**2 / variance + jnp.log(2 * math.pi * variance)) / 2, 0)
        return (mean + gain * miss, covariance - jnp.outer(gain, covariance[d])), term

    law, terms = lax.scan(observe, (mean, covariance), jnp.arange(len(x)))
    return terms.sum(), *law


class MultivariateGaussian(Emission):
    """Normal vectors. A gap in one channel is integrated out, at O(D³) a site and state.

    Args:
        mean: (K, D).
        covariance: (K, D, D).

    >>> import bshmm_jax as bs
    >>> along, across = [[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]
    >>> family = bs.emissions.MultivariateGaussian([[0, 0], [0, 0]], [along, across])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[1, 1], [-1, -1], [1, -1], [None, 2]]).tolist()
    [0, 0, 1, 1]
    """

    mean: Float[Array, "K D"]
    covariance: Float[Array, "K D D"]

    name: ClassVar[str] = "multivariate-gaussian"
    constraints: ClassVar[dict[str, str]] = {"mean": "location", "covariance": "covariance"}
    obs_rule: ClassVar[str] = Gaussian.obs_rule
    reads_gaps: ClassVar[bool] = True
    joins_channels: ClassVar[bool] = True

    def check_shapes(self) -> None:
        shape = self.mean.shape
        if len(shape) != 2 or 0 in shape or self.covariance.shape != (*shape, shape[-1]):
            raise ValueError(
                f"mean has shape {shape} and covariance {self.covariance.shape}, not "
                "(states, channels) and (states, channels, channels)"
            )

    @property
    def num_states(self) -> int:
        return self.mean.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.mean.shape[1:]

    def spread(self) -> Any:
        return namespace(self.covariance).diagonal(self.covariance, 0, -2, -1) ** 0.5

    def means(self) -> Float[Array, "K D"]:
        return self.mean

    def _by_site(self, obs: Obs) -> tuple[Array, Array, Array]:
        of_site = jax.vmap(_given_seen, (0, 0, None))
        return jax.vmap(of_site, (None, None, 0))(self.mean, self.covariance, obs)

    def _is_patchy(self, obs: Obs) -> Array:
        return (jnp.isnan(obs) & ~self.gaps(obs)).any()

    def log_density(self, obs: Obs) -> Float[Array, "N K"]:
        def complete() -> Float[Array, "N K"]:
            misses = jnp.where(self.gaps(obs), 1, obs)[:, None] - self.mean[None]
            return jnp.where(self.gaps(obs), 0, log_normal(misses, self.covariance))

        return lax.cond(self._is_patchy(obs), lambda: self._by_site(obs)[0], complete)

    def evidence(self, obs: Float[AnyArray, "*batch N D"]) -> Evidence:
        """As one sequence, since under `vmap` both of `log_density`'s branches would run."""
        log = super().evidence(obs.reshape(-1, obs.shape[-1]))[0]
        return Weights(jnp.reshape(log, (*obs.shape[:-1], -1)))  # type: ignore[arg-type]

    def cdf(self, obs: Obs) -> Float[Array, "N K D"]:
        return Gaussian.unchecked(mean=self.mean, std=self.spread()).cdf(obs)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        noise = jax.random.normal(key, (len(states), *self.site_shape), self.covariance.dtype)
        root = jnp.linalg.cholesky(self.covariance)
        return self.mean[states] + einsum("nij,nj->ni", root[states], noise)

    def features(self, key: PRNGKeyArray, obs: Obs) -> Obs:
        return obs

    @classmethod
    def start(cls, obs: Obs, weights: Float[Array, "N K"], scales: Scales = UNSCALED) -> Self:
        apart = Gaussian.start(obs, weights, scales)
        return cls.unchecked(mean=apart.mean, covariance=jax.vmap(jnp.diag)(apart.std**2))

    def update(self, obs: Obs, weights: Float[Array, "N K"]) -> Self:
        weights = jnp.where(self.gaps(obs), 0, weights)
        count = weights.sum(0)[:, None]
        shares = weights / jnp.where(count > 0, count, 1).T

        def moments(x: Float[Array, "N #K D"]) -> tuple[Array, Array]:
            mean = self.mean + einsum("nk,nkd->kd", shares, x - self.mean[None])
            miss = x - mean[None]
            return mean, einsum("nki,nkj->kij", shares[..., None] * miss, miss)

        def completed() -> tuple[Array, Array]:
            _, expected, doubt = self._by_site(obs)
            mean, scatter = moments(expected)
            return mean, scatter + einsum("nk,nkij->kij", shares, doubt)

        whole = jnp.nan_to_num(obs)[:, None]
        mean, scatter = lax.cond(self._is_patchy(obs), completed, lambda: moments(whole))
        return self.replace(
            mean=mean, covariance=jnp.where(count[..., None] > 0, scatter, self.covariance)
        )
