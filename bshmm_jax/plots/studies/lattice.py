"""A label's worth against noise: a column for each J, and a row for each assumed model."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure

from bshmm_jax.plots.studies._parts import require_room
from bshmm_jax.plots.sweep_results import caption, sweep_panel


def draw(result: xr.Dataset) -> Figure:
    rows, columns = result.sizes["assumed"], result.sizes["J"]
    require_room(rows * columns)
    size = max(6, 3.4 * columns), 2.6 * rows + 0.5
    figure, axes = plt.subplots(
        rows, columns, figsize=size, layout="constrained", sharex=True, sharey=True, squeeze=False
    )
    for row, assumed in enumerate(result["assumed"].values):
        for column, J in enumerate(sorted(result["J"].values)):
            ax = sweep_panel(
                result.sel(assumed=assumed, J=J), "removed_a_label", ax=axes[row, column]
            )
            ax.set_title(f"J = {J:g}, assumed: {assumed}", loc="left", fontsize="medium")
            ax.set_ylabel("errors removed by a label")
            ax.label_outer()
            if (row or column) and (legend := ax.get_legend()):
                legend.remove()
    side = result.attrs["side"]
    figure.supxlabel(
        f"{caption(result)} of {side} x {side} pixels. The critical J is 0.44.",
        size="medium",
        color="0.3",
    )
    return figure
