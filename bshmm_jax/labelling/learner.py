"""From labels to a model, its decoding and the questions that it would ask."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.labelling.audit import FEWEST_AUDITS, ErrorEstimate
from bshmm_jax.labelling.log import Log
from bshmm_jax.labelling.mistakes import allowing_mistakes
from bshmm_jax.labelling.questions import Picks, Policy, best_of, best_sites, spread_by
from bshmm_jax.labelling.recording import NO_SITES, Mask, Recording, Sites
from bshmm_jax.models.base import Model
from bshmm_jax.models.stack import Stack, one_chain
from bshmm_jax.selection.gains import marginal_gain, overlap_gain
from bshmm_jax.selection.strategies import STRATEGIES, strategy_of

Labels = Int[np.ndarray, " sites"]
Marginals = Float[np.ndarray, "sites K"]

_AUDIT_FOLDS = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Fitted(NamedTuple):
    model: Any
    name: str = "the given model"


class Estimate(NamedTuple):
    """What a log leads to. Nothing in it is ever changed, so threads may share it."""

    log: Log
    fitted: Fitted
    path: Int[np.ndarray, " sites"]
    marginals: Marginals

    @property
    def labels(self) -> Labels:
        return self.log.labels

    def doubt(self) -> Float[np.ndarray, " sites"]:
        """The probability that `path` is wrong; 0 in the padding."""
        others = self.path[:, None] != np.arange(self.marginals.shape[1])
        return self.marginals.sum(1, where=others)

    @property
    def expected_error(self) -> float:
        """The share of the sites that the model expects to be wrong."""
        return float(self.doubt().sum(dtype=np.float64) / (self.path != MISSING).sum())


@dataclass(frozen=True)
class Learner:
    """How labels lead to a model, and that to questions. This one keeps the model it is given.

    Attributes:
        mistakes: the probability that an answer is wrong; None if none is.
    """

    recording: Recording
    mistakes: float | None = field(default=None, kw_only=True)

    decodes_sitewise: ClassVar[bool] = False
    calibrates: ClassVar[bool] = False

    def fit(self, model: Any, log: Log, key: PRNGKeyArray) -> Fitted:
        """What follows `model`, the last round's."""
        return Fitted(model)

    def is_sitewise(self, fitted: Fitted) -> bool:
        """Whether each site is decoded as its likeliest state. A mixture has no one best path."""
        return self.decodes_sitewise or not isinstance(fitted.model, Model)

    def marginals(self, fitted: Fitted, labels: Labels) -> Marginals:
        posterior = partial(allowing_mistakes(smooth, self.mistakes), fitted.model)
        return self.recording.per_site(lambda *x, **known: posterior(*x, **known).marginals, labels)

    def path(
        self, fitted: Fitted, labels: Labels, marginals: Marginals | None = None, prefer: Any = None
    ) -> Int[np.ndarray, " sites"]:
        if self.is_sitewise(fitted):
            marginals = self.marginals(fitted, labels) if marginals is None else marginals
            path = marginals.argmax(1).astype(index_dtype(marginals.shape[1]))
        else:
            decode = partial(allowing_mistakes(viterbi, self.mistakes), fitted.model)
            along = {} if prefer is None else {"prefer": prefer}
            path = self.recording.per_site(decode, labels, **along)
        path[~self.recording.real] = MISSING
        return path

    def held_out(self, fitted: Fitted, labels: Labels, sites: Sites) -> Int[np.ndarray, " n"]:
        """What is decoded at labelled `sites` without their stretches, which give them away."""
        stretches = self.recording.stretches(labels != MISSING)
        folds = np.unique(stretches[sites], return_inverse=True)[1] % _AUDIT_FOLDS
        decoded = np.empty(len(sites), int)
        for fold in np.unique(folds):
            held = sites[folds == fold]
            fewer = np.where(np.isin(stretches, stretches[held]), np.int16(MISSING), labels)
            decoded[folds == fold] = self.path(fitted, fewer)[held]
        return decoded

    def error_estimate(self, estimate: Estimate) -> ErrorEstimate:
        labels, audits, real = estimate.labels, estimate.log.audits, self.recording.real
        wrong = np.zeros(len(audits), bool)
        if len(audits) >= FEWEST_AUDITS:
            wrong = self.held_out(estimate.fitted, labels, audits) != labels[audits]
        unsure = real if self.mistakes else real & (labels == MISSING)
        return ErrorEstimate.of(wrong, int(unsure.sum()), int(real.sum()), estimate.expected_error)

    def first_questions(self, estimate: Estimate, barred: Mask, budget: int) -> Sites:
        """At most `budget` sites that learning needs answered, whatever the strategy thinks."""
        return NO_SITES

    def questions(self, estimate: Estimate, barred: Mask, budget: int, policy: Policy) -> Picks:
        """At most `budget` sites, best first. One that is asked whatever its worth has NaN."""
        first, barred = self.first_questions(estimate, barred, budget), barred.copy()
        barred[first], budget = True, budget - len(first)
        sites, worth = self._best_sites(estimate, barred, budget, policy)
        return Picks(np.append(first, sites), np.append(np.full(len(first), np.nan), worth))

    def _best_sites(self, estimate: Estimate, barred: Mask, budget: int, policy: Policy) -> Picks:
        model, order = estimate.fitted.model, self.recording.order
        if isinstance(model, Stack) and strategy_of(policy.strategy) is STRATEGIES["margin"]:
            second, top = np.sort(estimate.marginals[order], 1)[:, -2:].T
            score = (1 - top + second) / (1 if policy.cost is None else policy.cost[order])
            phase = (1 + barred[order].sum()) * _GOLDEN_RATIO % 1  # far from earlier rounds'
            places, worth = spread_by(score, ~barred[order], budget, phase)
            return Picks(order[places], worth)
        sitewise, picks = self.is_sitewise(estimate.fitted), []
        from_path = strategy_of(policy.strategy).reads_path and not sitewise
        for index, batch in enumerate(self.recording.batches):
            is_open = batch.gather(~barred)
            if not (count := min(budget, int(is_open.sum()))):
                continue
            choose = partial(
                allowing_mistakes(best_sites, self.mistakes),
                one_chain(model),
                budget=count,
                strategy=policy.strategy,
                key=jax.random.fold_in(policy.key, 2 * index),  # 1 is for learning
                path=batch.gather(estimate.path) if from_path else None,
                exclude=~is_open,
                sitewise=sitewise,
                cost=None if policy.cost is None else policy.cost[batch.rows],
            )
            sites, worth = self.recording.call(choose, batch, estimate.labels)
            picks.append(Picks(batch.rows.ravel()[sites], worth))
        return best_of(picks, budget)

    def errors_removed(
        self, estimate: Estimate, questions: Picks, policy: Policy
    ) -> Float[np.ndarray, " questions"]:
        """The number of wrong sites that each answer is expected to correct."""
        model, sitewise = estimate.fitted.model, self.is_sitewise(estimate.fitted)
        if isinstance(model, Stack):  # only at the site itself, since it has no one chain
            return estimate.doubt()[questions.sites]
        counts_errors = ("sitewise" if sitewise else "map") in strategy_of(policy.strategy).decoders
        known = np.where(counts_errors and policy.cost is None, questions.worth, np.nan)
        if not np.isnan(known).any() or not isinstance(model, Model):
            return known
        gain = allowing_mistakes(marginal_gain if sitewise else overlap_gain, self.mistakes)
        alone = (
            self.recording.per_site(partial(gain, model), estimate.labels) / 2 + estimate.doubt()
        )
        return np.where(np.isnan(known), alone[questions.sites], known)
