"""The fits that a log has been through, so that undoing a round needs no new one."""

import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.learner import Estimate, Fitted, Learner
from bshmm_jax.labelling.log import Asked, Entry, Log
from bshmm_jax.labelling.questions import Policy
from bshmm_jax.labelling.stopping import StoppingReport, when_to_stop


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


class Checkpoint(NamedTuple):
    """The fit to a log's first `rounds` rounds, of which `entry` is the last.

    Attributes:
        fitted: None if the labels alone decide it, and it was not saved.
        moved: how its path differs from the last one, as `packed` gives it. Among equally good
            paths, the next fit keeps to this one.
    """

    rounds: int
    entry: Entry
    fitted: Fitted | None
    moved: bytes
    point: Round


def packed(change: Int[np.ndarray, " sites"]) -> bytes:
    """Each site at which `change` steps, and by how much: little, since a round moves few runs."""
    steps = np.diff(change, prepend=0)
    return np.stack([np.flatnonzero(steps), steps[steps != 0]], 1).astype("<i8").tobytes()


def _path_of(checkpoints: list[Checkpoint], size: int) -> Int[np.ndarray, " sites"]:
    steps = np.frombuffer(b"".join(each.moved for each in checkpoints), "<i8").reshape(-1, 2)
    return np.bincount(steps[:, 0], steps[:, 1], size).cumsum().astype(np.int16)


class History:
    """Turns a log into its estimate, going on from the last fit that the log still bears out.

    Args:
        model: the one that the first fit starts from, if any.
        truth: the true states, only to measure the error.
    """

    def __init__(
        self, learner: Learner, model: Any, policy: Policy, truth: Int[np.ndarray, " sites"] | None
    ) -> None:
        self._learner, self._model, self._policy, self.truth = learner, model, policy, truth
        self._lock = threading.Lock()
        self._estimate: Estimate | None = None
        self.checkpoints: list[Checkpoint] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def of(self, log: Log) -> list[Checkpoint]:
        """The checkpoints of rounds that have not been undone."""
        return [
            each
            for each in self.checkpoints
            if log.rounds[each.rounds - 1 : each.rounds] == (each.entry,)
        ]

    def estimate(self, log: Log) -> Estimate:
        """It is slow for a new log. If it fails, nothing changes."""
        with self._lock:
            if self._estimate is None or self._estimate.log.rounds != log.rounds:
                self._estimate, self.checkpoints = self._caught_up(log, self.of(log))
            return self._estimate

    def when_to_stop(self, estimate: Estimate, target: float | None = None) -> StoppingReport:
        """Every label counts, whether or not it was asked for, and an interval counts once."""
        log, learner = estimate.log, self._learner
        edits = log.edits[1:]
        starts, made = np.unique(edits["first"], return_index=True)
        # Answers to neighbouring questions are stored as an interval too.
        sizes = np.where(edits["asked"] == Asked.NEVER, 1, edits["last"] - edits["first"] + 1)
        added = np.bincount(made, sizes[made] * (log.labels[starts] >= 0), len(edits))
        labels = np.append(0, added.cumsum())[np.cumsum([len(x.edits) for x in log.rounds])]
        curve = {int(labels[x.rounds - 1]): x.point.expected_error for x in self.of(log)}
        audit = learner.error_estimate(estimate)
        return when_to_stop([*curve.items()], audit, calibrated=learner.calibrates, target=target)

    def _caught_up(self, log: Log, kept: list[Checkpoint]) -> tuple[Estimate, list[Checkpoint]]:
        rounds, fitted = len(log.rounds), kept[-1].fitted if kept else None
        is_new = not kept or kept[-1].rounds < rounds
        if is_new or fitted is None:
            key = jax.random.fold_in(jax.random.fold_in(self._policy.key, 1), rounds)
            fitted = self._learner.fit(fitted.model if fitted else self._model, log, key)
        marginals, before = self._learner.marginals(fitted, log.labels), _path_of(kept, log.size)
        path = self._learner.path(fitted, log.labels, marginals, before if kept else None)
        estimate = Estimate(log, fitted, path, marginals)
        if not is_new:
            return estimate, [*kept[:-1], kept[-1]._replace(fitted=fitted)]
        moved = b"" if self._learner.is_sitewise(fitted) else packed(path - before)
        new = Checkpoint(rounds, log.rounds[-1], fitted, moved, self._measured(estimate))
        return estimate, [*kept, new]

    def _measured(self, estimate: Estimate) -> Round:
        asked, cost, truth = estimate.log.asked != Asked.NEVER, self._policy.cost, self.truth
        spent = asked.sum() if cost is None else cost.sum(where=asked, dtype=np.float64)
        wrong = () if truth is None else (estimate.path != truth)[truth != MISSING]
        error = np.mean(wrong) if len(wrong) else np.nan
        return Round(int(asked.sum()), float(spent), float(error), estimate.expected_error)
