"""What the data commands print, write and draw."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import bshmm_jax as bs
from bshmm_jax.files import Table, write_table
from bshmm_jax.files._problem import Problem
from bshmm_jax.files._replay import Point
from bshmm_jax.files.words import counted
from bshmm_jax.files.writing import free_name, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Below this factor between the real and the expected error, chance alone may explain the gap.
_MISCALIBRATED = 1.5
_ROWS_DRAWN = 200


def write(frame: pd.DataFrame, out: Path | None, like: Table) -> None:
    write_table(frame, out, like=like)
    if out:
        print(f"wrote {out}", file=sys.stderr)


def decoded_table(problem: Problem, path: np.ndarray, confidence: np.ndarray) -> pd.DataFrame:
    """The user's rows with the three new columns."""
    table = problem.table
    added = {
        "decoded": np.array(problem.named.states, object)[path],
        "confidence": confidence.astype(np.float64).round(4),
        "frustrated": (problem.per_row(bs.map_margin) == 0).astype(np.int8),
    }
    frame = table.cells.copy(deep=False)
    for name, values in added.items():
        frame[free_name(table, name)] = pd.Series(values, frame.index, values.dtype)
    return frame


def expectation(confidence: np.ndarray) -> str:
    wrong = np.maximum(1 - confidence, 0).sum(dtype=np.float64)
    return f"the model expects {wrong:,.1f} of {counted(len(confidence), 'row')} to be wrong"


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
def _picture(out: Path, size: tuple[float, float]) -> Iterator["Axes"]:
    from matplotlib.figure import Figure

    figure = Figure(size, layout="constrained")
    yield figure.subplots()
    with replacing(out) as draft:
        figure.savefig(draft, format=out.suffix[1:].lower(), dpi=170)


def draw_chain(problem: Problem, confidence: np.ndarray, out: Path) -> str:
    """Draws the stretch around the least certain row, and says which rows those are."""
    position = int(confidence.argmin())
    rows = problem.sequences.containing(position)
    at = int(np.searchsorted(rows, position))
    start = max(0, min(at - _ROWS_DRAWN // 2, len(rows) - _ROWS_DRAWN))
    stop = min(start + _ROWS_DRAWN, len(rows))
    numbers = problem.table.cells.index[rows]
    with _picture(out, (10, 4.8)) as ax:
        named, obs, labels = problem.named, problem.obs[rows], problem.labels[rows]
        bs.plots.chain(
            named.model, obs, labels=labels, start=start, stop=stop, names=named.states, ax=ax
        )
        ticks = np.unique(np.linspace(start, stop - 1, 6).round().astype(int))
        ax.set_xticks(ticks, map(str, numbers[ticks]))
        ax.set_xlabel("row")
    return f"wrote {out}: rows {numbers[start]} to {numbers[stop - 1]}, around the least certain"


def draw_curves(curves: dict[str, list[Point]], out: Path) -> str:
    with _picture(out, (5.6, 4)) as ax:
        bs.plots.learning_curves(curves, ax=ax)
    return f"wrote {out}"
