"""The models among which labels choose. What needs no labels is fitted once, and kept."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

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
from bshmm_jax.learning.alignment import order_by_marginals
from bshmm_jax.learning.em import baum_welch
from bshmm_jax.learning.fit import best_fit
from bshmm_jax.learning.initialise import prepared, start
from bshmm_jax.learning.objective import Objective
from bshmm_jax.learning.priors import gentle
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
        self._recipe, self._problem = prepared(
            self.families[0],
            obs,
            states=self.states,
            lengths=lengths,
            channels=channels,
            symbols=symbols,
        )
        recipe = self._recipe
        self._problem.check_values()
        if self.kind == "probabilities":  # an answer may show what a classifier thought impossible
            obs = np.maximum(obs, _LEAST_PROBABILITY)
            self._problem = Problem.of(self._problem.model, obs, None, lengths)
        self.obs, self.shape, self._symbols = obs, self._problem.shape, recipe.symbols
        self.lengths = checked_lengths(lengths, self.shape)
        rows = np.reshape(self._problem.data.obs, (-1, self.shape[-1], *recipe.site))
        self._seen = np.asarray(~is_gap(rows).reshape(rows.shape[0] * rows.shape[1], -1).all(1))
        if not self._seen.any():
            raise ValueError("obs has nothing but gaps")
        self._data = jax.device_put(
            Data(rows, None, None if lengths is None else np.ravel(self.lengths))
        )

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

    def _objective(self, model: EmissionHMM, labels: Labels | None, whole: bool) -> Objective:
        problem = self._problem._replace(model=model, data=self._with(labels))
        return Objective.of(problem, () if whole else "emission", gentle(model)._replace(initial=2))

    def _refitted(
        self, family: type[Emission], weights: Any, labels: Labels, whole: bool
    ) -> EmissionHMM:
        recipe = replace(self._recipe, family=family)
        objective = self._objective(recipe.like(), labels, whole)
        model = start(recipe, objective, np.asarray(weights, self._problem.model.dtype))
        steps = _STEPS if whole else _STEPS_OF_THE_CHAIN
        return baum_welch(model, objective, _NATS_A_SITE * math.prod(self.shape), steps)[0].model

    def _unsupervised(self, family: type[Emission], states: int, tries: int) -> EmissionHMM:
        recipe = replace(self._recipe, family=family, states=states)
        objective = self._objective(recipe.like(), None, True).with_labels(None)
        tol = _NATS_A_SITE * math.prod(self.shape) / 100
        return best_fit(self._key, recipe, objective, tries, tol, _STEPS)[0].model

    @cached_property
    def _plain(self) -> dict[type[Emission], tuple[EmissionHMM, Shares]]:
        fits = {
            family: self._unsupervised(family, self.states, _GUESSES) for family in self.families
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
        at = np.flatnonzero(labels.ravel() >= 0)
        return np.asarray(order_by_marginals(self._plain[family][1][at], labels.ravel()[at]))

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
        return self._refitted(family, weights, labels, whole)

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
        return self._refitted(Categorical, votes, labels, whole)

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
