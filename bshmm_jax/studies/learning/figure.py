"""Against the size of the training data: the errors of q and eps, and the regret in labelling."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bshmm_jax._style import COLOURS, require_room, tidy
from bshmm_jax.studies._drawing import footnote, percent_curve, plain_log_ticks

# EM and optax climb one likelihood, so their markers often coincide.
LEARNER_STYLES: dict[str, dict[str, Any]] = {
    "em": {"label": "EM", "color": COLOURS[0], "marker": "o", "markersize": 8, "mfc": "none"},
    "optax": {"label": "optax (L-BFGS)", "color": COLOURS[1], "marker": "s", "markersize": 3.5},
    "viterbi": {"label": "Viterbi training", "color": COLOURS[2], "marker": "^", "markersize": 5},
}
SYMBOLS = {"q": "$q$", "eps": r"$\varepsilon$"}


def draw(result: xr.Dataset) -> Figure:
    points = result.sortby("size").stack(point=["q", "eps"])
    rows = points.sizes["point"]
    require_room(3 * rows)
    figure, axes = plt.subplots(
        rows, 3, figsize=(12, 3.7 * rows + 0.4), layout="constrained", sharex=True, squeeze=False
    )
    for row in range(rows):
        point = points.isel(point=row)
        for ax, parameter in zip(axes[row], SYMBOLS, strict=False):
            _estimates(ax, point, parameter)
        _regret(axes[row, 2], point)
    for ax in axes.flat:
        ax.set(xscale="log", xlabel="unlabelled sites to learn from")
        plain_log_ticks(ax.xaxis)
        tidy(ax)
    axes[0, 0].legend(frameon=False)
    settings = (
        f"Labels by {result.attrs['strategy']} on {100 * result.attrs['budget']:g}% "
        "of a fresh chain"
    )
    footnote(figure, result, settings, "Bars: one standard error.")
    return figure


def _estimates(ax: Axes, point: xr.Dataset, parameter: str) -> None:
    point = point.sel(parameter=parameter)
    bound = np.sqrt(point["cramer_rao"])
    ax.plot(point["size"], bound, color="black", linewidth=1, label="Cramér-Rao bound")
    for learner in point["learner"].values:
        row = point.sel(learner=learner)
        error = np.sqrt(row["squared_error"])
        bar = row["squared_error_se"] / (2 * error)
        ax.errorbar(row["size"], error, bar, linestyle="none", **LEARNER_STYLES[learner])
    ax.set(yscale="log", ylabel="root-mean-square error")
    plain_log_ticks(ax.yaxis)
    title = f"Learning {SYMBOLS[parameter]} = {point[parameter].item():g}"
    ax.set_title(title, loc="left", fontsize="medium")


def _regret(ax: Axes, point: xr.Dataset) -> None:
    ax.axhline(0, color="black", linewidth=1)
    for learner in point["learner"].values:
        percent_curve(ax, point.sel(learner=learner), "regret", **LEARNER_STYLES[learner])
    true_error = (point["error"] - point["regret"]).mean().item()
    ax.set_ylabel("extra wrong sites (%)")
    title = f"Regret; the true parameters leave {true_error:.2%}"
    ax.set_title(title, loc="left", fontsize="medium")
