"""What a strategy would have achieved on a table whose true states are known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.recording import NO_SITES

_STEPS = 10


class Point(NamedTuple):
    """Shares of the rows with a known truth."""

    labels: int
    error: float
    expected_error: float


def replay(loop: LabellingLoop, budget: int, rounds: int) -> Iterator[Point]:
    """The error with no new label, and at even steps up to `budget`, asked for in `rounds`."""
    truth, waiting, given = loop.history.truth, NO_SITES, 0
    assert truth is not None
    budget = min(budget, int(loop.open_sites().sum()))
    for count in np.unique(np.linspace(0, budget, _STEPS + 1).round().astype(int)).tolist():
        while given < count:
            waiting = waiting if len(waiting) else loop.ask(-(-budget // rounds))[0]
            sites, waiting = np.split(waiting, [count - given])
            loop.tell(sites, truth[sites])
            given += len(sites)
        expected = loop.estimate.doubt()[truth >= 0].mean(dtype=np.float64)
        yield Point(count, loop.curve[-1].error, float(expected))
