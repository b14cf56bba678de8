"""The Hessian of the log-likelihood in a chart, by differentiating Fisher's identity.

The gradient is Σ P(weight is used | obs) ∇ ln(weight). A chart never moves a zero, so plain log
space serves here, at a fraction of the cost of the arithmetic behind `jax.hessian`.
"""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from bshmm_jax.chain.schedule import Plan, vary_like
from bshmm_jax.chain.semirings import Log
from bshmm_jax.chain.trellis import Pairs, Trellis
from bshmm_jax.inference.chains import chain_of, layout_of, one_of
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job
from bshmm_jax.learning.coordinates import Chart
from bshmm_jax.learning.problem import run
from bshmm_jax.models.base import Model

Usage = tuple[Float[Array, "#batch #N K K"], Float[Array, "batch N K"]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SmoothLog(Log):
    """Logarithms in which a sum of zeros has a tangent of 0, and not of NaN."""

    def sum(self, axis: int) -> Self:
        total = Log(self.value).sum(axis).value
        return type(self)(jnp.where(total == -jnp.inf, -jnp.inf, total))


def _widened(x: Array, other: Array) -> Array:
    return jnp.broadcast_arrays(x, other)[0]


@job(blank=0)
def _usage_and_change(models: tuple[Model, Model], data: Data, plan: Plan) -> Outcome:
    """How often each weight is used, and the derivative of that as the first model moves."""
    layout = layout_of(models[0], data, plan)

    def usage(model: Model) -> tuple[Usage, Bool[Array, " batch"]]:
        trellis = Trellis.of(chain_of(model, data), layout, _SmoothLog)
        if one_of(model).fixed_length is None:
            bonds = layout.accumulate(Pairs.marginals, trellis.pairs, layout.bonds)[:, None]
        else:
            bonds = layout.unpack(layout.within(layout.bonds, trellis.pairs.marginals(), 0))
        return (bonds, layout.unpack(trellis.marginals)), trellis.possible

    # Under vmap, the batch may share one of the two and not the other.
    model, direction = (jax.tree.map(_widened, *pair) for pair in (models, models[::-1]))
    used, change, possible = jax.jvp(usage, (model,), (direction,), has_aux=True)
    return (used, change), possible


def hessian(
    chart: Chart, data: Data, plan: Plan
) -> tuple[Float[Array, "size size"], Bool[Array, " batch"]]:
    """The Hessian of log p(obs, labels) at the chart's origin, and which sequences are possible."""
    # Inside shard_map, a gradient in what the devices share would be summed over them.
    axes = jnp.eye(len(chart.origin), dtype=chart.origin.dtype)
    origin, axes = vary_like((chart.origin, axes), (data, chart.model_at(chart.origin)))

    def expected(x: Float[Array, " size"], used: Usage) -> Float[Array, ""]:
        chain = chain_of(jax.tree.map(lambda leaf: leaf[None], chart.model_at(x)), data)
        # A mantissa is 1 here, so its logarithm has two derivatives however small the weight is.
        logs = (jnp.log(jnp.where(f.zeros > 0, 1, f.mantissa)) for f in chain)
        bonds, sites = ((n * log).sum() for n, log in zip(used, logs, strict=True))
        return bonds + sites

    def row(direction: Float[Array, " size"]) -> tuple[Array, Array]:
        models = jax.jvp(chart.model_at, (origin,), (direction,))
        (used, change), ok = run(_usage_and_change, models, data, plan)
        return jax.jvp(jax.grad(expected), (origin, used), (direction, change))[1], ok

    # A row at a time, so that memory does not grow with the number of parameters.
    rows, ok = lax.map(row, axes)
    return rows, ok[0]
