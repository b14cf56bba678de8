"""When to stop labelling: one account, which the commands, the terminal and the page all show."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from bshmm_jax.labelling.audit import ErrorEstimate

# With no target given, so small an error is good enough.
_SMALL_ERROR = 0.02
_ROUND_FIGURES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_FEWEST_LABELS = 10
# The expected error is noisy, so its fall is taken over this share of the labels.
RECENT = 0.4
# While labels still teach, the error falls about as their square root: by twice this.
_SLIGHT_FALL, _FEWEST_TO_LEVEL = 0.1, 20


class Advice(enum.StrEnum):
    START = "start"  # no model and no label
    GO_ON = "go_on"
    LEVELLED = "levelled"  # the last labels gained little
    MET = "met"  # by the expected error
    SHOWN = "shown"  # by the random checks too


class StoppingReport(NamedTuple):
    """What is known of the error, and whether more labels are worth giving. `str` says it in words.

    Attributes:
        labels: the answers so far, of which an interval is one.
        expected_error: the share of wrong rows; None with neither a model nor a label.
        calibrated: whether held-out labels vouch for that, or only a given model.
        recent_gain: by how much it fell over the last `recent_labels`, if that is known.
        checks, wrong_checks: the audit's random questions, and those that were decoded wrongly.
        low, high: their 90% interval for the error, once there are 8.
        checks_needed: about how many more would show that the error is under `target`; None if it
            is not expected to be.
        advice: "start", "go_on", "levelled", "met" or "shown".
        curve: the expected error by the number of labels.
    """

    labels: int
    expected_error: float | None
    calibrated: bool
    recent_labels: int
    recent_gain: float | None
    checks: int
    wrong_checks: int
    low: float | None
    high: float | None
    target: float
    checks_needed: int | None
    advice: Advice
    curve: list[tuple[int, float]]

    def sentences(self) -> list[str]:
        """What is known comes first, and the advice last."""
        if self.expected_error is None:
            return ["There are no labels yet, so nothing is known of the error.", self._advice()]
        basis = "going by labels that were held out" if self.calibrated else "if the model is right"
        lines = [f"The expected error is {self.expected_error:.1%} of the rows, {basis}."]
        if self.recent_gain is not None:
            before = self.expected_error + self.recent_gain
            lines.append(
                f"It was {before:.1%} before the last {_some(self.recent_labels, 'label')}."
            )
        return [*lines, *filter(None, [self._checks()]), self._advice()]

    def _checks(self) -> str:
        found = more = ""
        if self.checks:
            checks = _some(self.checks, "random check")
            found = f"The decoding was wrong at {self.wrong_checks:,} of {checks}"
            if self.low is not None:
                found += f" (90% interval {self.low:.1%} to {self.high:.1%})"
        if self.checks_needed:
            more = (
                f"Showing an error under {100 * self.target:g}% by random checks alone would take "
                f"about {self.checks_needed:,}{' more' * bool(self.checks)}"
            )
        return " ".join(f"{part}." for part in (found, more) if part)

    def _advice(self) -> str:
        if self.low is not None and (self.expected_error or 0) < self.low:
            return "Go on: the random checks find more errors than expected, so trust them."
        return {
            Advice.START: "Label some rows to begin.",
            Advice.GO_ON: "Go on, if you want fewer errors.",
            Advice.LEVELLED: "More labels now gain little: you can stop, or observe other columns.",
            Advice.MET: "You can stop here, unless you need that shown.",
            Advice.SHOWN: f"You can stop: the checks show an error under {100 * self.target:g}%.",
        }[self.advice]

    def __str__(self) -> str:
        return " ".join(self.sentences())


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def when_to_stop(
    curve: Sequence[tuple[int, float]],
    audit: ErrorEstimate,
    *,
    calibrated: bool,
    target: float | None = None,
) -> StoppingReport:
    """The account of a curve of (labels, expected error), and of the audit at its end."""
    labels, expected = curve[-1]
    points = [point for point in curve if point[0] or not calibrated]
    earlier = [point for point in points if point[0] < labels]
    since = min(earlier, key=lambda x: abs(x[0] - (1 - RECENT) * labels), default=None)
    is_belied = expected < audit.low
    likely = audit.estimate if is_belied else expected
    goal = target or next((x for x in _ROUND_FIGURES if x >= 1.4 * likely), _ROUND_FIGURES[-1])

    advice = Advice.GO_ON
    if not points:
        advice = Advice.START
    elif audit.high < (target or _SMALL_ERROR):
        advice, goal = Advice.SHOWN, target or _SMALL_ERROR
    elif is_belied or (calibrated and labels < _FEWEST_LABELS and expected > 0):
        advice = Advice.GO_ON
    elif expected <= (target or _SMALL_ERROR):
        advice = Advice.MET
    elif since and labels - since[0] >= _FEWEST_TO_LEVEL and calibrated:
        advice = Advice.LEVELLED if abs(since[1] - expected) < _SLIGHT_FALL * since[1] else advice

    low, high = (None if math.isnan(end) else end for end in (audit.low, audit.high))
    return StoppingReport(
        labels=labels,
        expected_error=expected if points else None,
        calibrated=calibrated,
        recent_labels=labels - since[0] if since else 0,
        recent_gain=since[1] - expected if since else None,
        checks=audit.audits,
        wrong_checks=audit.wrong,
        low=low,
        high=high,
        target=goal,
        checks_needed=audit.needed_to_show(goal, likely) if points else None,
        advice=advice,
        curve=points,
    )
