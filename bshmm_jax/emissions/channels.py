"""A family for each channel."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import AnyArray
from bshmm_jax.emissions.base import Emission, Future
from bshmm_jax.emissions.scales import UNSCALED, Scales

Obs = Float[Array, "N D"]


def _narrowed(scales: Scales, columns: int | slice) -> Scales:
    return Scales(*(x[columns] if np.ndim(x) else x for x in scales))


class Channels(Emission):
    """Channels that are independent given the state, each with its own family and its own gaps.

    A family with several channels takes as many columns. Parameters are named by their family's
    place, as in "0.mean".

    >>> import bshmm_jax as bs
    >>> steps, turns = bs.emissions.Gamma([1, 5], [1, 2]), bs.emissions.VonMises([0, 0], [0.5, 8])
    >>> family = bs.emissions.Channels(steps, turns)
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[0.4, 2.0], [None, -2.5], [6.0, 0.1], [4.0, None]]).tolist()
    [0, 0, 1, 1]
    """

    emissions: tuple[Emission, ...]

    name: ClassVar[str] = "channels"
    reads_gaps: ClassVar[bool] = True

    def __init__(self, *emissions: Emission) -> None:
        if not emissions or not all(
            isinstance(x, Emission) and len(x.site_shape) < 2 for x in emissions
        ):
            raise TypeError("Channels takes one family for each channel, such as Poisson([1, 8])")
        if len(states := {x.num_states for x in emissions} - {None}) > 1:
            raise ValueError(f"the channels' families have different numbers of states: {states}")
        vars(self).update(emissions=emissions)

    def _columns(self) -> Iterator[tuple[Emission, int | slice]]:
        stops = itertools.accumulate(math.prod(x.site_shape) for x in self.emissions)
        for family, stop in zip(self.emissions, stops, strict=True):
            yield (
                family,
                slice(stop - family.site_shape[0], stop) if family.site_shape else stop - 1,
            )

    def _with(self, emissions: Any) -> Self:
        return self.unchecked(emissions=tuple(emissions))

    def _joined(self, parts: list[Array], axis: int) -> Array:
        shaped = (
            x if f.site_shape else jnp.expand_dims(x, axis)
            for f, x in zip(self.emissions, parts, strict=True)
        )
        return jnp.concatenate(list(shaped), axis)

    @property
    def num_states(self) -> int | None:
        return next(filter(None, (x.num_states for x in self.emissions)), None)

    @property
    def site_shape(self) -> tuple[int, ...]:
        return (sum(math.prod(x.site_shape) for x in self.emissions),)

    @property
    def memory(self) -> int:
        return max(x.memory for x in self.emissions)

    @property
    def discrete(self) -> Any:  # type: ignore[override]
        return np.concatenate([np.full(x.site_shape or 1, x.discrete) for x in self.emissions])

    @property
    def not_generative(self) -> str | None:  # type: ignore[override]
        return next(filter(None, (x.not_generative for x in self.emissions)), None)

    @property
    def names_states(self) -> bool:  # type: ignore[override]
        return any(x.names_states for x in self.emissions)

    def alphabets(self) -> list[int]:
        return [size for x in self.emissions for size in x.alphabets()]

    def defines(self, method: str) -> bool:
        return super().defines(method) and all(x.defines(method) for x in self.emissions)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return self._joined([x.accepts(obs[..., own]) for x, own in self._columns()], -1)

    def rule_at(self, channel: tuple[int, ...]) -> str:
        owners = [x for x in self.emissions for _ in range(math.prod(x.site_shape))]
        return owners[channel[0]].rule_at((0,))

    def log_density(self, obs: Obs) -> Float[Array, "N K"]:
        return jnp.asarray(sum(x.log_evidence(obs[:, own]) for x, own in self._columns()))

    def cdf(self, obs: Obs) -> Float[Array, "N K D"]:
        return self._joined([x.cdf(obs[:, own]) for x, own in self._columns()], -1)

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        keys = jax.random.split(key, len(self.emissions))
        return self._joined(
            [x.draw(k, states).astype(float) for x, k in zip(self.emissions, keys, strict=True)], -1
        )

    def means(self) -> Float[Array, "K D"] | None:
        known = [means for x in self.emissions if (means := x.means()) is not None]
        return jnp.concatenate(known, 1) if known else None

    def forecast(self, future: Future) -> Float[Array, "steps D"] | None:
        if any(x.num_inputs for x in self.emissions):
            return None
        parts: list[Any] = [
            x.forecast(future._replace(past=future.past[: x.memory, own]))
            for x, own in self._columns()
        ]
        return None if any(x is None for x in parts) else self._joined(parts, -1)

    def features(self, key: PRNGKeyArray, obs: Obs) -> Float[Array, "N F"]:
        return jnp.concatenate([x.features(key, obs[:, own]) for x, own in self._columns()], 1)

    @classmethod
    def start(
        cls,
        obs: Obs,
        weights: Float[Array, "N K"],
        families: tuple[type[Emission], ...] = (),
        scales: Scales = UNSCALED,
        **sizes: Any,
    ) -> Self:
        parts = (
            x.from_guess(obs[:, d], weights, scales=_narrowed(scales, d), **sizes)
            for d, x in enumerate(families)
        )
        return cls.unchecked(emissions=tuple(parts))

    def update(self, obs: Obs, weights: Float[Array, "N K"], scales: Scales = UNSCALED) -> Self:
        return self._with(
            x.m_step(obs[:, own], weights, _narrowed(scales, own)) for x, own in self._columns()
        )

    def parameters(self) -> dict[str, Any]:
        return {
            f"{i}.{k}": v for i, x in enumerate(self.emissions) for k, v in x.parameters().items()
        }

    def _share(self, place: int, named: dict[str, Any]) -> dict[str, Any]:
        return {k.partition(".")[2]: v for k, v in named.items() if k.startswith(f"{place}.")}

    def replace(self, **parameters: AnyArray) -> Self:
        return self._with(
            x.replace(**self._share(i, parameters)) for i, x in enumerate(self.emissions)
        )

    def constraint(self, name: str) -> str:
        place, _, own = name.partition(".")
        return self.emissions[int(place)].constraint(own)

    def moved(self, steps: dict[str, Array], floor: Any) -> Self:
        floor = jnp.broadcast_to(floor, self.site_shape)
        return self._with(
            x.moved(self._share(i, steps), floor[own]) for i, (x, own) in enumerate(self._columns())
        )

    def renamed(self, order: Int[AnyArray, " K"]) -> Self:
        return self._with(x.renamed(order) for x in self.emissions)

    def located(self) -> np.ndarray:
        return np.concatenate([np.ravel(x.located()) for x in self.emissions])

    def origin(self) -> np.ndarray:
        return np.concatenate([np.ravel(x.origin()) for x in self.emissions])

    def shifted(self, offset: Any) -> Self:
        return self._with(x.shifted(offset[own]) for x, own in self._columns())
