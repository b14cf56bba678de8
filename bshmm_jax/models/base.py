"""What every model is: a frozen pytree with a chain of states and evidence about them."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax.chain.factors import Factor
from bshmm_jax.models.checks import check_chain, parameter

STACKED = "the model is a stack of models; use jax.vmap over it, or wrap it in bs.Committee"


class Frozen:
    """Makes a subclass an immutable pytree whose children are its annotated attributes.

    Unflattening skips `__init__`, since JAX fills pytrees with tangents, shapes and other things
    that are no valid parameters.
    """

    fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = [
            name
            for name, kind in inspect.get_annotations(cls).items()
            if "ClassVar" not in str(kind)
        ]
        cls.fields = tuple(dict.fromkeys((*cls.fields, *own)))
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: ([(jax.tree_util.GetAttrKey(f), vars(self)[f]) for f in cls.fields], None),
            lambda _, children: cls.unchecked(**dict(zip(cls.fields, children, strict=True))),
        )

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """An instance with exactly these fields, neither validated nor cast."""
        instance = object.__new__(cls)
        vars(instance).update(fields)
        return instance

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot set {name}: build a new model instead")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={brief(vars(self)[name])}" for name in self.fields)
        return f"{type(self).__name__}({fields})"


def brief(value: Any) -> str:
    """A small concrete array's values, and the type and shape of any other array."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array | np.ndarray):
        return repr(value)
    if value.size > 16:
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    if value.ndim == 0:
        return f"{value.item():.4g}"
    return f"[{', '.join(brief(np.asarray(row)) for row in np.asarray(value))}]"


class Model(Frozen, ABC):
    """A hidden Markov model, as inference sees it. The methods take one sequence."""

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
    def initial_factor(self) -> Factor:
        """(K,)"""

    @abstractmethod
    def transition_factor(self) -> Factor:
        """(K, K), or (N - 1, K, K)"""

    @abstractmethod
    def evidence_factor(self, obs: Shaped[Array, "N ..."]) -> Factor:
        """(N, K): the likelihood of each state at each site, and 1 at a gap."""

    @abstractmethod
    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        """Draws an observation for each of the states."""

    # Real-valued observations only: the alphabet says which symbols are valid.
    obs_rule: ClassVar[str] = "observations are finite, and a gap is NaN in every channel"

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        """Which observed values keep to `obs_rule`."""
        return jnp.isfinite(obs) | self.gaps(obs)

    def gaps(self, obs: Float[Array, "..."]) -> Bool[Array, "..."]:
        """Which sites are NaN in every channel; the channel axes are kept, at size 1."""
        return jnp.isnan(obs).all(tuple(range(-len(self.site_shape), 0)), keepdims=True)


class HMM(Model):
    """The base class of an emission family.

    A subclass annotates its parameters, which follow `initial` and `transition` in the
    constructor, and defines `log_density`. With `emit` it can be sampled too. Observations are
    floats, one a site unless `site_shape` is overridden, and NaN is a gap.

    >>> import jax, bshmm_jax as bs
    >>> class PoissonHMM(bs.HMM):
    ...     rate: jax.Array
    ...     def log_density(self, obs):
    ...         return jax.scipy.stats.poisson.logpmf(obs[:, None], self.rate[None, :])
    >>> model = PoissonHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], rate=[1.0, 8.0])
    >>> bs.viterbi(model, [0, 2, None, 1, 9, 7]).tolist()
    [0, 0, 0, 0, 1, 1]
    """

    initial: Float[Array, " K"]
    transition: Float[Array, "*bonds K K"]

    def __init__(self, *values: Any, **named: Any) -> None:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in self.fields])
        given = signature.bind(*values, **named).arguments
        arrays = {name: parameter(value, name) for name, value in given.items()}
        check_chain(arrays["initial"], arrays["transition"])
        self.check(**arrays)
        vars(self).update({name: jnp.asarray(x).astype(float) for name, x in arrays.items()})

    def check(self, **parameters: Any) -> None:
        """Raises ValueError for bad emission parameters, before they are cast."""

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def fixed_length(self) -> int | None:
        return len(self.transition) + 1 if self.transition.ndim == 3 else None

    def log_density(self, obs: Float[Array, "N ..."]) -> Float[Array, "N K"]:
        """log p(obs[t] | state k) at each site t. Gaps arrive as 1, and their rows are ignored."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density(obs)")

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        """Draws an observation for each of the states."""
        raise ValueError(
            f"{type(self).__name__} cannot be sampled: it defines no emit(key, states)"
        )

    def check_unbatched(self) -> None:
        if self.initial.ndim != 1:
            raise ValueError(STACKED)

    def initial_factor(self) -> Factor:
        return Factor.of_probability(self.initial)

    def transition_factor(self) -> Factor:
        return Factor.of_probability(self.transition)

    def evidence_factor(self, obs: Shaped[Array, "N ..."]) -> Factor:
        gaps = self.gaps(obs)
        log_density = self.log_density(jnp.where(gaps, 1, obs))
        if log_density.shape != (len(obs), self.num_states):
            raise ValueError(
                f"{type(self).__name__}.log_density gave shape {log_density.shape}, "
                f"not (sites, states) = {(len(obs), self.num_states)}"
            )
        return Factor.of_log(jnp.where(gaps.reshape(-1, 1), 0, log_density))
