"""Error against the number of labels."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bshmm_jax._style import COLOURS, MARKERS, plain_text, tidy

_MOST_MARKERS = 30


class Point(Protocol):
    @property
    def labels(self) -> int: ...
    @property
    def error(self) -> float: ...
    @property
    def expected_error(self) -> float: ...


def learning_curves(curves: Mapping[str, Iterable[Point]], *, ax: Axes | None = None) -> Axes:
    """The share of wrong sites against the number of labels: real (solid) and expected (dashed).

    Args:
        curves: for each strategy's name, its points, such as a `LabellingLoop`'s `curve`. A point
            has `labels`, `error` and `expected_error`; an error that is not known is NaN.

    >>> import types, bshmm_jax as bs
    >>> points = [types.SimpleNamespace(labels=n, error=1 / n, expected_error=0.1) for n in (4, 5)]
    >>> bs.plots.learning_curves({"gain": points}).lines[0].get_xydata().tolist()
    [[4.0, 25.0], [5.0, 20.0]]
    """
    if not isinstance(curves, Mapping):
        raise TypeError('curves must map names to curves, such as {"gain": loop.curve}')
    tables = {
        plain_text(name): np.array([(p.labels, p.error, p.expected_error) for p in points], float)
        for name, points in curves.items()
    }
    if not tables or not all(map(len, tables.values())):
        raise ValueError("curves must hold one or more curves, each with one or more points")

    ax = ax or plt.subplots(figsize=(5.6, 4), layout="constrained")[1]
    handles = []
    for style, table in enumerate(tables.values()):
        labels, real, expected = table.T
        colour, marker = COLOURS[style % len(COLOURS)], MARKERS[style % len(MARKERS)]
        every = -(-len(labels) // _MOST_MARKERS)
        common: dict[str, Any] = {
            "color": colour,
            "markersize": 4.5,
            "markevery": every,
            "clip_on": False,
        }
        (solid,) = ax.plot(labels, 100 * real, marker=marker, linewidth=1.6, **common)
        alone = np.isnan(real).all()
        (dashed,) = ax.plot(
            labels, 100 * expected, "--", marker=marker if alone else "", linewidth=1.1, **common
        )
        handles.append(dashed if alone else solid)
    handles.append(Line2D([], [], color="0.4", linestyle="--", linewidth=1.1))
    ax.legend(handles, [*tables, "as the model expects"], frameon=False)
    ax.set(xlabel="labels", ylabel="wrong sites (%)", xlim=(0, None), ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="0.92")
    tidy(ax)
    return ax


def budget(
    budgets: Any,
    errors: Any,
    *,
    target: float | None = None,
    estimate: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The error that the best batch of each size should leave, if the model is right.

    Args:
        errors: for each budget, the expected errors less `plan(...).removed`, over the sites.
        estimate: a loop's `error_estimate`, which is drawn at no labels, where it has a figure.

    >>> import bshmm_jax as bs
    >>> bs.plots.budget([0, 10], [0.05, 0.03], target=0.04).lines[0].get_xydata().tolist()
    [[0.0, 5.0], [10.0, 3.0]]
    """
    ax = ax or plt.subplots(figsize=(5.6, 4), layout="constrained")[1]
    ax.plot(
        budgets,
        100 * np.asarray(errors),
        "o-",
        color=COLOURS[0],
        markersize=4,
        label="expected, trusting the model",
    )
    if target is not None:
        ax.axhline(100 * target, color="0.4", linestyle=":", label="target")
    if estimate is not None and not np.isnan(estimate[0]):
        share, low, high = 100 * np.array(estimate)
        ax.errorbar(
            0,
            share,
            [[share - low], [high - share]],
            fmt="s",
            color=COLOURS[1],
            capsize=4,
            label="now, by the audit (90%)",
        )
    ax.legend(frameon=False)
    ax.set(xlabel="more labels", ylabel="wrong sites (%)", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    tidy(ax)
    return ax
