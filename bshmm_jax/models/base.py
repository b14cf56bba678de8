"""What every model is: a frozen pytree with a chain of states and evidence about them."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, check_distributions, parameter
from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions.base import Emission
from bshmm_jax.kernels.chain import Chain, Weights

STACKED = "the model is a stack of models; use jax.vmap over it, or wrap it in bs.Committee"
CHAIN = ("initial", "transition")


class Model(Frozen, ABC):
    """A hidden Markov model, as inference sees it."""

    # The family that every model of the class has, if there is one.
    family_class: ClassVar[type[Emission] | None] = None

    @property
    @abstractmethod
    def num_states(self) -> int:
        """K."""

    @property
    @abstractmethod
    def fixed_length(self) -> int | None:
        """The length of the chain, if parameters vary along it."""

    @property
    def fixed_batch(self) -> tuple[int, ...]:
        """The shape of the batch, if each sequence has transitions of its own."""
        return ()

    @property
    def site_shape(self) -> tuple[int, ...]:
        """The shape of the observation at one site."""
        return ()

    @property
    def num_symbols(self) -> int | None:
        """The size of the alphabet, or None for real-valued observations."""
        return None

    @property
    def dtype(self) -> np.dtype:
        return jax.tree.leaves(self)[0].dtype

    @abstractmethod
    def check_unbatched(self) -> None:
        """Raises ValueError if the parameters have a batch axis."""

    @abstractmethod
    def weigh_chain(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        """The weights that the model puts on a batch of encoded sequences."""

    def weigh_paths(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        """A chain with the same MAP paths, whose ties are as exact as they can be made."""
        return self.weigh_chain(obs, labels, lengths).in_logarithms()

    @abstractmethod
    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        """Draws an observation for each of the states."""

    @abstractmethod
    def with_order(self, order: Int[AnyArray, " K"]) -> Self:
        """The model whose state k is the old state `order[k]`."""

    def parameters_by_name(self) -> dict[str, Array]:
        """What can be learned, by name."""
        return {name: vars(self)[name] for name in self.fields}

    def with_parameters(self, **parameters: AnyArray) -> Self:
        """The model with other values for some `parameters`, unchecked."""
        return self.unchecked(**{**vars(self), **parameters})

    def origin_of_readings(self) -> np.ndarray:
        """What to subtract from readings, in float64, before they are cast."""
        return np.zeros(())

    def with_offset(self, offset: np.ndarray) -> Self:
        """The model of readings that are greater by `offset`."""
        return self


def checked_chain(initial: Any, transition: Any) -> dict[str, AnyArray]:
    initial, transition = parameter(initial, "initial"), parameter(transition, "transition")
    if initial.ndim != 1 or initial.size == 0:
        raise ValueError(
            f"initial has shape {initial.shape}, not (states,); for many models, use jax.vmap"
        )
    states = len(initial)
    if transition.shape[-2:] != (states, states):
        raise ValueError(
            f"transition has shape {transition.shape}; {states} states need "
            f"({states}, {states}), or (..., sites - 1, {states}, {states})"
        )
    check_distributions(initial, "initial")
    check_distributions(transition, "transition")
    return {"initial": initial, "transition": transition}


class HMM(Model):
    """A chain of any number of states and an emission family: what every general model is.

    It is for `isinstance`. For a model of your own, give `EmissionHMM` a family of your own.

    >>> import bshmm_jax as bs
    >>> isinstance(bs.light_switch(), bs.HMM)
    True
    """

    initial: Float[Array, " K"]
    transition: Float[Array, "*bonds K K"]

    def __init__(self, *values: Any, **named: Any) -> None:
        raise TypeError(
            "bs.HMM is not for subclassing: put the parameters and log_density in a subclass of "
            "bs.emissions.Emission, and pass that to bs.EmissionHMM(initial, transition, family)"
        )

    def _set(self, initial: Any, transition: Any, family: Emission) -> None:
        chain = checked_chain(initial, transition)
        if family.num_states not in (None, len(chain["initial"])):
            shapes = " and ".join(str(x.shape) for x in family.parameters().values())
            raise ValueError(
                f"the emission has shape {shapes}, with {family.num_states} states; "
                f"{len(chain['initial'])} states need as many on the first axis"
            )
        chain = {name: jnp.asarray(x, float) for name, x in chain.items()}
        vars(self).update(vars(self.of_family(family, **chain)))

    @classmethod
    def of_family(cls, family: Any, **chain: Any) -> Self:
        """An unchecked model of this class."""
        return cls.unchecked(**chain, **family.parameters())

    def emission_family(self) -> Emission:
        """All of the model but its chain."""
        raise NotImplementedError

    def with_emission_family(self, family: Any) -> Self:
        return self.of_family(family, initial=self.initial, transition=self.transition)

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def fixed_length(self) -> int | None:
        return self.transition.shape[-3] + 1 if self.transition.ndim > 2 else None

    @property
    def fixed_batch(self) -> tuple[int, ...]:
        return self.transition.shape[:-3]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.emission_family().site_shape

    @property
    def num_symbols(self) -> int | None:
        return self.emission_family().num_symbols

    def log_density(self, obs: Shaped[Array, "N ..."]) -> Float[Array, "N K"]:
        """log p(obs[t] | state k) at each site t."""
        return self.emission_family().log_density(obs)

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        return self.emission_family().draw(key, states.astype(jnp.int32))

    def origin_of_readings(self) -> np.ndarray:
        return self.emission_family().origin()

    def with_offset(self, offset: np.ndarray) -> Self:
        return self.with_emission_family(self.emission_family().shifted(offset))

    def check_unbatched(self) -> None:
        if self.initial.ndim != 1:
            raise ValueError(STACKED)

    def weigh_chain(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        evidence = self.emission_family().evidence(obs)
        if isinstance(evidence, Weights) and evidence.log.shape[-1] != self.num_states:
            raise ValueError(
                f"log_density gave shape {evidence.log.shape[-2:]}, not (sites, states) with the "
                f"{self.num_states} states of this {type(self).__name__}"
            )
        return Chain(
            Weights.of(self.initial), Weights.of(self.transition), evidence, labels, lengths
        )

    def with_order(self, order: Int[AnyArray, " K"]) -> Self:
        model = self.with_emission_family(self.emission_family().renamed(order))
        return model.with_parameters(
            initial=self.initial[order], transition=self.transition[..., order, :][..., order]
        )
