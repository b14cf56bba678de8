"""What the data commands print, write and draw."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bshmm_jax as bs
from bshmm_jax.files import Table, write_table
from bshmm_jax.files._problem import Problem
from bshmm_jax.files._replay import Point
from bshmm_jax.files._write import free_name

# Below this factor between the real and the expected error, chance alone may explain the gap.
_MISCALIBRATED = 1.5


def write(frame: pd.DataFrame, out: Path | None, like: Table) -> None:
    write_table(frame, out, like=like)
    if out:
        print(f"wrote {out}", file=sys.stderr)


def decoded_table(problem: Problem) -> tuple[pd.DataFrame, float]:
    """The user's rows with the three new columns, and the expected number of wrong rows."""
    table = problem.table
    path, confidence = problem.decode()
    added = {
        "decoded": np.array(problem.named.states, object)[path],
        "confidence": confidence.astype(np.float64).round(4),
        "frustrated": (problem.per_row(bs.map_margin) == 0).astype(np.int8),
    }
    frame = table.cells.copy(deep=False)
    for name, values in added.items():
        frame[free_name(table, name)] = pd.Series(values, frame.index, values.dtype)
    return frame, float(np.maximum(1 - confidence, 0).sum(dtype=np.float64))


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
