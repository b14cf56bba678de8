"""The real error of a decoded recording, from the answers to questions put at random."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool

FEWEST_AUDITS = 8
_Z = NormalDist().inv_cdf(0.95)


class _Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def _interval(wrong: int, audits: int, others: int) -> _Interval:
    """Wilson's, with the ends that Brown, Cai & DasGupta (2001) advise for the smallest counts.

    After one wrong answer, Wilson's own lower end would rule out the small errors that are usual.
    """
    from scipy.special import betaincinv  # which takes long to import

    # It is for the `others`, which are a sample too.
    share, size = wrong / audits, 1 / (1 / audits + 1 / max(others, 1))
    pull = _Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low = centre - half if wrong > 1 else wrong * -math.log(0.95) / audits
    jeffreys = float(betaincinv(0.5, size + 0.5, 0.95))
    return _Interval(share, low, min(centre + half, 1) if wrong else jeffreys)


class ErrorEstimate(_Interval):
    """`(estimate, low, high)`: the share of wrong sites, and its 90% interval.

    All three are NaN until 8 audit questions have been answered. `str` says it in words.

    Attributes:
        audits, wrong: the number of answers that it rests on, and of those decoded wrongly.
        expected_error: the share that the model itself expects.
    """

    audits: int
    wrong: int
    expected_error: float
    _unsure: int
    _sites: int

    @classmethod
    def of(
        cls, wrong: Bool[np.ndarray, " audits"], unsure: int, sites: int, expected_error: float
    ) -> Self:
        """Of all `sites`, only the `unsure` ones can be wrong."""
        n = len(wrong)
        interval = _interval(int(wrong.sum()), n, unsure) if n >= FEWEST_AUDITS else (math.nan,) * 3
        self = cls(*(value * unsure / sites for value in interval))
        self.audits, self.wrong, self.expected_error = n, int(wrong.sum()), expected_error
        self._unsure, self._sites = unsure, sites
        return self

    def needed_to_show(self, target: float, error: float) -> int | None:
        """About how many more answers would put `high` under `target`, if this is the `error`."""
        if self.high < target:
            return 0
        for more in np.unique(np.geomspace(1, max(self._unsure, 1), 200).astype(int)).tolist():
            audits, left = self.audits + more, self._unsure - more
            high = _interval(self.wrong + round(error * more), audits, left).high
            if error < target and audits >= FEWEST_AUDITS and high * left / self._sites < target:
                return more
        return None

    @property
    def contradicts(self) -> bool:
        """Whether the expected error lies outside the interval."""
        return self.expected_error < self.low or self.expected_error > self.high

    def __str__(self) -> str:
        if self.audits < FEWEST_AUDITS:
            return (
                f"too few audit answers to estimate the error: there are {self.audits}, "
                f"and it takes {FEWEST_AUDITS}"
            )
        text = (
            f"estimated error {self.estimate:.1%} (90% interval {self.low:.1%} to "
            f"{self.high:.1%}), from {self.audits:,} audit answers"
        )
        if self.contradicts:
            verdict = "overconfident" if self.expected_error < self.low else "underconfident"
            expected = f"the model's expected error of {self.expected_error:.1%}"
            text += f"; this contradicts {expected}: it is {verdict}"
        return text


def audit_slots(share: float, answered: int, budget: int) -> Bool[np.ndarray, " budget"]:
    """Which of the next questions are audits, so that any run of questions has its share."""
    due = np.floor(share * np.arange(answered, answered + budget + 1) + 1e-9)
    return np.diff(due) > 0
