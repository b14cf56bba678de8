"""What the families share whose channels are independent given the state."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax.emissions.base import Emission

Terms = Float[Array, "N #K *D"]
PerState = Float[Array, "#K *D"]


class Independent(Emission):
    """Parameters are (K,), or (K, D) for D channels, each of which may have gaps of its own."""

    reads_gaps: ClassVar[bool] = True
    obs_rule: ClassVar[str] = "observations are finite in the model's float type; NaN marks a gap"

    def check_shapes(self) -> None:
        shapes = {name: x.shape for name, x in vars(self).items() if name not in self.shared}
        shape = next(iter(shapes.values()))
        if len(set(shapes.values())) > 1 or len(shape) not in (1, 2) or 0 in shape:
            listed = " and ".join(f"{name} has shape {own}" for name, own in shapes.items())
            raise ValueError(f"{listed}; each must be (states,), or each (states, channels)")

    @property
    def num_states(self) -> int:
        return vars(self)[self.fields[0]].shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return vars(self)[self.fields[0]].shape[1:]

    def _beside_sites(self) -> Self:
        """With a leading axis on every parameter, to meet observations shaped (N, 1, *D)."""
        return jax.tree.map(lambda x: x[None], self)

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        raise NotImplementedError

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        raise NotImplementedError

    def log_density(self, obs: Float[Array, "N *D"]) -> Float[Array, "N K"]:
        gaps = jnp.isnan(obs)[:, None]
        # The gaps are filled first, so that their NaN cannot reach a gradient.
        terms = jnp.where(gaps, 0, self._beside_sites()._log_pdf(jnp.where(gaps, 1, obs[:, None])))
        return terms.sum(-1) if self.site_shape else terms

    def cdf(self, obs: Float[Array, "N *D"]) -> Terms:
        gaps = jnp.isnan(obs)[:, None]
        return jnp.where(gaps, jnp.nan, self._beside_sites()._cdf(jnp.where(gaps, 1, obs[:, None])))

    def means(self) -> Float[Array, "K D"]:
        return vars(self)[self.fields[0]].reshape(self.num_states, -1)

    def features(self, key: PRNGKeyArray, obs: Float[Array, "N *D"]) -> Float[Array, "N F"]:
        return obs.reshape(len(obs), -1)


class Counts(Independent):
    """A family of the whole numbers from 0."""

    discrete: ClassVar[bool] = True
    obs_rule: ClassVar[str] = (
        "counts are whole numbers from 0, and NaN marks a gap; "
        "for other values, use Gaussian or Gamma"
    )

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return jnp.isnan(obs) | ((obs >= 0) & (obs < jnp.inf) & (obs == jnp.round(obs)))

    def features(self, key: PRNGKeyArray, obs: Float[Array, "N *D"]) -> Float[Array, "N F"]:
        return jnp.sqrt(obs).reshape(len(obs), -1)


class Weighted(NamedTuple):
    """Observations with 1 at their gaps, and their weights in each state, which are 0 there."""

    x: Float[Array, "N 1 *D"]
    weights: Terms

    @classmethod
    def of(cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:
        gaps = jnp.isnan(obs)[:, None]
        weights = jnp.expand_dims(weights, range(2, gaps.ndim))
        return cls(jnp.where(gaps, 1, obs[:, None]), jnp.where(gaps, 0, weights))

    @property
    def size(self) -> PerState:
        return self.weights.sum(0)

    def total(self, terms: Terms) -> PerState:
        return jnp.where(self.weights > 0, self.weights * terms, 0).sum(0)

    def mean(self, terms: Terms, otherwise: PerState | float) -> PerState:
        """A state that has no weight gets `otherwise`."""
        return jnp.where(self.size > 0, self.total(terms) / self.size, otherwise)

    def centre(self, near: PerState) -> PerState:
        """The mean of the observations, summed about a value `near` it to keep its digits."""
        return near + self.mean(self.x - near[None], 0.0)

    def newton_step(self, terms_at: Callable[[PerState], Terms], value: PerState) -> PerState:
        """A guarded step toward the best positive `value`, for one that has no closed form."""
        slope = jax.grad(lambda log: self.total(terms_at(jnp.exp(log))).sum())
        first, second = jax.jvp(slope, (jnp.log(value),), (jnp.ones_like(value),))
        step = first / jnp.maximum(-second, 2 * jnp.abs(first))
        return value * jnp.exp(jnp.nan_to_num(step))
