"""Baum-Welch and Viterbi training, each as one compiled loop."""

from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import vary_like, whole_number
from bshmm_jax.emissions import dirichlet
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.parameters import (
    Free,
    Names,
    family_names,
    free_parameters,
    only,
    require_update,
)
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.results import Fit, checked_tolerance, finished, reported
from bshmm_jax.learning.statistics import Guide, Statistics, expected_statistics, guide_of
from bshmm_jax.learning.tables import concentrations_of, counts_of, lifted, tables_of, with_tables
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import Data, sites_shape

Method = Literal["baum_welch", "viterbi"]

MAX_STEPS = 1000
TOLERANCE = 1e-5
# Rounding can keep parameters moving for ever. So many steps that gain nothing end a climb too.
_PATIENCE = 50


class Climb(NamedTuple):
    """The compile-time settings of `climb`."""

    free: Free
    max_steps: int
    method: Method
    schedule: Schedule


def maximised(
    model: Any, free: Free, statistics: Statistics, guide: Guide
) -> tuple[Model, Float[Array, ""]]:
    """The M-step, and about the nats by which it raises the expected log-probability.

    That gain comes from the change in the probabilities, as 2 Σ n (√new - √old)² or ½ Σ n (ln new -
    ln old)². The difference of two log-likelihoods is mere rounding for 10^7 sites in float32.
    """
    old, counts = tables_of(model, free), counts_of(model, free, statistics)
    alpha = {} if guide.prior is None else concentrations_of(model, free, guide.prior)
    new = {name: dirichlet.mode(counts[name], alpha.get(name), p) for name, p in old.items()}
    gain = jnp.zeros((), model.dtype)
    for name, n in counts.items():
        gain += (
            2
            * (
                jnp.maximum(n.sum(-1, keepdims=True), 1)
                * (new[name] ** 0.5 - old[name] ** 0.5) ** 2
            ).sum()
        )
    updated: Any = with_tables(model, new)
    if set(free) & set(family_names(model)):
        before, (obs, weights) = model.emission_family(), statistics[-2:]
        updated = only(
            free, updated.with_emission_family(before.m_step(obs, weights, *guide)), model
        )
        change = updated.emission_family().log_evidence(obs) - before.log_evidence(obs)
        gain += jnp.where(jnp.isfinite(change), weights * change * change, 0).sum() / 2
    return updated, gain


def climb(
    model: Model, data: Data, guide: Guide, tol: Array, how: Climb
) -> tuple[Fit, Bool[Array, "*batch"]]:
    """EM from `model`, and which sequences it could use."""

    def unfinished(state: tuple[Fit, Array]) -> Bool[Array, ""]:
        fit, ok = state
        return (fit.steps < how.max_steps) & ~fit.converged & ok.all()

    def step(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fit, known = state[0], data
        if how.method == "viterbi":
            known = data._replace(
                labels=kernels.viterbi(fit.model.weigh_paths(*data), None, how.schedule)[0]
            )
        statistics, ok = expected_statistics(fit.model, known, how.schedule)
        if how.method == "viterbi":
            ok &= jnp.asarray(known.labels)[..., 0] >= 0
        updated, gain = maximised(fit.model, how.free, statistics, guide)
        value, earlier = statistics.log_likelihood, fit.log_likelihoods[fit.steps - _PATIENCE]
        rounding = 4 * jnp.finfo(value.dtype).eps * jnp.abs(value)
        stalled = (fit.steps >= _PATIENCE) & (jnp.abs(value - earlier) < rounding) & (tol > 0)
        history = fit.log_likelihoods.at[fit.steps].set(value)
        return Fit(updated, history, (gain < tol) | stalled, fit.steps + 1), ok

    model = lifted(model, how.free, guide.prior, above=1)
    start = Fit(model, jnp.zeros(how.max_steps, model.dtype), jnp.bool_(False), jnp.int32(0))
    state = start, jnp.ones(sites_shape(model, data.obs)[:-1], bool)
    fit, ok = lax.while_loop(unfinished, step, vary_like(state, (model, data, guide.prior, tol)))
    return finished(fit, ok), ok


@partial(jax.jit, static_argnums=4)
def _fit_em(
    model: Model, data: Data, prior: Prior | None, tol: Array, how: Climb
) -> tuple[Fit, Array]:
    return climb(model, data, guide_of(model, data, prior, how.free), tol, how)


def checked_method(method: Any) -> Method:
    if method not in get_args(Method):
        raise ValueError(f"method is {method!r}; choose from {get_args(Method)}")
    return method


def fit_em(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    prior: Prior | None = None,
    method: Method = "baum_welch",
    max_steps: int = MAX_STEPS,
    tol: float = TOLERANCE,
    schedule: Schedule = "auto",
) -> Fit:
    """Climbs from `model` to a maximum of p(obs, labels), in O(N K²) a step.

    It fits one model to the whole batch; use `jax.vmap` for one each. Without a prior, a zero stays
    zero, and a row of a state that is never visited keeps its values.

    Args:
        fixed: the names of parameters to hold.
        prior: gives the most probable parameters instead of the likeliest.
        method: "viterbi" counts along a MAP path instead of the posterior, and so climbs and
            reports p(obs, path). Its estimates are biased.
        tol: stops at a step that gains fewer nats than this. 0 takes every step, without warnings.

    >>> import jax, bshmm_jax as bs
    >>> _, obs = bs.sample(jax.random.key(0), bs.BinarySymmetricHMM(q=0.05, eps=0.1), 50_000)
    >>> fit = bs.fit_em(bs.BinarySymmetricHMM(q=0.3, eps=0.3), obs)
    >>> round(float(fit.model.q), 2), round(float(fit.model.eps), 2), bool(fit.converged)
    (0.05, 0.1, True)
    """
    problem = Problem.of(single(model, "fit_em"), obs, labels, lengths, schedule)
    free = free_parameters(model, fixed)
    require_update(model, free, "fit_em")
    prior = checked_prior(prior, problem, for_mode=True)
    how = Climb(
        free, whole_number(max_steps, "max_steps"), checked_method(method), problem.schedule
    )
    fit, ok = _fit_em(problem.model, problem.data, prior, checked_tolerance(tol), how)
    problem.require(ok)
    return reported(fit, problem, free, tol)
