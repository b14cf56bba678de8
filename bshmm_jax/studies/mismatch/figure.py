"""A column for each kind of mismatch: the error left, and what the last number of rounds adds."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bshmm_jax._style import COLOURS, MARKERS, require_room, tidy
from bshmm_jax.studies._drawing import footnote

MODELS = {"no": "given model", "yes": "refitted"}


def draw(result: xr.Dataset) -> Figure:
    rows, columns = result.sizes["eps"], result.sizes["kind"]
    require_room(2 * rows * columns)
    size = max(8, 2.7 * columns), 5.6 * rows + 1
    figure, axes = plt.subplots(
        2 * rows,
        columns,
        figsize=size,
        layout="constrained",
        sharex=True,
        sharey="row",
        squeeze=False,
    )
    for row, column in np.ndindex(rows, columns):
        above, below = axes[2 * row : 2 * row + 2, column]
        _panels(above, below, result.isel(eps=row, kind=column))
    first, last = result["rounds"].values[[0, -1]]
    for above, below in zip(axes[::2, 0], axes[1::2, 0], strict=True):
        above.set_ylabel("wrong sites (%)")
        below.set_ylabel(f"more removed in {last} rounds\nthan in {first} (%)")
    legend = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=4, frameon=False)
    settings = f"q = {result.attrs['q']:g}; {100 * result.attrs['budget']:g}% labelled"
    footnote(figure, result, settings, "Dashed: no labels. Bars: one standard error.")
    return figure


def _panels(above: Axes, below: Axes, point: xr.Dataset) -> None:
    names, rounds = point["strategy"].values, point["rounds"].values

    def marks(ax: Axes, row: xr.Dataset, name: str, model: int, way: int) -> None:
        shift = 0.6 * ((model * len(rounds) + way + 0.5) / (2 * len(rounds)) - 0.5)
        ax.errorbar(
            np.arange(len(names)) + shift,
            100 * row[name],
            100 * row[f"{name}_se"],
            fmt=MARKERS[way % len(MARKERS)],
            color=COLOURS[model],
            markersize=4,
            elinewidth=0.8,
            label=f"{MODELS[row['refit'].item()]}, {rounds[way]} round{'s' * int(rounds[way] > 1)}",
        )

    for model in range(point.sizes["refit"]):
        row = point.isel(refit=model)
        above.axhline(100 * row["passive_error"].item(), color=COLOURS[model], linestyle="--", lw=1)
        for way in range(len(rounds)):
            marks(above, row.isel(rounds=way), "error", model, way)
        # Random labels remove so little that a share of it is all noise.
        chosen = row.isel(rounds=-1).where(point["strategy"] != "random")
        marks(below, chosen, "added_by_rounds", model, len(rounds) - 1)
    title = rf"{point['kind'].item()}, $\varepsilon$ = {point['eps'].item():g}"
    above.set_title(title, loc="left", fontsize="medium")
    below.axhline(0, color="black", linewidth=0.8)
    below.set_xticks(range(len(names)), names, rotation=35, ha="right")
    tidy(above)
    tidy(below)
