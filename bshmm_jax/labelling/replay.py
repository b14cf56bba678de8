"""What a strategy would have achieved on a table whose true states are known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bshmm_jax.labelling.answers import answers_of
from bshmm_jax.labelling.engine import Engine

_STEPS = 10


class Point(NamedTuple):
    """Shares of the rows with a known truth."""

    labels: int
    error: float
    expected_error: float


def replay(engine: Engine, budget: int, rounds: int) -> Iterator[Point]:
    """The error with no new label, and at even steps up to `budget`, asked for in `rounds`."""
    truth = engine.truth
    assert truth is not None
    budget = min(budget, int(engine.open_sites().sum()))
    answers, given = engine.estimate.answers, 0
    waiting: list[tuple[int, int]] = []

    def catch_up() -> None:
        if answers is not engine.estimate.answers:
            engine.revise(answers)

    for count in np.unique(np.linspace(0, budget, _STEPS + 1).round().astype(int)).tolist():
        while given < count:
            if not waiting:
                catch_up()
                waiting = list(zip(*engine.questions(-(-budget // rounds))[:2], strict=True))
            (sites, asked), waiting = (
                np.transpose(waiting[: count - given]),
                waiting[count - given :],
            )
            answers, given = answers.copy(), given + len(sites)
            answers[sites] = answers_of(truth[sites], asked)
        catch_up()
        expected = engine.estimate.doubt()[truth >= 0].mean(dtype=np.float64)
        yield Point(count, engine.progress.curve[-1].error, float(expected))
