"""The ways to turn labels into evidence about each row. What needs no labels is done once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import MISSING, checked_lengths, real_sites, whole_number
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.emissions.classifier import Classifier
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.negative_binomial import NegativeBinomial
from bshmm_jax.emissions.poisson import Poisson
from bshmm_jax.emissions.shared_gaussian import SharedGaussian
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.labelling.stretches import Labels, Stretches
from bshmm_jax.labelling.trees import Features
from bshmm_jax.learning.alignment import order_by_marginals
from bshmm_jax.learning.em import baum_welch
from bshmm_jax.learning.initialise import Recipe, prepared, start
from bshmm_jax.learning.objective import Objective
from bshmm_jax.learning.priors import gentle
from bshmm_jax.models.data import Data
from bshmm_jax.models.general import EmissionHMM, LogLikelihoodHMM

Shares = Float[np.ndarray, "rows K"]

KINDS: dict[str, tuple[type[Emission], ...]] = {
    "symbols": (Categorical,),
    "counts": (NegativeBinomial, Poisson),
    "measurements": (Gaussian, SharedGaussian),
    "probabilities": (Classifier,),
}
_MOST_STATES = 32
_STEPS_OF_A_FAMILY, _STEPS_OF_A_CHAIN = 15, 6
# A family has few parameters, which so many excerpts of so many rows settle.
_EXCERPTS, _EXCERPT = 32, 256
_MOST_LABELS = 1024
_NATS = 0.1
# Beside its labels, each state gets this much of one row from all over the data.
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


def _objective(like: Any, obs: np.ndarray) -> Objective:
    """Under its prior nothing is impossible, so that no answer can be."""
    return Objective.of(Problem.of(like, obs, None, None), prior=gentle(like)._replace(initial=2))


_renamed = jax.jit(lambda family, order: family.renamed(order))
_log_evidence = jax.jit(lambda family, obs: family.log_evidence(obs))


class Evidence(NamedTuple):
    """A fitted family, and the logarithm of what it says at each row."""

    family: Emission
    log: Shares


class Candidates:
    """A recording's rows, sequence after sequence and without padding, and its plain models.

    Attributes:
        obs, shape, lengths: the recording as a batch, checked.
        real: which of its sites are rows.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        obs: Any,
        states: Any,
        lengths: Any,
        channels: bool | None,
        kind: str | None,
        symbols: int | None = None,
    ) -> None:
        self.states, obs = whole_number(states, "num_states", 2), np.asarray(obs)
        if self.states > _MOST_STATES:
            raise ValueError(
                f"num_states is {states}; labels can choose a model of at most {_MOST_STATES}"
            )
        self.kind = kind_of(obs, self.states, bool(channels)) if kind is None else kind
        if self.kind not in KINDS:
            raise ValueError(f"kind is {kind!r}; choose from {tuple(KINDS)}")
        first, *others = KINDS[self.kind]
        recipe, self._problem = prepared(
            first, obs, states=self.states, lengths=lengths, channels=channels, symbols=symbols
        )
        self._recipes = [recipe, *(replace(recipe, family=family) for family in others)]
        self._problem.check_values()
        if self.kind == "probabilities":  # an answer may show what a classifier thought impossible
            obs = np.maximum(obs, _LEAST_PROBABILITY)
            self._problem = Problem.of(self._problem.model, obs, None, lengths)
        self.obs, self.shape = obs, self._problem.shape
        self.lengths = checked_lengths(lengths, self.shape)
        self.real = np.asarray(real_sites(self.lengths, self.shape))
        self.seed = int(np.random.default_rng(np.asarray(jax.random.key_data(key))).integers(2**31))
        encoded = np.asarray(self._problem.data.obs)
        self._rows, self._symbols = encoded[self.real], self._problem.model.num_symbols
        self.features = Features(encoded, self.real, self._symbols)
        if not self.features.seen.any():
            raise ValueError("obs has nothing but gaps")

    def stretches(self, labels: Labels) -> Stretches:
        return Stretches.of(labels, np.nonzero(self.real)[-1] == 0)

    def padded(self, values: Shaped[np.ndarray, "rows ..."], fill: Any) -> np.ndarray:
        batch = np.full((*self.shape, *values.shape[1:]), fill, values.dtype)
        batch[self.real] = values
        return batch

    def restored(self, model: EmissionHMM) -> EmissionHMM:
        """The model for the readings as they were given."""
        return self._problem.restored(model)

    def first_chain(self, known: Stretches) -> LogLikelihoodHMM:
        """Once labels cover the data, a state that none has shown is rare, not another's twin."""
        counts = np.bincount(known.states, minlength=self.states)
        rare = (counts == 0) & (counts.sum() >= 2 * self.states + 2)
        odds = np.where(rare, 1 / max(counts.sum(), 1), 1)
        moves = (0.95 * np.eye(self.states) + 0.05 / self.states) * odds
        return self.chain(odds / odds.sum(), moves / moves.sum(1, keepdims=True))

    def chain(self, initial: Any, transition: Any) -> LogLikelihoodHMM:
        dtype = self._problem.model.dtype
        return LogLikelihoodHMM.unchecked(
            initial=np.asarray(initial, dtype), transition=np.asarray(transition, dtype)
        )

    def fitted_chain(self, chain: LogLikelihoodHMM, log: Shares, labels: Labels) -> Any:
        objective = replace(self._chain_objective, data=self._data(log, labels))
        return baum_welch(chain, objective, 0.0, _STEPS_OF_A_CHAIN)[0].model

    def marginals(self, chain: LogLikelihoodHMM, log: Shares, labels: Labels) -> Shares:
        obs, known, lengths = self._data(log, labels)
        return np.asarray(smooth(chain, obs, labels=known, lengths=lengths).marginals)[self.real]

    def _data(self, log: Shares, labels: Labels) -> Data:
        obs = self.padded(log.astype(self._problem.model.dtype, copy=False), 0)
        return Data(obs, self.padded(labels.astype(np.int8), MISSING), self._problem.data.lengths)

    @cached_property
    def _chain_objective(self) -> Objective:
        """It lacks only its data."""
        even = np.full((self.states, self.states), 1 / self.states)
        return _objective(self.chain(even[0], even), even)

    @property
    def symbols_may_be_states(self) -> bool:
        return self._symbols is not None and self._symbols <= self.states

    def _starts(self) -> Iterator[tuple[str, Callable[[Stretches], Emission]]]:
        if self.symbols_may_be_states:
            yield "symbols that are mostly right", lambda known: self._mostly_right
        for recipe in self._recipes:
            name = f"{recipe.family.name}{' from the labels' * (not recipe.family.names_states)}"
            yield name, partial(self._from_labels, recipe)

    def plain(self, known: Stretches) -> dict[str, Evidence]:
        """Each family as it starts, by name."""
        return {name: self._evidence(make(known)) for name, make in self._starts()}

    def refitted(self, known: Stretches) -> dict[str, Evidence]:
        """Each family after Baum-Welch, by name."""
        starts = {f"{name}, refitted": make(known) for name, make in self._starts()}
        return {name: self._refitted(x, known) for name, x in starts.items() if x.parameters()}

    def trees(self, known: Stretches, count: int) -> dict[str, Evidence]:
        family, chances = self.features.grow(known, self.states, count, self.seed)
        log = np.log(chances / family.prior) * self.features.seen[:, None]
        return {"trees on the context": Evidence(family, log)}

    def _evidence(self, family: Emission) -> Evidence:
        return Evidence(family, np.asarray(_log_evidence(family, self._rows)))

    @cached_property
    def _excerpts(self) -> Int[np.ndarray, " few"]:
        """Rows that are no gaps, from all over the recording."""
        rows = np.flatnonzero(self.features.seen)
        if len(rows) <= _EXCERPTS * _EXCERPT:
            return rows
        starts = np.linspace(0, len(rows) - _EXCERPT, _EXCERPTS).astype(np.intp)
        return rows[starts[:, None] + np.arange(_EXCERPT)].ravel()

    @cached_property
    def _objectives(self) -> dict[type[Emission], Objective]:
        return {x.family: _objective(x.like(), self._rows[self._excerpts]) for x in self._recipes}

    def _start(self, recipe: Recipe, rows: np.ndarray, weights: np.ndarray) -> Emission:
        objective = replace(self._objectives[recipe.family], data=Data(self._rows[rows]))
        return start(recipe, objective, weights.astype(self._problem.model.dtype)).emission

    @cached_property
    def _mostly_right(self) -> Emission:
        """Each symbol is the name of a state."""
        symbols = self._rows[self._excerpts].reshape(len(self._excerpts), -1, 1)
        votes = (symbols == np.arange(self.states)).mean(1)
        return self._start(self._recipes[0], self._excerpts, votes)

    def _from_labels(self, recipe: Recipe, known: Stretches) -> Emission:
        """The states that no label has shown share out the readings, from low to high.

        Beside labels, each counts as one more, or it would swamp what the states have in common.
        """
        usable = np.flatnonzero(self.features.seen[known.rows])
        usable = usable[:: 1 + len(usable) // _MOST_LABELS]
        rows, weights = np.zeros(_MOST_LABELS, np.intp), np.zeros((_MOST_LABELS, self.states))
        rows[: len(usable)] = known.rows[usable]
        weights[np.arange(len(usable)), known.answers[usable]] = known.say[usable]
        unshown, size = np.flatnonzero(~weights.any(0)), len(self._excerpts)
        everywhere = np.full((size, self.states), _DIFFUSE / size)
        order = np.argsort(self._rows[self._excerpts].reshape(size, -1)[:, 0], kind="stable")
        for state, part in zip(unshown, np.array_split(order, max(len(unshown), 1)), strict=False):
            everywhere[part, state] = 1 / max(len(part), 1) if len(usable) else 1
        rows = np.concatenate([rows, self._excerpts])
        return self._start(recipe, rows, np.concatenate([weights, everywhere]))

    def _refitted(self, family: Emission, known: Stretches) -> Evidence:
        """The labels name the states again, since the unlabelled rows may have swapped them."""
        model: Any = EmissionHMM.of_family(family, **vars(self.first_chain(known)))
        labels = known.labels[self._excerpts].astype(np.int8)
        objective = self._objectives[type(family)].with_labels(labels)
        model = baum_welch(model, objective, _NATS, _STEPS_OF_A_FAMILY)[0].model
        log, chain = self._evidence(model.emission).log, self.chain(model.initial, model.transition)
        marginals = self.marginals(chain, log, np.full(len(log), MISSING))
        order = order_by_marginals(marginals[known.rows], known.answers)
        return Evidence(_renamed(model.emission, order), log[:, order])
