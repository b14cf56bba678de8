"""Four views of how well a model fits its data."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

import bshmm_jax as bs
from bshmm_jax._style import COLOURS, plain_text, tidy
from bshmm_jax.inference.problem import Problem
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import is_gap

_BINS, _LAGS, _QUANTILES = 60, 30, 400
_LEAST_SIMULATED = 100_000


def check(
    model: Any,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    names: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
    key: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """Shows where a model misses its data.

    Each channel gets the states' densities over a histogram, and the residuals' Q-Q plot and
    autocorrelation. The last panel has how long the states last, against the model's dwell times.
    A bent Q-Q plot asks for another family, and correlated residuals for more states, for
    `Autoregressive` or for `Tempered`. Stays are those of a path drawn from the posterior.

    Args:
        names, channels: what to call the states and the channels.
        key: for the draws; by default `jax.random.key(0)`.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 3], std=[1, 1])
    >>> len(bs.plots.check(model, bs.sample(jax.random.key(0), model, 300)[1]).axes)
    4
    """
    problem = Problem.of(single(model, "plots.check"), obs, labels, lengths)
    (values, labels, lengths), centred, sites = problem.data, problem.model, problem.shape[-1]
    for name, given, count in [
        ("names", names, model.num_states),
        ("channels", channels, math.prod(model.site_shape)),
    ]:
        if given is not None and len(given) != count:
            raise ValueError(f"{name} has {len(given)} entries, but the model needs {count}")
    keys = jax.random.split(jax.random.key(0) if key is None else key, 3)
    known = {"labels": labels, "lengths": lengths}
    residuals = np.reshape(
        np.asarray(bs.residuals(centred, values, key=keys[0], **known)),
        (-1, sites, math.prod(model.site_shape)),
    )
    path = np.asarray(bs.sample_posterior(keys[1], centred, values, **known)).reshape(-1, sites)
    states, drawn = map(
        np.asarray, bs.sample(keys[2], centred, model.fixed_length or _LEAST_SIMULATED)
    )
    values, origin = (
        np.where(is_gap(np.asarray(values)), np.nan, values),
        np.broadcast_to(problem.origin, residuals.shape[2:]),
    )
    unnamed = [f"state {k}" for k in range(model.num_states)]
    titles = [plain_text(name) for name in (unnamed if names is None else names)]
    shares = np.bincount(path[path >= 0], minlength=model.num_states) / (path >= 0).sum()

    rows = residuals.shape[2] - model.emission_family().num_inputs
    figure = figure or plt.figure(figsize=(12, 3 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 4)
    for d in range(rows):
        seen, simulated = (x.reshape(-1, len(origin))[:, d] + origin[d] for x in (values, drawn))
        ax = figure.add_subplot(grid[d, 0])
        _densities(
            ax,
            seen[~np.isnan(seen)],
            [simulated[states == k] for k in range(len(titles))],
            shares,
            titles,
        )
        usual = "observation" if rows == 1 else f"channel {d}"
        ax.set_xlabel(usual if channels is None else plain_text(channels[d]))
        _quantiles(figure.add_subplot(grid[d, 1]), residuals[..., d])
        _correlations(figure.add_subplot(grid[d, 2]), residuals[..., d])
    stay = np.diagonal(np.asarray(model.transition), 0, -2, -1).reshape(-1, len(titles)).mean(0)
    _stays(figure.add_subplot(grid[0, 3]), path, stay)
    for ax in figure.axes:
        tidy(ax)
    return figure


def _densities(
    ax: Axes, seen: np.ndarray, simulated: list[np.ndarray], shares: np.ndarray, titles: list[str]
) -> None:
    """A state's density is that of a long simulation, which serves every family alike."""
    low, high = np.quantile(seen, [0.001, 0.999], method="nearest") if len(seen) else (0, 1)
    edges = np.histogram_bin_edges([low, high], _BINS)
    if (seen == np.rint(seen)).all():
        edges = np.arange(low - 0.5, high + 1 + (high - low) // _BINS, 1 + (high - low) // _BINS)
    ax.stairs(
        np.histogram(seen, edges)[0] / max(len(seen), 1) / np.diff(edges),
        edges,
        fill=True,
        color="0.85",
    )
    middles = (edges[1:] + edges[:-1]) / 2
    parts = [
        share * np.histogram(x, edges)[0] / max(len(x), 1) / np.diff(edges)
        for x, share in zip(simulated, shares, strict=True)
    ]
    marker = "o" if len(middles) < 12 else ""
    lines = [
        ax.plot(middles, part, color=COLOURS[k % len(COLOURS)], marker=marker)[0]
        for k, part in enumerate(parts)
    ]
    lines += ax.plot(middles, sum(parts), "k--", linewidth=1)
    ax.legend(lines, [*titles, "all"], frameon=False, fontsize="small")
    ax.set_ylabel("density")


def _quantiles(ax: Axes, residuals: Float[np.ndarray, "sequences N"]) -> None:
    ordered = np.sort(residuals[~np.isnan(residuals)])
    expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    shown = np.unique(
        np.searchsorted(expected, np.linspace(-6, 6, _QUANTILES))[:-1].clip(max=len(ordered) - 1)
    )
    ax.axline((0, 0), slope=1, color="0.5", linewidth=1)
    ax.plot(
        expected[shown[shown >= 0]], ordered[shown[shown >= 0]], ".", color=COLOURS[0], markersize=3
    )
    ax.set(xlabel="normal quantile", ylabel="residual")


def _correlations(ax: Axes, residuals: Float[np.ndarray, "sequences N"]) -> None:
    z, count = (
        np.nan_to_num(residuals - np.nanmean(residuals)),
        max((~np.isnan(residuals)).sum(), 1),
    )
    lags = np.arange(1, min(_LAGS, z.shape[1] - 1) + 1)
    ax.axhspan(-1.96 / count**0.5, 1.96 / count**0.5, color="0.88")
    ax.bar(
        lags,
        [(z[:, lag:] * z[:, :-lag]).sum() / (z**2).sum() for lag in lags],
        0.6,
        color=COLOURS[0],
    )
    ax.set(xlabel="lag", ylabel="autocorrelation of residuals")


def _stays(ax: Axes, path: Int[np.ndarray, "sequences N"], stay: Float[np.ndarray, " K"]) -> None:
    flat = np.pad(path, ((0, 0), (0, 1)), constant_values=bs.MISSING).ravel()
    starts = np.flatnonzero(np.diff(flat.astype(int), prepend=-1))
    lengths = np.diff(starts, append=len(flat))
    for state, chance in enumerate(stay):
        if len(own := np.sort(lengths[flat[starts] == state])):
            colour, span = COLOURS[state % len(COLOURS)], np.linspace(1, own[-1], 100)
            ax.step(own, 1 - np.arange(len(own)) / len(own), where="pre", color=colour)
            ax.plot(span, chance ** (span - 1), "--", color=colour, linewidth=1)
    ax.set(
        xlabel="length of a stay (dashed: model)",
        ylabel="share at least so long",
        yscale="log",
        ylim=(0.5 / len(starts), 1.1),
    )
