"""Baum-Welch and Viterbi training, each as one compiled loop."""

from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from bshmm_jax.chain.schedule import Plan, Schedule, vary_like
from bshmm_jax.inference.counts import whole_number
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.decoding import viterbi_job
from bshmm_jax.inference.jobs import single
from bshmm_jax.learning import gaussian
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.problem import (
    Free,
    Names,
    Problem,
    flat,
    free_fields,
    replaced,
    run,
    total,
)
from bshmm_jax.learning.results import Fit, checked_tolerance, finished, reported
from bshmm_jax.learning.statistics import Statistics, expected_statistics, path_statistics
from bshmm_jax.learning.tables import (
    concentrations_of,
    counts_of,
    family,
    lifted,
    normalised,
    require_counts_suffice,
    tables_of,
    with_tables,
)
from bshmm_jax.models.base import Model
from bshmm_jax.models.general import GaussianHMM

Method = Literal["baum_welch", "viterbi"]

MAX_STEPS = 1000
TOLERANCE = 1e-5


def _statistics(model: Model, data: Data, plan: Plan, method: Method) -> tuple[Statistics, Array]:
    if method == "baum_welch":
        return run(expected_statistics, model, data, plan)
    path, _ = run(viterbi_job, model, data, plan)
    return run(path_statistics, model, data._replace(path=path), plan)


def _maximised(
    model: Model, free: Free, statistics: Statistics, prior: Prior | None, floor: Array | None
) -> tuple[Model, Float[Array, ""]]:
    """The M-step, and the nats by which it raises the expected log-probability.

    That gain comes from the change in the parameters, as 2 Σ n (√new - √old)² ≈ n KL(new, old).
    The difference of two log-likelihoods would be mere rounding for 10^7 sites in float32.
    """
    old, counts = tables_of(model, free), counts_of(model, free, statistics)
    if prior is not None:
        counts = jax.tree.map(
            lambda n, alpha: jnp.where(alpha > 0, n + jnp.maximum(alpha - 1, 0), 0),
            counts,
            concentrations_of(model, free, prior),
        )
    new = jax.tree.map(normalised, counts, old)
    gain = jnp.zeros((), model.dtype)
    for name, n in counts.items():
        gain += 2 * (n.sum(-1, keepdims=True) * (new[name] ** 0.5 - old[name] ** 0.5) ** 2).sum()
    updated = with_tables(model, new)
    if floor is None or statistics.emission is None:
        return updated, gain
    fields, more = gaussian.maximised(model, free, statistics.emission, prior, floor)
    return replaced(updated, fields), gain + more


def climb(
    model: Model,
    data: Data,
    prior: Prior | None,
    tol: Array,
    free: Free,
    max_steps: int,
    method: Method,
    plan: Plan,
) -> tuple[Fit, Bool[Array, " batch"]]:
    """EM on flat data, with a checked prior; and which sequences it could use."""
    floor = None
    if family(model) is GaussianHMM:
        scales = gaussian.scales_of(data.obs)
        floor, prior = scales.floor, prior and gaussian.completed(prior, scales)
    model = model if prior is None else lifted(model, free, prior, above=1)

    def unfinished(state: tuple[Fit, Array]) -> Bool[Array, ""]:
        fit, ok = state
        return (fit.steps < max_steps) & ~fit.converged & ok.all()

    def step(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fit = state[0]
        by_sequence, ok = _statistics(fit.model, data, plan, method)
        statistics = total(by_sequence)
        updated, gain = _maximised(fit.model, free, statistics, prior, floor)
        history = fit.log_likelihoods.at[fit.steps].set(statistics.log_likelihood)
        return Fit(updated, history, gain < tol, fit.steps + 1), ok

    start = Fit(model, jnp.zeros(max_steps, model.dtype), jnp.bool_(False), jnp.int32(0))
    state = vary_like((start, jnp.ones(len(data.obs), bool)), (model, data, prior, tol))
    fit, ok = lax.while_loop(unfinished, step, state)
    return finished(fit, ok), ok


@partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _fit_em(model: Model, data: Data, *settings: Any) -> tuple[Fit, Bool[Array, " batch"]]:
    return climb(model, flat(model, data), *settings)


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
    model = single(model, "fit_em")
    problem, free = Problem.of(model, obs, labels, lengths), free_fields(model, fixed)
    require_counts_suffice(model, free, "fit_em")
    prior = None if prior is None else checked_prior(prior, model, for_mode=True)
    settings = free, whole_number(max_steps, "max_steps"), checked_method(method), Plan.of(schedule)
    fit, ok = _fit_em(model, problem.compact, prior, checked_tolerance(tol), *settings)
    problem.require(model, ok)
    return reported(fit, problem.compact, free, tol)
