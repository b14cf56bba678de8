"""Baum-Welch and Viterbi training: an E-step, an M-step, and the one loop over them."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

from bshmm_jax import kernels
from bshmm_jax._arrays import vary_like, whole_number
from bshmm_jax._staging import compiled
from bshmm_jax.emissions import dirichlet
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Symbols, Weights
from bshmm_jax.learning.objective import Method, Objective
from bshmm_jax.learning.parameters import Names, family_names, only, require_update
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import Fit, checked_tolerance, recorded, reported
from bshmm_jax.learning.tables import concentrations_of, counts_of, lifted, tables_of, with_tables
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single

MAX_STEPS = 1000
TOLERANCE = 1e-5
# Rounding can keep parameters moving for ever. So many steps that gain nothing end a fit too.
_PATIENCE = 50


class Statistics(NamedTuple):
    """Expected counts over a whole batch.

    Attributes:
        transition: one matrix, or one for each bond if the model has one for each.
        obs, weights: observations, and how often each state emitted each. Symbols on one channel
            are listed once each. Anything else is the sequences, end to end.
        log_evidence: that of `obs`, if the E-step had to compute it.
    """

    log_likelihood: Float[Array, ""]
    initial: Float[Array, " K"]
    transition: Float[Array, "*bonds K K"]
    obs: Shaped[Array, "n ..."]
    weights: Float[Array, "n K"]
    log_evidence: Float[Array, "n K"] | None = None


def e_step(model: Model, objective: Objective) -> tuple[Statistics, Bool[Array, "*batch"]]:
    """With a path for labels, these are the counts along it, and log p(obs, path)."""
    data = objective.data
    possible: Any = True
    if objective.method == "viterbi":
        path, possible = kernels.viterbi(model.weigh_paths(*data), None, objective.schedule)
        data = data._replace(labels=path)
    chain = model.weigh_chain(*data).in_logarithms()
    counts, ok = kernels.expected_counts(chain, objective.schedule)
    value, initial, transition, by_state = (x.sum(range(ok.ndim)) for x in counts)
    if isinstance(chain.evidence, Symbols):
        obs, weights = jnp.arange(by_state.shape[1], dtype=jnp.int32), by_state.T
    else:
        obs, weights = objective.obs, objective.end_to_end(counts.evidence, 0)
    log = (
        objective.end_to_end(chain.evidence.log, 0) if isinstance(chain.evidence, Weights) else None
    )
    return Statistics(value, initial, transition, obs, weights, log), ok & possible


def m_step(model: Any, statistics: Statistics, objective: Objective) -> tuple[Model, Array]:
    """The next model, and about the nats by which it raises the expected log-probability.

    That gain comes from the change in the probabilities, as 2 Σ n (√new - √old)² or ½ Σ n (ln new -
    ln old)². The difference of two log-likelihoods is mere rounding for 10^7 sites in float32.
    """
    free, prior = objective.free, objective.prior
    old, counts = tables_of(model, free), counts_of(model, free, statistics)
    alpha = {} if prior is None else concentrations_of(model, free, prior)
    new = {name: dirichlet.mode(counts[name], alpha.get(name), p) for name, p in old.items()}
    updated, gain = with_tables(model, new), jnp.zeros((), model.dtype)
    for name, n in counts.items():
        visits = jnp.maximum(n.sum(-1, keepdims=True), 1)
        gain += 2 * (visits * (new[name] ** 0.5 - old[name] ** 0.5) ** 2).sum()
    if set(free) & set(family_names(model)):
        before, obs, weights = model.emission_family(), statistics.obs, statistics.weights
        after = before.m_step(obs, weights, *objective.for_family(model))
        updated = only(free, updated.with_emission_family(after), model)
        log = (
            before.log_evidence(obs) if statistics.log_evidence is None else statistics.log_evidence
        )
        change = updated.emission_family().log_evidence(obs) - log
        gain += jnp.where(jnp.isfinite(change), weights * change * change, 0).sum() / 2
    return updated, gain


def _has_stalled(values: Float[Array, " recent"]) -> Bool[Array, ""]:
    """Whether log-likelihoods moved less in all than rounding can move them in one step."""
    steps = jnp.diff(values)
    jitter = jnp.minimum(steps.max(), -steps.min())
    rounding = 4 * jnp.finfo(values.dtype).eps * jnp.abs(values[-1])
    return jnp.abs(values[-1] - values[0]) < jnp.fmax(jitter, rounding)


@partial(compiled, static="max_steps")
def baum_welch(
    model: Model, objective: Objective, tol: Any = TOLERANCE, max_steps: int = MAX_STEPS
) -> tuple[Fit, Bool[Array, "*batch"]]:
    """EM from `model` until a step gains less than `tol` nats, and which sequences it could use."""

    def unfinished(state: tuple[Fit, Array, Array]) -> Bool[Array, ""]:
        fit, _, ok = state
        return (fit.steps < max_steps) & ~fit.converged & ok.all()

    def step(state: tuple[Fit, Array, Array]) -> tuple[Fit, Array, Array]:
        fit, recent, _ = state
        statistics, ok = e_step(fit.model, objective)
        model, gain = m_step(fit.model, statistics, objective)
        recent = jnp.append(recent[1:], statistics.log_likelihood)
        converged = (gain < tol) | (_has_stalled(recent) & (tol > 0))
        return recorded(fit, model, statistics.log_likelihood, converged), recent, ok

    model = lifted(model, objective.free, objective.prior, above=1)
    start = Fit(model, jnp.zeros(max_steps, model.dtype), jnp.bool_(False), jnp.int32(0))
    state = start, jnp.full(_PATIENCE + 1, jnp.nan, model.dtype), jnp.ones(objective.batch, bool)
    fit, _, ok = lax.while_loop(unfinished, step, vary_like(state, (model, objective, tol)))
    return fit, ok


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
    """Runs EM from `model` to a maximum of p(obs, labels), in O(N K²) a step.

    It fits one model to the whole batch; use `jax.vmap` for one each. Without a prior, a zero stays
    zero, and a row of a state that is never visited keeps its values.

    Args:
        fixed: the names of parameters to hold, each as a whole.
        prior: gives the most probable parameters instead of the likeliest.
        method: "viterbi" counts along a MAP path instead of the posterior, and so raises and
            reports p(obs, path). Its estimates are biased.
        tol: stops at a step that gains fewer nats than this. 0 takes every step, without warnings.

    >>> import jax, bshmm_jax as bs
    >>> _, obs = bs.sample(jax.random.key(0), bs.BinarySymmetricHMM(q=0.05, eps=0.1), 50_000)
    >>> fit = bs.fit_em(bs.BinarySymmetricHMM(q=0.3, eps=0.3), obs)
    >>> round(float(fit.model.q), 2), round(float(fit.model.eps), 2), bool(fit.converged)
    (0.05, 0.1, True)
    """
    problem = Problem.of(single(model, "fit_em"), obs, labels, lengths, schedule)
    objective = Objective.of(problem, fixed, prior, method)
    require_update(model, objective.free)
    limits = checked_tolerance(tol), whole_number(max_steps, "max_steps")
    fit, ok = baum_welch(problem.model, objective, *limits)
    return reported(fit, ok, problem, objective.free, tol)
