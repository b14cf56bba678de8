"""Measurements that are skewed, or have several modes, within a state."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax.emissions import dirichlet
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.constraints import at_least
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.scales import UNSCALED, Scales


class GaussianMixture(Emission):
    """Each state mixes C normals. `weight` is (K, C); `mean` and `std` are too, or (K, C, D).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.GaussianMixture([[0.5, 0.5]] * 2, [[-3, 3], [-1, 1]], [[1, 1]] * 2)
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [-3.5, 3.2, 0.1, -0.4]).tolist()
    [0, 0, 1, 1]
    """

    weight: Float[Array, "K C"]
    mean: Float[Array, "K C *D"]
    std: Float[Array, "K C *D"]

    name: ClassVar[str] = "gaussian-mixture"
    reads_gaps: ClassVar[bool] = True
    obs_rule: ClassVar[str] = Gaussian.obs_rule
    constraints: ClassVar[dict[str, str]] = {
        "weight": "simplex",
        "mean": "location",
        "std": "scale",
    }

    def check_shapes(self) -> None:
        shapes = [x.shape for x in (self.weight, self.mean, self.std)]
        if (
            shapes[0] != shapes[1][:2]
            or shapes[1] != shapes[2]
            or len(shapes[1]) not in (2, 3)
            or 0 in shapes[1]
        ):
            raise ValueError(
                f"weight, mean and std have shapes {shapes}, not all (states, components)"
            )

    @property
    def num_states(self) -> int:
        return self.mean.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.mean.shape[2:]

    def means(self) -> Float[Array, "K D"]:
        return (self.weight[..., None] * self.mean.reshape(*self.weight.shape, -1)).sum(1)

    def _components(self) -> Gaussian:
        return Gaussian.unchecked(
            **{k: vars(self)[k].reshape(-1, *self.site_shape) for k in ("mean", "std")}
        )

    def _terms(self, obs: Float[Array, "N *D"]) -> Float[Array, "N K C"]:
        log = self._components().log_density(obs).reshape(-1, *self.weight.shape)
        used = self.weight[None] > 0
        return jnp.where(used, log + jnp.log(jnp.where(used, self.weight[None], 1)), -jnp.inf)

    def log_density(self, obs: Float[Array, "N *D"]) -> Float[Array, "N K"]:
        return jnp.where(self.gaps(obs).reshape(-1, 1), 0, jax.nn.logsumexp(self._terms(obs), -1))

    def cdf(self, obs: Float[Array, "N *D"]) -> Float[Array, "N K *D"]:
        below = self._components().cdf(obs).reshape(-1, *self.mean.shape)
        return jnp.einsum("nkc...,kc->nk...", below, self.weight, precision="highest")

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        for_component, for_noise = jax.random.split(key)
        component = jax.random.categorical(for_component, jnp.log(self.weight)[states])
        return self._components().draw(for_noise, states * self.mean.shape[1] + component)

    def features(self, key: PRNGKeyArray, obs: Float[Array, "N *D"]) -> Float[Array, "N F"]:
        return obs.reshape(len(obs), -1)

    @classmethod
    def start(
        cls,
        obs: Float[Array, "N *D"],
        weights: Float[Array, "N K"],
        scales: Scales = UNSCALED,
        components: int = 2,
    ) -> Self:
        whole, size = Gaussian.start(obs, weights, scales), components
        offsets = (
            2 * jnp.arange(size, dtype=obs.dtype).reshape(1, -1, *[1] * (obs.ndim - 1)) + 1
        ) / size - 1
        mean = whole.mean[:, None] + 1.5 * whole.std[:, None] * offsets
        std = jnp.broadcast_to(whole.std[:, None] / size**0.5, mean.shape)
        return cls.unchecked(
            weight=jnp.full(mean.shape[:2], 1 / size, mean.dtype),
            mean=mean,
            std=at_least(std, scales.floor),
        )

    def update(self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:
        shares = weights[..., None] * jax.nn.softmax(self._terms(obs))
        shares = jnp.where(self.gaps(obs).reshape(-1, 1, 1), 0, shares)
        parts = self._components().update(obs, shares.reshape(len(obs), -1))
        mean, std = (x.reshape(self.mean.shape) for x in (parts.mean, parts.std))
        return self.replace(
            weight=dirichlet.normalised(shares.sum(0), self.weight), mean=mean, std=std
        )
