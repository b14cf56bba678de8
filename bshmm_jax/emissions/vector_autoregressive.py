"""Measurements that follow on from the ones before: drift, rotation and correlated noise."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import parameter, vary_like
from bshmm_jax.emissions.base import Emission, Future
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.linear import einsum, least_squares, whole_rows
from bshmm_jax.emissions.multivariate_gaussian import MultivariateGaussian, log_normal
from bshmm_jax.emissions.scales import UNSCALED, Scales

Obs = Float[Array, "N D"]
ByState = Float[Array, "N K"]


class VectorAutoregressive(Emission):
    """obs[t] = intercept + Σ coefficients[p] @ obs[t - 1 - p] + normal noise.

    A site is a gap unless it and its P predecessors have every channel. Sampling starts from the
    first state's level.

    Args:
        intercept: (K, D).
        coefficients: (K, P, D, D), with lag 1 first.
        covariance: (K, D, D).

    >>> import numpy as np, bshmm_jax as bs
    >>> turn, noise = np.array([[0, -1], [1, 0]]), 0.1 * np.eye(2)
    >>> family = bs.emissions.VectorAutoregressive(np.zeros((2, 2)), [[turn], [-turn]], [noise] * 2)
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[1, 0], [0, 1], [-1, 0], [0, 1], [1, 0]]).tolist()
    [0, 0, 0, 1, 1]
    """

    intercept: Float[Array, "K D"]
    coefficients: Float[Array, "K P D D"]
    covariance: Float[Array, "K D D"]

    name: ClassVar[str] = "vector-autoregressive"
    constraints: ClassVar[dict[str, str]] = {
        "intercept": "location",
        "coefficients": "real",
        "covariance": "covariance",
    }
    obs_rule: ClassVar[str] = Gaussian.obs_rule
    reads_gaps: ClassVar[bool] = True
    joins_channels: ClassVar[bool] = True

    def check_shapes(self) -> None:
        level, lags, noise = shapes = [x.shape for x in vars(self).values()]
        square = (*level, *level[1:])
        if len(level) != 2 or 0 in lags or not square == lags[:1] + lags[2:] == noise:
            raise ValueError(
                f"intercept, coefficients and covariance have shapes {shapes}, not (states, "
                "channels), (states, lags, channels, channels) and (states, channels, channels)"
            )

    @property
    def _noise(self) -> MultivariateGaussian:
        return MultivariateGaussian.unchecked(mean=self.intercept, covariance=self.covariance)

    num_states = property(lambda self: self._noise.num_states)
    site_shape = property(lambda self: self._noise.site_shape)
    memory = property(lambda self: self.coefficients.shape[1])

    def spread(self) -> Float[Array | np.ndarray, "K D"]:
        return self._noise.spread()

    def means(self) -> Float[Array, "K D"]:
        """The level at which each state would settle. One that never would has a far one."""
        pull = 1.000001 * jnp.eye(*self.site_shape)[None] - self.coefficients.sum(1)
        return jnp.linalg.solve(pull, self.intercept[..., None])[..., 0]

    def _pull(self) -> Float[np.ndarray, "K D D"]:
        """What turns a level into the intercept that keeps it."""
        return np.eye(*self.site_shape) - parameter(self.coefficients, "coefficients").sum(1)

    def _displacement(self, offset: np.ndarray) -> np.ndarray:
        return (self._pull() * offset[:, None]).sum(-1)

    def _level(self) -> np.ndarray:
        pull = self._pull().reshape(-1, *self.site_shape)
        return np.linalg.lstsq(pull, np.asarray(self.intercept, float).ravel())[0]

    def _misses(
        self, obs: Obs
    ) -> tuple[Float[Array, "N terms"], Float[Array, "N K D"], Bool[Array, "N 1"]]:
        """Each site's predecessors, what they leave unexplained, and whether all are there."""
        lags, (sites, channels) = self.memory, obs.shape
        padded = jnp.pad(obs, [(lags, 0), (0, 0)], constant_values=jnp.nan)
        rows, whole = whole_rows(jnp.hstack([padded[lags - p :][:sites] for p in range(lags + 1)]))
        now, past = rows[:, :channels], rows[:, channels:]
        pushed = einsum("kpij,npj->nki", self.coefficients, past.reshape(sites, lags, channels))
        return past, now[:, None] - self.intercept[None] - pushed, whole

    def log_density(self, obs: Obs) -> ByState:
        _, misses, whole = self._misses(obs)
        return jnp.where(whole, log_normal(misses, self.covariance), 0)

    def cdf(self, obs: Obs) -> Float[Array, "N K D"]:
        _, misses, whole = self._misses(obs)
        below = jax.scipy.stats.norm.cdf(misses / self.spread()[None])
        return jnp.where(whole[..., None], below, jnp.nan)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        def step(past: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
            value = site[0] + (self.coefficients[site[1]] * past[:, None]).sum((0, 2))
            return jnp.vstack([value, past[:-1]]), value

        pushes = self._noise.draw(key, states)
        level = self.means()[states[0]]
        # A state that drifts has no level, and starts from 0.
        has_level = abs(level).max() < 1e5 * abs(self.intercept[states[0]]).max()
        past = jnp.tile(jnp.where(has_level, level, 0), (self.memory, 1))
        return lax.scan(step, vary_like(past, pushes), (pushes, states))[1]

    def forecast(self, future: Future) -> Float[Array, "steps D"]:
        """Exact: it carries the mean of the last P sites jointly with each state."""

        def step(past: Float[Array, "K P D"], states: Array) -> tuple[Array, Array]:
            now = states[:, None] * self.intercept + einsum("kpij,kpj->ki", self.coefficients, past)
            past = jnp.concatenate([now[:, None], past[:, :-1]], 1)
            return einsum("jk,jpd->kpd", future.transition, past), now.sum(0)

        return lax.scan(step, future.states[0, :, None, None] * future.past[None], future.states)[1]

    def features(self, key: PRNGKeyArray, obs: Obs) -> Float[Array, "N F"]:
        """The level, and each miss times the last site and itself: what moves the parameters."""
        past, misses, whole = self._misses(obs)
        miss, last = misses[:, 0], past[:, : obs.shape[1]]
        last -= last.mean(0, where=whole, keepdims=True)
        pulls = (miss[..., None] * last[:, None]).reshape(len(obs), -1)
        return jnp.where(whole, jnp.hstack([obs, abs(miss), pulls]), jnp.nan)

    @classmethod
    def start(cls, obs: Obs, weights: ByState, scales: Scales = UNSCALED, lags: int = 1) -> Self:
        level = MultivariateGaussian.start(obs, weights, scales)
        states, channels = level.mean.shape
        flat = jnp.zeros((states, lags, channels, channels), obs.dtype)
        return cls.unchecked(
            intercept=level.mean, coefficients=flat, covariance=level.covariance
        ).m_step(obs, weights, scales)

    def update(self, obs: Obs, weights: ByState) -> Self:
        past, misses, whole = self._misses(obs)
        shift, step, covariance = least_squares(past, misses, weights * whole)
        step = step.reshape(*shift.shape, self.memory, -1).swapaxes(1, 2)
        return self.replace(
            intercept=self.intercept + shift,
            coefficients=self.coefficients + step,
            covariance=covariance,
        )
