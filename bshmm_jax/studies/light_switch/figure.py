"""Learning curves on the light switch: two decoding errors and the parameters' error."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bshmm_jax._style import COLOURS, MARKERS, caption, tidy

STRATEGY_LABELS = {
    "information_gain": "information gain",
    "entropy": "uncertainty",
    "vote_entropy": "committee votes",
    "excerpt": "excerpts of {excerpt} sites",
    "random": "random",
}
PANELS = {
    "error": ("(a) Decoding the labelled sequence", "wrong sites (%)", 100),
    "fresh_error": ("(b) Decoding a fresh sequence", "wrong sites (%)", 100),
    "parameter_error": ("(c) Parameters", "root mean square error", 1),
}


def draw(result: xr.Dataset) -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(12.6, 4.1), layout="constrained")
    for ax, (name, (title, unit, scale)) in zip(axes, PANELS.items(), strict=True):
        for strategy in result["strategy"].values:
            row, style = result.sel(strategy=strategy), list(STRATEGY_LABELS).index(strategy)
            mean, spread = scale * row[name], scale * row[f"{name}_se"]
            label = STRATEGY_LABELS[strategy].format(excerpt=result.attrs["excerpt"])
            questions, colour = row["questions"], COLOURS[style]
            ax.plot(questions, mean, color=colour, marker=MARKERS[style], markersize=4, label=label)
            ax.fill_between(questions, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0)
        ax.set(xlabel="questions", ylabel=unit, yscale="log")
        ax.set_title(title, loc="left")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
        tidy(ax)
    axes[0].legend(loc="upper right", frameon=False)
    figure.supxlabel(
        f"{caption(result)} of {result.attrs['length']:,} sites, with committees of "
        f"{result.attrs['members']}. A question is one site or one excerpt. Bands: one standard "
        "error.",
        fontsize="medium",
        color="0.3",
    )
    return figure
