"""A fit from scratch: the best of several climbs from random starts whose states last."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax._arrays import as_array, is_traced
from bshmm_jax.chain.schedule import Plan, Schedule, vary_like
from bshmm_jax.inference.counts import whole_number
from bshmm_jax.inference.data import Data
from bshmm_jax.learning import gaussian
from bshmm_jax.learning.criteria import free_parameters
from bshmm_jax.learning.densities import log_prior
from bshmm_jax.learning.em import MAX_STEPS, TOLERANCE, Method, checked_method, climb
from bshmm_jax.learning.naming import aligned, in_order
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.problem import Problem, choose, flat, observed_sites, replaced
from bshmm_jax.learning.results import Fit, checked_tolerance, reported, warn
from bshmm_jax.models import couplings
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, GaussianHMM, LogLikelihoodHMM

_CLASSES = BinarySymmetricHMM, CategoricalHMM, GaussianHMM, LogLikelihoodHMM
_LEAVING = 0.005, 0.3
_MOST_SYMBOLS_TO_INFER = 10_000
_MOST_STATES = 1000


def _alphabet(obs: Any, lengths: Any, channels: bool) -> int:
    if is_traced((obs, lengths)):
        raise ValueError("obs is traced, so the size of its alphabet is unknown; pass symbols=")
    values = np.asarray(obs)
    used = np.isfinite(values)
    if lengths is not None:
        inside = np.arange(values.shape[-1 - channels]) < np.asarray(lengths)[..., None]
        used &= inside[..., None] if channels else inside
    largest = int(values.max(where=used, initial=1))
    if largest >= _MOST_SYMBOLS_TO_INFER:
        raise ValueError(
            f"obs holds the symbol {largest}; if there are really so many, pass symbols=, and "
            "if these are measurements, use bs.GaussianHMM"
        )
    return largest + 1


def _featureless(kind: type[Model], states: int, site: tuple[int, ...], symbols: int) -> Model:
    """A model of the shape to be fitted, whose states are all alike."""
    if kind is BinarySymmetricHMM:
        if states != 2:
            raise ValueError(
                f"states is {states}, but BinarySymmetricHMM has 2; use CategoricalHMM"
            )
        return BinarySymmetricHMM(0.5, 0.5)
    chain = np.full(states, 1 / states), np.full((states, states), 1 / states)
    if kind is CategoricalHMM:
        return CategoricalHMM(*chain, np.full((states, *site, symbols), 1 / symbols))
    if kind is GaussianHMM:
        return GaussianHMM(*chain, np.zeros((states, *site)), np.ones((states, *site)))
    return LogLikelihoodHMM(*chain)


def _far_apart(key: PRNGKeyArray, points: Float[Array, "few D"], count: int) -> Array:
    """Points drawn one by one, by their squared distance from the nearest so far (k-means++)."""

    def draw(nearest: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        odds = jnp.where(jnp.isnan(points).all(-1), 0, jnp.maximum(nearest, 1e-12))
        point = jnp.nan_to_num(points[jax.random.categorical(key, jnp.log(odds))])
        return jnp.minimum(nearest, jnp.nansum((points - point[None]) ** 2, -1)), point

    far = jnp.full_like(points[:, 0], 1e12)
    return lax.scan(draw, vary_like(far, jax.random.key_data(key)), jax.random.split(key, count))[1]


def _start(key: PRNGKeyArray, like: Model, obs: Array) -> Model:
    for_chain, for_emission = jax.random.split(key)
    states, dtype = like.num_states, like.dtype
    leaving = jnp.exp(jax.random.uniform(for_chain, (), dtype, *np.log(_LEAVING)))
    if isinstance(like, BinarySymmetricHMM):
        eps = jax.random.uniform(for_emission, (), dtype, 0.05, 0.4)
        return replaced(like, {"J": couplings.coupling(leaving), "h": couplings.coupling(eps)})
    fields = {"transition": (1 - leaving) * jnp.eye(states, dtype=dtype) + leaving / states}
    if isinstance(like, CategoricalHMM):
        weights = jax.random.exponential(for_emission, like.emission.shape, dtype) + 0.01
        fields["emission"] = weights / weights.sum(-1, keepdims=True)
    if isinstance(like, GaussianHMM):
        centre, spread, *_ = gaussian.scales_of(obs)
        points = (gaussian.sample_of(obs.reshape(-1, *like.site_shape)) - centre) / spread
        chosen = _far_apart(for_emission, points.reshape(len(points), -1), states)
        fields["mean"] = centre + spread * chosen.reshape(like.mean.shape)
        fields["std"] = jnp.broadcast_to(spread, like.std.shape)
    return replaced(like, fields)


def _one_state(like: Model, obs: Array) -> Model:
    """A start whose states are alike, so that its first step fits independent sites."""
    if not isinstance(like, GaussianHMM):
        return like
    mean, std = (jnp.broadcast_to(x, like.mean.shape) for x in gaussian.scales_of(obs)[:2])
    return replaced(like, {"mean": mean, "std": std})


@partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _fit(
    key: PRNGKeyArray,
    like: Model,
    data: Data,
    prior: Prior | None,
    tol: Array,
    restarts: int,
    max_steps: int,
    method: Method,
    plan: Plan,
) -> tuple[Fit, Bool[Array, " batch"], Bool[Array, ""]]:
    """The best fit, which sequences are valid, and whether BIC prefers independent sites."""
    data = flat(like, data)

    def improve(model: Model) -> tuple[Fit, Array]:
        return climb(model, data, prior, tol, like.fields, max_steps, method, plan)

    def name_and_improve(model: Model, _: None) -> tuple[Model, tuple[Fit, Array]]:
        fit, ok = improve(aligned(model, data, plan)[0])
        return fit.model, (fit, ok)

    def with_names(model: Model) -> tuple[Fit, Array]:
        # A start's states are too vague to name for good, so they are named again once learned.
        rounds = lax.scan(name_and_improve, vary_like(model, data), length=2)[1]
        return jax.tree.map(lambda x: x[-1], rounds)

    def start(index: Array) -> Model:
        drawn = _start(jax.random.fold_in(key, index), like, data.obs)
        return choose(index == restarts, _one_state(like, data.obs), drawn)

    named = data.labels is not None
    starts = jax.vmap(start)(jnp.arange(restarts + (not named)))
    fits, ok = jax.vmap(with_names if named else improve)(starts)
    scores = fits.log_likelihoods[:, -1]
    if prior is not None:
        scores += jax.vmap(lambda model: log_prior(model, like.fields, prior, data))(fits.model)
    best = jnp.argmax(jnp.nan_to_num(scores[:restarts], nan=-jnp.inf))
    fit, ok = jax.tree.map(lambda x: x[best], (fits, ok))
    keep_names = jnp.bool_(False) if data.labels is None else (data.labels >= 0).any()
    ordered = in_order(fit.model)
    if prior is not None:
        # A prior that tells the states apart names them, as labels do.
        before, after = (log_prior(m, like.fields, prior, data) for m in (fit.model, ordered))
        keep_names |= before - after > 1e-4 * (1 + jnp.abs(before))
    fit = fit._replace(model=choose(keep_names, fit.model, ordered))
    if named or not isinstance(like, CategoricalHMM | GaussianHMM) or like.num_states == 1:
        return fit, ok, jnp.bool_(False)
    emission = free_parameters(like, like.fields[2:])
    extra = free_parameters(like, like.fields) - emission / like.num_states
    gain = fit.log_likelihoods[-1] - fits.log_likelihoods[-1, min(1, max_steps - 1)]
    return fit, ok, 2 * gain <= extra * jnp.log(jnp.maximum(observed_sites(like, data), 2))


def fit(
    key: PRNGKeyArray,
    model_class: type[Model],
    obs: Any,
    *,
    states: int = 2,
    restarts: int = 8,
    labels: Any = None,
    lengths: Any = None,
    symbols: int | None = None,
    channels: bool = False,
    prior: Prior | None = None,
    method: Method = "baum_welch",
    max_steps: int = MAX_STEPS,
    tol: float = TOLERANCE,
    schedule: Schedule = "auto",
) -> Fit:
    """Learns a model from scratch: the best `fit_em` from `restarts` starts, all run at once.

    Labels name the states. Without any, states are sorted by the mean of what they emit on the
    first channel, and the binary symmetric model has eps ≤ 1/2. `bic` compares numbers of states.

    Args:
        model_class: one of the four built-in classes.
        symbols: the size of the alphabet; by default, the largest symbol plus 1, and at least 2.
        channels: whether the last axis of `obs` holds channels rather than sites.

    >>> import jax, bshmm_jax as bs
    >>> truth = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[5, 1], std=[1, 1])
    >>> _, obs = bs.sample(jax.random.key(0), truth, 200)
    >>> bs.fit(jax.random.key(1), bs.GaussianHMM, obs).model.mean.round().tolist()
    [1.0, 5.0]
    """
    if not any(model_class is kind for kind in _CLASSES):
        raise ValueError(
            f"model_class is {model_class!r}; fit has starts for the classes "
            f"{', '.join(kind.__name__ for kind in _CLASSES)}; to begin from a model of your "
            "own, use bs.fit_em or bs.fit_gradient"
        )
    obs, states = as_array(obs, "obs"), whole_number(states, "states")
    if states > _MOST_STATES:
        raise ValueError(f"states is {states}; fit takes at most {_MOST_STATES}")
    if model_class is LogLikelihoodHMM and obs.shape[-1:] != (states,):
        raise ValueError(f"obs has shape {obs.shape}, but states is {states}: one column a state")
    if channels and model_class is BinarySymmetricHMM:
        raise ValueError("BinarySymmetricHMM has one channel; use CategoricalHMM for several")
    site = obs.shape[-1:] if channels else ()
    like = _featureless(
        model_class, states, site, 2 if symbols is None else whole_number(symbols, "symbols")
    )
    if model_class is CategoricalHMM and symbols is None:
        data = Problem.of(like, obs, labels, lengths).given
        like = _featureless(model_class, states, site, _alphabet(obs, data.lengths, channels))
    problem = Problem.of(like, obs, labels, lengths)
    prior = None if prior is None else checked_prior(prior, like, for_mode=True)
    settings = (
        whole_number(restarts, "restarts"),
        whole_number(max_steps, "max_steps"),
        checked_method(method),
    )
    result, ok, needless = _fit(
        key, like, problem.compact, prior, checked_tolerance(tol), *settings, Plan.of(schedule)
    )
    problem.require(like, ok)
    if not is_traced(needless) and needless and tol > 0:
        warn(
            f"the {states} states are not identifiable: by BIC, one state explains these data as "
            "well; add data or labels"
        )
    return reported(result, problem.compact, like.fields, tol)
