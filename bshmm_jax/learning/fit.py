"""A fit from scratch: climbs from several kinds of guess, and then splits and merges states."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import as_sequences, is_traced, vary_like, whole_number
from bshmm_jax.emissions import dirichlet
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning import guesses
from bshmm_jax.learning.alignment import aligned, in_order
from bshmm_jax.learning.criteria import count_parameters
from bshmm_jax.learning.em import MAX_STEPS, TOLERANCE, Climb, Method, checked_method, climb
from bshmm_jax.learning.parameters import choose, family_names
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.recipes import Recipe
from bshmm_jax.learning.results import Fit, checked_tolerance, reported, warn
from bshmm_jax.learning.statistics import Guide, end_to_end, guide_of, observed_sites
from bshmm_jax.learning.tables import log_prior
from bshmm_jax.models.base import Model
from bshmm_jax.models.data import Data, sites_shape

_LEAVING = 0.005, 0.3
# Rivals stop at this many times the tolerance, and only the best of them goes on.
_ROUGHER = 1000
# Two states that emit alike can gain likelihood from the timing alone, at the cost of a rare state
# that the readings plainly show. Such a fit must lead by this many nats a site to be kept.
_NATS_APART, _HANDICAP_OF_TWINS = 10, 0.02


def _start(
    key: PRNGKeyArray, sticky: Array, recipe: Recipe, obs: Array, weights: Array, guide: Guide
) -> Model:
    """Its states last, or follow one another as in the guess, which may be by turns."""
    states, dtype = recipe.states, weights.dtype
    leaving = jnp.exp(jax.random.uniform(key, (), dtype, *np.log(_LEAVING)))
    lasting = (1 - leaving) * jnp.eye(states, dtype=dtype) + leaving / states
    observed = 0.99 * dirichlet.normalised(weights[:-1].T @ weights[1:], 1 / states) + 0.01 / states
    return recipe.model(
        recipe.start(obs, weights, guide.scales), jnp.where(sticky, lasting, observed)
    )


def _has_twins(model: Any, obs: Array, weights: Array) -> Bool[Array, ""]:
    """Whether some state's own sites hardly tell its emissions from another state's."""
    log = jnp.nan_to_num(model.emission_family().log_evidence(obs), neginf=-1e6)
    leads = jax.vmap(lambda w, own: w @ (own[:, None] - log), 1)(weights, log)
    return jnp.where(jnp.eye(len(leads), dtype=bool), jnp.inf, leads).min() < _NATS_APART


def _needs_one_state(
    fit: Fit, recipe: Recipe, data: Data, obs: Array, guide: Guide
) -> Bool[Array, ""]:
    """Whether BIC prefers independent sites."""
    everywhere, model = jnp.ones((len(obs), 1), fit.model.dtype), fit.model
    family = recipe.start(obs, everywhere, guide.scales).m_step(obs, everywhere, guide.scales)
    gain = fit.log_likelihoods[-1] - family.log_evidence(obs).sum()
    extra = count_parameters(model, tuple(model.parameters_by_name()))
    extra -= count_parameters(model, tuple(family_names(model))) / recipe.states
    return 2 * gain <= extra * jnp.log(jnp.maximum(observed_sites(model, data), 2))


@partial(jax.jit, static_argnums=(5, 6, 7))
def _fit(
    key: PRNGKeyArray,
    like: Any,
    data: Data,
    prior: Prior | None,
    tol: Array,
    recipe: Recipe,
    restarts: int,
    how: Climb,
) -> tuple[Fit, Bool[Array, "*batch"], Bool[Array, ""]]:
    """The best fit, which sequences are valid, and whether one state would do as well."""
    batch = sites_shape(like, data.obs)[:-1]
    guide = guide_of(like, data, prior, how.free)
    apart = bool(batch and like.emission_family().memory)
    obs = end_to_end(data.obs, len(batch), apart, jnp.nan)
    has_states_to_move = recipe.states > 2 and not like.emission_family().names_states
    last = restarts + min(restarts, recipe.states) * has_states_to_move

    pooled = recipe.start(obs, jnp.ones((len(obs), 1), like.dtype), guide.scales)

    def marginals(model: Model) -> Float[Array, "n K"]:
        posterior, _ = kernels.smooth(model.weigh_chain(*data), how.schedule)
        return end_to_end(posterior.marginals, len(batch), apart, 0)

    def start(index: Int[Array, ""], best: Model) -> Model:
        for_points, for_guess, for_chain = jax.random.split(jax.random.fold_in(key, index), 3)
        points = guesses.standardised(pooled.features(for_points, obs).astype(like.dtype))
        weights = guesses.guess(for_guess, index, points, recipe.states)
        if has_states_to_move:
            moved = guesses.split_and_merged(for_guess, index - restarts, points, marginals(best))
            weights = jnp.where(index < restarts, weights, moved)
        return _start(for_chain, (index % 8 > 1) & (index < restarts), recipe, obs, weights, guide)

    def attempt(state: tuple[Fit, Array, Array], index: Int[Array, ""]) -> tuple[Any, None]:
        best, score, _ = state
        model = choose(index == last, best.model, start(index, best.model))
        limit = jnp.where(index == last, tol, _ROUGHER * tol)

        def improve(state: tuple[Fit, Array], _: None) -> tuple[Any, None]:
            model = state[0].model
            model = model if data.labels is None else aligned(model, data, how.schedule)[0]
            return climb(model, data, guide, limit, how), None

        # A start's states are too vague to name for good, so they are named again once learned.
        rounds = 1 if data.labels is None else 2
        fit, ok = lax.scan(improve, (best._replace(model=model), state[2]), length=rounds)[0]
        reached = jnp.nan_to_num(
            fit.log_likelihoods[-1] + log_prior(fit.model, how.free, guide), nan=-jnp.inf
        )
        if has_states_to_move and like.num_symbols is None:
            twins = _has_twins(fit.model, obs, marginals(fit.model))
            reached -= twins * _HANDICAP_OF_TWINS * observed_sites(like, data)
        return choose(
            (reached > score) | (index == 0) | (index == last), (fit, reached, ok), state
        ), None

    blank = Fit(like, jnp.zeros(how.max_steps, like.dtype), jnp.bool_(False), jnp.int32(0))
    state = blank, jnp.zeros((), like.dtype), jnp.ones(batch, bool)
    state = vary_like(state, (data, prior, tol, jax.random.bits(key)))
    fit, _, ok = lax.scan(attempt, state, jnp.arange(last + 1))[0]
    ordered = in_order(fit.model)
    # A prior that tells the states apart names them, as labels do.
    before, after = (log_prior(model, how.free, guide) for model in (fit.model, ordered))
    keep_names = before - after > 1e-4 * (1 + jnp.abs(before))
    if data.labels is not None:
        keep_names |= (data.labels >= 0).any()
    fit = fit._replace(model=choose(keep_names, fit.model, ordered))
    if data.labels is not None or not family_names(like) or recipe.states == 1:
        return fit, ok, jnp.bool_(False)
    return fit, ok, _needs_one_state(fit, recipe, data, obs, guide)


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
    channels: bool = False,
    components: int = 2,
    lags: int = 1,
    prior: Prior | None = None,
    method: Method = "baum_welch",
    max_steps: int = MAX_STEPS,
    tol: float = TOLERANCE,
    schedule: Schedule = "auto",
) -> Fit:
    """Learns a model from scratch: the best `fit_em` from `restarts` guesses at the states.

    With three states or more it then tries merging two and splitting another, and passes over a
    fit in which two states emit the same measurements unless it is far likelier. The history is
    that of the last climb, from the best rough fit. Labels name the states. Without any, states
    are sorted by the mean of what they emit on the first channel that tells them apart, and the
    binary symmetric model has eps ≤ 1/2. `bic` compares numbers of states.

    Args:
        model_class: a family of `bs.emissions`, or a tuple with one for each channel, which give an
            `EmissionHMM`; or one of the four other built-in classes of model.
        symbols: the size of the alphabet; by default, the largest symbol plus 1, and at least 2.
        channels: whether the last axis of `obs` holds channels rather than sites.
        components, lags: for `GaussianMixture` and `Autoregressive`.

    >>> import jax, bshmm_jax as bs
    >>> truth = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[5, 1], std=[1, 1])
    >>> _, obs = bs.sample(jax.random.key(0), truth, 200)
    >>> bs.fit(jax.random.key(1), bs.GaussianHMM, obs).model.mean.round().tolist()
    [1.0, 5.0]
    """
    values, lengths = as_sequences(obs, "obs", lengths)
    recipe = Recipe.of(
        model_class, values, lengths, states, channels, symbols, components=components, lags=lags
    )
    like, origin = recipe.like(), recipe.origin(values, lengths)
    problem = Problem.of(
        like, obs if hasattr(obs, "columns") else values, labels, lengths, schedule, origin
    )
    problem.check_values()
    free = tuple(like.parameters_by_name())
    how = Climb(
        free, whole_number(max_steps, "max_steps"), checked_method(method), problem.schedule
    )
    prior, tol = checked_prior(prior, problem, for_mode=True), checked_tolerance(tol)
    result, ok, needless = _fit(
        key, like, problem.data, prior, tol, recipe, whole_number(restarts, "restarts"), how
    )
    problem.require(ok)
    if not is_traced(needless) and needless and tol > 0:
        warn(
            f"the {states} states are not identifiable: by BIC, one state explains these data as "
            "well; add data or labels"
        )
    return reported(result, problem, free, tol)
