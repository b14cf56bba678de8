"""The fits that a log has been through, so that undoing a round needs no new one."""

import threading
import zlib
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.learner import Estimate, Fitted, Learner
from bshmm_jax.labelling.log import Asked, Entry, Log
from bshmm_jax.labelling.questions import Policy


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
        path: as `packed` gives it. Among equally good paths, the next fit keeps to this one.
    """

    rounds: int
    entry: Entry
    fitted: Fitted | None
    path: bytes
    point: Round


def packed(path: Int[np.ndarray, " sites"]) -> bytes:
    return zlib.compress(path.astype("<i2").tobytes(), 1)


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

    def _caught_up(self, log: Log, kept: list[Checkpoint]) -> tuple[Estimate, list[Checkpoint]]:
        rounds, fitted = len(log.rounds), kept[-1].fitted if kept else None
        is_new = not kept or kept[-1].rounds < rounds
        if is_new or fitted is None:
            key = jax.random.fold_in(jax.random.fold_in(self._policy.key, 1), rounds)
            fitted = self._learner.fit(fitted.model if fitted else self._model, log, key)
        before = np.frombuffer(zlib.decompress(kept[-1].path), "<i2") if kept else None
        marginals = self._learner.marginals(fitted, log.labels)
        path = self._learner.path(fitted, log.labels, marginals, before)
        estimate = Estimate(log, fitted, path, marginals)
        point = self._measured(estimate) if is_new else kept.pop().point
        return estimate, [*kept, Checkpoint(rounds, log.rounds[-1], fitted, packed(path), point)]

    def _measured(self, estimate: Estimate) -> Round:
        asked, cost, truth = estimate.log.asked != Asked.NEVER, self._policy.cost, self.truth
        spent = asked.sum() if cost is None else cost.sum(where=asked, dtype=np.float64)
        wrong = () if truth is None else (estimate.path != truth)[truth != MISSING]
        error = np.mean(wrong) if len(wrong) else np.nan
        return Round(int(asked.sum()), float(spent), float(error), estimate.expected_error)
