"""Answers that are taken and saved at once, while the loop catches up behind them."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import NamedModel
from bshmm_jax.labelling.answers import Answers, Asked, answers_of, is_settled
from bshmm_jax.labelling.audit import ErrorEstimate, audit_slots
from bshmm_jax.labelling.engine import Engine, Estimate
from bshmm_jax.labelling.loop_file import write_loop
from bshmm_jax.labelling.recording import NO_SITES, Sites


class Question(NamedTuple):
    """A site, why it is asked about, and the errors that its label should remove, or NaN."""

    site: int
    asked: int
    gain: float

    @property
    def audit(self) -> bool:
        return self.asked == Asked.AUDIT


class View(NamedTuple):
    """The last estimate. `changed` counts the sites that it decodes otherwise than before."""

    decoded: Int[np.ndarray, " sites"]
    confidence: Float[np.ndarray, " sites"]
    changed: int
    error: ErrorEstimate
    model_name: str
    estimate: Estimate


class _Deed(NamedTuple):
    """An answer, a removal or a skip, as `undo` needs it. A skip has no `sites`."""

    site: int
    sites: Sites
    before: Answers
    question: Question | None
    is_answer: bool


class Session:
    """One person's labelling. A site is a position in the table, or a flat index into the array.

    `refresh` is slow, and for one thread at a time. All else is instant and for any thread, and a
    change is on disk when it returns, or raises and has not happened.

    Args:
        ahead: the number of questions that are kept ready.
    """

    table: Any = None
    columns: Sequence[str] = ()
    path: Path | None = None

    def __init__(self, engine: Engine, names: Sequence[str], ahead: int = 20) -> None:
        self.names, self.recording = list(names), engine.recording
        self._engine, self._ahead, self._lock = engine, ahead, threading.RLock()
        self._answers = engine.estimate.answers  # replaced, never changed in place
        self._deeds: list[_Deed] = []
        self._queue: list[Question] = []
        self._shown: Question | None = None
        self._changes = self._refreshed = 0
        self.view = self._viewed(engine.estimate)
        self.refresh()

    @classmethod
    def of(
        cls,
        loop: Any,
        names: Sequence[str] | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> "Session":
        """A session that moves a `LabellingLoop` on, and keeps it saved at `path`."""
        return _LoopSession(loop, names, path)

    @property
    def labels(self) -> Int[np.ndarray, " sites"]:
        return self._answers["state"]

    @property
    def unknown(self) -> Bool[np.ndarray, " sites"]:
        return is_settled(self._answers) & (self.labels == MISSING)

    @property
    def answered(self) -> int:
        """The answers given here, without those that were loaded."""
        return sum(deed.is_answer for deed in self._deeds)

    @property
    def can_undo(self) -> bool:
        return bool(self._deeds)

    @property
    def stale(self) -> bool:
        """Whether anything has happened since the last `refresh` began."""
        return self._changes != self._refreshed

    def question(self) -> Question | None:
        """The same until it is answered or skipped. None: `refresh` if `stale`, or none is left."""
        with self._lock:
            dealt = is_settled(self._answers)
            dealt[self._skipped()] = True
            if self._shown is None or dealt[self._shown.site]:
                # The queue may be older than the last answers, so an audit's turn is found here.
                (audit,) = audit_slots(self._engine.audit, int(dealt.sum()), 1)
                ready = (question for question in self._queue if not dealt[question.site])
                self._shown = min(ready, key=lambda question: question.audit != audit, default=None)
            return self._shown

    def answer(self, first: int, state: int | None, last: int | None = None) -> None:
        """Labels a site, or its sequence from there to `last`. None is "don't know"."""
        if state is not None and state not in range(len(self.names)):
            raise ValueError(f"state {state!r} is none of the {len(self.names)} states")
        with self._lock:
            sites = self._span(first, last)
            question = self._shown if self._shown and self._shown.site in sites else None
            asked = self._answers["asked"][sites]
            if question:  # an audit stays one within an interval, or hard ones would drop out
                asked[sites == question.site] = question.asked
            if state is None:
                asked[asked == Asked.NEVER] = Asked.PLAIN
            new = answers_of(np.full(len(sites), MISSING if state is None else state), asked)
            self._change(sites, new, question, is_answer=True)

    def remove(self, first: int, last: int | None = None) -> None:
        with self._lock:
            sites = self._span(first, last)
            self._change(sites, answers_of(np.full(len(sites), MISSING)), None, is_answer=False)

    def skip(self, site: int) -> None:
        """Leaves a site for another session."""
        with self._lock:
            question = self._shown if self._shown and self._shown.site == site else None
            self._span(site, None)
            self._deeds.append(_Deed(site, NO_SITES, self._answers[:0], question, False))
            self._changes += 1

    def undo(self) -> int | None:
        """Takes back the last answer, removal or skip, and returns its site."""
        with self._lock:
            if not self._deeds:
                return None
            deed, answers = self._deeds[-1], self._answers.copy()
            answers[deed.sites] = deed.before
            if len(deed.sites):
                self._unsave(deed.sites, answers)
            self._answers, self._shown = answers, deed.question or self._shown
            del self._deeds[-1]
            self._changes += 1
            return deed.site

    def refresh(self) -> list[str]:
        """Moves the loop on to the answers so far, and finds the next questions.

        Answers that a given model rules out are taken back, and the messages say which.
        """
        with self._lock:
            answers, changes = self._answers, self._changes
        refusals = []
        if not np.array_equal(answers, self._engine.estimate.answers):
            try:
                self._engine.revise(answers)
            except ValueError:
                refusals = self._take_what_fits(answers)
        if self.view.estimate is not self._engine.estimate:
            self.view = self._viewed(self.view.estimate)
        with self._lock:
            # The question on show stays open, or the next one would be its neighbour.
            dealt = np.union1d(np.flatnonzero(is_settled(self._answers)), self._skipped())
        found = self._engine.questions(self._ahead, skipped=dealt.astype(np.intp))
        gains = self._engine.errors_removed(found)
        with self._lock:
            self._queue = list(
                map(Question, found.sites.tolist(), found.asked.tolist(), gains.tolist())
            )
            self._refreshed = changes
        return refusals

    def decoded_table(self) -> pd.DataFrame:
        raise ValueError("only a session on a table has a decoded table")

    def named_model(self) -> NamedModel:
        raise ValueError("only a session on a table has a model file")

    def _viewed(self, before: Estimate) -> View:
        now = self._engine.estimate
        changed, error = int((now.path != before.path).sum()), self._engine.error_estimate()
        return View(now.path, np.maximum(1 - now.doubt(), 0), changed, error, now.fitted.name, now)

    def _skipped(self) -> list[int]:
        return [deed.site for deed in self._deeds if not len(deed.sites)]

    def _span(self, first: int, last: int | None) -> Sites:
        ends = sorted([first, first if last is None else last])
        if not all(0 <= end < len(self.recording) and self.recording.real[end] for end in ends):
            raise ValueError(f"sites {ends[0]} to {ends[1]} are not all in the recording")
        if ends[0] == ends[1]:
            return np.array(ends[:1])
        sites = self.recording.sequence_of(first)
        return sites[(ends[0] <= sites) & (sites <= ends[1])]

    def _change(
        self, sites: Sites, new: Answers, question: Question | None, is_answer: bool
    ) -> None:
        answers = self._answers.copy()
        answers[sites] = new
        self._save(sites, answers, question)
        self._deeds.append(_Deed(int(sites[0]), sites, self._answers[sites], question, is_answer))
        self._answers = answers
        self._changes += 1

    def _take_what_fits(self, answers: Answers) -> list[str]:
        refusals, news = [], np.flatnonzero(answers != self._engine.estimate.answers)
        # Removals go first, as they may be what makes room for another answer.
        for sites in sorted(runs_of(news), key=lambda run: answers["state"][run].max() >= 0):
            trial = self._engine.estimate.answers.copy()
            trial[sites] = answers[sites]
            try:
                self._engine.revise(trial)
            except ValueError as error:
                refusals.append(f"{error}. That answer is not kept.")
                with self._lock:
                    if self._deeds and np.isin(sites, self._deeds[-1].sites).all():
                        self.undo()
                    else:
                        self.remove(int(sites[0]), int(sites[-1]))
                        self._deeds.clear()  # undoing would only bring the answer back
        return refusals

    def _save(self, sites: Sites, answers: Answers, question: Question | None) -> None:
        """Stores `answers`, which differ from the last at `sites`."""

    def _unsave(self, sites: Sites, answers: Answers) -> None:
        """Takes back the last `_save`."""
        self._save(sites, answers, None)


class _LoopSession(Session):
    def __init__(self, loop: Any, names: Sequence[str] | None, path: Any) -> None:
        count = loop._engine.estimate.marginals.shape[1]
        if names is not None and len(names) != count:
            raise ValueError(f"names has {len(names)} entries, but the loop has {count} states")
        self._loop, self.path = loop, path and Path(path)
        super().__init__(loop._engine, [str(name) for name in names or range(count)])

    def _save(self, sites: Sites, answers: Answers, question: Question | None) -> None:
        if self.path:
            write_loop(self._loop, self.path, answers)


def runs_of(sites: Sites) -> list[Sites]:
    """The stretches of consecutive sites."""
    return np.split(sites, np.flatnonzero(np.diff(sites) != 1) + 1) if len(sites) else []
