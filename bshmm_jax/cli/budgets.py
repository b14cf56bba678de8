"""How many labels a target takes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

import bshmm_jax as bs
from bshmm_jax.cli.options import MAX_BUDGET, say
from bshmm_jax.cli.reports import picture
from bshmm_jax.files.words import as_number, counted
from bshmm_jax.inference.problem import Problem
from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.stopping import Advice
from bshmm_jax.models.stack import one_chain
from bshmm_jax.selection.planning import Decoder, Planner

_POINTS = 12
_LEAST_ROUND = 5  # labels for each state


def share_of(target: str) -> float:
    number = as_number(target.strip().removesuffix("%"))
    share = np.nan if number is None else number / (100 if "%" in target else 1)
    if not 0 < share < 1:
        raise ValueError(
            f"--target {target} is not a share of the rows above 0, such as 1% or 0.01"
        )
    return share


def expected_error(loop: LabellingLoop) -> Callable[[int], float]:
    """The share of wrong rows that the best batch of each size is expected to leave."""
    if loop.learner.calibrates:  # no plan can tell what labels will teach, so this is a guess
        now, labels = loop.estimate.expected_error, max(loop.when_to_stop().labels, 1)
        return lambda size: now * (labels / (labels + size)) ** 0.5
    recording, estimate, batch = loop.recording, loop.estimate, loop.recording.whole
    data = batch.gather(recording.obs), batch.gather(estimate.labels), batch.lengths
    decoder: Decoder = "sitewise" if loop.learner.is_sitewise(estimate.fitted) else "map"
    planner = Planner(
        Problem.of(one_chain(estimate.fitted.model), *data),
        decoder,
        None,
        ~batch.gather(loop.open_sites()),
        None,
    )
    errors = float(np.sum(np.asarray(planner.wrong), dtype=np.float64))
    # A stack's best member plans, and the stack's own error is taken to fall in proportion.
    scale = estimate.expected_error / errors if errors else 0
    return cache(
        lambda size: scale * max(errors - float(planner.plan(np.int32(size), True).removed), 0)
    )


def _most(loop: LabellingLoop) -> int:
    return min(MAX_BUDGET, int(loop.open_sites().sum()))


def _next_round(loop: LabellingLoop, share: float) -> int:
    """With no model given, a round at most doubles the labels, since each round teaches."""
    stopping, least = loop.when_to_stop(share), _LEAST_ROUND * loop.num_states
    if stopping.advice in (Advice.MET, Advice.SHOWN):
        return 0
    guess = stopping.labels * (((stopping.expected_error or 0) / share) ** 2 - 1)
    count = min(max(round(min(guess, stopping.labels)), least), _most(loop))
    say(f"label these {counted(count, 'row')}, then run this again with them as --labels")
    return count


def needed(loop: LabellingLoop, error: Callable[[int], float], share: float) -> int:
    """The smallest budget that reaches `share`, with the audit's questions on top."""
    if loop.learner.calibrates:
        return _next_round(loop, share)
    low, high = -1, _most(loop)
    if error(high) > share:
        raise ValueError(
            f"even {counted(high, 'label')} would leave {error(high):.2%} error; "
            "choose a higher --target"
        )
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if error(middle) <= share else (middle, high)
    audits = (
        int(np.ceil(high * loop.policy.audit / (1 - loop.policy.audit)))
        if loop.policy.audit < 1
        else 0
    )
    more = f", and {audits:,} more are for the audit" if audits else ""
    say(
        f"{counted(high, 'label')} should take the error "
        f"from {error(0):.2%} to {error(high):.2%}{more}"
    )
    say(
        "this trusts the model, which real recordings often belie; "
        "the audit measures the real error"
    )
    return high + audits


def draw(
    loop: LabellingLoop, error: Callable[[int], float], budget: int, share: float | None, out: Path
) -> None:
    sizes = np.unique(
        np.linspace(0, min(max(2 * budget, 10), _most(loop)), _POINTS).round().astype(int)
    )
    with picture(out, (5.6, 4)) as figure:
        errors = [error(size) for size in sizes.tolist()]
        bs.plots.budget(
            sizes, errors, target=share, estimate=loop.error_estimate, ax=figure.subplots()
        )
