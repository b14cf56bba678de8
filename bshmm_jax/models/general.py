"""Models with any number of states: a chain and an emission family."""

from collections.abc import Sequence
from typing import Any, Self

from jax.typing import ArrayLike
from jaxtyping import Array, Float

from bshmm_jax._arrays import AnyArray, check_distributions, parameter
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.emissions.classifier import LogLikelihoods
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.models.base import CHAIN, HMM

Numbers = ArrayLike | Sequence[Any]


class EmissionHMM(HMM):
    """A chain whose states emit by any family of `bs.emissions`, or by one of your own.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (..., N - 1, K, K) to vary along the chain. Rows sum to 1.
        emission: the family. `fixed=` and standard errors use the names of its parameters.

    >>> import bshmm_jax as bs
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], bs.emissions.Poisson([1, 8]))
    >>> model.emission
    Poisson(rate=[1, 8])
    """

    emission: Any

    def __init__(self, initial: Numbers, transition: Numbers, emission: Emission) -> None:
        if not isinstance(emission, Emission):
            raise TypeError(
                f"emission must be a family such as bs.emissions.Poisson([1, 8]), not {emission!r}"
            )
        if taken := set(CHAIN) & set(emission.parameters()):
            raise ValueError(f"a family's parameter cannot be called {taken.pop()}")
        self._set(initial, transition, emission)

    @classmethod
    def of_family(cls, family: Any, **chain: Any) -> Self:
        return cls.unchecked(**chain, emission=family)

    def emission_family(self) -> Emission:
        return self.emission

    def parameters_by_name(self) -> dict[str, Array]:
        return {
            "initial": self.initial,
            "transition": self.transition,
            **self.emission.parameters(),
        }

    def with_parameters(self, **parameters: AnyArray) -> Self:
        chain = {name: parameters.pop(name, vars(self)[name]) for name in CHAIN}
        return self.of_family(self.emission.replace(**parameters), **chain)


class CategoricalHMM(HMM):
    """A model whose states emit symbols, on one channel or on several independent ones.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (..., N - 1, K, K) to vary along the chain. Rows sum to 1.
        emission: (K, M) for symbols 0..M-1, or (K, D, M) for D channels.

    >>> import bshmm_jax as bs
    >>> model = bs.CategoricalHMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], [[0.9, 0.1], [0.2, 0.8]])
    >>> bs.viterbi(model, [0, 0, 1, 0, 0]).tolist()
    [0, 0, 1, 0, 0]
    """

    emission: Float[Array, "K *D M"]

    family_class = Categorical

    def __init__(self, initial: Numbers, transition: Numbers, emission: Numbers) -> None:
        table = parameter(emission, "emission")
        if table.ndim not in (2, 3) or table.size == 0:
            raise ValueError(
                f"emission has shape {table.shape}, not (states, symbols) or "
                "(states, channels, symbols)"
            )
        check_distributions(table, "emission")
        self._set(initial, transition, Categorical(table))

    @classmethod
    def of_family(cls, family: Any, **chain: Any) -> Self:
        return cls.unchecked(**chain, emission=family.probabilities)

    def emission_family(self) -> Emission:
        return Categorical.unchecked(probabilities=self.emission)


class GaussianHMM(HMM):
    """A model whose states emit normal values, on one channel or on several independent ones.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (..., N - 1, K, K) to vary along the chain. Rows sum to 1.
        mean: (K,), or (K, D) for D channels.
        std: the standard deviations, shaped like `mean`.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 3], std=[1, 1])
    >>> bs.viterbi(model, [0.2, 1.8, -0.4, 2.9, 3.3]).tolist()
    [0, 0, 0, 1, 1]
    """

    mean: Float[Array, "K *D"]
    std: Float[Array, "K *D"]

    family_class = Gaussian

    def __init__(self, initial: Numbers, transition: Numbers, mean: Numbers, std: Numbers) -> None:
        self._set(initial, transition, Gaussian(mean, std))

    def emission_family(self) -> Emission:
        return Gaussian.unchecked(mean=self.mean, std=self.std)


class LogLikelihoodHMM(HMM):
    """A chain whose evidence comes from elsewhere, such as a neural network.

    Its observations, shaped (..., N, K), are log p(data at site t | state k). A row of NaN is a
    gap. Results are differentiable in them.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (..., N - 1, K, K) to vary along the chain. Rows sum to 1.

    >>> import bshmm_jax as bs
    >>> model = bs.LogLikelihoodHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])
    >>> bs.viterbi(model, [[-1.0, -5.0], [-2.0, -1.5], [-1.0, -4.0]]).tolist()
    [0, 0, 0]
    """

    family_class = LogLikelihoods

    def __init__(self, initial: Numbers, transition: Numbers) -> None:
        self._set(initial, transition, LogLikelihoods.unchecked(like=None))

    def emission_family(self) -> Emission:
        return LogLikelihoods.unchecked(like=self.initial)
