"""Symbols from a finite alphabet."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, code_rule, encode, index_dtype, is_code
from bshmm_jax.emissions import dirichlet
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.scales import Scales
from bshmm_jax.kernels.chain import Evidence, Symbols, Weights
from bshmm_jax.kernels.evidence import count_symbols, dense, look_up
from bshmm_jax.kernels.states import draw

Codes = Shaped[Array, "N *D"]


def _counts(obs: Codes, weights: Float[Array, "N K"], symbols: int) -> Float[Array, "K *D M"]:
    def of_channel(codes: Array) -> Float[Array, "K M"]:
        return count_symbols(weights, encode(codes, symbols), symbols)

    return of_channel(obs) if obs.ndim == 1 else jax.vmap(of_channel, 1, 1)(obs)


@jax.jit
def _product(probabilities: Float[Array, "K D M"], obs: Int[Array, "*sites D"]) -> Weights:
    def of_channel(table: Array, codes: Array) -> Weights:
        return dense(Symbols(Weights.of(table), codes))

    log, probability = jax.vmap(of_channel, (1, -1))(probabilities, obs)
    return Weights(log.sum(0), None if probability is None else probability.prod(0))


class Categorical(Emission):
    """The symbols 0..M-1, on one channel or on several independent ones.

    Args:
        probabilities: (K, M), or (K, D, M) for D channels. The last axis sums to 1.

    >>> import bshmm_jax as bs
    >>> bs.emissions.Categorical([[0.9, 0.1], [0.2, 0.8]]).num_symbols
    2
    """

    probabilities: Float[Array, "K *D M"]

    name: ClassVar[str] = "categorical"
    constraints: ClassVar[dict[str, str]] = {"probabilities": "simplex"}
    reads_gaps: ClassVar[bool] = True
    discrete: ClassVar[bool] = True

    def check_shapes(self) -> None:
        if (shape := self.probabilities.shape) and len(shape) in (2, 3) and 0 not in shape:
            return
        raise ValueError(
            f"probabilities has shape {shape}, not (states, symbols) or (states, channels, symbols)"
        )

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[1:-1]

    @property
    def num_symbols(self) -> int:
        return self.probabilities.shape[-1]

    def accepts(self, obs: Shaped[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return jnp.asarray(is_code(encode(obs, self.num_symbols), self.num_symbols))

    def rule_at(self, channel: tuple[int, ...]) -> str:
        return code_rule(0, self.num_symbols, "symbol")

    def evidence(self, obs: Int[AnyArray, "..."]) -> Evidence:
        if self.site_shape:
            return _product(self.probabilities, obs)
        return Symbols(Weights.of(self.probabilities), obs)

    def log_density(self, obs: Codes) -> Float[Array, "N K"]:
        return jnp.asarray(dense(self.evidence(encode(obs, self.num_symbols))).log)

    def cdf(self, obs: Codes) -> Float[Array, "N K *D"]:
        def of_channel(table: Array, values: Array) -> Float[Array, "N K"]:
            below = look_up(table.cumsum(-1), encode(values, self.num_symbols), 0)
            return jnp.where(values[:, None] >= -1, below, jnp.nan)

        return (jax.vmap(of_channel, 1, 2) if self.site_shape else of_channel)(
            self.probabilities, obs
        )

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Int[Array, "N *D"]:
        bits = jax.random.bits(key, (len(states), *self.site_shape), jnp.uint32)
        return draw(self.probabilities[states], bits).astype(index_dtype(self.num_symbols))

    def means(self) -> Float[Array, "K D"]:
        rows = self.probabilities.reshape(self.num_states, -1, self.num_symbols)
        return (rows * jnp.arange(self.num_symbols)[None, None]).sum(-1)

    def features(self, key: PRNGKeyArray, obs: Codes) -> Float[Array, "N F"]:
        """Symbols have no order, so each gets a point at random."""
        points = jax.random.normal(key, (3, self.num_symbols))
        return look_up(points, encode(obs, self.num_symbols), jnp.nan).reshape(len(obs), -1)

    @classmethod
    def start(cls, obs: Codes, weights: Float[Array, "N K"], symbols: int = 2) -> Self:
        """Part of each row is the data's own frequencies, since a zero would stay zero."""
        counts = _counts(obs, weights, symbols)
        overall = dirichlet.normalised(counts.sum(0, keepdims=True) + 0.1, 0)
        return cls.unchecked(
            probabilities=0.8 * dirichlet.normalised(counts, overall) + 0.2 * overall
        )

    def update(self, obs: Codes, weights: Float[Array, "N K"], prior: Any = None) -> Self:
        counts = _counts(obs, weights, self.num_symbols)
        mode = dirichlet.mode(counts, prior and prior.emission, self.probabilities)
        return self.replace(probabilities=mode)

    def gibbs_step(
        self,
        key: PRNGKeyArray,
        obs: Codes,
        weights: Float[Array, "N K"],
        scales: Scales,
        prior: Any,
        held: tuple[str, ...],
    ) -> Self:
        counts = _counts(obs, weights, self.num_symbols)
        return self.replace(probabilities=dirichlet.draw(key, counts, prior.emission))

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"emission": self.probabilities.shape}

    def log_prior(self, scales: Scales, prior: Any, held: tuple[str, ...]) -> Any:
        return 0.0 if held else dirichlet.log_density(self.probabilities, prior.emission)

    @staticmethod
    def outcomes(members: "Categorical") -> Float[Array, "members K D M"]:
        rows = members.probabilities
        return rows.reshape(*rows.shape[:2], -1, rows.shape[-1])
