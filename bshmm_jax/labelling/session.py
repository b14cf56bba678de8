"""Answers that are taken and stored at once, while a thread refits behind them."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bshmm_jax._arrays import MISSING, BadValueError
from bshmm_jax.labelling.audit import audit_slots
from bshmm_jax.labelling.learner import Estimate
from bshmm_jax.labelling.log import CANT_TELL, NO_EDITS, Asked, Edits, Entry, Log, edits_at
from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.recording import Sites
from bshmm_jax.labelling.stopping import StoppingReport


class Question(NamedTuple):
    site: int
    audit: bool


class View(NamedTuple):
    """The last estimate, and how many sites it `changed` for the `edits` since the one before."""

    estimate: Estimate
    decoded: Int[np.ndarray, " sites"]
    confidence: Float[np.ndarray, " sites"]
    changed: int
    edits: int
    stopping: StoppingReport
    model_name: str


class Session:
    """One front end of a loop. A site is a position in the table, or a flat index into the array.

    `refresh` is slow, and for one thread at a time. All else is instant and for any thread, and an
    edit is in the loop's store when it returns, or raises and has not happened.

    Args:
        ahead: the number of questions that are kept ready.

    Attributes:
        fits: the number of times that the thread has caught up, or tried to.
        after_refit: what the thread calls each time.
    """

    def __init__(
        self, loop: LabellingLoop, names: Sequence[str] | None = None, ahead: int = 20
    ) -> None:
        count = loop.num_states
        if names is not None and len(names) != count:
            raise ValueError(f"names has {len(names)} entries, but the loop has {count} states")
        self.loop, self.names = (
            loop,
            [str(name) for name in (range(count) if names is None else names)],
        )
        self.recording: Any = loop.recording
        self.table: Any = getattr(loop.recording, "table", None)
        self.fits, self.refitting = 0, False
        self.after_refit: Callable[[], None] = lambda: None
        self._ahead, self._lock = ahead, threading.RLock()
        self._queue, self._refreshed = NO_EDITS, loop.revision
        self._shown: dict[int, Edits] = {}  # every question so far, by its site
        self._current: int | None = None
        self._notices: list[str] = []
        self.view = self._viewed(loop.estimate, loop.estimate.path, 0)
        self.refresh()

    @property
    def log(self) -> Log:
        return self.loop.log

    @property
    def revision(self) -> int:
        """It rises with every change of the log, whoever made it."""
        return self.loop.revision

    @property
    def path(self) -> Path | None:
        return self.loop.store.path if self.loop.store else None

    @property
    def answered(self) -> int:
        """The answers given here that have not been undone."""
        return sum(bool((entry.edits["answer"] != MISSING).any()) for entry in self._entries())

    @property
    def can_undo(self) -> bool:
        return bool(self._entries())

    @property
    def stale(self) -> bool:
        """Whether anything has happened since the last `refresh` began."""
        return self._refreshed != self.revision

    def question(self) -> Question | None:
        """The same until it is answered or skipped. None: `refresh` if `stale`, or none is left."""
        with self._lock:
            dealt = self._dealt()
            if self._current is None or self._current in dealt:
                ready = self._queue[~np.isin(self._queue["first"], dealt)]
                if not len(ready):
                    return None
                # The queue may be older than the last answers, so an audit's turn is found here.
                (audit,) = audit_slots(self.loop.policy.audit, len(dealt), 1)
                best = ready[[np.argmax((ready["asked"] == Asked.AUDIT) == audit)]]
                self._current = int(best["first"][0])
                self._shown[self._current] = best
            return Question(
                self._current, self._shown[self._current]["asked"].item() == Asked.AUDIT
            )

    def answer(
        self, first: int, state: int | None, last: int | None = None, question: int | None = None
    ) -> None:
        """Labels a site, or its sequence from there to `last`. A `state` of None is "can't tell".

        Args:
            question: the site of the question on the person's screen. It is answered if it lies in
                the interval, or hard audits would drop out. Any other label is volunteered.
        """
        if state is not None and state not in range(len(self.names)):
            raise ValueError(f"state {state!r} is none of the {len(self.names)} states")
        sites, asked = self._span(first, last), NO_EDITS
        if question in self._shown and question in sites and self.log.answers[question] == MISSING:
            asked = self._shown[question]
        self.loop.record(sites, CANT_TELL if state is None else state, asked, author=self)

    def remove(self, first: int, last: int | None = None) -> None:
        self.loop.record(self._span(first, last), MISSING, author=self)

    def skip(self, site: int) -> None:
        """Leaves a site for another session."""
        self.loop.append(Entry(edits_at(self._span(site, None)), self, is_skip=True))

    def undo(self) -> Edits | None:
        """Takes back the last answer, removal or skip made here, and asks its question again."""
        with self._lock:
            if not (entries := self._entries()):
                return None
            self._withdraw(entries[-1])
            return entries[-1].edits

    def sync(self) -> None:
        """Takes in what others have done to the store, and writes back what it has lost."""
        self.loop.sync()

    def take_notices(self) -> list[str]:
        """What the person has not yet been told."""
        lists = self._notices, self.loop.store.notices if self.loop.store else []
        with self._lock:
            return [notices.pop(0) for notices in lists for _ in range(len(notices))]

    def refresh(self) -> None:
        """Refits to the answers so far, and finds the next questions."""
        revision = self.revision
        try:
            if (estimate := self._possible_estimate()) is not self.view.estimate:
                self.view = self._viewed(estimate, self.view.decoded, revision - self._refreshed)
            # The question on show stays open, or the next one would be its neighbour.
            self._queue = self.loop.questions(self._ahead, self._dealt(), estimate)
        finally:
            self._refreshed = revision

    def refresh_soon(self) -> None:
        """Lets the thread refresh until it has caught up."""
        with self._lock:
            if self.stale and not self.refitting:
                self.refitting = True
                self._thread = threading.Thread(target=self._keep_up, daemon=True)
                self._thread.start()

    def wait(self) -> None:
        """Returns once the view has every answer so far."""
        self.refresh_soon()
        if self.refitting:
            self._thread.join()

    def _keep_up(self) -> None:
        while True:
            try:
                self.refresh()
                self.after_refit()
            except Exception as error:  # labelling goes on, from the last estimate
                logging.getLogger(__name__).debug("the refit failed", exc_info=True)
                self._notices.append(
                    f"The model could not be refitted: {error}. The labels are kept."
                )
            with self._lock:
                self.fits += 1
                if not self.stale:
                    self.refitting = False
                    return

    def _possible_estimate(self) -> Estimate:
        """The loop's, after taking back the answers given here that its model rules out."""
        log, history = self.log, self.loop.history
        try:
            return history.estimate(log)
        except ValueError:
            for rounds in range(history.of(log)[-1].rounds, len(log.rounds)):
                try:
                    history.estimate(Log(log.size, log.rounds[: rounds + 1]))
                except ValueError as error:
                    is_own = log.rounds[rounds].author is self
                    if not (is_own and isinstance(error.__cause__ or error, BadValueError)):
                        raise
                    self._withdraw(log.rounds[rounds])
                    self._notices.append(f"{error}. That answer is not kept.")
                    return self._possible_estimate()
            raise

    def _withdraw(self, entry: Entry) -> None:
        with self._lock:
            self.loop.withdraw(entry)
            asked = entry.edits["first"][(entry.edits["asked"] != Asked.NEVER) | entry.is_skip]
            reopened = asked[self.log.answers[asked] == MISSING].tolist()
            self._current = next((site for site in reopened if site in self._shown), self._current)

    def _viewed(self, now: Estimate, before: Int[np.ndarray, " sites"], edits: int) -> View:
        confidence, changed = np.maximum(1 - now.doubt(), 0), int((now.path != before).sum())
        stopping = self.loop.history.when_to_stop(now)
        return View(now, now.path, confidence, changed, edits, stopping, now.fitted.name)

    def _entries(self) -> list[Entry]:
        return [entry for entry in self.log.entries if entry.author is self]

    def _dealt(self) -> Sites:
        """The sites that have an answer, or were skipped here."""
        dealt = self.log.answers != MISSING
        dealt[[entry.edits["first"][0] for entry in self._entries() if entry.is_skip]] = True
        return np.flatnonzero(dealt)

    def _span(self, first: int, last: int | None) -> Sites:
        if not (0 <= first < len(self.recording) and self.recording.real[first]):
            raise ValueError(f"site {first} is not in the recording")
        if last is None or last == first:
            return np.array([first])
        sites = self.recording.sequence_of(first)
        if len(ends := np.flatnonzero((sites == first) | (sites == last))) < 2:
            raise ValueError(f"sites {first} and {last} are not in one sequence")
        return sites[ends[0] : ends[1] + 1]
