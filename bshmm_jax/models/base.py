"""What every model is: a frozen pytree with a chain of states and evidence about them."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, check_distributions, parameter
from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions.base import Emission
from bshmm_jax.kernels.chain import Chain, Weights

STACKED = "the model is a stack of models; use jax.vmap over it, or wrap it in bs.Committee"
CHAIN = ("initial", "transition")


class Model(Frozen, ABC):
    """A hidden Markov model, as inference sees it.

    Its methods have long names, so that they leave the short ones to a subclass's parameters.
    """

    @property
    @abstractmethod
    def num_states(self) -> int:
        """K."""

    @property
    @abstractmethod
    def fixed_length(self) -> int | None:
        """The length of the chain, if parameters vary along it."""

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
    def with_order(self, order: Int[Array, " K"]) -> Self:
        """The model whose state k is the old state `order[k]`."""

    def parameters_by_name(self) -> dict[str, Array]:
        """What can be learned, by name."""
        return {name: vars(self)[name] for name in self.fields}

    def with_parameters(self, **parameters: Array) -> Self:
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
    if transition.ndim not in (2, 3) or transition.shape[-2:] != (states, states):
        raise ValueError(
            f"transition has shape {transition.shape}; {states} states need "
            f"({states}, {states}), or (sites - 1, {states}, {states})"
        )
    check_distributions(initial, "initial")
    check_distributions(transition, "transition")
    return {"initial": initial, "transition": transition}


class HMM(Model):
    """The base class of models with any number of states.

    A subclass annotates its parameters, which follow `initial` and `transition` in the
    constructor, and defines `log_density`. With `emit` it can be sampled too. Observations are
    floats, one a site unless `site_shape` is overridden, and NaN is a gap. A subclass of
    `emissions.Emission` is no longer to write, and can be fitted in more ways.

    >>> import jax, bshmm_jax as bs
    >>> class PoissonHMM(bs.HMM):
    ...     rate: jax.Array
    ...
    ...     def log_density(self, obs):
    ...         return jax.scipy.stats.poisson.logpmf(obs[:, None], self.rate[None, :])
    >>> model = PoissonHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], rate=[1.0, 8.0])
    >>> bs.viterbi(model, [0, 2, None, 1, 9, 7]).tolist()
    [0, 0, 0, 0, 1, 1]
    """

    initial: Float[Array, " K"]
    transition: Float[Array, "*bonds K K"]

    obs_rule: ClassVar[str] = Emission.obs_rule

    def __init__(self, *values: Any, **named: Any) -> None:
        arrays = {name: parameter(x, name) for name, x in self._bound(*values, **named).items()}
        checked_chain(arrays["initial"], arrays["transition"])
        self.check(**arrays)
        vars(self).update({name: jnp.asarray(x).astype(float) for name, x in arrays.items()})

    def check(self, **parameters: Any) -> None:
        """Raises ValueError for bad emission parameters, before they are cast."""

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def fixed_length(self) -> int | None:
        return self.transition.shape[0] + 1 if self.transition.ndim == 3 else None

    def log_density(self, obs: Float[Array, "N ..."]) -> Float[Array, "N K"]:
        """log p(obs[t] | state k) at each site t. Gaps arrive as 1, and their rows are ignored."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density(obs)")

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        """Draws an observation for each of the states."""
        raise ValueError(
            f"{type(self).__name__} cannot be sampled: it defines no emit(key, states)"
        )

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        """Which observed values keep to `obs_rule`."""
        return jnp.isfinite(obs) | self.gaps(obs)

    def gaps(self, obs: Float[Array, "..."]) -> Bool[Array, "..."]:
        """Which sites are NaN in every channel; the channel axes are kept, at size 1."""
        return jnp.isnan(obs).all(tuple(range(-len(self.site_shape), 0)), keepdims=True)

    def emission_family(self) -> Emission:
        """All of the model but its chain."""
        return Subclassed.unchecked(model=self)

    def with_emission_family(self, family: Any) -> Self:
        return self.with_parameters(**family.parameters())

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

    def with_order(self, order: Int[Array, " K"]) -> Self:
        model = self.with_emission_family(self.emission_family().renamed(order))
        return model.with_parameters(
            initial=self.initial[order], transition=self.transition[..., order, :][..., order]
        )


class Subclassed(Emission):
    """The emissions of a user's subclass of `HMM`."""

    model: HMM

    site_shape = property(lambda self: self.model.site_shape)
    obs_rule = property(lambda self: self.model.obs_rule)  # type: ignore[assignment]

    def log_density(self, obs: Float[Array, "N ..."]) -> Float[Array, "N K"]:
        return self.model.log_density(obs)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return self.model.accepts(obs)

    def parameters(self) -> dict[str, Array]:
        return {name: vars(self.model)[name] for name in self.model.fields if name not in CHAIN}

    def replace(self, **parameters: Array) -> Self:
        return self.unchecked(model=self.model.unchecked(**{**vars(self.model), **parameters}))
