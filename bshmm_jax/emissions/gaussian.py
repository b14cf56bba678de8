"""Normal measurements, with a spread for each state."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import AnyArray
from bshmm_jax.emissions.constraints import at_least
from bshmm_jax.emissions.independent import Independent, PerState, Terms, Weighted
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.kernels.chain import Evidence, Normal

# Each density cuts the line at these many standard deviations from its mean.
_CUTS = np.linspace(-6, 6, 9)
_NODES_A_PIECE = 5


class Gaussian(Independent):
    """Normal values, on one channel or on several independent ones.

    Args:
        mean: (K,), or (K, D) for D channels.
        std: the standard deviations, shaped like `mean`.

    >>> import bshmm_jax as bs
    >>> bs.emissions.Gaussian(mean=[0, 3], std=[1, 2])
    Gaussian(mean=[0, 3], std=[1, 2])
    """

    mean: Float[Array, "K *D"]
    std: Float[Array, "K *D"]

    name: ClassVar[str] = "gaussian"
    constraints: ClassVar[dict[str, str]] = {"mean": "location", "std": "scale"}

    def evidence(self, obs: Float[AnyArray, "..."]) -> Evidence:
        return Normal(self.mean, self.std, obs)

    def _log_pdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return stats.norm.logpdf((x - self.mean) / self.std) - jnp.log(self.std)

    def _cdf(self, x: Float[Array, "N 1 *D"]) -> Terms:
        return stats.norm.cdf(x, self.mean, self.std)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        noise = jax.random.normal(key, (len(states), *self.site_shape), self.std.dtype)
        return self.mean[states] + self.std[states] * noise

    @classmethod
    def start(
        cls, obs: Float[Array, "N *D"], weights: Float[Array, "N K"], scales: Scales = UNSCALED
    ) -> Self:
        data = Weighted.of(obs, weights)
        mean = data.mean(data.x, jnp.broadcast_to(scales.centre, data.size.shape))
        noise = jnp.broadcast_to(scales.noise, mean.shape)
        std = jnp.sqrt(data.mean((data.x - mean[None]) ** 2, noise**2))
        return cls.unchecked(mean=mean, std=at_least(std, noise / 2))

    def _given(self, value: Any, default: Any) -> PerState:
        return jnp.broadcast_to(default if value is None else value, self.mean.shape)

    def _best_mean(self, data: Weighted, scales: Scales, prior: Any) -> tuple[PerState, PerState]:
        """The mean's mode given the std, and as how many observations it is known."""
        count, shift = data.size, data.total(data.x - self.mean[None])
        if prior is not None:
            weight = (self.std / self._given(prior.mean_std, scales.extent)) ** 2
            shift += weight * (self._given(prior.mean, scales.centre) - self.mean)
            count += weight
        return self.mean + shift / jnp.where(count > 0, count, 1), count

    def update(
        self,
        obs: Float[Array, "N *D"],
        weights: Float[Array, "N K"],
        scales: Scales = UNSCALED,
        prior: Any = None,
        held: tuple[str, ...] = (),
    ) -> Self:
        data = Weighted.of(obs, weights)
        mean = self.mean if "mean" in held else self._best_mean(data, scales, prior)[0]
        squares, count = data.total((data.x - mean[None]) ** 2), data.size
        if prior is not None:
            # By default the imagined spread yields to a narrower state's own, once that is known.
            noise = jnp.broadcast_to(scales.noise, mean.shape)
            own = jnp.sqrt((squares + noise**2 / count) / count)
            squares += prior.emission * self._given(prior.std, jnp.fmin(noise, own)) ** 2
            count += prior.emission + 2  # the mode of an inverse-gamma variance
        return self.replace(mean=mean, std=jnp.sqrt(squares / count))

    def gibbs_step(
        self,
        key: PRNGKeyArray,
        obs: Float[Array, "N *D"],
        weights: Float[Array, "N K"],
        scales: Scales,
        prior: Any,
        held: tuple[str, ...],
    ) -> Self:
        """Draws the mean and then the std, which is raised to the floor."""
        data, mean = Weighted.of(obs, weights), self.mean
        for_mean, for_std = jax.random.split(key)
        if "mean" not in held:
            mode, count = self._best_mean(data, scales, prior)
            noise = jax.random.normal(for_mean, mean.shape, mean.dtype)
            mean = mode + self.std * noise / count**0.5
        imagined = prior.emission * self._given(prior.std, scales.noise) ** 2
        chance = jax.random.chisquare(for_std, data.size + prior.emission, dtype=mean.dtype)
        std = jnp.sqrt((data.total((data.x - mean[None]) ** 2) + imagined) / chance)
        std = jnp.where(jnp.isfinite(std), at_least(std, scales.floor), self.std)
        return self.replace(mean=mean, std=std)

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("emission", "mean", "mean_std", "std"), self.mean.shape)

    def log_prior(self, scales: Scales, prior: Any, held: tuple[str, ...]) -> Any:
        value: Any = 0.0
        if "mean" not in held:
            shift = self.mean - self._given(prior.mean, scales.centre)
            value -= ((shift / self._given(prior.mean_std, scales.extent)) ** 2).sum() / 2
        if "std" not in held:
            own = jnp.minimum(jnp.broadcast_to(scales.noise, self.std.shape), self.std)
            ratio, strength = self._given(prior.std, own) / self.std, prior.emission
            value -= ((strength + 2) * jnp.log(self.std) + strength * ratio**2 / 2).sum()
        return value

    @staticmethod
    def outcomes(members: "Gaussian") -> Float[Array, "members K D M"]:
        """Each density's mass at the nodes of one Gauss-Legendre rule that resolves all of them.

        A rule for each density alone would step over a narrow one that lies inside a wide one.
        """

        def of_channel(mean: Float[Array, " n"], std: Float[Array, " n"]) -> Float[Array, "n M"]:
            cuts = jnp.sort((mean[:, None] + std[:, None] * _CUTS[None].astype(mean.dtype)).ravel())
            left, width = cuts[None, :-1, None], jnp.diff(cuts)[None, :, None]
            rule = np.polynomial.legendre.leggauss(_NODES_A_PIECE)
            nodes, weights = (x.astype(mean.dtype)[None, None] for x in rule)
            z = (left - mean[:, None, None] + width * (nodes + 1) / 2) / std[:, None, None]
            mass = (jnp.exp(-(z**2) / 2) * width * weights).reshape(len(mean), -1)
            return mass / mass.sum(-1, keepdims=True)

        size, states = members.mean.shape[:2]
        mass = jax.vmap(of_channel, 1, 1)(
            *(x.reshape(size * states, -1) for x in (members.mean, members.std))
        )
        return mass.reshape(size, states, *mass.shape[1:])
