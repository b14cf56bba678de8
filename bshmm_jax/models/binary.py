"""The binary symmetric hidden Markov model, which is a random-field Ising chain."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray, UInt32

from bshmm_jax._arrays import AnyArray, is_code, is_traced, parameter, require
from bshmm_jax._pytrees import brief
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.kernels.chain import Chain, Symbols, Weights
from bshmm_jax.models import couplings
from bshmm_jax.models.base import STACKED, Model

# What a mismatch costs in whole-number scores.
_MISMATCH = 4


def _coupling(value: ArrayLike, name: str) -> Float[Array, "..."]:
    p = parameter(value, name)
    require(p, name, lambda p: (p >= 0) & (p <= 1), "a probability lies between 0 and 1")
    if is_traced(p):
        return couplings.coupling(p)
    # In float64, so that a probability too small for float32 keeps its logarithm.
    with np.errstate(divide="ignore"):
        return jnp.asarray((np.log1p(-p) - np.log(p)) / 2, dtype=float)


def _require_scalars(**values: Any) -> None:
    for name, value in values.items():
        if value.ndim:
            raise ValueError(
                f"{name} has shape {value.shape}, not one number; use jax.vmap for many models, "
                "or BinarySymmetricHMM.per_site for values that vary along the chain"
            )


def flip_threshold(coupling: Float[Array, "*n"]) -> UInt32[Array, "*n"]:
    """A random word below this is the rarer outcome, to within 2^-32."""
    return (couplings.flip_probability(jnp.abs(coupling)) * 2.0**32).astype(jnp.uint32)


def _symmetric(same: Float[Array, "*n"], other: Float[Array, "*n"]) -> Float[Array, "*n 2 2"]:
    diagonal = np.eye(2, dtype=bool).reshape(*[1] * same.ndim, 2, 2)
    return jnp.where(diagonal, same[..., None, None], other[..., None, None])


def _table(coupling: Float[Array, "*n"]) -> Float[Array, "*n 2 2"]:
    return _symmetric(couplings.flip_probability(-coupling), couplings.flip_probability(coupling))


@jax.jit
def _weights(J: Array, h: Array) -> tuple[Weights, Weights, Weights]:
    def of(coupling: Array) -> Weights:
        logs = _symmetric(couplings.log_flip(-coupling), couplings.log_flip(coupling))
        return Weights(logs, _table(coupling))

    return Weights(jnp.full(2, -np.log(2), J.dtype)), of(J), of(h)


@jax.jit
def _whole_scores(J: Array, h: Array) -> tuple[Weights, Weights, Weights]:
    """Scores with the model's MAP paths that add without rounding, for any signs and sizes."""

    def of(coupling: Array, cost: Any) -> Weights:
        loss = -jnp.where(jnp.isfinite(coupling), cost, jnp.abs(coupling))
        return Weights(
            _symmetric(jnp.where(coupling >= 0, 0, loss), jnp.where(coupling <= 0, 0, loss))
        )

    return Weights(jnp.zeros(2, J.dtype)), of(J, couplings.flip_cost(J, h)), of(h, _MISMATCH)


@jax.jit
def _site_by_site(tables: Weights, obs: Int8[Array, "*batch N"]) -> Weights:
    def column(table: Any, gap: float) -> Float[Array, "*batch N 2"]:
        table, seen = jnp.broadcast_to(table, (*obs.shape, 2, 2)), obs[..., None]
        return jnp.where(seen < 0, gap, jnp.where(seen == 1, table[..., 1], table[..., 0]))

    log = jnp.where(is_code(obs, 2)[..., None], column(tables.log, 0), jnp.nan)
    return Weights(log, column(tables.probability, 1))


