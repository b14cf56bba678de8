"""Counts that share a total among categories, such as words, votes or reads."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import one_number
from bshmm_jax.emissions import dirichlet
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.special import log_poisson_peak, poisson_deviance

Obs = Float[Array, "N M"]
ByState = Float[Array, "N K"]


def _totals(obs: Obs, weights: ByState) -> Float[Array, "K M"]:
    return jnp.matmul(weights.T, obs, precision="highest")


class Multinomial(Emission):
    """Counts in M categories, given each site's total, which may vary. `obs` is (..., N, M).

    Args:
        probabilities: (K, M), whose rows sum to 1.
        trials: the total of a site that is sampled or forecast. A fit gives the data's mean.

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.Multinomial([[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[9, 1, 0], [3, 0, 1], [1, 5, 4]]).tolist()
    [0, 0, 1]
    """

    probabilities: Float[Array, "K M"]
    trials: Float[Array, ""]

    name: ClassVar[str] = "multinomial"
    constraints: ClassVar[dict[str, str]] = {"probabilities": "simplex"}
    given: ClassVar[tuple[str, ...]] = ("trials",)
    joins_channels: ClassVar[bool] = True
    discrete: ClassVar[bool] = True
    obs_rule: ClassVar[str] = "counts are whole numbers from 0, and a gap is NaN in every category"

    def __init__(self, probabilities: Any, trials: Any = 1) -> None:
        rule = "it is a whole number from 1"
        super().__init__(
            probabilities, one_number(trials, "trials", lambda n: (n >= 1) & (n % 1 == 0), rule)
        )

    def check_shapes(self) -> None:
        if len(shape := self.probabilities.shape) != 2 or 0 in shape:
            raise ValueError(f"probabilities has shape {shape}, not (states, categories)")

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[1:]

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return self.gaps(obs) | ((obs >= 0) & (obs % 1 == 0))

    def log_density(self, obs: Obs) -> ByState:
        """That of independent Poisson counts, given their sum."""
        counts, total = obs.T, obs.T.sum(0)  # a CPU is slow along a short last axis
        rates = self.probabilities[..., None] * total[None, None]
        peak = log_poisson_peak(counts).sum(0) - log_poisson_peak(total)
        return (peak[None] - poisson_deviance(counts[None], rates).sum(1)).T

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        return jax.random.multinomial(key, self.trials, self.probabilities[states])

    def means(self) -> Float[Array, "K M"]:
        return self.trials * self.probabilities

    def features(self, key: PRNGKeyArray, obs: Obs) -> Obs:
        return jnp.sqrt(obs / obs.sum(-1, keepdims=True))

    @classmethod
    def start(cls, obs: Obs, weights: ByState) -> Self:
        """Part of each row is the data's own frequencies, since a zero would stay zero."""
        counts = _totals(obs, weights)
        overall = dirichlet.normalised(counts.sum(0, keepdims=True) + 0.1, 0)
        return cls.unchecked(
            probabilities=0.9 * dirichlet.normalised(counts, overall) + 0.1 * overall,
            trials=jnp.fmax(jnp.round(counts.sum() / weights.sum()), 1),
        )

    def update(self, obs: Obs, weights: ByState, prior: Any = None) -> Self:
        counts, concentration = _totals(obs, weights), prior and prior.emission
        return self.replace(probabilities=dirichlet.mode(counts, concentration, self.probabilities))

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"emission": self.probabilities.shape}

    def log_prior(self, scales: Any, prior: Any, held: tuple[str, ...]) -> Any:
        return 0.0 if held else dirichlet.log_density(self.probabilities, prior.emission)
