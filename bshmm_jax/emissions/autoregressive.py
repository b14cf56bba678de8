"""The autoregression of one channel, with parameters that have no axes of channels."""

from typing import ClassVar, Self

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.base import Emission, Future
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.vector_autoregressive import VectorAutoregressive

Obs = Float[Array, " N"]
ByState = Float[Array, "N K"]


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
    obs_rule: ClassVar[str] = VectorAutoregressive.obs_rule
    reads_gaps: ClassVar[bool] = True

    def check_shapes(self) -> None:
        shapes = [x.shape for x in (self.intercept, self.coefficients, self.std)]
        if len(shapes[1]) != 2 or 0 in shapes[1] or not shapes[0] == shapes[1][:1] == shapes[2]:
            raise ValueError(
                f"intercept, coefficients and std have shapes {shapes}, not (states,), "
                "(states, lags) and (states,)"
            )

    @property
    def _vector(self) -> VectorAutoregressive:
        return VectorAutoregressive.unchecked(
            intercept=self.intercept[:, None],
            coefficients=self.coefficients[..., None, None],
            covariance=self.std[:, None, None] ** 2,
        )

    @classmethod
    def _of_vector(cls, family: VectorAutoregressive) -> Self:
        return cls.unchecked(
            intercept=family.intercept[:, 0],
            coefficients=family.coefficients[..., 0, 0],
            std=family.spread()[:, 0],
        )

    num_states = property(lambda self: self.std.shape[0])
    memory = property(lambda self: self.coefficients.shape[-1])

    def means(self) -> Float[Array, "K 1"]:
        return self._vector.means()

    def _displacement(self, offset: np.ndarray) -> np.ndarray:
        return self._vector._displacement(offset[:, None])[:, 0]

    def _level(self) -> np.ndarray:
        return self._vector._level().reshape(())

    def log_density(self, obs: Obs) -> ByState:
        return self._vector.log_density(obs[:, None])

    def cdf(self, obs: Obs) -> ByState:
        return self._vector.cdf(obs[:, None])[..., 0]

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        return self._vector.draw(key, states)[:, 0]

    def forecast(self, future: Future) -> Float[Array, " steps"]:
        return self._vector.forecast(future._replace(past=future.past[:, None]))[:, 0]

    def features(self, key: PRNGKeyArray, obs: Obs) -> Float[Array, "N F"]:
        return self._vector.features(key, obs[:, None])

    @classmethod
    def start(cls, obs: Obs, weights: ByState, scales: Scales = UNSCALED, lags: int = 1) -> Self:
        return cls._of_vector(VectorAutoregressive.start(obs[:, None], weights, scales, lags))

    def update(self, obs: Obs, weights: ByState) -> Self:
        return self._of_vector(self._vector.update(obs[:, None], weights))
