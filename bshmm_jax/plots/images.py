"""A noisy image, its MAP estimate, and what a few labels do to it."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import bshmm_jax as bs
from bshmm_jax._arrays import as_codes
from bshmm_jax._style import COLOURS


def lattice(
    model: Any, obs: Any, states: Any, budget: int, *, key: Any = None, strategy: str = "gain"
) -> Figure:
    """The image, its MAP estimate, each pixel's score, the chosen pixels, and the result.

    Args:
        states: (H, W), the true image, which answers the questions. Wrong pixels are marked.
        budget, key, strategy: as for `bs.lattice.select`.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.lattice.IsingLattice(J=0.42, h=0.55)
    >>> states, obs = bs.lattice.sample(jax.random.key(0), model, (3, 4))
    >>> bs.plots.lattice(model, obs, states, 2).axes[3].get_title()
    '2 chosen pixels'
    """
    obs, states = (
        np.asarray(as_codes(obs, "obs", 2, "pixel")),
        np.asarray(as_codes(states, "states", 2, "state")),
    )
    if obs.ndim != 2 or states.shape != obs.shape:
        raise ValueError(
            f"obs has shape {obs.shape} and states {states.shape}; give one image of each"
        )
    before, chosen = (
        bs.lattice.decode(model, obs),
        bs.lattice.select(model, obs, budget, key=key, strategy=strategy),
    )
    after = bs.lattice.decode(model, obs, labels=bs.reveal(states, chosen.mask), prefer=before)
    figure, axes = plt.subplots(1, 5, figsize=(14, 3.2), layout="constrained")
    for ax, image in zip(axes[[0, 1, 3, 4]], (obs, before, before, after), strict=True):
        ax.imshow(np.where(image < 0, 0.5, image), "gray", vmin=-0.6, vmax=1.1)
    for ax, image, title in (axes[1], before, "MAP"), (axes[4], after, "with the labels"):
        wrong = np.asarray((image != states) & (states >= 0))
        ax.plot(*np.nonzero(wrong)[::-1], ".", color=COLOURS[1], markersize=3)
        ax.set_title(f"{title}: {wrong.sum():,} wrong")
    figure.colorbar(axes[2].imshow(chosen.score, "viridis"), shrink=0.8)
    axes[3].plot(*np.nonzero(chosen.mask)[::-1], "o", color=COLOURS[4], markeredgecolor="black")
    for place, title in {
        0: "observed",
        2: f"{strategy} of a label",
        3: f"{chosen.mask.sum():,} chosen pixels",
    }.items():
        axes[place].set_title(title)
    for ax in axes:
        ax.set(xticks=[], yticks=[])
    return figure
