"""What the figures of the studies have in common."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bshmm_jax._style import COLOURS, caption

MOST_BOUNDARIES = 8
STRATEGY_STYLES = {
    name: {"label": label, "color": colour, "marker": marker}
    for name, (label, colour, marker) in {
        "gain": ("gain", COLOURS[0], "o"),
        "entropy": ("entropy", COLOURS[1], "s"),
        "spread_entropy": ("entropy, spread", COLOURS[2], "^"),
        "margin": ("margin", COLOURS[3], "D"),
        "uniqueness": ("uniqueness", COLOURS[4], "v"),
        "marginal_gain": ("marginal gain", COLOURS[5], "P"),
        "domains": ("domains (the paper's)", COLOURS[6], "X"),
        "random": ("random", "0.55", "*"),
        "optimal": ("optimal", "#7A3E9D", "h"),
        "committee": ("committee's optimal", COLOURS[2], "d"),
    }.items()
}


def percent_curve(ax: Axes, row: xr.Dataset, name: str, **style: Any) -> None:
    """The result `name` along its one dimension, in percent, with bars of one standard error."""
    (dim,) = row[name].dims
    style = {"markersize": 4, "linewidth": 1.2, "elinewidth": 0.8, **style}
    ax.errorbar(row[dim], 100 * row[name], 100 * row[f"{name}_se"], **style)


def cell_edges(centres: np.ndarray, *, log: bool = False) -> np.ndarray:
    """The edges of a map's cells along one sorted axis, which may have a single value."""
    if len(centres) == 1:
        return centres[0] * np.array([0.95, 1.05])
    x = np.log(centres) if log else centres
    padded = np.pad(x, 1, mode="reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if log else edges


def plain_log_ticks(axis: Axis) -> None:
    """0.01, 0.03, 0.1 instead of powers of ten."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def footnote(figure: Figure, result: xr.Dataset, settings: str, key: str) -> None:
    size = f"{caption(result)} of {result.attrs['length']:,} sites"
    figure.supxlabel(f"{settings}; {size}. {key}", fontsize="medium", color="0.3", wrap=True)
