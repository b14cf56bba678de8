"""The binary symmetric hidden Markov model, which is a random-field Ising chain."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Int8, PRNGKeyArray

from bshmm_jax._arrays import is_traced
from bshmm_jax.chain.factors import Factor
from bshmm_jax.models import couplings
from bshmm_jax.models.base import STACKED, Model, brief
from bshmm_jax.models.checks import parameter, require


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


def flips(
    key: PRNGKeyArray, coupling: Float[Array, "*#sites"], count: int, first_is_fair: bool = False
) -> Bool[Array, " count"]:
    """Independent flips at the probability that belongs to `coupling`, to within 2^-32."""
    threshold = (couplings.flip_probability(jnp.abs(coupling)) * 2.0**32).astype(jnp.uint32)
    if first_is_fair:
        threshold = jnp.where(jnp.arange(count) == 0, jnp.uint32(2**31), threshold)
    return (jax.random.bits(key, (count,), jnp.uint32) < threshold) ^ (coupling < 0)


def symmetric_matrix(same: Float[Array, "*n"], other: Float[Array, "*n"]) -> Float[Array, "*n 2 2"]:
    diagonal = jnp.eye(2, dtype=bool).reshape(*[1] * same.ndim, 2, 2)
    return jnp.where(diagonal, same[..., None, None], other[..., None, None])


def symmetric_evidence(
    obs: Int8[Array, " N"], match: Float[Array, "*#N"], mismatch: Float[Array, "*#N"]
) -> Float[Array, "N 2"]:
    """`match` for the observed state, `mismatch` for the other, and 0 for both at a gap."""
    matches = obs[:, None] == jnp.arange(2, dtype=obs.dtype)[None]
    return jnp.where(
        obs[:, None] < 0, 0, jnp.where(matches, match.reshape(-1, 1), mismatch.reshape(-1, 1))
    )


def _log_probabilities(
    coupling: Float[Array, "*n"],
) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    return jax.nn.log_sigmoid(2 * coupling), jax.nn.log_sigmoid(-2 * coupling)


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

    @property
    def q(self) -> Float[Array, "*bonds"]:
        """The probability that the state flips from one site to the next."""
        return jax.nn.sigmoid(-2 * self.J)

    @property
    def eps(self) -> Float[Array, "*sites"]:
        """The probability that a symbol differs from its state."""
        return jax.nn.sigmoid(-2 * self.h)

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
        return symmetric_matrix(jax.nn.sigmoid(2 * self.J), self.q)

    @property
    def emission(self) -> Float[Array, "*sites 2 2"]:
        """P(symbol | state), with a row for each state; one matrix a site if `eps` varies."""
        return symmetric_matrix(jax.nn.sigmoid(2 * self.h), self.eps)

    @property
    def num_states(self) -> int:
        return 2

    @property
    def num_symbols(self) -> int:
        return 2

    @property
    def fixed_length(self) -> int | None:
        return len(self.J) + 1 if self.J.ndim else None

    def check_unbatched(self) -> None:
        if self.J.ndim > 1 or self.h.shape not in ((), (self.J.size + 1,) * self.J.ndim):
            raise ValueError(STACKED)

    def initial_factor(self) -> Factor:
        return Factor.of_log(jnp.log(self.initial))

    def transition_factor(self) -> Factor:
        return Factor.of_log(symmetric_matrix(*_log_probabilities(self.J)))

    def evidence_factor(self, obs: Int8[Array, " N"]) -> Factor:
        return Factor.of_log(symmetric_evidence(obs, *_log_probabilities(self.h)))

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Int8[Array, " N"]:
        return states.astype(jnp.int8) ^ flips(key, self.h, len(states)).astype(jnp.int8)

    def __repr__(self) -> str:
        if is_traced(self) or not all(isinstance(x, jax.Array) for x in (self.J, self.h)):
            return super().__repr__()
        return f"{type(self).__name__}(q={brief(self.q)}, eps={brief(self.eps)})"
