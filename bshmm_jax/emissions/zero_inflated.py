"""Readings that are exactly 0 more often than their family allows."""

from functools import cache
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import parameter
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.constraints import CONSTRAINTS
from bshmm_jax.emissions.poisson import Poisson
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.emissions.wrapper import Wrapper

Obs = Float[Array, " N"]
ByState = Float[Array, "N K"]


class ZeroInflated(Wrapper):
    """An exact 0 by the chance `zero`, and otherwise a draw of `emission`, on one channel.

    Among counts, `emission` gives zeros of its own besides. `bs.fit` takes this class for Poisson
    counts, and `ZeroInflated.of(family)` for any other family. The residual of an exact 0 among
    measurements is that of the middle of its step.

    Args:
        zero: (K,).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.ZeroInflated(bs.emissions.Poisson([1, 9]), zero=[0.1, 0.4])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [1, 2, 1, 8, 0, 10]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    zero: Float[Array, " K"]

    name: ClassVar[str | None] = "zero-inflated"
    constraints: ClassVar[dict[str, str]] = {"zero": "probability"}
    reads_gaps: ClassVar[bool] = True
    one_channel: ClassVar[bool] = True
    _to_fit: ClassVar[type[Emission]] = Poisson

    def __init__(self, emission: Emission, zero: Any) -> None:
        CONSTRAINTS["probability"].check(zero := parameter(zero, "zero"), "zero")
        self._wrap(emission, zero=jnp.asarray(zero, float))
        if emission.site_shape or emission.num_symbols or "zero" in emission.parameters():
            raise ValueError(
                "ZeroInflated takes a family of counts or measurements on one channel; "
                "for several, give Channels one for each"
            )
        if zero.ndim != 1 or emission.num_states not in (None, len(zero)):
            raise ValueError(f"zero has shape {zero.shape}, not one chance for each state")

    @classmethod
    @cache
    def of(cls, family: type[Emission]) -> type[Self]:
        """What to give `bs.fit` for this family with extra zeros, such as `of(Gamma)`."""
        return type(cls.__name__, (cls,), {"_to_fit": family, "name": None})

    discrete = property(lambda self: self.emission.discrete)  # type: ignore[assignment]

    def _shown(self, obs: Float[Array, "*sites"]) -> Float[Array, "*sites"]:
        """What `emission` may have drawn. A law of measurements never gives an exact 0."""
        return obs if self.discrete else jnp.where(obs == 0, jnp.nan, obs)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return self.emission.accepts(self._shown(obs))

    def _chance_of_zero(self) -> Float[Array, "1 K"]:
        own = jnp.exp(self.emission.log_evidence(jnp.zeros(1))) if self.discrete else 0
        return self.zero[None] + (1 - self.zero[None]) * own

    def log_density(self, obs: Obs) -> ByState:
        is_zero, is_gap = (obs == 0)[:, None], jnp.isnan(obs)[:, None]
        own = self.emission.log_evidence(self._shown(obs))
        # The inner choice keeps a chance of 0 out of the gradient at the other sites.
        chance = jnp.where(is_zero, self._chance_of_zero(), 1 - self.zero[None])
        log = jnp.log(jnp.where(is_gap, 1, chance)) + jnp.where(is_zero, 0, own)
        if not self.discrete:
            return log
        # Where `zero` is 0, a large rate's own chance of 0 underflows.
        return jnp.where(is_zero & (self.zero == 0)[None], own, log)

    def cdf(self, obs: Obs) -> ByState:
        step = jnp.where(obs == 0, 1 if self.discrete else 0.5, obs > 0)[:, None]
        return self.zero[None] * step + (1 - self.zero[None]) * self.emission.cdf(obs)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        for_zeros, for_others = jax.random.split(key)
        is_zero = jax.random.bernoulli(for_zeros, self.zero[states])
        return jnp.where(is_zero, 0, self.emission.draw(for_others, states))

    def means(self) -> Float[Array, "K 1"] | None:
        own = self.emission.means()
        return None if own is None else (1 - self.zero[:, None]) * own

    def features(self, key: PRNGKeyArray, obs: Obs) -> Float[Array, "N F"]:
        """Zeros are left out, or they would be guessed to be a state of their own."""
        return self.emission.features(key, jnp.where(obs == 0, jnp.nan, obs))

    @classmethod
    def start(cls, obs: Obs, weights: ByState, **options: Any) -> "ZeroInflated":
        emission = cls._to_fit.from_guess(jnp.where(obs == 0, jnp.nan, obs), weights, **options)
        zeros, seen = ((weights * x[:, None]).sum(0) for x in (obs == 0, ~jnp.isnan(obs)))
        overall = (obs == 0).sum() / (1 + (~jnp.isnan(obs)).sum())
        return ZeroInflated.unchecked(emission=emission, zero=(zeros / (seen + 1) + overall) / 2)

    def update(
        self,
        obs: Obs,
        weights: ByState,
        scales: Scales = UNSCALED,
        prior: Any = None,
        held: tuple[str, ...] = (),
    ) -> Self:
        """Each 0 is shared between the two sources, by their chances."""
        weights = jnp.where(jnp.isnan(obs)[:, None], 0, weights)
        share = jnp.where(self.zero > 0, self.zero / self._chance_of_zero()[0], 0)
        extra = jnp.where(obs[:, None] == 0, weights * share[None], 0)
        emission = self.emission.m_step(self._shown(obs), weights - extra, scales, prior, held)
        return self._with(emission, zero=extra.sum(0) / weights.sum(0))
