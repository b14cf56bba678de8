"""Models with any number of states."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import index_dtype
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.states import draw
from bshmm_jax.models.base import HMM
from bshmm_jax.models.checks import check_distributions, require

Numbers = ArrayLike | Sequence[Any]

_SELECT_LIMIT = 8
_GATHER_CHUNK = 4096


def look_up(table: Float[Array, "M K"], symbols: Int[Array, " N"]) -> Float[Array, "N K"]:
    """The row of each symbol; any symbol outside 0..M-2 gets the last row.

    The gradient of a plain gather is one running sum, which float32 gets wrong by percents over
    10^7 sites. Selections, and gathers from a copy of the table for each chunk, sum in a tree.
    """
    last = len(table) - 1
    if last <= _SELECT_LIMIT:
        rows = table[None, last]
        for symbol in range(last):
            rows = jnp.where(symbols[:, None] == symbol, table[None, symbol], rows)
        return rows
    index = jnp.where(symbols < 0, last, symbols.astype(jnp.int32))
    size = min(len(index), max(_GATHER_CHUNK, last))
    chunks = jnp.pad(index, (0, -len(index) % size)).reshape(-1, size, 1)
    copies = jnp.broadcast_to(table, (len(chunks), *table.shape))
    rows = jnp.take_along_axis(copies, chunks, axis=1, mode="clip")
    return rows.reshape(-1, table.shape[1])[: len(index)]


class CategoricalHMM(HMM):
    """A model whose states emit symbols, on one channel or on several independent ones.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (N - 1, K, K) to vary along the chain. Rows sum to 1.
        emission: (K, M) for symbols 0..M-1, or (K, D, M) for D channels.

    >>> import bshmm_jax as bs
    >>> model = bs.CategoricalHMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], [[0.9, 0.1], [0.2, 0.8]])
    >>> bs.viterbi(model, [0, 0, 1, 0, 0]).tolist()
    [0, 0, 1, 0, 0]
    """

    emission: Float[Array, "K *D M"]

    def __init__(self, initial: Numbers, transition: Numbers, emission: Numbers) -> None:
        super().__init__(initial, transition, emission)

    def check(self, **parameters: Any) -> None:
        emission, states = parameters["emission"], len(parameters["initial"])
        if emission.ndim not in (2, 3) or len(emission) != states or emission.size == 0:
            raise ValueError(
                f"emission has shape {emission.shape}; {states} states need "
                f"({states}, symbols) or ({states}, channels, symbols)"
            )
        check_distributions(emission, "emission")

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.emission.shape[1:-1]

    @property
    def num_symbols(self) -> int:
        return self.emission.shape[-1]

    def evidence_factor(self, obs: Int[Array, "N *D"]) -> Factor:
        with_gap = jnp.concatenate([self.emission, jnp.ones_like(self.emission[..., :1])], -1)
        table = Factor.of_probability(with_gap.T)
        if not self.site_shape:
            return Factor(*(look_up(field, obs) for field in table))
        return Factor(*(jax.vmap(look_up, 1)(field, obs) for field in table)).product(0)

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Int[Array, "N *D"]:
        bits = jax.random.bits(key, (len(states), *self.site_shape, 1), jnp.uint32)
        return draw(self.emission[states], bits, -1)[..., 0].astype(index_dtype(self.num_symbols))


class GaussianHMM(HMM):
    """A model whose states emit normal values, on one channel or on several independent ones.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (N - 1, K, K) to vary along the chain. Rows sum to 1.
        mean: (K,), or (K, D) for D channels.
        std: the standard deviations, shaped like `mean`.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 3], std=[1, 1])
    >>> bs.viterbi(model, [0.2, 1.8, -0.4, 2.9, 3.3]).tolist()
    [0, 0, 0, 1, 1]
    """

    mean: Float[Array, "K *D"]
    std: Float[Array, "K *D"]

    obs_rule: ClassVar[str] = "observations are finite in the model's float type; NaN marks a gap"

    def __init__(self, initial: Numbers, transition: Numbers, mean: Numbers, std: Numbers) -> None:
        super().__init__(initial, transition, mean, std)

    def check(self, **parameters: Any) -> None:
        mean, std, states = parameters["mean"], parameters["std"], len(parameters["initial"])
        if (
            mean.ndim not in (1, 2)
            or len(mean) != states
            or std.shape != mean.shape
            or not mean.size
        ):
            raise ValueError(
                f"mean has shape {mean.shape} and std {std.shape}; {states} states need both "
                f"to be ({states},) or both ({states}, channels)"
            )
        limits = np.finfo(jnp.result_type(float))
        require(mean, "mean", lambda x: np.abs(x) <= limits.max, "a mean is finite")
        require(
            std,
            "std",
            lambda x: (x >= limits.tiny) & (x <= limits.max),
            "it must be positive and finite",
        )

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.mean.shape[1:]

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return ~jnp.isinf(obs)

    def evidence_factor(self, obs: Float[Array, "N *D"]) -> Factor:
        gaps = jnp.isnan(obs)[:, None]
        # The gaps are filled first, so that their NaN cannot reach a gradient.
        z = jnp.where(gaps, 0, obs[:, None] - self.mean[None]) / self.std[None]
        log_density = jnp.where(
            gaps, 0, -(z**2 + np.log(2 * np.pi).item()) / 2 - jnp.log(self.std)[None]
        )
        return Factor.of_log(log_density.sum(-1) if self.site_shape else log_density)

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Float[Array, "N *D"]:
        noise = jax.random.normal(key, (len(states), *self.site_shape), self.dtype)
        return self.mean[states] + self.std[states] * noise


class LogLikelihoodHMM(HMM):
    """A chain whose evidence comes from elsewhere, such as a neural network.

    Its observations, shaped (..., N, K), are log p(data at site t | state k). A row of NaN is a
    gap. Results are differentiable in them.

    Args:
        initial: (K,), the distribution of the first state.
        transition: (K, K), or (N - 1, K, K) to vary along the chain. Rows sum to 1.

    >>> import bshmm_jax as bs
    >>> model = bs.LogLikelihoodHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])
    >>> bs.viterbi(model, [[-1.0, -5.0], [-2.0, -1.5], [-1.0, -4.0]]).tolist()
    [0, 0, 0]
    """

    obs_rule: ClassVar[str] = (
        "log-likelihoods are finite or -inf, and a gap is a whole row of NaN, not part of one"
    )

    def __init__(self, initial: Numbers, transition: Numbers) -> None:
        super().__init__(initial, transition)

    @property
    def site_shape(self) -> tuple[int, ...]:
        return (self.num_states,)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return (obs < jnp.inf) | self.gaps(obs)

    def log_density(self, obs: Float[Array, "N K"]) -> Float[Array, "N K"]:
        return obs
