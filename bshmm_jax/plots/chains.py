"""A stretch of one chain: what was seen, what is believed, and what is worth asking."""

import operator
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import bshmm_jax as bs
from bshmm_jax._arrays import as_codes, per_site
from bshmm_jax._style import COLOURS, plain_text, tidy
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import given
from bshmm_jax.models.stack import Stack, one_chain

USUAL_SITES = 200
MOST_SITES = 20_000
_MOST_TICKS = 6
_GAP = 0.06
_QUERY, _FRUSTRATED = "#D55E00", "#F0E442"
_STATE_COLOURS = ("#C9DFEE", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "0.3", "0.8")


def chain(
    model: Model | Stack,
    obs: Any,
    *,
    labels: Any = None,
    queries: Any = None,
    states: Any = None,
    start: int | None = None,
    stop: int | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Observations, the MAP path, the posterior and the gain of a label, one above the other.

    Frustrated domains are shaded. The gain is in errors: those that a label is expected to remove,
    at its own site too. All is computed on the whole sequence, however little of it is shown. The
    four tracks are `ax.child_axes`. For a stack, the path is each site's likeliest state, and the
    gain is the site's own.

    Args:
        obs: one sequence.
        queries: (N,), true at the sites to mark as chosen, such as `select(...).mask`.
        states: (N,), the true states, if they are known.
        start, stop: the sites to show, `stop` exclusive, and at most 20,000. With one of them,
            200 sites are shown; with neither, the 200 around the greatest gain.
        names: what to call the states.

    >>> import bshmm_jax as bs
    >>> ax = bs.plots.chain(bs.BinarySymmetricHMM(0.05, 0.02), [0, 0, 1, 0, 1, 1])
    >>> [track.get_ylabel() for track in ax.child_axes]
    ['observed', 'state', 'posterior', 'gain']
    """
    stack, model = (
        model if isinstance(model, Stack) else None,
        single(one_chain(model), "plots.chain"),
    )
    obs = given(model, obs, None, None).obs
    if obs.ndim != 1 + len(model.site_shape):
        raise ValueError(f"obs has shape {obs.shape}, which is a batch; draw one sequence, obs[i]")
    length, count = len(obs), model.num_states
    names = [plain_text(name) for name in (range(count) if names is None else names)]
    if len(names) != count:
        raise ValueError(f"names has {len(names)} entries, but the model has {count} states")
    labels, states = (
        _known(labels, "labels", length, count),
        _known(states, "states", length, count),
    )
    queries = np.zeros(length, bool) if queries is None else per_site(queries, "queries", (length,))
    if queries.dtype != bool:
        raise ValueError(f"queries holds {queries.dtype}; it must be true or false at each site")
    shown = _stretch(start, stop, length)

    marginals = np.asarray(bs.smooth(stack or model, obs, labels=labels).marginals)
    if stack:
        path, frustrated, elsewhere = marginals.argmax(1), np.zeros(length, bool), np.zeros(length)
    else:
        path = np.asarray(bs.viterbi(model, obs, labels=labels))
        frustrated = np.asarray(bs.map_margin(model, obs, labels=labels)) == 0
        elsewhere = np.asarray(bs.overlap_gain(model, obs, path, labels=labels)) / 2
    gain = elsewhere + 1 - marginals[np.arange(length), path]
    if shown is None:
        first = max(0, min(int(gain.argmax()) - USUAL_SITES // 2, length - USUAL_SITES))
        shown = _stretch(first, None, length)
    assert shown is not None

    ax = ax or plt.subplots(figsize=(10, 4.8), layout="constrained")[1]
    seen, decoded, believed, worth = _tracks(ax, ("observed", "state", "posterior", "gain"))
    _observations(seen, model, shown, np.asarray(obs)[shown])
    _paths(decoded, shown, path[shown], states[shown], labels[shown], names)
    _posterior(believed, shown, marginals[shown], names)
    _gains(worth, shown, gain[shown], np.asarray(queries)[shown])
    _marks(ax, shown, frustrated[shown], np.asarray(queries)[shown])
    ax.set(xlim=_edges(shown)[[0, -1]], xlabel="site")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    handles = [h for part in (decoded, ax, worth) for h in part.get_legend_handles_labels()[0]]
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False)
    return ax


def _known(values: Any, name: str, length: int, count: int) -> Int[np.ndarray, " N"]:
    values = np.full(length, bs.MISSING) if values is None else per_site(values, name, (length,))
    return np.asarray(as_codes(values, name, count, "state"))


def _stretch(start: int | None, stop: int | None, length: int) -> Int[np.ndarray, " shown"] | None:
    if start is None and stop is None:
        return None
    first = max(0, operator.index(stop or 0) - USUAL_SITES) if start is None else start
    end = min(length, first + USUAL_SITES) if stop is None else stop
    if not 0 <= operator.index(first) < operator.index(end) <= length:
        raise ValueError(
            f"start is {start} and stop {stop}; they need 0 <= start < stop <= {length}"
        )
    if end - first > MOST_SITES:
        raise ValueError(
            f"{end - first:,} sites are past the limit of {MOST_SITES:,} for a picture"
        )
    return np.arange(first, end)


def _edges(sites: Int[np.ndarray, " shown"]) -> Float[np.ndarray, " edges"]:
    return np.append(sites, sites[-1] + 1) - 0.5


def _dot_size(sites: Int[np.ndarray, " shown"]) -> float:
    return float(np.clip(500 / len(sites), 1.5, 5))


def _tracks(ax: Axes, titles: Sequence[str]) -> list[Axes]:
    """Clear strips from the top of `ax` down, so that what `ax` draws runs behind them all."""
    ax.set(yticks=[], ylim=(0, 1))
    ax.spines[["top", "right", "left"]].set_visible(False)
    step, tracks = (1 + _GAP) / len(titles), []
    for row, title in enumerate(titles, start=1):
        box = (0, (len(titles) - row) * step, 1, step - _GAP)
        track = ax.inset_axes(box, sharex=ax, facecolor="none", ylabel=title)
        track.xaxis.set_visible(False)
        track.spines["bottom"].set_visible(False)
        track.tick_params(labelsize="small")
        tidy(track)
        tracks.append(track)
    return tracks


def _levels(ax: Axes, names: Sequence[Any]) -> None:
    """A y axis for a few named values."""
    every = -(-len(names) // _MOST_TICKS)
    ax.set_yticks(range(0, len(names), every), names[::every])
    margin = 0.15 * max(len(names) - 1, 1)
    ax.set_ylim(-margin, len(names) - 1 + margin)


def _observations(ax: Axes, model: Model, sites: Int[np.ndarray, " shown"], obs: Any) -> None:
    channels = obs.reshape(len(sites), -1).astype(float).T
    if model.num_symbols is not None:
        channels[channels == bs.MISSING] = np.nan
        _levels(ax, range(model.num_symbols))
        if len(channels) > 1:  # or one channel would hide another
            channels += np.linspace(-0.1, 0.1, len(channels))[:, None]
    for number, values in enumerate(channels):
        colour = "0.15" if len(channels) == 1 else COLOURS[number % len(COLOURS)]
        ax.plot(sites, values, "o", color=colour, markersize=_dot_size(sites), markeredgewidth=0)


def _paths(
    ax: Axes,
    sites: Int[np.ndarray, " shown"],
    path: Int[np.ndarray, " shown"],
    states: Int[np.ndarray, " shown"],
    labels: Int[np.ndarray, " shown"],
    names: Sequence[str],
) -> None:
    edges = _edges(sites)
    ax.stairs(path, edges, baseline=None, color="black", linewidth=1.2, zorder=2, label="MAP path")
    if (states >= 0).any():
        truth = np.where(states >= 0, states, np.nan)
        ax.stairs(truth, edges, baseline=None, color="0.72", linewidth=4, label="true states")
    if (known := labels >= 0).any():
        ax.plot(sites[known], labels[known], "D", color=COLOURS[2], markersize=5, label="label")
    _levels(ax, names)


def _posterior(
    ax: Axes,
    sites: Int[np.ndarray, " shown"],
    marginals: Float[np.ndarray, "shown K"],
    names: Sequence[str],
) -> None:
    """The states' shares, stacked with the last at the bottom: for two, the top edge is P(1)."""
    below, areas = np.zeros(len(sites)), []
    for state in reversed(range(len(names))):
        above, colour = below + marginals[:, state], _STATE_COLOURS[state % len(_STATE_COLOURS)]
        areas.append(ax.stairs(above, _edges(sites), baseline=below, fill=True, color=colour))
        below = above
    ax.set(ylim=(0, 1), yticks=[0, 0.5, 1], yticklabels=["0", "0.5", "1"])
    if len(names) <= len(_STATE_COLOURS):
        ax.legend(
            areas[::-1],
            names,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
            handlelength=1,
            labelspacing=0.2,
        )


def _gains(
    ax: Axes,
    sites: Int[np.ndarray, " shown"],
    gain: Float[np.ndarray, " shown"],
    queries: Bool[np.ndarray, " shown"],
) -> None:
    ax.stairs(gain, _edges(sites), fill=True, color="0.4")
    if queries.any():
        ax.plot(sites[queries], gain[queries], "o", color=_QUERY, clip_on=False, label="query")
    ax.set_ylim(min(0, gain.min()), 1.15 * max(gain.max(), 1e-3))
    ax.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter("{x:g}")


def _marks(
    ax: Axes,
    sites: Int[np.ndarray, " shown"],
    frustrated: Bool[np.ndarray, " shown"],
    queries: Bool[np.ndarray, " shown"],
) -> None:
    walls = _edges(sites)[np.diff(frustrated, prepend=False, append=False)].reshape(-1, 2)
    if len(walls):
        spans = [(left, right - left) for left, right in walls]
        ax.broken_barh(spans, (0, 1), facecolor=_FRUSTRATED, alpha=0.45, label="frustrated domain")
    ax.vlines(sites[queries], 0, 1, color=_QUERY, linewidth=0.8, zorder=6)
