"""What the data commands print, write and draw."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import bshmm_jax as bs
from bshmm_jax.files import NamedModel, Table, write_table
from bshmm_jax.files._fitting import Fitted
from bshmm_jax.files._problem import Problem
from bshmm_jax.files._replay import Point
from bshmm_jax.files._words import counted, printable
from bshmm_jax.files._write import free_name, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Below this factor between the real and the expected error, chance alone may explain the gap.
_MISCALIBRATED = 1.5
_ROWS_DRAWN = 200


def write(frame: pd.DataFrame, out: Path | None, like: Table) -> None:
    write_table(frame, out, like=like)
    if out:
        print(f"wrote {out}", file=sys.stderr)


def _parameter_titles(named: NamedModel) -> dict[str, list[str | None]]:
    """What each entry of each parameter means, in flat order; None for an alphabet's padding."""
    states, width = named.states, named.model.num_symbols or 0
    if isinstance(named.model, bs.BinarySymmetricHMM):
        return {"q": ["q = P(the state flips)"], "eps": ["eps = P(the symbol is wrong)"]}
    titles: dict[str, list[str | None]] = {
        "transition": [f"P(next state {b} | state {a})" for a in states for b in states]
    }
    if named.symbols is None:
        for name in ("mean", "std"):
            titles[name] = [f"{name}({c} | state {a})" for a in states for c in named.columns]
        return titles
    titles["emission"] = [
        f"P({column} = {words[m]} | state {a})" if m < len(words) else None
        for a in states
        for column, words in zip(named.columns, named.symbols, strict=True)
        for m in range(width)
    ]
    return titles


def _to_two_digits_of(value: float, error: float) -> tuple[str, str]:
    """An estimate and its standard error, both ending at the error's second digit."""
    if not 0 < error < np.inf:
        return f"{value:.5g}", "0" if error == 0 else "unknown"
    decimals = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:z.{decimals}f}", f"{error:.{decimals}f}"


def print_parameters(fitted: Fitted) -> None:
    rows = [("parameter", "estimate", "standard error")]
    for name, titles in _parameter_titles(fitted.named).items():
        values = np.ravel(getattr(fitted.named.model, name))
        for title, value, error in zip(titles, values, fitted.errors[name].ravel(), strict=True):
            if title:
                rows.append((printable(title), *_to_two_digits_of(value, error)))
    first, second, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, value, error in rows:
        print(f"{title:{first}}  {value:{second}}  {error}")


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
