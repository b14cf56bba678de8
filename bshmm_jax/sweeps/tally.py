"""Running totals of a sweep, on the host, in 64 bits: all that a checkpoint has to hold."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bshmm_jax.sweeps.fingerprint import UNKNOWN
from bshmm_jax.sweeps.layout import FAILED, REALIZATION, Grid, Parts, Result, point_count

# The first realisations are always kept, to recognise the kernel when a run resumes.
WITNESSES = 4


class Tally:
    """For each grid point: how many realisations are in, and each result's totals and scatter.

    A point's realisations arrive in order, so `count` also says which ones are in. Counts are
    totalled as integers, so their means do not depend on how the work was cut up.
    """

    def __init__(self, grid: Grid, results: Mapping[str, Result], realizations: int) -> None:
        self.grid, self.results = grid, results
        points = point_count(grid)
        self.count = np.zeros(points, np.int64)
        self.failed = np.zeros(points, np.int64)  # those with a result that is NaN or infinite
        self.fingerprint = np.full(points, UNKNOWN, np.int64)  # of the kernel that made them
        self.total: dict[str, np.ndarray] = {}  # (point, part, ...)
        self.scatter: dict[str, np.ndarray] = {}  # (point, part, part, ...), about the mean
        self.values: dict[str, np.ndarray] = {}  # (point, part, realization, ...)
        self.is_consistent = True
        for name, result in results.items():
            parts, shape = 1 + result.is_ratio, result.shape
            kept = max(WITNESSES, realizations if result.is_kept else 0)
            dtype = np.int64 if result.is_count else np.float64
            self.total[name] = np.zeros((points, parts, *shape), dtype)
            self.scatter[name] = np.zeros((points, parts, parts, *shape))
            self.values[name] = np.full((points, parts, kept, *shape), np.nan)

    @np.errstate(invalid="ignore")  # a result of inf has a standard error of NaN
    def add(self, points: np.ndarray, chunk: Parts) -> int:
        """Add the next realisations, (point, realization, ...), at points of equal count.

        Returns how many each point gained.
        """
        self.is_consistent = False  # Ctrl-C can land between any two of the writes below
        before = int(self.count[points[0]])
        arrays = [array for parts in chunk.values() for array in parts]
        finite = [np.isfinite(array).all(tuple(range(2, array.ndim))) for array in arrays]
        self.failed[points] += (~np.all(finite, axis=0)).sum(axis=1)
        for name, parts in chunk.items():
            values = np.stack(parts, axis=1, dtype=self.total[name].dtype)
            size = values.shape[2]
            total = values.sum(axis=2)
            centred = values - total[:, :, None] / size
            scatter = np.einsum("pir...,pjr...->pij...", centred, centred)
            if before:  # Chan's update: sums of squares would cancel when the mean is large
                shift = total / size - self.total[name][points] / before
                scatter += shift[:, :, None] * shift[:, None] * (before * size / (before + size))
            self.total[name][points] += total
            self.scatter[name][points] += scatter
            room = min(size, self.values[name].shape[2] - before)
            if room > 0:
                self.values[name][points, :, before : before + room] = values[:, :, :room]
        self.count[points] += size
        self.is_consistent = True
        return size

    def difference(self, again: "Tally", points: np.ndarray) -> tuple[str, int] | None:
        """A result and a point at which realisations that were computed `again` are not these."""
        whole = points[again.count[points] == self.count[points]]
        for name in self.results:
            first, first_again = (
                each.values[name][points, :, :WITNESSES] for each in (self, again)
            )
            # Another device or chunk rounds differently, on the scale of the values' spread.
            scale = np.nan_to_num(np.abs(first), posinf=0).max(axis=2, keepdims=True)
            spread = np.nan_to_num(np.einsum("pii...->pi...", self.scatter[name][whole])) ** 0.5
            for at, ours, theirs, size in [
                (points, first, first_again, scale),
                (whole, self.total[name][whole], again.total[name][whole], spread),
            ]:
                same = np.isclose(ours, theirs, rtol=1e-6, atol=1e-4 * size, equal_nan=True)
                if not same.all():
                    return name, at[np.argwhere(~same)[0, 0]]
        return None

    @np.errstate(divide="ignore", invalid="ignore")  # no data, or one realisation: NaN
    def _estimate(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean or ratio, and its standard error; for a ratio, by the delta method."""
        total, scatter = self.total[name], self.scatter[name]
        count = self.count.reshape(-1, *[1] * (total.ndim - 2))
        if self.results[name].is_ratio:
            weight = total[:, 1]
            mean = total[:, 0] / weight
            squares = scatter[:, 0, 0] - 2 * mean * scatter[:, 0, 1] + mean**2 * scatter[:, 1, 1]
        else:
            weight, mean, squares = count, total[:, 0] / count, scatter[:, 0, 0]
        error = np.sqrt(np.maximum(squares, 0) * count / (count - 1)) / np.abs(weight)
        return mean, np.where(count > 1, error, np.nan)

    def summary(self) -> xr.Dataset:
        """Means, standard errors and kept values, on the grid's axes."""
        grid_shape = tuple(len(axis) for axis in self.grid.values())
        reached = int(self.count.max())
        dataset = xr.Dataset(coords=self.grid)

        def on_grid(array: np.ndarray, *dims: str) -> xr.Variable:
            return xr.Variable((*self.grid, *dims), array.reshape(grid_shape + array.shape[1:]))

        for name, result in self.results.items():
            mean, error = self._estimate(name)
            dataset.coords.update(result.dims)
            dataset[name] = on_grid(mean, *result.dims)
            dataset[f"{name}_se"] = on_grid(error, *result.dims)
            for part, kept_name in enumerate(result.kept_names(name)):
                values = self.values[name][:, part, :reached]
                dataset[kept_name] = on_grid(values, REALIZATION, *result.dims)
        return dataset.assign({FAILED: on_grid(self.failed)})

    def state(self) -> xr.Dataset:
        """What `restore` needs beside the summary."""
        variables: dict[str, tuple] = {
            "count": (["point"], self.count),
            "fingerprint": (["point"], self.fingerprint),
        }
        for name, result in self.results.items():
            part, other = f"{name}_part", f"{name}_other_part"
            dims = [f"{name}_dim{axis}" for axis in range(len(result.dims))]
            first = self.values[name][:, :, :WITNESSES]
            variables[f"{name}_total"] = (["point", part, *dims], self.total[name])
            variables[f"{name}_scatter"] = (["point", part, other, *dims], self.scatter[name])
            variables[f"{name}_first"] = (["point", part, "witness", *dims], first)
        return xr.Dataset(variables)

    def restore(self, summary: xr.Dataset, state: xr.Dataset, points: np.ndarray) -> None:
        """Take over a stored tally, whose points have the numbers `points` on this grid."""
        taken = np.ones(len(points), bool)
        if FAILED in summary:
            self.failed[points] = summary[FAILED].values.ravel()
            self.fingerprint[points] = state["fingerprint"].values
        else:  # a file that did not count its failures; the points that had any start again
            for name in self.results:
                taken &= np.isfinite(state[f"{name}_total"].values).reshape(len(points), -1).all(1)
        own = points[taken]
        self.count[own] = state["count"].values[taken]
        for name, result in self.results.items():
            self.total[name][own] = state[f"{name}_total"].values[taken]
            self.scatter[name][own] = state[f"{name}_scatter"].values[taken]
            self.values[name][own, :, :WITNESSES] = state[f"{name}_first"].values[taken]
            for part, kept_name in enumerate(result.kept_names(name)):
                values = summary[kept_name].values.reshape(len(points), -1, *result.shape)
                self.values[name][own, part, : values.shape[1]] = values[taken]
