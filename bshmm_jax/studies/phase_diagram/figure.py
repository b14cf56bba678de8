"""Four maps of the (q, eps) plane, and under each a cut that shows the jumps between regimes."""

from collections.abc import Callable
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bshmm_jax import ising
from bshmm_jax._style import COLOURS, tidy
from bshmm_jax.studies._drawing import MOST_BOUNDARIES, cell_edges, footnote, plain_log_ticks

CUT_NEAR_Q = 0.1


class Quantity(NamedTuple):
    title: str
    scale: float
    exact: Callable[..., np.ndarray] | None = None


QUANTITIES = {
    "error": Quantity("MAP error (%)", 100, ising.map_error),
    "entropy": Quantity("Entropy of MAP paths (nats / site)", 1, ising.map_entropy),
    "frustrated": Quantity("Frustrated sites (%)", 100),
    "best_gain": Quantity("Gain of a chain's best label", 1),
}


def draw(result: xr.Dataset) -> Figure:
    result = result.sortby(["q", "eps"])
    cut = result.sel(q=CUT_NEAR_Q, method="nearest")
    figure, axes = plt.subplots(
        2, 4, figsize=(13, 6.6), layout="constrained", sharex=True, height_ratios=[1.3, 1]
    )
    for letter, name, (above, below) in zip("abcd", QUANTITIES, axes.T, strict=True):
        _map(above, result, name, f"({letter}) {QUANTITIES[name].title}")
        above.axhline(cut["q"].item(), color=COLOURS[1], linestyle="--", linewidth=1)
        _cut(below, cut, name)
    axes[0, 0].set_ylabel("flip probability $q$")
    axes[1, 0].set_ylabel(f"at $q$ = {cut['q'].item():.3g}")
    key = "White and dotted: boundaries of regimes m. Bars: one standard error. Black: theory."
    footnote(figure, result, f"{result['error'].size:,} points", key)
    return figure


def _map(ax: Axes, result: xr.Dataset, name: str, title: str) -> None:
    eps, q = (cell_edges(result[axis].values, log=True) for axis in ("eps", "q"))
    values = QUANTITIES[name].scale * result[name].transpose("q", "eps").values
    mesh = ax.pcolormesh(eps, q, values, norm=PowerNorm(0.5), rasterized=True)
    ax.figure.colorbar(
        mesh, ax=ax, location="top", pad=0.02, aspect=28, label=title, ticks=MaxNLocator(3)
    )
    ax.set(xscale="log", yscale="log", xlim=eps[[0, -1]], ylim=q[[0, -1]])
    for axis in ax.xaxis, ax.yaxis:
        plain_log_ticks(axis)
    line = np.geomspace(q[0], min(q[-1], 0.499), 100)
    J = np.asarray(ising.coupling(line))
    for m in range(1, MOST_BOUNDARIES + 1):
        ax.plot(ising.critical_noise(J, m), line, color="white", linewidth=0.6)
    for m in range(1, 5):  # each name goes in the part of its regime that is in view
        middle = np.asarray(ising.flip_probability(2 * J / max(m - 0.5, 0.7)))
        if len(inside := np.flatnonzero((middle > 1.1 * eps[0]) & (middle < eps[-1]))) > 10:
            at = inside[len(inside) // 4]
            label = f"m = {m}" if m <= 2 else str(m)
            ax.text(middle[at], line[at], label, color="white", ha="center", va="center")


def _cut(ax: Axes, cut: xr.Dataset, name: str) -> None:
    _, scale, exact = QUANTITIES[name]
    J, eps = float(ising.coupling(cut["q"].item())), cut["eps"].values
    ax.errorbar(
        eps,
        scale * cut[name],
        scale * cut[f"{name}_se"],
        fmt="o",
        color=COLOURS[1],
        markersize=2.5,
        elinewidth=0.8,
    )
    ends = np.asarray(ising.critical_noise(J, np.arange(1, MOST_BOUNDARIES + 1)), float)
    for start, end in zip([0, *ends], ends, strict=False):
        ax.axvline(end, color="0.55", linestyle=":", linewidth=1, zorder=0)
        first, last = max(1.001 * start, eps[0]), min(0.999 * end, eps[-1])
        if exact is not None and first < last:
            inside = np.geomspace(first, last, 12)
            ax.plot(inside, scale * exact(J, ising.coupling(inside)), color="black", linewidth=1)
    ax.set_xlabel(r"noise $\varepsilon$")
    tidy(ax)
