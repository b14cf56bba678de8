"""Regret over the plane of assumed couplings, and the errors along a cut for each kind of noise."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from bshmm_jax._style import tidy
from bshmm_jax.studies._drawing import (
    MOST_BOUNDARIES,
    STRATEGY_STYLES,
    cell_edges,
    footnote,
    percent_curve,
)

NOISE_TITLES = {
    "symmetric": "Symmetric noise",
    "asymmetric": "Asymmetric noise",
    "bursts": "Noise in bursts",
}
PASSIVE_STYLE = {"label": "no labels", "color": "black", "marker": "_", "markersize": 7}
MOST_MAPS = 3


def draw(result: xr.Dataset) -> Figure:
    result = result.sortby(["J_assumed", "h_assumed"])
    J, h = result.attrs["J"], result.attrs["h"]
    figure = plt.figure(figsize=(12, 7.6), layout="constrained")
    above, below = np.asarray(figure.subfigures(2, 1))

    plane = result.isel(noise=0)
    regrets = {"without labels": plane["passive_regret"]} | {
        f"after labels by {STRATEGY_STYLES[name]['label']}": plane["regret"].sel(strategy=name)
        for name in result["strategy"].values[: MOST_MAPS - 1]
    }
    norm = PowerNorm(0.5, 0, max(1e-6, *(100 * regret.max().item() for regret in regrets.values())))
    maps = above.subplots(1, len(regrets), sharey=True)
    for ax, (title, regret) in zip(maps, regrets.items(), strict=True):
        _map(ax, regret, norm)
        ax.plot(h, J, "*", color="white", markersize=11)
        ax.set_title(f"Regret {title}", loc="left", fontsize="medium")
    maps[0].set_ylabel("assumed $J'$")
    label = f"extra wrong sites (%), {NOISE_TITLES[plane['noise'].item()].lower()}"
    above.colorbar(maps[0].collections[0], ax=maps, label=label, pad=0.015)

    cut = result.sel(J_assumed=J, method="nearest")
    cuts = below.subplots(1, result.sizes["noise"], sharey=True, squeeze=False)[0]
    for ax, noise in zip(cuts, result["noise"].values, strict=True):
        _cut(ax, cut.sel(noise=noise))
    cuts[0].set_ylabel("wrong sites (%)")
    cuts[0].set_ylim(bottom=0)
    cuts[0].legend(frameon=False, ncols=4, loc="lower center", columnspacing=0.8, handlelength=1)
    settings = f"True J = {J:g}, h = {h:g} (star); {100 * result.attrs['budget']:g}% labelled"
    footnote(figure, result, settings, "White and dotted: regime boundaries. Dashed: true model.")
    return figure


def _map(ax: Axes, regret: xr.DataArray, norm: Normalize) -> None:
    h, J = (cell_edges(regret[axis].values) for axis in ("h_assumed", "J_assumed"))
    values = 100 * regret.transpose("J_assumed", "h_assumed").values
    ax.pcolormesh(h, J, values, norm=norm, rasterized=True)
    for m in range(1, MOST_BOUNDARIES + 1):
        ax.plot(h, m * h / 2, color="white", linewidth=0.7)
    ax.set(xlim=h[[0, -1]], ylim=J[[0, -1]], xlabel="assumed $h'$")


def _cut(ax: Axes, cut: xr.Dataset) -> None:
    def curves(row: xr.Dataset, prefix: str, style: dict[str, Any]) -> None:
        percent_curve(ax, row, f"{prefix}error", linestyle="none", **{"markersize": 3, **style})
        true_error = 100 * (row[f"{prefix}error"] - row[f"{prefix}regret"]).mean().item()
        ax.axhline(true_error, color=style["color"], linestyle="--", linewidth=1)

    curves(cut, "passive_", PASSIVE_STYLE)
    for name in cut["strategy"].values:
        curves(cut.sel(strategy=name), "", STRATEGY_STYLES[name])
    J, limits = cut["J_assumed"].item(), ax.get_xlim()
    for boundary in 2 * J / np.arange(1, MOST_BOUNDARIES + 1):
        ax.axvline(boundary, color="0.55", linestyle=":", linewidth=1, zorder=0)
    ax.set(xlim=limits, xlabel="assumed $h'$")
    title = f"{NOISE_TITLES[cut['noise'].item()]}, $J'$ = {J:g}"
    ax.set_title(title, loc="left", fontsize="medium")
    tidy(ax)
