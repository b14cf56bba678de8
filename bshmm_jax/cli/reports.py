"""What the data commands print, write and draw."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import bshmm_jax as bs
from bshmm_jax.cli.options import say
from bshmm_jax.cli.outputs import Output, write_picture, wrote
from bshmm_jax.files import NamedModel, Table, label_form, segments, write_model, write_table
from bshmm_jax.files.words import counted, listed
from bshmm_jax.labelling.fitting import Fitted
from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.replay import Point
from bshmm_jax.labelling.tables import named_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Below this factor between the real and the expected error, chance alone may explain the gap.
_MISCALIBRATED = 1.5
_ROWS_DRAWN = 200


def write(frame: pd.DataFrame, out: Path | None, kind: Output, like: Table) -> None:
    write_table(frame, out, like=like)
    if out:
        wrote(out, kind)


def save(named: NamedModel, out: Path) -> None:
    write_model(named, out)
    wrote(out, Output.MODEL)


def write_segments(loop: LabellingLoop, out: Path) -> None:
    recording: Any = loop.recording
    decoding = loop.estimate.path, 1 - loop.estimate.doubt(), recording.names
    segments.write_segments(out, recording.table, recording.timeline, *decoding)
    wrote(out, Output.SEGMENTS)


def report(loop: LabellingLoop, save_model: Path | None, target: float | None = None) -> None:
    """Says which model was chosen, how wrong its decoding is, and whether to label on."""
    stopping = loop.when_to_stop(target)
    if loop.learner.calibrates and stopping.labels:
        say(f"model: {loop.estimate.fitted.name} ({counted(stopping.labels, 'label')})")
    if loop.learner.calibrates or loop.policy.audit or stopping.labels:
        say("\n".join(stopping.sentences()))
    if save_model:
        save(named_model(loop), save_model)


def form(loop: LabellingLoop, budget: int, obs: str) -> pd.DataFrame:
    """The label file that asks the next questions."""
    recording: Any = loop.recording
    questions = loop.questions(budget)
    audit = [
        (chance, recording.names[decoded]) if chance else None
        for chance, decoded in questions[["chance", "decoded"]].tolist()
    ]
    rows = label_form(
        recording.table,
        questions["first"],
        questions["gain"],
        obs=obs,
        audit=audit if loop.policy.audit else None,
    )
    if len(rows) < budget:
        say(f"only {counted(len(rows), 'row')} left to ask about")
    say(
        f"fill in column {rows.columns[-1]!r} with one of {listed(recording.names)}, "
        "or ? if you cannot tell"
    )
    return rows


def curves_table(curves: dict[str, list[Point]]) -> pd.DataFrame:
    rows = [(name, *point) for name, points in curves.items() for point in points]
    return pd.DataFrame(rows, columns=["strategy", *Point._fields]).round(6)


def calibration(point: Point) -> str:
    verdict = ""
    if point.error > _MISCALIBRATED * point.expected_error:
        verdict = ": it is overconfident here"
    elif point.expected_error > _MISCALIBRATED * point.error:
        verdict = ": it is underconfident here"
    return (
        f"with no new labels the model expects {point.expected_error:.2%} error, and the real "
        f"error is {point.error:.2%}{verdict}"
    )


@contextlib.contextmanager
def picture(out: Path, size: tuple[float, float], remark: str = "") -> Iterator["Figure"]:
    from matplotlib.figure import Figure

    figure = Figure(size, layout="constrained")
    yield figure
    write_picture(figure, out)
    say(f"wrote {out}{remark}")


def draw_check(fitted: Fitted, out: Path) -> None:
    named = fitted.named
    with picture(out, (12, 3 * len(named.columns))) as figure:
        bs.plots.check(
            fitted.untempered,
            **fitted.data,
            names=named.states,
            channels=named.columns,
            figure=figure,
        )


def draw_chain(loop: LabellingLoop, out: Path) -> None:
    """Draws the stretch around the least certain row, and says which rows those are."""
    recording: Any = loop.recording
    estimate = loop.estimate
    position = int(estimate.doubt().argmax())
    rows = recording.sequence_of(position)
    at = int(np.argmax(rows == position))
    start = max(0, min(at - _ROWS_DRAWN // 2, len(rows) - _ROWS_DRAWN))
    stop = min(start + _ROWS_DRAWN, len(rows))
    numbers = recording.table.cells.index[rows]
    remark = f": rows {numbers[start]} to {numbers[stop - 1]}, around the least certain"
    with picture(out, (10, 4.8), remark) as figure:
        ax, obs, labels = (
            figure.subplots(),
            recording.obs[rows],
            estimate.labels[rows],
        )
        bs.plots.chain(
            estimate.fitted.model,
            obs,
            labels=labels,
            start=start,
            stop=stop,
            names=recording.names,
            ax=ax,
        )
        ticks = np.unique(np.linspace(start, stop - 1, 6).round().astype(int))
        ax.set_xticks(ticks, map(str, numbers[ticks]))
        ax.set_xlabel("row")


def draw_curves(curves: dict[str, list[Point]], out: Path) -> None:
    with picture(out, (5.6, 4)) as figure:
        bs.plots.learning_curves(curves, ax=figure.subplots())
