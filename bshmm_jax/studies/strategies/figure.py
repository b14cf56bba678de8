"""Error against budget: a row for each number of states, and a column for each noise level."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bshmm_jax import ising
from bshmm_jax._style import require_room, tidy
from bshmm_jax.studies._drawing import (
    STRATEGY_STYLES,
    footnote,
    percent_curve,
    plain_log_ticks,
)


def draw(result: xr.Dataset) -> Figure:
    result = result.sortby(["states", "eps", "budget"])
    rows, columns = result.sizes["states"], result.sizes["eps"]
    require_room(rows * columns)
    size = max(8, 4 * columns), 3.2 * rows + 1
    figure, axes = plt.subplots(
        rows, columns, figsize=size, layout="constrained", sharex=True, squeeze=False
    )
    for row in range(rows):
        for column in range(columns):
            _panel(axes[row, column], result.isel(states=row, eps=column))
        axes[row, 0].set_ylabel("wrong sites (%)")
    for ax in axes[-1]:
        ax.set_xlabel("share of sites labelled")
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False)
    key = "One round of labels, then MAP decoding. Bars: one standard error."
    footnote(figure, result, f"q = {result.attrs['q']:g}", key)
    return figure


def _panel(ax: Axes, point: xr.Dataset) -> None:
    passive = 100 * point["passive_error"].item()
    ax.axhline(passive, color="0.3", linestyle="--", linewidth=1, label="no labels")
    for name in point["strategy"].values:
        if (curve := point.sel(strategy=name))["error"].notnull().any():
            on_top = {"zorder": 3, "linewidth": 2} if name == "gain" else {}
            percent_curve(ax, curve, "error", **STRATEGY_STYLES[name], **on_top)
    if point["budget"].min() > 0:
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    ax.set_ylim(bottom=0)
    states, eps = point["states"].item(), point["eps"].item()
    title = rf"{states} states, $\varepsilon$ = {eps:g}"
    if states == 2:
        title += f" (regime {ising.regime(ising.coupling(point.attrs['q']), ising.coupling(eps))})"
    ax.set_title(title, loc="left", fontsize="medium")
    tidy(ax)
