"""A label's worth against noise: a column for each J, and a row for each assumed model."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure

from bshmm_jax._style import caption, require_room, tidy
from bshmm_jax.studies._drawing import STRATEGY_STYLES


def draw(result: xr.Dataset) -> Figure:
    rows, columns = result.sizes["assumed"], result.sizes["J"]
    require_room(rows * columns)
    size = max(6, 3.4 * columns), 2.6 * rows + 0.5
    figure, axes = plt.subplots(
        rows, columns, figsize=size, layout="constrained", sharex=True, sharey=True, squeeze=False
    )
    for row, assumed in enumerate(result["assumed"].values):
        for column, J in enumerate(sorted(result["J"].values)):
            ax, point = axes[row, column], result.sel(assumed=assumed, J=J).sortby("eps")
            for name in result["strategy"].values:
                curve = point.sel(strategy=name)
                bars = curve["removed_a_label"], curve["removed_a_label_se"]
                ax.errorbar(curve["eps"], *bars, markersize=4, **STRATEGY_STYLES[name])
            ax.set_title(f"J = {J:g}, assumed: {assumed}", loc="left", fontsize="medium")
            ax.set(xlabel="eps", ylabel="errors removed by a label")
            ax.label_outer()
            tidy(ax)
    axes[0, 0].legend(frameon=False)
    side = result.attrs["side"]
    figure.supxlabel(
        f"{caption(result)} of {side} x {side} pixels. The critical J is 0.44.",
        size="medium",
        color="0.3",
    )
    return figure
