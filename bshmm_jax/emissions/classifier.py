"""Evidence from a model of the states that was trained elsewhere."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import AnyArray, require
from bshmm_jax.emissions.base import Emission

ByState = Float[Array, "N K"]


class Columns(Emission):
    """Observations with a column for each state, which therefore name the states."""

    names_states: ClassVar[bool] = True

    def renamed(self, order: Int[AnyArray, " K"]) -> Self:
        return self

    def update(self, obs: ByState, weights: ByState) -> Self:
        return self

    def features(self, key: PRNGKeyArray, obs: ByState) -> ByState:
        return obs


class Classifier(Columns):
    """`obs` (..., N, K) are a classifier's probabilities; the evidence is those over `prior`.

    Args:
        prior: (K,), the share of each state in what the classifier was trained on. It is not
            learned; `fit` takes the mean of the probabilities.

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.Classifier(prior=[0.5, 0.5])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[0.9, 0.1], [0.4, 0.6], [0.8, 0.2]]).tolist()
    [0, 0, 0]
    """

    prior: Float[Array, " K"]

    name: ClassVar[str] = "classifier"
    constraints: ClassVar[dict[str, str]] = {"prior": "simplex"}
    given: ClassVar[tuple[str, ...]] = ("prior",)
    joins_channels: ClassVar[bool] = True
    not_generative: ClassVar[str] = (
        "a classifier gives the law of the state, not of the observations"
    )
    obs_rule: ClassVar[str] = (
        "a classifier's probabilities lie between 0 and 1, and a gap is a whole row of NaN; "
        "apply a softmax to logits"
    )

    def check_shapes(self) -> None:
        if self.prior.ndim != 1:
            raise ValueError(f"prior has shape {self.prior.shape}, not (states,)")
        require(self.prior, "prior", lambda p: p > 0, "each state needs a share above 0")

    @property
    def num_states(self) -> int:
        return self.prior.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.prior.shape

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return ((obs >= 0) & (obs <= 1 + 1e-4)) | self.gaps(obs)

    def log_density(self, obs: ByState) -> ByState:
        return jnp.where(obs > 0, jnp.log(jnp.where(obs > 0, obs, 1) / self.prior[None]), -jnp.inf)

    @classmethod
    def start(cls, obs: ByState, weights: ByState) -> Self:
        shares = jnp.maximum(jnp.average(obs, 0, weights.sum(1)), 1e-6)
        return cls.unchecked(prior=shares / shares.sum())


class LogLikelihoods(Columns):
    """The observations of `LogLikelihoodHMM`. `like` has their shape, and nothing else."""

    like: Float[Array, " K"]

    given: ClassVar[tuple[str, ...]] = ("like",)
    joins_channels: ClassVar[bool] = True
    obs_rule: ClassVar[str] = (
        "log-likelihoods are finite or -inf, and a gap is a whole row of NaN, not part of one"
    )

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.like.shape

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return (obs < jnp.inf) | self.gaps(obs)

    def log_density(self, obs: ByState) -> ByState:
        return obs

    @classmethod
    def start(cls, obs: ByState, weights: ByState) -> Self:
        return cls.unchecked(like=jnp.zeros_like(obs[0]))
