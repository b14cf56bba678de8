"""The gain of a label for the sitewise decoder, which takes each site's likelier state."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from bshmm_jax.active.neighbours import Window, walk_outward
from bshmm_jax.active.two_state_gains import regressions
from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.chain.two_states import pair
from bshmm_jax.inference.chains import on_posterior
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model
from bshmm_jax._arrays import parameter, require


class _Spin(NamedTuple):
    """A spin's moments, its regression on the next spin and on the one before, and the cutoff."""

    mean: Float[Array, "..."]
    variance: Float[Array, "..."]
    on_next: Float[Array, "..."]
    on_previous: Float[Array, "..."]
    tol: Float[Array, "..."]


def _moments(trellis: Trellis) -> list[Float[Array, "batch N"]]:
    layout, (ratios, slopes) = trellis.layout, regressions(trellis)
    zero, one = pair(ratios)
    back, onward = (layout.within(layout.bonds, slope, 0) for slope in slopes)
    mean, variance = (one - zero) / (one + zero), 4 * zero * one / (one + zero) ** 2
    moments = mean, variance, layout.following(back), onward
    return [layout.unpack(moment) for moment in moments]


def _sum_over_distances(spins: _Spin, plan: Plan) -> Float[Array, "batch N"]:
    """Σⱼ max(0, |E xᵢ xⱼ| - |E xⱼ|). The state is the sum, and the covariances at its two ends."""

    def begin(at: Window) -> tuple[Array, ...]:
        variance = _Spin(*at(0)).variance
        return jnp.zeros_like(variance), variance, variance

    def widen(state: tuple[Array, ...], at: Window, distance: Array) -> tuple[Array, ...]:
        here, before, after = (_Spin(*at(d)) for d in (0, -distance, distance))

        def term(covariance: Array, other: _Spin) -> Array:
            return jnp.maximum(0, abs(covariance + here.mean * other.mean) - abs(other.mean))

        left, right = state[1] * before.on_next, state[2] * after.on_previous
        return state[0] + term(left, before) + term(right, after), left, right

    def goes_on(state: tuple[Array, ...], at: Window) -> Array:
        return jnp.maximum(abs(state[1]), abs(state[2])) > _Spin(*at(0)).tol

    return walk_outward(spins, begin, widen, goes_on, plan)


@job(differentiable=True)
def marginal_gain_job(model: tuple[Model, Array], data: Data, plan: Plan) -> Outcome:
    moments, possible = on_posterior(_moments, model[0], data, plan)
    moments = [jnp.where(possible[:, None], moment, 0) for moment in moments]
    moments.append(jnp.broadcast_to(model[1][:, None], moments[0].shape).astype(moments[0].dtype))
    return _sum_over_distances(_Spin(*moments), plan), possible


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
    That open-ended loop allows `jax.jacfwd`, but not `jax.grad`.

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
