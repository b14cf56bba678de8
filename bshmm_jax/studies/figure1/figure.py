"""The three panels of Figure 1: simulation as points with error bars, theory as lines."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bshmm_jax import ising
from bshmm_jax._style import COLOURS, MARKERS, caption, tidy

MOST_REGIMES_SHOWN = 8
STRATEGY_LABELS = {
    "map": "MAP, no labels",
    "random": "random labels",
    "active": "the paper's scheme",
    "gain": "exact gain (select)",
}


def draw(result: xr.Dataset) -> Figure:
    result = result.sortby("eps")
    J, eps = float(result.attrs["J"]), result["eps"].values
    margin = 0.1 * eps[0] if len(eps) == 1 else 0.0
    theory_eps = np.linspace(eps[0] - margin, min(eps[-1] + margin, (eps[-1] + 0.5) / 2), 200)
    figure, axes = plt.subplots(1, 3, figsize=(12.6, 4.1), layout="constrained", sharex=True)
    for ax, panel in zip(axes, (_domains, _gains, _errors), strict=True):
        panel(ax, result, J, theory_eps)
        ax.set_xlabel(r"noise $\varepsilon$")
        ax.set_xlim(0, min(0.5, 1.07 * theory_eps[-1]))
        _mark_regimes(ax, J)
        tidy(ax)
    figure.supxlabel(
        f"J = {J:g}; {caption(result)} of {result.attrs['length']:,} sites. Points: simulation, "
        "with bars of one standard error. Lines: theory. Dotted: the boundaries of regimes m.",
        fontsize="medium",
        color="0.3",
    )
    return figure


def _points(ax: Axes, row: xr.Dataset, name: str, style: int, label: str, scale: float = 1) -> None:
    ax.errorbar(
        row["eps"],
        scale * row[name],
        scale * row[f"{name}_se"],
        fmt=MARKERS[style],
        color=COLOURS[style],
        markerfacecolor="none",
        markersize=6,
        capsize=2,
        elinewidth=1,
        label=label,
    )


def _domains(ax: Axes, result: xr.Dataset, J: float, eps: np.ndarray) -> None:
    sizes = result["size"].values.tolist()
    density = np.asarray(ising.domain_density(sizes, J, ising.coupling(eps)))
    for style, size in enumerate(sizes):
        ax.plot(eps, 100 * size * density[:, style], color=COLOURS[style], linewidth=1.2)
        row = result.sel(size=size)
        row = row.where(row["domain_fraction"] > 0)
        _points(ax, row, "domain_fraction", style, f"n = {size}", scale=100)
    ax.set_yscale("log")
    ax.set_ylabel("spins in n-domains (%)")
    ax.set_title("(a) Frustrated domains", loc="left")
    ax.legend(loc="lower right", frameon=False)


def _gains(ax: Axes, result: xr.Dataset, J: float, eps: np.ndarray) -> None:
    h = np.asarray(ising.coupling(eps))
    for style, (spin, arrow, equation, gain) in enumerate(
        zip(("up", "down"), "↑↓", (30, 34), ising.three_domain_gains(J, h), strict=True)
    ):
        frustrated = np.where(h < 2 * J, gain, np.nan)  # regime 1 has no such domains
        ax.plot(eps, frustrated, color=COLOURS[style], linewidth=1.2, label=f"eq {equation}")
        _points(ax, result.sel(spin=spin), "gain", style, f"asking the {arrow} spin")
    ax.set_ylabel("overlap gained by one query")
    ax.set_title("(b) Gain in a 3-domain", loc="left")
    ax.legend(loc="lower right", frameon=False)


def _errors(ax: Axes, result: xr.Dataset, J: float, eps: np.ndarray) -> None:
    h = np.asarray(ising.coupling(eps), float)
    regime = np.ceil(2 * J / h)
    regimes = np.unique(regime[regime < 100])[:MOST_REGIMES_SHOWN]
    eps, h, regime = (x[np.isin(regime, regimes)] for x in (eps, h, regime))
    exact = 100 * ising.map_error(J, h)
    for m in regimes:  # the error jumps between regimes
        ax.plot(eps[regime == m], exact[regime == m], color=COLOURS[0], linewidth=1.2)
    for name in result["strategy"].values:
        style = list(STRATEGY_LABELS).index(name)
        _points(ax, result.sel(strategy=name), "error", style, STRATEGY_LABELS[name], scale=100)
    ax.set_ylim(bottom=0)
    ax.set_ylabel("wrong sites (%)")
    ax.set_title("(c) Error, for equal numbers of labels", loc="left")
    ax.legend(loc="lower right", frameon=False)


def _mark_regimes(ax: Axes, J: float) -> None:
    right = ax.get_xlim()[1]
    ends = np.asarray(ising.critical_noise(J, np.arange(1, MOST_REGIMES_SHOWN + 1))).tolist()
    for m, (start, end) in enumerate(zip([0, *ends], ends, strict=False), start=1):
        if end < right:
            ax.axvline(end, color="0.55", linestyle=":", linewidth=1, zorder=0)
        if min(end, right) - start > 0.12 * right:
            middle = (start + min(end, right)) / 2
            where = ax.get_xaxis_transform()
            ax.text(middle, 0.98, f"m = {m}", transform=where, ha="center", va="top", color="0.4")
    bottom, top = ax.get_ylim()  # room for those labels
    is_log = ax.get_yscale() == "log"
    ax.set_ylim(top=top * (top / bottom) ** 0.05 if is_log else top + 0.05 * (top - bottom))
