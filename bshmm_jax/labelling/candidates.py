"""The models among which labels choose. What needs no labels is fitted once, and kept."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, checked_lengths, real_sites, whole_number
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.emissions.classifier import Classifier
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.gaussian_mixture import GaussianMixture
from bshmm_jax.emissions.negative_binomial import NegativeBinomial
from bshmm_jax.emissions.poisson import Poisson
from bshmm_jax.emissions.shared_gaussian import SharedGaussian
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning import guesses
from bshmm_jax.learning.alignment import in_order
from bshmm_jax.learning.em import maximised
from bshmm_jax.learning.parameters import choose
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.recipes import Recipe
from bshmm_jax.learning.statistics import Guide, expected_statistics, guide_of
from bshmm_jax.models.data import Data, is_gap
from bshmm_jax.models.general import EmissionHMM

Labels = Int[np.ndarray, "*batch N"]
Shares = Float[np.ndarray, "sites K"]

KINDS: dict[str, tuple[type[Emission], ...]] = {
    "symbols": (Categorical,),
    "counts": (Poisson, NegativeBinomial),
    "measurements": (Gaussian, SharedGaussian),
    "probabilities": (Classifier,),
}
_MOST_STATES = 32
_GUESSES = 4
_STEPS, _STEPS_OF_THE_CHAIN = 60, 5
_NATS_A_SITE = 1e-6
# Nothing is impossible, so that no answer can be.
_PRIOR = Prior(initial=2, transition=1.1, emission=1.1)
# Beside its labels, each state gets this much of one site from all over the data.
_DIFFUSE = 0.05
_LEAST_PROBABILITY = 1e-6


def kind_of(values: np.ndarray, states: int, channels: bool) -> str:
    """Whole numbers from 0 are symbols if they are few. Counts are never guessed."""
    seen = values[np.isfinite(values) & (values != MISSING)]
    if (
        (seen == np.rint(seen)).all()
        and seen.min(initial=0) >= 0
        and seen.max(initial=0) < max(8, states)
    ):
        return "symbols"
    if channels and values.shape[-1] == states and seen.min() >= 0:
        sums = values.sum(-1)
        return "measurements" if (np.abs(sums - 1) > 0.02).any() else "probabilities"
    return "measurements"


@partial(jax.jit, static_argnums=(0, 1))
def _started(
    family: type[Emission], symbols: int, obs: Array, weights: Array, scales: Any
) -> EmissionHMM:
    states = weights.shape[1]
    emission = family.from_guess(
        obs.reshape(len(weights), *obs.shape[2:]), weights, scales=scales, symbols=symbols
    )
    chain = {
        "initial": jnp.full(states, 1 / states),
        "transition": 0.95 * jnp.eye(states) + 0.05 / states,
    }
    return EmissionHMM.of_family(emission, **jax.tree.map(lambda x: x.astype(weights.dtype), chain))


@partial(jax.jit, static_argnums=6)
def _climbed(
    model: Any, data: Data, scales: Any, prior: Prior, steps: int, whole: bool, schedule: Schedule
) -> tuple[EmissionHMM, Float[Array, ""]]:
    """Baum-Welch on the `whole` model or on its chain, in one program for both."""

    def step(state: tuple) -> tuple:
        statistics, _ = expected_statistics(state[0], data, schedule)
        new: Any = maximised(
            state[0], tuple(model.parameters_by_name()), statistics, Guide(scales, prior)
        )[0]
        new = new.with_emission_family(choose(whole, new.emission, model.emission))
        return new, statistics.log_likelihood, state[1], state[3] + 1

    def unfinished(state: tuple) -> Array:
        return (state[3] < steps) & ~(
            jnp.abs(state[1] - state[2]) < _NATS_A_SITE * math.prod(data.obs.shape[:2])
        )

    never = jnp.full((), -jnp.inf, model.dtype)
    return lax.while_loop(unfinished, step, (model, never, never, 0))[:2]


@partial(jax.jit, static_argnums=(0, 1, 2))
def _guessed(
    family: type[Emission], symbols: int, states: int, key: PRNGKeyArray, kind: int, obs: Array
) -> Array:
    for_points, for_guess = jax.random.split(jax.random.fold_in(key, kind))
    obs = obs.reshape(-1, *obs.shape[2:])
    pooled = family.from_guess(obs, jnp.ones((len(obs), 1)), symbols=symbols)
    points = pooled.features(for_points, obs)
    return guesses.guess(for_guess, jnp.asarray(kind), guesses.standardised(points), states)


class Candidates:
    """A recording, with the ways to make a model of it from labels, by name."""

    def __init__(
        self,
        key: PRNGKeyArray,
        obs: Any,
        states: Any,
        lengths: Any,
        channels: bool,
        kind: str | None,
        symbols: int | None = None,
    ) -> None:
        self.states, self._key, obs = whole_number(states, "num_states", 2), key, np.asarray(obs)
        if self.states > _MOST_STATES:
            raise ValueError(
                f"num_states is {states}; labels can choose a model of at most {_MOST_STATES}"
            )
        self.kind = kind_of(obs, self.states, channels) if kind is None else kind
        if self.kind not in KINDS:
            raise ValueError(f"kind is {kind!r}; choose from {tuple(KINDS)}")
        self.families = KINDS[self.kind]
        recipe = Recipe.of(self.families[0], obs, lengths, self.states, channels, symbols)
        origin = recipe.origin(obs, lengths)
        self._problem = Problem.of(recipe.like(), obs, None, lengths, origin=origin)
        self._problem.check_values()
        if self.kind == "probabilities":  # an answer may show what a classifier thought impossible
            obs = np.maximum(obs, _LEAST_PROBABILITY)
            self._problem = Problem.of(self._problem.model, obs, None, lengths)
        self.obs, self.shape, self._symbols = obs, self._problem.shape, recipe.sizes.symbols
        self.lengths = checked_lengths(lengths, self.shape)
        rows = np.reshape(self._problem.data.obs, (-1, self.shape[-1], *recipe.site))
        self._seen = np.asarray(~is_gap(rows).reshape(rows.shape[0] * rows.shape[1], -1).all(1))
        if not self._seen.any():
            raise ValueError("obs has nothing but gaps")
        self._data = jax.device_put(
            Data(rows, None, None if lengths is None else np.ravel(self.lengths))
        )
        self._scales = guide_of(self._problem.model, self._data, None, ()).scales
        self._priors: dict[Any, Any] = {}

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([1, *np.asarray(jax.random.key_data(self._key)).tolist()])

    def restored(self, model: EmissionHMM) -> EmissionHMM:
        return self._problem.restored(model)

    def _with(self, labels: Labels | None) -> Data:
        shape = self._data.obs.shape[:2]
        return self._data._replace(
            labels=np.full(shape, MISSING, np.int8)
            if labels is None
            else labels.reshape(shape).astype(np.int8)
        )

    def marginals(self, model: EmissionHMM, labels: Labels | None = None) -> Shares:
        posterior, _ = kernels.smooth(
            model.weigh_chain(*self._with(labels)).in_logarithms(), self._problem.schedule
        )
        return np.asarray(posterior.marginals).reshape(-1, model.num_states)

    def _climb(
        self, model: EmissionHMM, labels: Labels | None, whole: bool = True
    ) -> tuple[EmissionHMM, Array]:
        if (shape := (type(model.emission), model.num_states)) not in self._priors:
            self._priors[shape] = checked_prior(
                _PRIOR, self._problem._replace(model=model), for_mode=True
            )
        steps = _STEPS if whole else _STEPS_OF_THE_CHAIN
        return _climbed(
            model,
            self._with(labels),
            self._scales,
            self._priors[shape],
            steps,
            whole,
            self._problem.schedule,
        )

    def _start(self, family: type[Emission], weights: Any) -> EmissionHMM:
        return _started(
            family,
            self._symbols,
            self._data.obs,
            np.asarray(weights, self._problem.model.dtype),
            self._scales,
        )

    def _unsupervised(self, family: type[Emission], states: int, tries: int) -> EmissionHMM:
        guess = partial(
            _guessed,
            Categorical if family is Categorical else Gaussian,
            self._symbols,
            states,
            self._key,
        )
        fits = [
            self._climb(self._start(family, guess(kind, self._data.obs)), None)
            for kind in range(tries)
        ]
        return max(fits, key=lambda fit: np.nan_to_num(fit[1], nan=-np.inf))[0]

    @cached_property
    def _plain(self) -> dict[type[Emission], tuple[EmissionHMM, Shares]]:
        fits = {
            family: jax.jit(in_order)(self._unsupervised(family, self.states, _GUESSES))
            for family in self.families
        }
        return {family: (model, self.marginals(model)) for family, model in fits.items()}

    @cached_property
    def _fine(self) -> tuple[EmissionHMM, Shares]:
        """A fit with more states than the user has, so that each lies within one of theirs."""
        model = self._unsupervised(Gaussian, 2 * self.states + 2, 2)
        return model, self.marginals(model)

    @cached_property
    def clusters(self) -> Int[np.ndarray, " sites"]:
        """Groups of sites that look alike, and -1 at gaps and padding."""
        shares = (
            self._fine[1]
            if self.kind in ("measurements", "counts")
            else self._plain[self.families[0]][1]
        )
        groups = shares.argmax(1)
        if self.kind == "symbols":
            first = np.asarray(self._data.obs).reshape(len(groups), -1)[:, 0]
            groups = 2 * groups + (first == self._likeliest_symbols()[groups])
        return np.where(self._seen & np.ravel(real_sites(self.lengths, self.shape)), groups, -1)

    def _likeliest_symbols(self) -> Int[np.ndarray, " K"]:
        table = np.asarray(self._plain[Categorical][0].emission.probabilities)
        return table.reshape(self.states, -1, self._symbols)[:, 0].argmax(-1)

    def _one_hot(self, labels: Labels) -> Shares:
        return (labels.reshape(-1, 1) == np.arange(self.states)).astype(np.float32)

    def _order(self, family: type[Emission], labels: Labels) -> Int[np.ndarray, " K"]:
        """For each name, the unsupervised state that suits its labels best."""
        from scipy.optimize import linear_sum_assignment  # which takes long to import

        at = np.flatnonzero(labels.ravel() >= 0)
        suits = self._one_hot(labels.ravel()[at]).T @ np.log(self._plain[family][1][at] + 0.01)
        return linear_sum_assignment(suits + 1e-3 * np.eye(self.states), maximize=True)[1]

    def _named(self, family: type[Emission], labels: Labels) -> EmissionHMM:
        model = self._plain[family][0]
        return model if family.names_states else _reordered(model, self._order(family, labels))

    def _from_labels(self, family: type[Emission], labels: Labels, whole: bool) -> EmissionHMM:
        """A state that no label has shown is taken from the unsupervised fit."""
        weights, guess = (
            self._one_hot(labels) * self._seen[:, None],
            self._plain[family][1][:, self._order(family, labels)],
        )
        weights += np.where(
            weights.any(0), _DIFFUSE * self._seen[:, None] / self._seen.sum(), guess
        )
        return self._climb(self._start(family, weights), labels, whole)[0]

    def _grouped(self, labels: Labels) -> EmissionHMM:
        """The fine fit's states as components, each shared out among the names by its labels."""
        (fine, shares), at = self._fine, np.flatnonzero(labels.ravel() >= 0)
        family, sizes = self.families[0], shares.sum(0, dtype=np.float64) + 1e-6
        guess = shares.T @ self._plain[family][1][:, self._order(family, labels)] / sizes[:, None]
        votes = shares[at].T @ self._one_hot(labels.ravel()[at]) + 0.1 * guess + 0.01
        weight = (sizes[:, None] * votes / votes.sum(1, keepdims=True)).T
        owner = np.eye(self.states)[votes.argmax(1)]
        moves = owner.T @ (sizes[:, None] * np.asarray(fine.transition)) @ owner + 0.1
        parts = {
            k: np.repeat(np.asarray(x)[None], self.states, 0)
            for k, x in fine.emission.parameters().items()
        }
        family_of = GaussianMixture.unchecked(weight=weight / weight.sum(1, keepdims=True), **parts)
        chain = {
            "initial": np.full(self.states, 1 / self.states),
            "transition": moves / moves.sum(1, keepdims=True),
        }
        return jax.tree.map(
            lambda x: jax.device_put(x.astype(fine.dtype)),
            EmissionHMM.of_family(family_of, **chain),
        )

    def _mostly_right(self, labels: Labels, whole: bool) -> EmissionHMM:
        """Each symbol is the name of a state."""
        symbols = np.asarray(self._data.obs).reshape(len(self._seen), -1)
        votes = (symbols[..., None] == np.arange(self.states)).mean(1)
        return self._climb(self._start(Categorical, votes), labels, whole)[0]

    @cached_property
    def makers(self) -> dict[str, Callable[[Labels], EmissionHMM]]:
        """The plain fit comes first."""
        makers: dict[str, Callable[[Labels], EmissionHMM]] = {}
        if self.kind == "symbols" and self._symbols <= self.states:
            makers["symbols that are mostly right"] = partial(self._mostly_right, whole=False)
            makers["symbols that are mostly right, refitted"] = partial(
                self._mostly_right, whole=True
            )
        for family in self.families:
            makers[f"{family.name}, unsupervised"] = partial(self._named, family)
            if not family.names_states:
                makers[f"{family.name}, from the labels alone"] = partial(
                    self._from_labels, family, whole=False
                )
                makers[f"{family.name}, refitted from the labels"] = partial(
                    self._from_labels, family, whole=True
                )
        if self.kind in ("measurements", "counts") and self._problem.model.num_symbols is None:
            makers["clusters grouped by the labels"] = self._grouped
        return {name: partial(self._doubting_the_unseen, make) for name, make in makers.items()}

    def _doubting_the_unseen(
        self, make: Callable[[Labels], EmissionHMM], labels: Labels
    ) -> EmissionHMM:
        """Once labels cover the data, a state that none has shown is rare, not another's twin."""
        model, counts = make(labels), np.bincount(labels[labels >= 0], minlength=self.states)
        if counts.all() or counts.sum() < 2 * self.states + 2:
            return model
        odds = np.asarray(model.transition) * np.where(counts > 0, 1, 1 / counts.sum()).astype(
            model.dtype
        )
        return model.with_parameters(transition=jax.device_put(odds / odds.sum(1, keepdims=True)))


_reordered = jax.jit(EmissionHMM.with_order)
