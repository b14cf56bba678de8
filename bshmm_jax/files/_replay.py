"""What a strategy would have achieved on a table whose true states are known."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._problem import Problem

_STEPS = 10


class Point(NamedTuple):
    """Shares of the rows with a known truth."""

    labels: int
    error: float
    expected_error: float


def replay(
    problem: Problem,
    truth: Int[np.ndarray, " rows"],
    strategy: str,
    budget: int,
    rounds: int,
    seed: int,
) -> Iterator[Point]:
    """The error with no new label, and at even steps up to `budget`, asked for in `rounds`."""
    scored = truth != MISSING
    problem = dataclasses.replace(
        problem, labels=problem.labels.copy(), excluded=problem.excluded | ~scored
    )
    budget = min(budget, int(problem.open_rows().sum()))
    per_round = -(-budget // rounds)
    waiting, given = np.empty(0, np.int32), 0
    for count in np.unique(np.linspace(0, budget, _STEPS + 1).round().astype(int)).tolist():
        while given < count:
            if not len(waiting):
                waiting = problem.pick(per_round, strategy, seed + given).positions
            asked, waiting = np.split(waiting, [count - given])
            problem.labels[asked] = truth[asked]
            given += len(asked)
        path, confidence = problem.decode()
        expected = 1 - confidence[scored].mean(dtype=np.float64)
        yield Point(count, float((path != truth)[scored].mean()), float(expected))
