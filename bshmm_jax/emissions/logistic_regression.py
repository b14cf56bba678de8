"""A choice that follows its inputs, by odds that switch with the state."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax.emissions.base import Future
from bshmm_jax.emissions.linear import WithInputs, damped_solve, einsum, whole_rows
from bshmm_jax.emissions.scales import UNSCALED
from bshmm_jax.kernels.states import fold

Obs = Float[Array, "N D"]
ByState = Float[Array, "N K"]

# The shares of a Newton step that are tried. With 0 among them, no step loses.
_STEP_SIZES = np.array([0, 1 / 64, 1 / 8, 1 / 2, 1])


def _log_softmax(logits: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """Unlike JAX's own, it fuses into one loop when the symbols are few."""
    logits -= jnp.expand_dims(jax.lax.stop_gradient(fold(jnp.maximum, logits, axis)), axis)
    return logits - jnp.expand_dims(jnp.log(fold(jnp.add, jnp.exp(logits), axis)), axis)


def _newton_step(
    inputs: Float[Array, "P N"],
    seen: Float[Array, "M N"],
    logits: Float[Array, "M N"],
    weights: Float[Array, " N"],
) -> Float[Array, "others terms"]:
    """For each symbol but 0, the change of its intercept and then of its weights."""
    shares = (weights / weights.sum())[None]
    centre = (shares * inputs).sum(1)
    x = jnp.vstack([jnp.ones_like(weights), inputs - centre[:, None]])
    p = jnp.exp(_log_softmax(logits, 0))[1:]
    slope = einsum("mn,in->mi", shares * (seen[1:] - p), x)
    covariance = p[:, None] * (jnp.eye(len(p))[..., None] - p[None])
    curvature = einsum("mln,in,jn->milj", covariance, shares * x, x).reshape(slope.size, -1)
    least = jnp.tile(1e-12 * jnp.append(1, centre**2), len(slope))
    step = damped_solve(curvature, slope.ravel(), least).reshape(slope.shape)
    change = jnp.pad(einsum("mi,in->mn", step, x), [(1, 0), (0, 0)])

    def objective(size: Array) -> Array:
        return fold(jnp.add, shares * seen * _log_softmax(logits + size * change, 0), 0).sum()

    sizes = jnp.asarray(_STEP_SIZES, step.dtype)
    step *= sizes[jnp.nanargmax(jax.vmap(objective)(sizes))]
    return step.at[:, 0].add(-einsum("mp,p->m", step[:, 1:], centre))


class LogisticRegression(WithInputs):
    """A symbol whose log-odds are intercept + weights · inputs. `obs` is (..., N, 1 + P).

    A site is its response followed by its inputs, and a gap in any of them is the site's gap.
    Sampling draws standard normal inputs. Only differences between symbols count, so a fit by EM
    leaves the parameters of symbol 0 as they are.

    Args:
        weights: (K, P) for a response of 0 or 1, or (K, M, P) for the symbols 0..M-1.
        intercept: (K,) or (K, M).

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.LogisticRegression([[4], [-4]], intercept=[0, 0])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [[1, 1], [0, -2], [0, 1], [1, -2]]).tolist()
    [0, 0, 1, 1]
    """

    name: ClassVar[str] = "logistic-regression"
    constraints: ClassVar[dict[str, str]] = {"weights": "real", "intercept": "real"}

    def check_shapes(self) -> None:
        shape = self.weights.shape
        if len(shape) not in (2, 3) or 0 in shape or self.intercept.shape != shape[:-1]:
            raise ValueError(
                f"weights has shape {shape} and intercept {self.intercept.shape}, not (states, "
                "inputs) and (states,), or (states, symbols, inputs) and (states, symbols)"
            )

    @property
    def _symbols(self) -> int:
        return 2 if self.intercept.ndim == 1 else self.intercept.shape[1]

    @property
    def discrete(self) -> Any:  # type: ignore[override]
        return np.arange(1 + self.num_inputs) == 0

    def alphabets(self) -> list[int]:
        return [self._symbols] + [0] * self.num_inputs

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        is_symbol = (obs >= 0) & (obs < self._symbols) & (obs % 1 == 0)
        is_response = jnp.broadcast_to(self.discrete, obs.shape)
        return jnp.isnan(obs) | jnp.where(is_response, is_symbol, jnp.isfinite(obs))

    def rule_at(self, channel: tuple[int, ...]) -> str:
        rule = "inputs are finite" if channel[0] else f"a response is 0..{self._symbols - 1}"
        return f"{rule}, and NaN marks a gap"

    def _logits(self, inputs: Float[Array, "N P"]) -> Float[Array, "N K M"]:
        linear = self._linear(inputs)
        return linear if linear.ndim == 3 else jnp.stack([jnp.zeros_like(linear), linear], -1)

    def _of_symbols(self, obs: Obs) -> tuple[Array, Float[Array, "N K M"], Bool[Array, "N 1"]]:
        """Each symbol less the response, (N, 1, M); its log-probability; the whole sites."""
        rows, whole = whole_rows(obs)
        above = jnp.arange(self._symbols)[None, None] - rows[:, :1, None]
        return above, _log_softmax(self._logits(rows[:, 1:]), 2), whole

    def log_density(self, obs: Obs) -> ByState:
        above, log, whole = self._of_symbols(obs)
        return jnp.where(whole, fold(jnp.add, jnp.where(above == 0, log, 0)), 0)

    def cdf(self, obs: Obs) -> Float[Array, "N K D"]:
        above, log, whole = self._of_symbols(obs)
        return self._of_response(jnp.where(whole, (jnp.exp(log) * (above <= 0)).sum(-1), jnp.nan))

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Obs:
        for_inputs, for_response = jax.random.split(key)
        inputs = self._drawn_inputs(for_inputs, len(states))
        logits = self._logits(inputs)[jnp.arange(len(states)), states]
        return jnp.column_stack([jax.random.categorical(for_response, logits), inputs])

    def means(self) -> Float[Array, "K D"]:
        return jnp.column_stack([x.reshape(len(x), -1) for x in (self.intercept, self.weights)])

    def forecast(self, future: Future) -> Float[Array, " steps"]:
        chances = jax.nn.softmax(self._logits(future.inputs))
        return einsum("nk,nkm,m->n", future.states, chances, jnp.arange(float(self._symbols)))

    @classmethod
    def start(cls, obs: Obs, weights: ByState, symbols: int = 2) -> Self:
        rows = weights.shape[1:] + (symbols,) * (symbols > 2)
        return cls.neutral(UNSCALED, weights=(*rows, obs.shape[1] - 1), intercept=rows).m_step(
            obs, weights
        )

    def update(self, obs: Obs, weights: ByState) -> Self:
        rows, whole = whole_rows(obs)
        seen = jax.nn.one_hot(rows[:, 0].astype(jnp.int32), self._symbols, dtype=rows.dtype)
        by_site = rows[:, 1:], seen, self._logits(rows[:, 1:]), weights * whole
        step = jax.vmap(_newton_step, (None, None, 0, 0))(
            *(jnp.moveaxis(x, 0, -1) for x in by_site)
        )
        step = step[:, 0] if self.intercept.ndim == 1 else jnp.pad(step, [(0, 0), (1, 0), (0, 0)])
        return self.replace(
            weights=self.weights + step[..., 1:], intercept=self.intercept + step[..., 0]
        )
