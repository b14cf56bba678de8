"""Measurements that follow on from the ones before: drift, and correlated noise."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import parameter, vary_like
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.independent import Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales

Obs = Float[Array, " N"]


def _with_lags(obs: Obs, lags: int) -> tuple[Float[Array, "N terms"], Bool[Array, "N 1"]]:
    """Each value and its predecessors, and whether all are there; zeros where they are not."""
    padded = jnp.pad(obs, (lags, 0), constant_values=jnp.nan)
    rows = jnp.stack([padded[lags - lag :][: len(obs)] for lag in range(lags + 1)], -1)
    whole = jnp.isfinite(rows).all(-1, keepdims=True)
    return jnp.where(whole, rows, 0), whole


class Autoregressive(Emission):
    """obs[t] = intercept + Σ coefficients[p] obs[t - 1 - p] + normal noise, on one channel.

    A site without its P predecessors is a gap. Sampling starts from the first state's level.

    Args:
        intercept: (K,).
        coefficients: (K, P), with lag 1 first.
        std: (K,).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.Autoregressive([0, 0], [[0.9], [-0.9]], [0.3, 0.3])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [1.0, 1.0, 0.9, -0.9, 0.8]).tolist()
    [0, 0, 0, 1, 1]
    """

    intercept: Float[Array, " K"]
    coefficients: Float[Array, "K P"]
    std: Float[Array, " K"]

    name: ClassVar[str] = "autoregressive"
    one_channel: ClassVar[bool] = True
    constraints: ClassVar[dict[str, str]] = {
        "intercept": "location",
        "coefficients": "real",
        "std": "scale",
    }
    obs_rule: ClassVar[str] = Gaussian.obs_rule
    reads_gaps: ClassVar[bool] = True

    def check_shapes(self) -> None:
        shapes = [x.shape for x in (self.intercept, self.coefficients, self.std)]
        if len(shapes[1]) != 2 or 0 in shapes[1] or not shapes[0] == shapes[1][:1] == shapes[2]:
            raise ValueError(
                f"intercept, coefficients and std have shapes {shapes}, not (states,), "
                "(states, lags) and (states,)"
            )

    @property
    def num_states(self) -> int:
        return self.std.shape[0]

    @property
    def memory(self) -> int:
        return self.coefficients.shape[-1]

    def means(self) -> Float[Array, "K 1"]:
        return (self.intercept / jnp.maximum(1 - self.coefficients.sum(-1), 1e-3))[:, None]

    def _response(self) -> Any:
        return 1 - parameter(self.coefficients, "coefficients").sum(-1)

    def _level(self) -> np.ndarray:
        level, *_ = np.linalg.lstsq(self._response()[:, None], np.asarray(self.intercept, float))
        return level.reshape(())

    def _misses(self, obs: Obs) -> tuple[Float[Array, "N K"], Bool[Array, "N 1"]]:
        rows, whole = _with_lags(obs, self.memory)
        forecast = self.intercept[None] + (rows[:, None, 1:] * self.coefficients[None]).sum(-1)
        return rows[:, :1] - forecast, whole

    def log_density(self, obs: Obs) -> Float[Array, "N K"]:
        misses, whole = self._misses(obs)
        return jnp.where(
            whole, stats.norm.logpdf(misses / self.std[None]) - jnp.log(self.std)[None], 0
        )

    def cdf(self, obs: Obs) -> Float[Array, "N K"]:
        misses, whole = self._misses(obs)
        return jnp.where(whole, stats.norm.cdf(misses / self.std[None]), jnp.nan)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        def step(past: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
            value = site[0] + (self.coefficients[site[1]] * past).sum()
            return jnp.append(value, past[:-1]), value

        pushes = Gaussian.unchecked(mean=self.intercept, std=self.std).draw(key, states)
        past = jnp.full(self.memory, self.means()[states[0], 0])
        return lax.scan(step, vary_like(past, pushes), (pushes, states))[1]

    def features(self, key: PRNGKeyArray, obs: Obs) -> Float[Array, "N 2"]:
        return jnp.stack([obs, jnp.abs(jnp.diff(obs, prepend=obs[0]))], -1)

    @classmethod
    def start(
        cls, obs: Obs, weights: Float[Array, "N K"], scales: Scales = UNSCALED, lags: int = 1
    ) -> Self:
        flat = Gaussian.start(obs, weights, scales)
        coefficients = jnp.zeros((len(flat.mean), lags), obs.dtype)
        return cls.unchecked(intercept=flat.mean, coefficients=coefficients, std=flat.std)

    def update(self, obs: Obs, weights: Float[Array, "N K"], scales: Scales = UNSCALED) -> Self:
        """Weighted least squares for what the present coefficients leave unexplained."""
        (rows, whole), (misses, _) = _with_lags(obs, self.memory), self._misses(obs)
        data = Weighted(rows[:, :1], jnp.where(whole, weights, 0))
        lags = Weighted(rows[:, None, 1:], data.weights[..., None])
        centre, bias = lags.mean(lags.x, 0.0), data.mean(misses, 0.0)
        past = lags.x - centre[None]
        scatter = jnp.einsum("nki,nkj->kij", lags.weights * past, past, precision="highest")
        ridge = 1e-6 * jnp.diagonal(scatter, 0, 1, 2) + scales.floor**2
        slope = lags.total(past * (misses - bias[None])[..., None])
        step = jnp.linalg.solve(scatter + jax.vmap(jnp.diag)(ridge), slope[..., None])[..., 0]
        left = misses - bias[None] - (past * step[None]).sum(-1)
        return self.replace(
            intercept=self.intercept + bias - (centre * step).sum(-1),
            coefficients=self.coefficients + step,
            std=jnp.sqrt(data.mean(left**2, self.std**2)),
        )
