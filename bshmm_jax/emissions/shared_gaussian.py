"""Normal measurements whose noise does not depend on the state."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import AnyArray, namespace
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.independent import Independent, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.kernels.chain import Evidence


class SharedGaussian(Independent):
    """Levels seen through one instrument's noise. No state can widen to swallow the others.

    Args:
        mean: (K,), or (K, D) for D channels.
        std: one number, or (D,).

    >>> import bshmm_jax as bs
    >>> bs.emissions.SharedGaussian(mean=[0, 1, 2], std=0.3)
    SharedGaussian(mean=[0, 1, 2], std=0.3)
    """

    mean: Float[Array, "K *D"]
    std: Float[Array, "*D"]

    name: ClassVar[str] = "shared-gaussian"
    constraints: ClassVar[dict[str, str]] = {"mean": "location", "std": "scale"}
    shared: ClassVar[tuple[str, ...]] = ("std",)

    def check_shapes(self) -> None:
        super().check_shapes()
        if self.std.shape not in ((), self.site_shape):
            raise ValueError(
                f"std has shape {self.std.shape}; all states share it: {self.site_shape}"
            )
        vars(self)["std"] = namespace(self.std).broadcast_to(self.std, self.site_shape)

    def spread(self) -> Any:
        return namespace(self.std).broadcast_to(self.std, self.mean.shape)

    def _apart(self) -> Gaussian:
        return Gaussian.unchecked(mean=self.mean, std=self.spread())

    def evidence(self, obs: Float[AnyArray, "..."]) -> Evidence:
        return self._apart().evidence(obs)

    def log_density(self, obs: Float[Array, "N *D"]) -> Float[Array, "N K"]:
        return self._apart().log_density(obs)

    def cdf(self, obs: Float[Array, "N *D"]) -> Terms:
        return self._apart().cdf(obs)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        return self._apart().draw(key, states)

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        mean = Gaussian.start(obs, weights, scales).mean
        noise = jnp.broadcast_to(scales.noise, obs.shape[1:])
        return cls.unchecked(mean=mean, std=noise).m_step(obs, weights, scales)

    def update(
        self, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], held: tuple[str, ...] = ()
    ) -> Self:
        data, mean = Weighted.of(obs, weights), self.mean
        if "mean" not in held:
            mean += data.mean(data.x - mean[None], 0.0)
        count = data.size.sum(0)
        std = jnp.sqrt(data.total((data.x - mean[None]) ** 2).sum(0) / count)
        return self.replace(mean=mean, std=std)

    @staticmethod
    def outcomes(members: "SharedGaussian") -> Float[Array, "members K D M"]:
        std = jnp.broadcast_to(members.std[:, None], members.mean.shape)
        return Gaussian.outcomes(Gaussian.unchecked(mean=members.mean, std=std))
