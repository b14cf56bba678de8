"""What kind of model `fit` is to learn, and how a guess at the states becomes one."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax._arrays import (
    BadValueError,
    checked_lengths,
    first_index,
    is_traced,
    real_sites,
    whole_number,
)
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.emissions.channels import Channels
from bshmm_jax.emissions.classifier import LogLikelihoods
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.scales import Scales
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, EmissionHMM, GaussianHMM, LogLikelihoodHMM

_FAMILIES: dict[Any, type[Emission]] = {
    BinarySymmetricHMM: Categorical,
    CategoricalHMM: Categorical,
    GaussianHMM: Gaussian,
    LogLikelihoodHMM: LogLikelihoods,
}
_MOST_SYMBOLS_TO_INFER = 10_000
_MOST_STATES = 1000
# Squares of readings must fit float32.
_LARGEST_READING = 1e15


def _is_family(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Emission)


class Sizes(NamedTuple):
    symbols: int = 2
    components: int = 2
    lags: int = 1
    families: tuple[Any, ...] = ()


class Recipe(NamedTuple):
    """A class of model with its family, and the sizes that data do not give."""

    model_class: Any
    family: type[Emission]
    states: int
    site: tuple[int, ...]
    sizes: Sizes

    @classmethod
    def of(
        cls,
        kind: Any,
        obs: Any,
        lengths: Any,
        states: Any,
        channels: bool,
        symbols: Any,
        **sizes: Any,
    ) -> Self:
        """Checks the arguments of `fit`. `obs` is an array."""
        each = tuple(kind) if isinstance(kind, tuple | list) else ()
        if not (
            all(map(_is_family, each))
            if each
            else _is_family(kind) or any(kind is k for k in _FAMILIES)
        ):
            raise ValueError(
                f"model_class is {kind!r}; fit has starts for the classes "
                f"{', '.join(k.__name__ for k in _FAMILIES)}, "
                "for the families of bs.emissions, and "
                "for a tuple with a family for each channel; to begin from a model of your own, "
                "use bs.fit_em or bs.fit_gradient"
            )
        family = Channels if each else _FAMILIES.get(kind, kind)
        if (states := whole_number(states, "states")) > _MOST_STATES:
            raise ValueError(f"states is {states}; fit takes at most {_MOST_STATES}")
        if kind is BinarySymmetricHMM and (channels or states != 2):
            has = "one channel" if channels else f"2 states, and states is {states}"
            raise ValueError(f"BinarySymmetricHMM has {has}; use CategoricalHMM")
        if not each and family.names_states and obs.shape[-1:] != (states,):
            raise ValueError(
                f"obs has shape {obs.shape}, but states is {states}: one column a state"
            )
        if any(x.joins_channels for x in each) or (
            family is Channels and obs.shape[-1:] != (len(each),)
        ):
            raise ValueError(
                f"obs has shape {obs.shape}; a tuple needs a family of one channel for each column"
            )
        site = obs.shape[-1:] if channels or each or family.joins_channels else ()
        if site and family.one_channel:
            raise ValueError(f"{family.__name__} has one channel; give a tuple with one for each")
        if symbols is None and kind is not BinarySymmetricHMM and Categorical in (family, *each):
            columns = [d for d, x in enumerate(each) if x is Categorical] or slice(None)
            symbols = _alphabet(obs, lengths, site, columns)
        sizes["symbols"] = 2 if symbols is None or kind is BinarySymmetricHMM else symbols
        guide = Sizes(families=each, **{name: whole_number(n, name) for name, n in sizes.items()})  # type: ignore[arg-type]
        return cls(
            kind if family is not Channels and kind in _FAMILIES else EmissionHMM,
            family,
            states,
            site,
            guide,
        )

    def start(self, obs: Array, weights: Array, scales: Scales) -> Emission:
        return self.family.from_guess(obs, weights, scales=scales, **self.sizes._asdict())

    def model(self, family: Any, transition: Float[Array, "K K"]) -> Model:
        if self.model_class is BinarySymmetricHMM:
            J, h = (
                jnp.log(jnp.trace(p) / jnp.trace(p[::-1])) / 2
                for p in (transition, family.probabilities)
            )
            return BinarySymmetricHMM.unchecked(J=J, h=h)
        initial = jnp.full(self.states, 1 / self.states, transition.dtype)
        return self.model_class.of_family(family, initial=initial, transition=transition)

    def like(self) -> Model:
        """A model of the shape to be fitted, whose values mean nothing."""

        def start() -> Model:
            scales = Scales(*[jnp.ones(self.site)] * 4)
            family = self.start(jnp.ones((2, *self.site)), jnp.ones((2, self.states)), scales)
            return self.model(family, jnp.ones((self.states, self.states)))

        return jax.tree.map(
            lambda x: jax.device_put(np.ones(x.shape, x.dtype)), jax.eval_shape(start)
        )

    def origin(self, obs: Any, lengths: Any) -> np.ndarray:
        """A typical reading of each channel that has a location, about which float32 does best."""
        if is_traced((obs, lengths)) or self.family in (Categorical, LogLikelihoods):
            return np.zeros(())
        values, inside = np.asarray(obs), _inside(obs, lengths, self.site)
        columns = np.where(inside, values, np.nan).reshape(-1, *self.site or (1,)).T
        few = (x[np.isfinite(x)][:: 1 + len(x) // 10_000] for x in columns)
        typical = np.array([np.median(x) if len(x) else 0 for x in few]).reshape(self.site)
        movable = self.like().emission_family().located()  # type: ignore[attr-defined]
        origin = np.where(movable, typical, 0)
        size = np.abs(np.where(inside & np.isfinite(values), values - origin, 0))
        if (
            jnp.result_type(float) == "float32"
            and size.any()
            and not 1 / _LARGEST_READING < size.max() < _LARGEST_READING
        ):
            index = first_index(size == size.max())
            rule = (
                "readings of this magnitude cannot be fitted in float32; change their units, "
                "or if it is a fill value, make it NaN"
            )
            raise BadValueError("obs", index, values[index], rule)
        return origin


def _inside(obs: Any, lengths: Any, site: tuple[int, ...]) -> np.ndarray:
    shape = obs.shape[: obs.ndim - len(site)]
    return np.asarray(real_sites(checked_lengths(lengths, shape), shape)).reshape(
        *shape, *[1] * len(site)
    )


def _alphabet(obs: Any, lengths: Any, site: tuple[int, ...], columns: Any) -> int:
    if is_traced((obs, lengths)):
        raise ValueError("obs is traced, so the size of its alphabet is unknown; pass symbols=")
    values = np.asarray(obs)[..., columns]
    largest = int(values.max(where=np.isfinite(values) & _inside(obs, lengths, site), initial=1))
    if largest >= _MOST_SYMBOLS_TO_INFER:
        raise ValueError(
            f"obs holds the symbol {largest}; if there are really so many, pass symbols=, and "
            "if these are measurements, use bs.GaussianHMM"
        )
    return largest + 1
