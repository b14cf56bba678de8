"""What the data commands print, write and draw."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import bshmm_jax as bs
from bshmm_jax.cli.options import say
from bshmm_jax.files import Table, label_form, write_model, write_table
from bshmm_jax.files.words import counted, listed
from bshmm_jax.files.writing import replacing
from bshmm_jax.labelling.answers import Asked
from bshmm_jax.labelling.engine import Engine, Estimate
from bshmm_jax.labelling.fitting import Fitted
from bshmm_jax.labelling.replay import Point
from bshmm_jax.labelling.tables import TableLoop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Below this factor between the real and the expected error, chance alone may explain the gap.
_MISCALIBRATED = 1.5
_ROWS_DRAWN = 200


def write(frame: pd.DataFrame, out: Path | None, like: Table) -> None:
    write_table(frame, out, like=like)
    if out:
        say(f"wrote {out}")


def standing(
    loop: TableLoop, engine: Engine, save_model: Path | None, forecast: bool = False
) -> None:
    """Says which model was chosen, and how wrong its decoding is."""
    estimate = engine.estimate
    if loop.model is None:
        labels = int((estimate.answers["state"] >= 0).sum())
        basis = (
            f"chosen by {counted(labels, 'label')}"
            if labels
            else "with no labels yet, its states' names are a guess"
        )
        say(f"model: {estimate.fitted.name} ({basis})")
    if forecast:
        wrong = estimate.doubt().sum(dtype=np.float64)
        say(f"the model expects {wrong:,.1f} of {counted(len(loop.table), 'row')} to be wrong")
    if engine.audit or (estimate.answers["asked"] == Asked.AUDIT).any():
        say(str(engine.error_estimate()))
    if save_model:
        write_model(loop.named_model(estimate), save_model)
        say(f"wrote {save_model}")


def form(loop: TableLoop, engine: Engine, budget: int, obs: str) -> pd.DataFrame:
    """The label file that asks the next questions."""
    questions, chance = engine.questions(budget), 1 / max(int(engine.open_sites().sum()), 1)
    decoded = (loop.names[state] for state in engine.estimate.path[questions.sites])
    audit = [
        (chance, name) if why == Asked.AUDIT else None
        for name, why in zip(decoded, questions.asked, strict=True)
    ]
    rows = label_form(
        loop.table,
        questions.sites,
        engine.errors_removed(questions),
        obs=obs,
        audit=audit if engine.audit else None,
    )
    if len(rows) < budget:
        say(f"only {counted(len(rows), 'row')} left to ask about")
    say(
        f"fill in column {rows.columns[-1]!r} with one of {listed(loop.names)}, "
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
def picture(out: Path, size: tuple[float, float]) -> Iterator["Figure"]:
    from matplotlib.figure import Figure

    figure = Figure(size, layout="constrained")
    yield figure
    with replacing(out) as draft:
        figure.savefig(draft, format=out.suffix[1:].lower(), dpi=170)


def draw_check(fitted: Fitted, out: Path) -> str:
    named = fitted.named
    with picture(out, (12, 3 * len(named.columns))) as figure:
        bs.plots.check(
            fitted.untempered,
            **fitted.data,
            names=named.states,
            channels=named.columns,
            figure=figure,
        )
    return f"wrote {out}"


def draw_chain(loop: TableLoop, estimate: Estimate, out: Path) -> str:
    """Draws the stretch around the least certain row, and says which rows those are."""
    position = int(estimate.doubt().argmax())
    rows = loop.recording.sequence_of(position)
    at = int(np.searchsorted(rows, position))
    start = max(0, min(at - _ROWS_DRAWN // 2, len(rows) - _ROWS_DRAWN))
    stop = min(start + _ROWS_DRAWN, len(rows))
    numbers = loop.table.cells.index[rows]
    with picture(out, (10, 4.8)) as figure:
        ax, obs, labels = (
            figure.subplots(),
            loop.recording.obs[rows],
            estimate.answers["state"][rows],
        )
        bs.plots.chain(
            estimate.fitted.model,
            obs,
            labels=labels,
            start=start,
            stop=stop,
            names=loop.names,
            ax=ax,
        )
        ticks = np.unique(np.linspace(start, stop - 1, 6).round().astype(int))
        ax.set_xticks(ticks, map(str, numbers[ticks]))
        ax.set_xlabel("row")
    return f"wrote {out}: rows {numbers[start]} to {numbers[stop - 1]}, around the least certain"


def draw_curves(curves: dict[str, list[Point]], out: Path) -> str:
    with picture(out, (5.6, 4)) as figure:
        bs.plots.learning_curves(curves, ax=figure.subplots())
    return f"wrote {out}"
