"""The one labelling loop, on flat sites. The library, the terminal and the page all drive it."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.labelling.answers import Answers, Asked, allowing_mistakes, is_settled
from bshmm_jax.labelling.audit import FEWEST_AUDITS, ErrorEstimate, audit_slots
from bshmm_jax.labelling.questions import Picks, Questions, best_of, best_sites
from bshmm_jax.labelling.recording import NO_SITES, Mask, Recording, Sites
from bshmm_jax.models.committee import Committee
from bshmm_jax.selection.gains import marginal_gain, overlap_gain

_AUDIT_FOLDS = 4


class Round(NamedTuple):
    """A point of a learning curve.

    Attributes:
        labels: the questions put so far, those answered "don't know" included.
        cost: what they have cost.
        error: the share of wrong sites, or NaN if the true states are not given.
        expected_error: the share that the model expects.
    """

    labels: int
    cost: float
    error: float
    expected_error: float


class Fitted(NamedTuple):
    model: Any
    name: str = "the given model"


class Estimate(NamedTuple):
    """What a set of answers leads to. Nothing in it is ever changed, so threads may share it."""

    answers: Answers
    fitted: Fitted
    path: Int[np.ndarray, " sites"]
    marginals: Float[np.ndarray, "sites K"]

    def doubt(self) -> Float[np.ndarray, " sites"]:
        """The probability that `path` is wrong; 0 in the padding."""
        others = self.path[:, None] != np.arange(self.marginals.shape[1])
        return self.marginals.sum(1, where=others)


class Learner:
    """How answers lead to a model. This one keeps the model that it is given."""

    decodes_sitewise = False

    def fit(self, model: Any, answers: Answers, key: PRNGKeyArray) -> Fitted:
        return Fitted(model)

    def refit(self, fitted: Fitted, labels: Int[np.ndarray, " sites"]) -> Any:
        """The model for fewer labels, where single labels can sway its parameters."""
        return fitted.model

    def first_questions(self, estimate: Estimate, barred: Mask, budget: int) -> Sites:
        """At most `budget` sites that learning needs answered, whatever the strategy thinks."""
        return NO_SITES


class Step(NamedTuple):
    """What it takes to undo a round: the old answers and path, where they changed."""

    sites: Sites
    answers: Answers
    moved: Sites
    path: Int[np.ndarray, " moved"]
    fitted: Fitted


class Progress(NamedTuple):
    """All that a round changes, in one piece, so that another thread never sees half of it."""

    estimate: Estimate
    curve: list[Round]
    history: list[Step]


@dataclass(eq=False)
class Engine:
    """Moves from one `Estimate` to the next, and finds the questions to ask.

    Attributes:
        audit: the share of questions that are drawn at random.
        truth: the true states, only to measure the error.
        memoryless: whether the same answers must give the same result in whatever rounds they came,
            as when they are read from files. Otherwise a tie keeps the last round's path.
    """

    recording: Recording
    learner: Learner
    key: PRNGKeyArray
    strategy: Any
    audit: float = 0.0
    mistakes: float | None = None
    exclude: Mask | None = None
    cost: Float[np.ndarray, " sites"] | None = None
    truth: Int[np.ndarray, " sites"] | None = None
    memoryless: bool = False

    progress: Progress = field(init=False)

    @property
    def estimate(self) -> Estimate:
        return self.progress.estimate

    def start(self, model: Any, answers: Answers) -> None:
        fitted = self.learner.fit(model, answers, jax.random.fold_in(self.key, 1))
        estimate = self.estimated(answers, fitted, None)
        self.progress = Progress(estimate, [self._measured(estimate)], [])

    def revise(self, answers: Answers) -> None:
        """Moves on to these answers, which it keeps. If it fails, nothing changes."""
        old, curve, history = self.progress
        fitted = self.learner.fit(old.fitted.model, answers, self._round_key(1))
        new = self.estimated(answers, fitted, old.path)
        sites, moved = np.flatnonzero(answers != old.answers), np.flatnonzero(new.path != old.path)
        step = Step(sites, old.answers[sites], moved, old.path[moved], old.fitted)
        self.progress = Progress(new, [*curve, self._measured(new)], [*history, step])

    def undo(self) -> None:
        estimate, curve, (*history, step) = self.progress
        answers, path = estimate.answers.copy(), estimate.path.copy()
        answers[step.sites], path[step.moved] = step.answers, step.path
        self.progress = Progress(self.estimated(answers, step.fitted, path), curve[:-1], history)

    def estimated(self, answers: Answers, fitted: Fitted, prefer: np.ndarray | None) -> Estimate:
        """Decodes with a model that is already fitted."""
        marginals = self._marginals(fitted.model, answers["state"])
        path = self._path(fitted.model, answers["state"], marginals, prefer)
        return Estimate(answers, fitted, path, marginals)

    def open_sites(self) -> Mask:
        """Those that may still be asked about."""
        allowed = self.recording.real & ~is_settled(self.estimate.answers)
        return allowed if self.exclude is None else allowed & ~self.exclude

    def questions(
        self, budget: int, *, min_worth: float = -np.inf, skipped: Sites = NO_SITES
    ) -> Questions:
        barred = ~self.open_sites()
        barred[skipped] = True
        answered = len(np.union1d(np.flatnonzero(is_settled(self.estimate.answers)), skipped))
        is_audit = audit_slots(self.audit, answered, min(budget, int((~barred).sum())))
        # Audits are drawn first, or they would never fall on the model's worst doubts.
        audits = self._shuffled[~barred[self._shuffled]] if is_audit.any() else NO_SITES
        barred[audits[: is_audit.sum()]] = True
        slots = np.flatnonzero(~is_audit)
        first = self.learner.first_questions(self.estimate, barred, len(slots))
        barred[first] = True
        doubts, worth = self._best_sites(len(slots) - len(first), barred)
        doubts, worth = doubts[worth >= min_worth], worth[worth >= min_worth]

        count = len(is_audit)
        questions = Questions(
            np.zeros(count, np.intp), np.zeros(count, int), np.full(count, np.nan)
        )
        for_first, for_doubts, unfilled = np.split(slots, np.cumsum([len(first), len(doubts)]))
        for places, sites, asked in (
            (is_audit, audits[: is_audit.sum()], Asked.AUDIT),
            (for_first, first, Asked.PLAIN),
            (for_doubts, doubts, Asked.DOUBT),
        ):
            questions.sites[places], questions.asked[places] = sites, asked
        questions.worth[for_doubts] = worth
        return Questions(*(x[: unfilled.min(initial=count)] for x in questions))

    def errors_removed(self, questions: Questions) -> Float[np.ndarray, " questions"]:
        """The number of wrong sites that each answer is expected to correct."""
        sitewise = self._is_sitewise(self.estimate.fitted.model)
        scored = (
            self.strategy in ("optimal", "marginal_gain" if sitewise else "gain")
            and self.cost is None
        )
        if scored and not np.isnan(questions.worth).any():
            return questions.worth
        if isinstance(model := self.estimate.fitted.model, Committee):
            return np.full(len(questions.sites), np.nan)
        gain = allowing_mistakes(marginal_gain if sitewise else overlap_gain, self.mistakes)
        elsewhere = (
            self.recording.per_site(partial(gain, model), self.estimate.answers["state"]) / 2
        )
        alone = (elsewhere + self.estimate.doubt())[questions.sites]
        return np.where(scored & ~np.isnan(questions.worth), questions.worth, alone)

    def error_estimate(self) -> ErrorEstimate:
        """Each audit is judged by what is decoded there when its answer is withheld."""
        labels, real = self.estimate.answers["state"], self.recording.real
        audits = np.flatnonzero((self.estimate.answers["asked"] == Asked.AUDIT) & (labels >= 0))
        wrong = np.zeros(len(audits), bool)
        for fold in range(_AUDIT_FOLDS if len(audits) >= FEWEST_AUDITS else 0):
            sites, fewer = audits[fold::_AUDIT_FOLDS], labels.copy()
            fewer[sites] = MISSING
            path = self._path(self.learner.refit(self.estimate.fitted, fewer), fewer)
            wrong[fold::_AUDIT_FOLDS] = path[sites] != labels[sites]
        unsure = real if self.mistakes else real & (labels == MISSING)
        forecast = float(self.estimate.doubt().sum(dtype=np.float64) / real.sum())
        return ErrorEstimate.of(wrong, int(unsure.sum()), int(real.sum()), forecast)

    @cached_property
    def _shuffled(self) -> Sites:
        """All sites in a random order, whose first open ones are a uniform draw."""
        seed = np.asarray(jax.random.key_data(self.key)).tolist()
        return np.random.default_rng(seed).permutation(len(self.recording))

    def _round_key(self, purpose: int) -> PRNGKeyArray:
        return jax.random.fold_in(
            self.key, (0 if self.memoryless else 2 * len(self.progress.curve)) + purpose
        )

    def _is_sitewise(self, model: Any) -> bool:
        return self.learner.decodes_sitewise or isinstance(model, Committee)

    def _marginals(self, model: Any, labels: np.ndarray) -> Float[np.ndarray, "sites K"]:
        posterior = partial(allowing_mistakes(smooth, self.mistakes), model)
        return self.recording.per_site(lambda *x, **known: posterior(*x, **known).marginals, labels)

    def _path(
        self, model: Any, labels: np.ndarray, marginals: Any = None, prefer: Any = None
    ) -> Int[np.ndarray, " sites"]:
        if self._is_sitewise(model):
            marginals = self._marginals(model, labels) if marginals is None else marginals
            path = marginals.argmax(1).astype(index_dtype(marginals.shape[1]))
        else:
            along = {} if prefer is None or self.memoryless else {"prefer": prefer}
            decode = partial(allowing_mistakes(viterbi, self.mistakes), model)
            path = self.recording.per_site(decode, labels, **along)
        path[~self.recording.real] = MISSING
        return path

    def _best_sites(self, budget: int, barred: Mask) -> Picks:
        model, picks = self.estimate.fitted.model, []
        from_path = self.strategy in ("optimal", "gain", "domains") and not self._is_sitewise(model)
        for index, batch in enumerate(self.recording.batches):
            is_open = batch.gather(~barred)
            if not (count := min(budget, int(is_open.sum()))):
                continue
            choose = partial(
                allowing_mistakes(best_sites, self.mistakes),
                model,
                budget=count,
                strategy=self.strategy,
                key=self._round_key(index),
                path=batch.gather(self.estimate.path) if from_path else None,
                exclude=~is_open,
                sitewise=self._is_sitewise(model),
                cost=None if self.cost is None else self.cost[batch.rows],
            )
            sites, worth = self.recording.call(choose, batch, self.estimate.answers["state"])
            picks.append((batch.rows.ravel()[sites], worth))
        return best_of(picks, budget)

    def _measured(self, estimate: Estimate) -> Round:
        asked, real = estimate.answers["asked"] != Asked.NEVER, self.recording.real
        cost = asked.sum() if self.cost is None else self.cost.sum(where=asked, dtype=np.float64)
        expected = estimate.doubt().sum(dtype=np.float64) / real.sum()
        wrong = () if self.truth is None else (estimate.path != self.truth)[self.truth >= 0]
        error = np.mean(wrong) if len(wrong) else np.nan
        return Round(int(asked.sum()), float(cost), float(error), float(expected))
