"""Angles, such as headings and turns."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.base import Future
from bshmm_jax.emissions.independent import Independent, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales

_GRID = 2049
_LARGEST_TO_REFINE = 30


def _wrapped(angle: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


def _tabulated(concentration: Float[Array, ""]) -> tuple[Array, Array]:
    """Angles about the mean that hold all of the mass, and the mass up to each."""
    reach = jnp.minimum(10 / jnp.sqrt(concentration), math.pi)
    angles = reach * jnp.linspace(-1, 1, _GRID, dtype=reach.dtype)
    density = jnp.exp(-2 * concentration * jnp.sin((angles[1:] + angles[:-1]) / 4) ** 2)
    mass = jnp.cumulative_sum(density, include_initial=True)
    return angles, mass / mass[-1]


def _by_table(x: Float[Array, "N *states"], concentration: Array, inverse: bool) -> Array:
    def of_state(x: Float[Array, " N"], concentration: Array) -> Float[Array, " N"]:
        return jnp.interp(x, *_tabulated(concentration)[:: -1 if inverse else 1])

    return jax.vmap(of_state, (1, 0), 1)(x.reshape(len(x), -1), concentration.ravel()).reshape(
        x.shape
    )


class VonMises(Independent):
    """Angles in radians, with a density in proportion to exp(concentration cos(obs - mean)).

    Both parameters are (K,) or (K, D). Residuals cut the circle at ±π.

    >>> import bshmm_jax as bs
    >>> bs.emissions.VonMises(mean=[0, 3.14], concentration=[8, 0.5])
    VonMises(mean=[0, 3.14], concentration=[8, 0.5])
    """

    mean: Float[Array, "K *D"]
    concentration: Float[Array, "K *D"]

    name: ClassVar[str] = "von-mises"
    constraints: ClassVar[dict[str, str]] = {"mean": "real", "concentration": "positive"}
    obs_rule: ClassVar[str] = (
        "angles are in radians, from -2π to 2π, and NaN marks a gap; multiply degrees by π/180"
    )

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return ~(jnp.abs(obs) > 6.3)

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        peak = -jnp.log(2 * math.pi * special.i0e(self.concentration))
        return peak - 2 * self.concentration * jnp.sin(_wrapped(x - self.mean) / 2) ** 2

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        here, cut = _wrapped(x - self.mean), _wrapped(math.pi - self.mean)
        below, base = (_by_table(a, self.concentration, inverse=False) for a in (here, cut))
        return below - base + (here < cut)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        shares = jax.random.uniform(key, (len(states), *self.mean.shape), self.mean.dtype)
        angles = self.mean[None] + _by_table(shares, self.concentration, inverse=True)
        return _wrapped(angles[jnp.arange(len(states)), states])

    def forecast(self, future: Future) -> Float[Array, "steps *D"]:
        """The mean direction."""
        length = special.i1e(self.concentration) / special.i0e(self.concentration)
        arrows = length * jnp.exp(1j * self.mean)
        return jnp.angle(jnp.tensordot(future.states, arrows, 1, precision="highest"))

    def features(self, key: PRNGKeyArray, obs: Float[Array, "N *D"]) -> Float[Array, "N F"]:
        return jnp.stack([jnp.cos(obs), jnp.sin(obs)], -1).reshape(len(obs), -1)

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        ones = jnp.ones((weights.shape[1], *obs.shape[1:]), weights.dtype)
        return cls.unchecked(mean=0 * ones, concentration=ones).update(obs, weights, scales)

    def update(
        self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        """The concentration solves I₁ / I₀ = the mean resultant length (Banerjee et al., 2005)."""
        data = Weighted.of(obs, weights)
        mean = jnp.arctan2(data.total(jnp.sin(data.x)), data.total(jnp.cos(data.x)))
        short = jnp.clip(
            data.mean(2 * jnp.sin((data.x - mean[None]) / 2) ** 2, 0.5), 1e-30, 1 - 1e-6
        )
        length = 1 - short
        value = length * (2 - length**2) / (short * (1 + length))
        for _ in range(3):
            ratio = special.i1e(value) / special.i0e(value)
            value -= (ratio - length) / (1 - ratio**2 - ratio / value)
        large = 1 / (2 * short) + 0.25
        value = jnp.where(large < _LARGEST_TO_REFINE, value, large)
        floor = jnp.broadcast_to(scales.floor, value.shape)
        value = jnp.minimum(value, jnp.maximum(floor**-2, 1))
        return self.replace(
            mean=jnp.where(data.size > 0, mean, self.mean),
            concentration=jnp.where(data.size > 0, value, self.concentration),
        )
