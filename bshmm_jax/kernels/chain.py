"""All that a kernel sees of a model and its data, and the results that back ends share.

Data have any batch axes, and so may the transitions. Many models at once are a `jax.vmap`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bshmm_jax._arrays import AnyArray


@jax.jit
def _log(p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    positive = jnp.where(p == 0, 1, p)
    # About a constant, so that a second derivative does not square a tiny probability.
    size = jax.lax.stop_gradient(positive)
    return jnp.where(p == 0, -jnp.inf, jnp.log(size) + jnp.log1p((positive - size) / size))


class Weights(NamedTuple):
    """Non-negative weights, as logarithms.

    Attributes:
        probability: the weights themselves, if the derivative at a weight of zero is wanted, which
            a logarithm loses. Only derivatives read it, and only there.
    """

    log: Float[AnyArray, "..."]
    probability: Float[AnyArray, "..."] | None = None

    @classmethod
    def of(cls, probability: Float[AnyArray, "..."]) -> Self:
        return cls(_log(probability), probability)


class Symbols(NamedTuple):
    """Evidence that a kernel looks up in a (K, M) table. `obs` is int8 or int32; MISSING, a gap."""

    table: Weights
    obs: Int[AnyArray, "*batch N"]


class Normal(NamedTuple):
    """Evidence from independent normal channels. `obs` is (*batch, N, *D), and NaN a gap."""

    mean: Float[AnyArray, "K *D"]
    std: Float[AnyArray, "K *D"]
    obs: Float[AnyArray, "..."]


Evidence = Symbols | Normal | Weights
"""p(obs[t] | state). Any other kind than symbols or normals is (*batch, N, K) weights."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """A batch of sequences under one model. Weights need not sum to 1.

    A sequence is *bad* if a parameter is NaN, if its length is not in 1..N, if a site within its
    length has a symbol or label out of range, an infinite measurement or evidence of NaN or +inf,
    or if no path has a positive weight. What lies past a length is never read.

    Attributes:
        initial: (K,)
        transition: (K, K), or (N - 1, K, K), or each sequence's own (*batch, N - 1, K, K).
        labels: in `index_dtype(K)`, and MISSING where the state is unknown.
        whole: marks the binary symmetric model in whole-number scores, whose ties are exact. Its
            initial logarithms are 0. Its transition and its table of `Symbols` are symmetric
            (2, 2), with logarithms of 0 and of -c, where c may be 0 or inf. A mismatch has c = 4
            unless it is 0 or inf, and either the diagonal or the rest may be the dearer.
    """

    initial: Weights
    transition: Weights
    evidence: Evidence
    labels: Int[AnyArray, "*batch N"] | None = None
    lengths: Int[AnyArray, "*batch"] | None = None
    whole: bool = field(default=False, metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.initial.log.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.initial.log.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """(*batch, N)"""
        match self.evidence:
            case Symbols(_, obs):
                return obs.shape
            case Normal(mean, _, obs):
                return obs.shape[: obs.ndim - mean.ndim + 1]
            case _:
                return self.evidence.log.shape[:-1]

    @property
    def tolerance(self) -> float:
        return 0 if self.whole else tie_tolerance(self.dtype)

    @property
    def batch_axes(self) -> Any:
        """The `in_axes` with which `jax.vmap` takes one batch axis off."""
        own = self.transition.log.ndim > 3
        shared: Any = None
        axis: Any = 0
        match self.evidence:
            case Symbols():
                evidence: Evidence = Symbols(shared, axis)
            case Normal():
                evidence = Normal(shared, shared, axis)
            case _:
                evidence = axis
        return Chain(shared, axis if own else shared, evidence, axis, axis, self.whole)

    @property
    def shapes_for_each_sequence(self) -> list[tuple[int, ...]]:
        """Those of the initial weights, the transition and dense evidence, with batch axes."""
        batch, states = self.shape[:-1], self.num_states
        return [(*batch, states), (*batch, *self.transition.log.shape[-3:]), (*self.shape, states)]

    @property
    def weights(self) -> tuple[Weights, ...]:
        """The initial weights, transition, and evidence or its table, unless it is normal."""
        evidence = self.evidence.table if isinstance(self.evidence, Symbols) else self.evidence
        return self.initial, self.transition, *([] if isinstance(evidence, Normal) else [evidence])

    @property
    def has_probabilities(self) -> bool:
        return any(weights.probability is not None for weights in self.weights)

    def check_shapes(self) -> None:
        (*batch, sites), states, rank = self.shape, self.num_states, self.transition.log.ndim
        bonds = () if rank == 2 else (sites - 1,) if rank == 3 else (*batch, sites - 1)
        wanted: dict[str, tuple] = {
            "initial": (self.initial.log, (states,)),
            "transition": (self.transition.log, (*bonds, states, states)),
            "labels": (self.labels, self.shape),
            "lengths": (self.lengths, tuple(batch)),
        }
        match self.evidence:
            case Symbols(table, _):
                wanted["table"] = table.log, (states, table.log.shape[-1])
            case Normal(mean, std, obs):
                shape = states, *obs.shape[len(self.shape) :]
                wanted |= {"mean": (mean, shape), "std": (std, shape)}
            case Weights(log, _):
                wanted["evidence"] = log, (*self.shape, states)
        for name, (array, shape) in wanted.items():
            if array is not None and array.shape != shape:
                raise ValueError(f"the chain's {name} has shape {array.shape}, not {shape}")

    def in_logarithms(self) -> "Chain":
        """The chain without derivatives at weights of zero, which makes the others cheaper."""
        return jax.tree.map(
            lambda x: Weights(x.log) if isinstance(x, Weights) else x,
            self,
            is_leaf=lambda x: isinstance(x, Weights),
        )


def tie_tolerance(dtype: np.dtype) -> float:
    """Scores within this times (1 + their size) are tied."""
    return 64 * float(jnp.finfo(dtype).eps)


class Posterior(NamedTuple):
    """The probability of each state at each site, and the log-probability of each sequence."""

    marginals: Float[Array, "*batch N K"]
    log_likelihood: Float[Array, "*batch"]


class Counts(NamedTuple):
    """How often the posterior expects each sequence to use each weight of a chain.

    Attributes:
        transition: (*batch, K, K), or (*batch, N - 1, K, K) if it varies along the chain.
        evidence: for `Symbols`, (*batch, K, M); otherwise the marginals, (*batch, N, K).
    """

    log_likelihood: Float[Array, "*batch"]
    initial: Float[Array, "*batch K"]
    transition: Float[Array, "..."]
    evidence: Float[Array, "..."]


class Changes(NamedTuple):
    """Each sequence's change in each weight: in its logarithm, or in itself where it is zero."""

    initial: Float[AnyArray, "*batch K"]
    transition: Float[AnyArray, "..."]
    evidence: Float[AnyArray, "*batch N K"]


class Forward(NamedTuple):
    """Each site's normalised forward message, and what the site adds to the total; in logs."""

    messages: Float[AnyArray, "*batch N K"]
    terms: Float[AnyArray, "*batch N"]


class Gains(NamedTuple):
    """What a label at each site is worth to the MAP decoder.

    Attributes:
        gain: the overlap that it is expected to add at the other sites.
        wrong: the chance that the path is wrong at the site itself.
        link: as from `links`.
    """

    gain: Float[Array, "*batch N"]
    wrong: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"]
