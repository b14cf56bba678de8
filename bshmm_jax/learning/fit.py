"""A fit from scratch: Baum-Welch from several kinds of guess, then from split and merged states.

On concrete data the search is a Python loop over a few small compiled programs, so a first fit
waits little for the compiler. Under `jit` or `vmap`, the same code is one program.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax._arrays import is_traced, whole_number
from bshmm_jax._staging import branch, choose, compiled, repeat
from bshmm_jax.kernels import Schedule, is_compiling, random
from bshmm_jax.learning import guesses
from bshmm_jax.learning.alignment import aligned, can_be_renamed, in_order
from bshmm_jax.learning.criteria import count_parameters
from bshmm_jax.learning.em import MAX_STEPS, TOLERANCE, baum_welch
from bshmm_jax.learning.initialise import Recipe, prepared, start
from bshmm_jax.learning.objective import Method, Objective, observed_sites
from bshmm_jax.learning.outliers import screened
from bshmm_jax.learning.parameters import family_names
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import Fit, checked_tolerance, reported, warn
from bshmm_jax.models.base import Model

_LEAST_LEAVING, _MOST_LEAVING = 0.005, 0.3
# Rivals stop at this many times the tolerance, and only the best of them goes on.
_ROUGHER = 1000
# Two states that emit alike can gain likelihood from the timing alone, at the cost of a rare state
# that the readings plainly show. Such a fit must lead by this many nats a site to be kept.
_NATS_APART, _HANDICAP_OF_TWINS = 10, 0.02

_marginals, _log_prior = compiled(Objective.marginals), compiled(Objective.log_prior)
_aligned = compiled(aligned, static="schedule")


def _pooled(recipe: Recipe, objective: Objective) -> Any:
    """A model of independent sites, each of whose states is started from all the data."""
    obs = jax.eval_shape(lambda x: x.obs, objective)
    return start(recipe, objective, np.ones((len(obs), recipe.states), recipe.like().dtype), 1.0)


@partial(compiled, static="attempts")
def _features_and_luck(
    key: PRNGKeyArray, pooled: Any, objective: Objective, attempts: int
) -> tuple[Float[Array, "sites F"], Float[Array, "attempts K+2 K"]]:
    shape = attempts, pooled.num_states + 2, pooled.num_states
    # Philox compiles for a CPU several times sooner than JAX's default generator.
    key, for_features = jax.random.split(random.key_of(jax.random.key_data(key)[-2:]))
    features = pooled.emission_family().features(for_features, objective.obs)
    return features.astype(pooled.dtype), jax.random.uniform(key, shape, pooled.dtype, 1e-6)


@compiled
def _handicap(objective: Objective, model: Any) -> Float[Array, ""]:
    """In nats, if some state's own sites hardly tell its emissions from another state's."""
    log = jnp.nan_to_num(model.emission_family().log_evidence(objective.obs), neginf=-1e6)
    leads = jax.vmap(lambda w, own: w @ (own[:, None] - log), 1)(objective.marginals(model), log)
    twins = jnp.where(jnp.eye(len(leads), dtype=bool), jnp.inf, leads).min() < _NATS_APART
    return twins * _HANDICAP_OF_TWINS * observed_sites(model, objective.data)


def _sorted(model: Model, objective: Objective) -> Model:
    """The states in order, unless labels or a prior that tells them apart have named them."""
    ordered, labels = in_order(jax.device_get(model)), jax.device_get(objective.data.labels)
    before, after = jax.device_get([_log_prior(objective, x) for x in (model, ordered)])
    named = (before - after > 1e-4 * (1 + abs(before))) | (
        labels is not None and (labels >= 0).any()
    )
    return choose(named, model, jax.device_put(ordered))


def _search(
    key: PRNGKeyArray, recipe: Recipe, objective: Objective, restarts: int, tol: Any, max_steps: int
) -> tuple[Fit, Bool[Array, "*batch"]]:
    """The best fit, and which sequences it could use."""
    pooled, labelled = _pooled(recipe, objective), objective.data.labels is not None
    moves = min(restarts, recipe.states) if recipe.states > 2 and can_be_renamed(pooled) else 0
    features, luck = _features_and_luck(key, pooled, objective, restarts + moves)
    views, luck = guesses.views_of(features), jax.device_get(luck)

    def started(index: Any, best: Model) -> Model:
        def fresh() -> guesses.Weights:
            return guesses.guess(views, index, luck[index, 1])

        def moved() -> guesses.Weights:
            weights = _marginals(objective, best)
            return guesses.split_and_merged(views, weights, index - restarts, luck[index, 1:])

        weights = branch(index < restarts, fresh, moved) if moves else fresh()
        leaving = _LEAST_LEAVING * (_MOST_LEAVING / _LEAST_LEAVING) ** luck[index, 0, 0]
        return start(recipe, objective, weights, leaving, (index % 8 > 1) & (index < restarts))

    def fitted(model: Model, tol: Any) -> tuple[Fit, Array]:
        if labelled:
            model, _ = _aligned(model, objective.data, objective.schedule)
        return baum_welch(model, objective, tol, max_steps)

    def improve(_: Any, rival: tuple[Model, Any]) -> tuple[Model, Any]:
        fit, _ = fitted(rival[0], np.float64(_ROUGHER) * tol)
        handicap = _handicap(objective, fit.model) if moves and not pooled.num_symbols else 0
        terms = jax.device_get((fit.log_likelihoods, _log_prior(objective, fit.model), handicap))
        return fit.model, terms[0][-1] + terms[1] - terms[2]

    def attempt(index: Any, best: tuple[Model, Any]) -> tuple[Model, Any]:
        # A start's states are too vague to name for good, so they are named again once learned.
        rival = repeat(2 if labelled else 1, improve, (started(index, best[0]), best[1]))
        return choose(rival[1] > best[1], rival, best)

    nothing = pooled, np.asarray(-np.inf, pooled.dtype)
    fit, ok = fitted(repeat(restarts + moves, attempt, nothing, objective, luck, tol)[0], tol)
    return fit._replace(model=_sorted(fit.model, objective)), ok


_compiled_search = compiled(_search, static=("restarts", "max_steps"))


def _one_state_does_as_well(fit: Fit, recipe: Recipe, objective: Objective) -> bool:
    """Whether BIC prefers independent sites. States that start alike stay alike under EM."""
    one_step = np.asarray(np.inf), len(fit.log_likelihoods)
    pooled, _ = baum_welch(_pooled(recipe, objective), objective, *one_step)
    pooled, _ = baum_welch(pooled.model, objective, *one_step)
    fit, pooled, data = jax.device_get((fit, pooled, objective.data))
    extra = count_parameters(fit.model, objective.free)
    extra -= count_parameters(fit.model, tuple(family_names(fit.model))) / recipe.states
    gain = fit.log_likelihoods[-1] - pooled.log_likelihoods[-1]
    return bool(2 * gain <= extra * np.log(observed_sites(fit.model, data).clip(2)))


def fit(
    key: PRNGKeyArray,
    model_class: Any,
    obs: Any,
    *,
    states: int = 2,
    restarts: int = 8,
    labels: Any = None,
    lengths: Any = None,
    symbols: int | None = None,
    channels: bool | None = None,
    components: int = 2,
    lags: int = 1,
    keep_outliers: bool = False,
    prior: Prior | None = None,
    method: Method = "baum_welch",
    max_steps: int = MAX_STEPS,
    tol: float = TOLERANCE,
    schedule: Schedule = "auto",
) -> Fit:
    """Learns a model from scratch: the best `fit_em` from `restarts` guesses at the states.

    With three states or more it then tries merging two and splitting another, and passes over a
    fit in which two states emit the same measurements unless it is far likelier. The history is
    that of the last run, from the best rough fit. Labels name the states. Without any, states
    are sorted by the mean of what they emit on the first channel that tells them apart, and the
    binary symmetric model has eps ≤ 1/2. `bic` compares numbers of states.

    Args:
        model_class: a family of `bs.emissions`, or a tuple with one for each channel, which give an
            `EmissionHMM`; or one of the four other built-in classes of model.
        symbols: the size of the alphabet; by default, the largest symbol plus 1, and at least 2.
        channels: whether the last axis of `obs` holds channels rather than sites. For an array that
            is tall and narrow, and so could be either, this or `lengths` must be given.
        components, lags: for `GaussianMixture` and `Autoregressive`.
        keep_outliers: whether to learn from the few readings that lie far from all others, such as
            -9999. By default they are gaps, in the log-likelihood too, and a warning counts them.

    >>> import jax, bshmm_jax as bs
    >>> truth = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[5, 1], std=[1, 1])
    >>> _, obs = bs.sample(jax.random.key(0), truth, 200)
    >>> bs.fit(jax.random.key(1), bs.GaussianHMM, obs).model.mean.round().tolist()
    [1.0, 5.0]
    """
    recipe, problem = prepared(
        model_class,
        obs,
        states=states,
        labels=labels,
        lengths=lengths,
        channels=channels,
        schedule=schedule,
        symbols=symbols,
        components=components,
        lags=lags,
    )
    problem = problem if keep_outliers else screened(problem)
    objective = Objective.of(problem, (), prior, method)
    restarts, max_steps = whole_number(restarts, "restarts"), whole_number(max_steps, "max_steps")
    search = _compiled_search if is_compiling((key, objective, tol)) else _search
    result, ok = search(key, recipe, objective, restarts, checked_tolerance(tol), max_steps)
    problem.require(ok)
    can_judge = not is_traced(result) and tol > 0 and labels is None and recipe.states > 1
    if (
        can_judge
        and family_names(result.model)
        and _one_state_does_as_well(result, recipe, objective)
    ):
        warn(
            f"the {states} states are not identifiable: by BIC, one state explains these data "
            "as well",
            "add data or labels",
        )
    return reported(result, ok, problem, objective.free, tol)
