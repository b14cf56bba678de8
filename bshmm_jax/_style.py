"""The look that all figures share."""

import xarray as xr
from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
MOST_PANELS = 48


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def plain_text(label: object) -> str:
    """A label as plain text: matplotlib would read dollar signs as mathematics."""
    return f"{label:g}" if isinstance(label, float) else str(label).replace("$", r"\$")


def caption(result: xr.Dataset) -> str:
    """How many realisations stand behind each point of a sweep."""
    least = "" if result.attrs["complete"] else "unfinished, at least "
    return f"{least}{result.attrs['realizations']:,} realisations"


def require_room(panels: int) -> None:
    if not 0 < panels <= MOST_PANELS:
        raise ValueError(
            f"this result needs {panels} panels, and a figure holds 1 to {MOST_PANELS}; "
            "in Python, select part of it with lists in .sel() and draw that"
        )
