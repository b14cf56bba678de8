"""Over the plane of assumed couplings: the exact error without labels, and each regret."""

import math

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from bshmm_jax import ising
from bshmm_jax._style import tidy
from bshmm_jax.ising.infinite_chain import HIGHEST_REGIME
from bshmm_jax.studies._drawing import (
    MOST_BOUNDARIES,
    STRATEGY_STYLES,
    cell_edges,
    footnote,
    percent_curve,
)

FINE = 300  # cells along each side of the exact map


def draw(result: xr.Dataset) -> Figure:
    result = result.sortby(["J_assumed", "h_assumed"])
    J, h, names = result.attrs["J"], result.attrs["h"], result["strategy"].values
    edges = [cell_edges(result[axis].values) for axis in ("h_assumed", "J_assumed")]
    figure = plt.figure(figsize=(13, 7), layout="constrained")
    left, right = np.asarray(figure.subfigures(1, 2, width_ratios=[1.25, 3]))

    exact, cut = left.subplots(2, 1)
    fine = [np.linspace(max(each[0], 1e-3), each[-1], FINE) for each in edges]
    errors = _exact(fine[0][None, :], fine[1][:, None], (J, h))
    mesh = exact.pcolormesh(*fine, 100 * errors, cmap="magma")
    mesh.set_rasterized(True)
    left.colorbar(mesh, ax=exact, label="wrong sites (%)")
    _mark(exact, edges, (h, J), "Exact error without labels")
    _cut(cut, result.sel(J_assumed=J, method="nearest"), fine[0], (J, h))

    regrets = 100 * result["regret"].transpose("strategy", "J_assumed", "h_assumed").values
    norm = PowerNorm(0.5, 0, np.nan_to_num(regrets).max(initial=1e-6))
    columns, maps = math.ceil(len(names) / 2), []
    for number, (name, regret) in enumerate(zip(names, regrets, strict=True), start=1):
        maps.append(ax := right.add_subplot(math.ceil(len(names) / columns), columns, number))
        mesh = ax.pcolormesh(*edges, regret, norm=norm, rasterized=True)
        _mark(ax, edges, (h, J), f"Regret: {STRATEGY_STYLES[name]['label']}")
        ax.label_outer()
    right.colorbar(mesh, ax=maps, label="wrong sites beyond the best batch's (%)", pad=0.015)
    settings = f"True J = {J:g}, h = {h:g} (star); {100 * result.attrs['budget']:g}% labelled"
    footnote(figure, result, settings, "White: regime boundaries. Bars: one standard error.")
    return figure


def _exact(h: np.ndarray, J: np.ndarray, truth: tuple[float, float]) -> np.ndarray:
    """The error inside each regime, computed once for each."""
    regimes, where = np.unique(np.ceil(2 * J / h), return_inverse=True)
    known = regimes[regimes <= HIGHEST_REGIME / 5]
    errors = ising.map_error(known - 0.5, 2, truth=truth)
    return np.append(errors, np.nan)[np.minimum(where, len(known))]


def _mark(ax: Axes, edges: list[np.ndarray], truth: tuple[float, float], title: str) -> None:
    h, J = edges
    for m in range(1, MOST_BOUNDARIES + 1):
        ax.plot(h, m * h / 2, color="white", linewidth=0.6)
    ax.plot(*truth, "*", color="white", markersize=11)
    ax.set(xlim=h[[0, -1]], ylim=J[[0, -1]], xlabel="assumed $h'$", ylabel="assumed $J'$")
    ax.set_title(title, loc="left", fontsize="medium")


def _cut(ax: Axes, cut: xr.Dataset, h: np.ndarray, truth: tuple[float, float]) -> None:
    J = cut["J_assumed"].item()
    ax.plot(h, 100 * _exact(h, J, truth), color="black", linewidth=1, label="no labels")
    percent_curve(ax, cut, "passive_error", color="black", marker="_", linestyle="none")
    for name in cut["strategy"].values:
        style = STRATEGY_STYLES[name] | {"label": name}
        percent_curve(ax, cut.sel(strategy=name), "error", markersize=3, **style)
    ax.set(xlabel="assumed $h'$", ylabel="wrong sites (%)", ylim=(0, None))
    ax.set_title(f"Error at $J'$ = {J:g}", loc="left", fontsize="medium")
    ax.legend(frameon=False, ncols=2, fontsize="x-small", loc="lower center")
    tidy(ax)