class BinarySymmetricHMM(Model):
    """Two equally likely states that flip with probability `q`, seen wrongly with chance `eps`.

    The leaves are the couplings J = ½ ln((1 - q) / q) and h = ½ ln((1 - eps) / eps), so an
    optimiser needs no constraints (Allahverdyan & Galstyan, eq 10).

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
    >>> model
    BinarySymmetricHMM(q=0.05, eps=0.1)
    >>> int(model.regime)
    3
    """

    J: Float[Array, "*bonds"]
    h: Float[Array, "*sites"]

    family_class = Categorical

    def __init__(self, q: ArrayLike, eps: ArrayLike) -> None:
        J, h = _coupling(q, "q"), _coupling(eps, "eps")
        _require_scalars(q=J, eps=h)
        vars(self).update(J=J, h=h)

    @classmethod
    def from_ising(cls, J: ArrayLike, h: ArrayLike) -> Self:
        """The model with spin coupling `J` and field strength `h`."""
        values = {"J": parameter(J, "J"), "h": parameter(h, "h")}
        _require_scalars(**values)
        for name, value in values.items():
            require(value, name, lambda x: ~np.isnan(x), "a coupling is a number")
        return cls.unchecked(**{name: jnp.asarray(x).astype(float) for name, x in values.items()})

    @classmethod
    def per_site(cls, q: ArrayLike, eps: ArrayLike) -> Self:
        """A chain of N sites with `q` (N - 1,) for each bond, and `eps` one number or (N,)."""
        J, h = _coupling(q, "q"), _coupling(eps, "eps")
        if J.ndim != 1 or h.shape not in ((), (J.size + 1,)):
            raise ValueError(
                f"q has shape {J.shape} and eps {h.shape}; N sites need q of shape (N - 1,), "
                "and eps one number or of shape (N,)"
            )
        return cls.unchecked(J=J, h=h)

    @classmethod
    def of_family(cls, family: Categorical, initial: Array, transition: Array) -> Self:
        """The unchecked model that flips and errs as often as these tables do on average."""
        tables = transition, family.probabilities
        J, h = (jnp.log(jnp.trace(p) / jnp.trace(p[::-1])) / 2 for p in tables)
        return cls.unchecked(J=J, h=h)

    @property
    def q(self) -> Float[Array, "*bonds"]:
        """The probability that the state flips from one site to the next."""
        return couplings.flip_probability(self.J)

    @property
    def eps(self) -> Float[Array, "*sites"]:
        """The probability that a symbol differs from its state."""
        return couplings.flip_probability(self.h)

    @property
    def regime(self) -> Int[Array, ""]:
        """The m with m - 1 < 2J/h <= m. The MAP paths are the same throughout a regime."""
        if self.J.shape != self.h.shape:
            raise ValueError("a model whose parameters vary along the chain has no single regime")
        return couplings.regime(self.J, self.h)

    @property
    def initial(self) -> Float[Array, " 2"]:
        """The distribution of the first state, which is uniform."""
        return jnp.full(2, 0.5, self.dtype)

    @property
    def transition(self) -> Float[Array, "*bonds 2 2"]:
        """The transition matrix, or one for each bond."""
        return _table(self.J)

    @property
    def emission(self) -> Float[Array, "*sites 2 2"]:
        """P(symbol | state), with a row for each state; one matrix a site if `eps` varies."""
        return _table(self.h)

    @property
    def num_states(self) -> int:
        return 2

    @property
    def num_symbols(self) -> int:
        return 2

    @property
    def fixed_length(self) -> int | None:
        return self.J.shape[0] + 1 if self.J.ndim else None

    def check_unbatched(self) -> None:
        if self.J.ndim > 1 or self.h.shape not in ((), (self.J.size + 1,) * self.J.ndim):
            raise ValueError(STACKED)

    def weigh_chain(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        initial, transition, table = _weights(self.J, self.h)
        evidence = _site_by_site(table, obs) if self.h.ndim else Symbols(table, obs)
        return Chain(initial, transition, evidence, labels, lengths)

    def weigh_paths(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        if self.J.ndim:
            return super().weigh_paths(obs, labels, lengths)
        initial, transition, table = _whole_scores(self.J, self.h)
        return Chain(initial, transition, Symbols(table, obs), labels, lengths, whole=True)

    def emission_family(self) -> Categorical:
        """The law of a symbol, if it is the same at every site."""
        if self.h.ndim:
            raise ValueError("this needs one eps for the whole chain, and the model has one a site")
        return Categorical.unchecked(probabilities=self.emission)

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Int8[Array, " N"]:
        rare = jax.random.bits(key, states.shape, jnp.uint32) < flip_threshold(self.h)
        return states.astype(jnp.int8) ^ (rare ^ (self.h < 0)).astype(jnp.int8)

    def with_order(self, order: Int[AnyArray, " 2"]) -> Self:
        return self.with_parameters(h=jnp.where(order[0] == 0, self.h, -self.h))

    def __repr__(self) -> str:
        if is_traced(self) or not all(isinstance(x, jax.Array) for x in (self.J, self.h)):
            return super().__repr__()
        return f"{type(self).__name__}(q={brief(self.q)}, eps={brief(self.eps)})"
