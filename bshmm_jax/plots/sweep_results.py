"""The result of any sweep, as curves with error bars or as maps."""

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bshmm_jax._style import COLOURS, MARKERS, caption, plain_text, require_room, tidy
from bshmm_jax.studies.study import own_figure

MOST_CURVES = 12
_FEW_CURVES = len(COLOURS)
_LEAST_FOR_A_MAP = 6


def sweep_result(result: xr.Dataset) -> Figure:
    """A built-in study's own figure; for any other sweep, a panel for each of its results.

    A result with too many curves for one panel is split along its last dimensions, and the maps
    of one result share a colour scale.
    """
    if draw := own_figure(
        result.attrs.get("study"), json.loads(result.attrs.get("settings", "{}"))
    ):
        return draw(result)

    panels = [
        (name, place)
        for name in map(str, result.data_vars)
        if f"{name}_se" in result
        for place in _places(result[name])
    ]
    require_room(len(panels))
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = plt.figure(figsize=(4.4 * columns, 3.6 * rows + 0.3), layout="constrained")
    for number, (name, place) in enumerate(panels, start=1):
        ax = sweep_panel(result.isel(place), name, ax=figure.add_subplot(rows, columns, number))
        ax.set_title(_describe(result[name].isel(place), list(place)), loc="left")
        finite = result[name].values[np.isfinite(result[name].values)]
        if _is_map(result[name].isel(place).squeeze()) and finite.size:
            ax.collections[0].set_clim(finite.min(), finite.max())
    figure.supxlabel(f"{caption(result)}; bars are one standard error", size="medium", color="0.3")
    return figure


def sweep_panel(result: xr.Dataset, name: str, *, ax: Axes | None = None) -> Axes:
    """The result `name` against its first dimension, with a curve for each of its other labels.

    Two long dimensions are drawn as a map instead. Choose a slice with `result.sel(...)`.
    """
    if name not in result or f"{name}_se" not in result:
        known = [str(key) for key in result.data_vars if f"{key}_se" in result]
        raise ValueError(f"{name!r} is not one of this sweep's results: {', '.join(known)}")
    ax = ax or plt.subplots(layout="constrained")[1]
    pair = result[[name, f"{name}_se"]].squeeze()
    dims = [str(dim) for dim in pair[name].dims]
    pair = pair.sortby([dim for dim in dims if _is_numeric(pair[dim])]) if dims else pair
    if _is_map(pair[name]):
        x, y = (_positions(pair[dim]) for dim in dims)
        mesh = ax.pcolormesh(x, y, pair[name].values.T, shading="nearest")
        ax.figure.colorbar(mesh, ax=ax, label=name)
        ax.set(xlabel=dims[0], ylabel=dims[1])
        return ax

    x = _positions(pair[dims[0]]) if dims else np.array([""])
    line = "-" if x.dtype.kind in "iuf" else "none"
    for style, index in enumerate(np.ndindex(pair[name].shape[1:])):
        curve = pair.isel(dict(zip(dims[1:], index, strict=True)))
        ax.errorbar(
            x,
            np.atleast_1d(curve[name].values),
            np.atleast_1d(curve[f"{name}_se"].values),
            color=COLOURS[style % len(COLOURS)],
            marker=MARKERS[style % len(MARKERS)] if len(x) <= 40 else "",
            markersize=4,
            linestyle=line,
            linewidth=1.2,
            capsize=2,
            label=_describe(curve[name], dims[1:]),
        )
    if line == "-" and x[0] > 0 and x[-1] >= 50 * x[0] and np.median(x) < x[-1] / 5:
        ax.set_xscale("log")
    ax.set(xlabel=dims[0] if dims else "", ylabel=name)
    if len(dims) > 1:
        ax.legend(frameon=False, fontsize="small")
    tidy(ax)
    return ax


def _places(values: xr.DataArray) -> list[dict[str, int]]:
    """The positions along the last dimensions at which to cut `values` into panels."""
    dims = [str(dim) for dim in values.dims if values.sizes[dim] > 1]
    cut: list[str] = []
    while len(dims) > 2 and (
        _are_long(values, dims[:2])
        or math.prod(values.sizes[dim] for dim in dims[1:]) > _FEW_CURVES
    ):
        cut.insert(0, dims.pop())
    indices = itertools.product(*(range(values.sizes[dim]) for dim in cut))
    return [dict(zip(cut, index, strict=True)) for index in indices]


def _are_long(values: xr.DataArray, dims: Sequence[Any]) -> bool:
    return all(_is_numeric(values[dim]) and values.sizes[dim] >= _LEAST_FOR_A_MAP for dim in dims)


def _is_map(values: xr.DataArray) -> bool:
    return values.ndim == 2 and (values.shape[1] > MOST_CURVES or _are_long(values, values.dims))


def _is_numeric(labels: xr.DataArray) -> bool:
    return labels.dtype.kind in "iuf"


def _positions(labels: xr.DataArray) -> np.ndarray:
    return labels.values if _is_numeric(labels) else np.array(list(map(plain_text, labels.values)))


def _describe(values: xr.DataArray, dims: list[str]) -> str:
    return ", ".join(f"{dim} = {plain_text(values[dim].item())}" for dim in dims)
