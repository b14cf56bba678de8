"""The gain of a label for the sitewise decoder, which takes each site's likelier state."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.inference.chains import on_posterior
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model
from bshmm_jax.models.checks import parameter, require

# Each chunk of sites looks only as far as its own covariances reach.
_CPU_CHUNK = 2**10
_ACCELERATOR_CHUNK = 2**20


def _moments(trellis: Trellis) -> Float[Array, "batch N 4"]:
    """Each spin's mean and variance, and its regression on the next spin and on the one before."""
    layout, p = trellis.layout, trellis.marginals

    def slope(reverse: bool) -> Float[Array, "steps lanes"]:
        given_near = trellis.side(reverse).weights().shares(-2)
        return layout.within(layout.bonds, given_near[:, 1, 1] - given_near[:, 0, 1], 0)

    moments = p[:, 1] - p[:, 0], 4 * p[:, 0] * p[:, 1], layout.following(slope(False)), slope(True)
    return layout.unpack(jnp.stack(moments, 1))


def _sum_over_distances(
    moments: Float[Array, "4 sites"], tol: Float[Array, " sites"], reach: int, chunk: int
) -> Float[Array, " sites"]:
    """Σⱼ max(0, |E xᵢ xⱼ| - |E xⱼ|), along sequences laid end to end; their ends have slope 0."""
    sites = len(tol)
    padded = jnp.pad(jnp.vstack([moments, tol]), ((0, 0), (reach, reach + chunk)))

    def of_chunk(start: Array) -> Float[Array, " chunk"]:
        def at(row: int, distance: Any) -> Array:
            return lax.dynamic_slice_in_dim(padded[row], reach + start + distance, chunk)

        def term(covariance: Array, distance: Array) -> Array:
            mean = at(0, distance)
            return jnp.maximum(0, jnp.abs(covariance + at(0, 0) * mean) - jnp.abs(mean))

        def widen(state: tuple[Array, ...]) -> tuple[Array, ...]:
            distance, left, right, gain = state
            left, right = left * at(2, -distance), right * at(3, distance)
            return distance + 1, left, right, gain + term(left, -distance) + term(right, distance)

        def reaches(state: tuple[Array, ...]) -> Array:
            return (jnp.maximum(jnp.abs(state[1]), jnp.abs(state[2])) > at(4, 0)).any()

        variance = at(1, 0)
        begin = jnp.int32(1), variance, variance, jnp.zeros_like(variance)
        return lax.while_loop(reaches, widen, begin)[-1]

    return lax.map(of_chunk, jnp.arange(0, sites, chunk, dtype=jnp.int32)).ravel()[:sites]


@job()
def marginal_gain_job(model: tuple[Model, Array], data: Data, plan: Plan) -> Outcome:
    moments, possible = on_posterior(_moments, model[0], data, plan)
    batch, length, _ = moments.shape
    chunk = min(batch * length, _CPU_CHUNK if plan.tuned_for_cpu else _ACCELERATOR_CHUNK)
    moments = jnp.where(possible[:, None, None], moments, 0).reshape(-1, 4).T
    tol = jnp.broadcast_to(model[1][:, None], (batch, length)).ravel().astype(moments.dtype)
    return _sum_over_distances(moments, tol, length, chunk).reshape(batch, length), possible


def marginal_gain(
    model: Model,
    obs: Any,
    *,
    tol: ArrayLike = 1e-6,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """`overlap_gain` for the decoder that takes each site's likelier state; for two states.

    In spins, a label at i gains Σⱼ max(0, |E xᵢ xⱼ| - |E xⱼ|) over the other sites. The sum stops
    where covariances fall below `tol`, so a site costs as many steps as its influence is long.

    >>> import bshmm_jax as bs
    >>> gain = bs.marginal_gain(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [None, None])
    >>> [round(g, 4) for g in gain.tolist()]
    [0.8, 0.8]
    """
    if single(model, "marginal_gain").num_states != 2:
        raise ValueError(
            f"marginal_gain needs two states, and the model has {model.num_states}; "
            "overlap_gain takes any number"
        )
    cutoff = parameter(tol, "tol")
    require(cutoff, "tol", lambda x: x >= 0, "it is a covariance, 0 or more")
    return marginal_gain_job((model, jnp.asarray(cutoff, float)), obs, labels, lengths, schedule)
