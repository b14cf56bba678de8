"""A measurement that follows its inputs, by a line that switches with the state."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.base import Future
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.linear import WithInputs, least_squares, whole_rows
from bshmm_jax.emissions.scales import UNSCALED, Scales

Obs = Float[Array, "N D"]
ByState = Float[Array, "N K"]


class Regression(WithInputs):
    """response = intercept + weights · inputs + normal noise. `obs` is (..., N, 1 + P).

    A site is its response followed by its inputs, and a gap in any of them is the site's gap.
    Sampling draws standard normal inputs.

    Args:
        weights: (K, P).
        intercept: (K,).
        std: (K,).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.Regression([[1], [-1]], intercept=[0, 0], std=[0.3, 0.3])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[1.1, 1], [-2, -2], [-0.9, 1], [2, -2]]).tolist()
    [0, 0, 1, 1]
    """

    std: Float[Array, " K"]

    name: ClassVar[str] = "regression"
    constraints: ClassVar[dict[str, str]] = {
        "weights": "real",
        "intercept": "location",
        "std": "scale",
    }
    obs_rule: ClassVar[str] = Gaussian.obs_rule

    def check_shapes(self) -> None:
        shapes = [x.shape for x in (self.weights, self.intercept, self.std)]
        if len(shapes[0]) != 2 or 0 in shapes[0] or not shapes[0][:1] == shapes[1] == shapes[2]:
            raise ValueError(
                f"weights, intercept and std have shapes {shapes}, not (states, inputs), "
                "(states,) and (states,)"
            )

    def _scores(self, obs: Obs) -> tuple[ByState, Bool[Array, "N 1"]]:
        rows, whole = whole_rows(obs)
        return (rows[:, :1] - self._linear(rows[:, 1:])) / self.std[None], whole

    def log_density(self, obs: Obs) -> ByState:
        z, whole = self._scores(obs)
        return jnp.where(whole, stats.norm.logpdf(z) - jnp.log(self.std)[None], 0)

    def cdf(self, obs: Obs) -> Float[Array, "N K D"]:
        z, whole = self._scores(obs)
        return self._of_response(jnp.where(whole, stats.norm.cdf(z), jnp.nan))

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        for_inputs, for_noise = jax.random.split(key)
        inputs = self._drawn_inputs(for_inputs, len(states))
        level = Gaussian.unchecked(mean=self.intercept, std=self.std).draw(for_noise, states)
        return jnp.column_stack([level + (self.weights[states] * inputs).sum(-1), inputs])

    def means(self) -> Float[Array, "K D"]:
        return jnp.column_stack([self.intercept, self.weights])

    def forecast(self, future: Future) -> Float[Array, " steps"]:
        return (future.states * self._linear(future.inputs)).sum(-1)

    @classmethod
    def start(cls, obs: Obs, weights: ByState, scales: Scales = UNSCALED) -> Self:
        states = weights.shape[1:]
        flat = cls.neutral(
            scales, weights=(*states, obs.shape[1] - 1), intercept=states, std=states
        )
        return flat.m_step(obs, weights, scales)

    def update(self, obs: Obs, weights: ByState) -> Self:
        rows, whole = whole_rows(obs)
        misses = rows[:, :1] - self._linear(rows[:, 1:])
        shift, step, variance = least_squares(rows[:, 1:], misses[..., None], weights * whole)
        return self.replace(
            weights=self.weights + step[:, 0],
            intercept=self.intercept + shift[:, 0],
            std=jnp.sqrt(variance[:, 0, 0]),
        )
