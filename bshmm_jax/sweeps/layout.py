"""What a sweep computes: its grid, and the names, shapes and labels of its kernel's results."""

import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bshmm_jax._ratio import Ratio

REALIZATION, FAILED = "realization", "failed_realizations"

Grid = dict[str, np.ndarray]
Dims = Mapping[str, Mapping[str, Sequence[Any]]]
# A result is a tuple of arrays of one shape: one for a mean, two for a ratio of totals.
Parts = Mapping[str, tuple[Any, ...]]


class Result(NamedTuple):
    """How one of a kernel's results is totalled and labelled."""

    is_ratio: bool
    is_count: bool
    is_kept: bool
    dims: dict[str, list[Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.dims.values())

    def kept_names(self, name: str) -> list[str]:
        """The variables that hold its parts, one value a realisation."""
        if not self.is_kept:
            return []
        suffixes = ["numerator", "denominator"] if self.is_ratio else ["values"]
        return [f"{name}_{suffix}" for suffix in suffixes]


def checked_grid(grid: Mapping[str, Any], static: Collection[str]) -> Grid:
    """Each axis as a vector of distinct, finite numbers; or if `static`, of words."""
    if not isinstance(grid, Mapping):
        raise ValueError("grid must be a dict of named axes, such as {'eps': [0.05, 0.1]}")
    axes = {name: np.atleast_1d(np.asarray(values)) for name, values in grid.items()}
    if unknown := [name for name in static if name not in axes]:
        raise ValueError(f"static names {unknown[0]!r}, which is no axis of the grid")
    for name, axis in axes.items():
        if (
            name in static
            and axis.ndim == 1
            and axis.dtype.kind == "U"
            and len(set(axis)) == len(axis)
        ):
            continue
        if axis.size == 0:
            raise ValueError(f"grid axis {name!r} is empty; give it at least one value")
        if axis.ndim != 1 or axis.dtype.kind not in "iuf":
            raise ValueError(
                f"grid axis {name!r} must be a flat list of numbers, since the kernel is compiled "
                "once for all of them; for words or shapes, name the axis in static="
            )
        if not np.isfinite(axis).all() or len(np.unique(axis)) < len(axis):
            raise ValueError(f"grid axis {name!r} must hold distinct, finite values")
        on_device = jax.dtypes.canonicalize_dtype(axis.dtype)
        if axis.dtype.kind != "f" and (axis.astype(on_device) != axis).any():
            raise ValueError(f"grid axis {name!r} overflows {on_device}; write it as floats")
    return axes


def point_count(grid: Grid) -> int:
    return math.prod(len(axis) for axis in grid.values())


def parameters_at(grid: Grid, points: np.ndarray) -> dict[str, np.ndarray]:
    """Each axis's value at `points`, which number the grid in row-major order."""
    indices = np.unravel_index(points, [len(axis) for axis in grid.values()]) if grid else ()
    return {name: axis[index] for (name, axis), index in zip(grid.items(), indices, strict=True)}


def point_numbers(grid: Grid, positions: Mapping[str, Sequence[int]]) -> np.ndarray:
    """The points that have the given positions on some axes, and any on the others."""
    chosen = (positions.get(name, range(len(axis))) for name, axis in grid.items())
    shape = [len(axis) for axis in grid.values()]
    return np.ravel(np.ravel_multi_index(np.ix_(*chosen), shape) if grid else 0)


def static_points(
    grid: Grid, static: Collection[str]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each combination of values of the static axes, and the points that have it."""
    for place in itertools.product(*(range(len(grid[name])) for name in static)):
        at = dict(zip(static, place, strict=True))
        constants = {name: grid[name][position].item() for name, position in at.items()}
        yield constants, point_numbers(grid, {name: [position] for name, position in at.items()})


def as_parts(kernel: Callable[..., Any], settings: Mapping[str, Any]) -> Callable[..., Parts]:
    """`kernel` as a function of (key, point) that returns each result as a tuple of arrays."""

    def realization(key: jax.Array, point: Mapping[str, jax.Array]) -> Parts:
        returned = kernel(key, **point, **settings)
        if not isinstance(returned, Mapping) or not returned:
            raise ValueError(
                "the kernel must return a dict of named results, such as {'error': error}"
            )
        # JAX sorts the keys of a plain dict, but the dataset should follow the kernel's order.
        return OrderedDict((name, _parts(name, value)) for name, value in returned.items())

    return realization


def _parts(name: str, value: Any) -> tuple[jax.Array, ...]:
    if isinstance(value, Mapping):
        raise ValueError(f"result {name!r} is a dict; return its entries as results of their own")
    arrays = [jnp.asarray(part) for part in (value if isinstance(value, Ratio) else [value])]
    if any(jnp.iscomplexobj(array) for array in arrays):
        raise ValueError(f"result {name!r} is complex; return its real and imaginary parts")
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(jnp.broadcast_to(array, shape) for array in arrays)


def describe_results(
    shapes: Parts, grid: Grid, dims: Dims, keep: Collection[str]
) -> dict[str, Result]:
    """Match the shapes that a kernel returns with the caller's `dims` and `keep`."""
    for argument, names in [("dims", dims), ("keep", keep)]:
        if unknown := [name for name in names if name not in shapes]:
            raise ValueError(
                f"{argument} names {unknown[0]!r}, but the kernel returns {', '.join(shapes)}"
            )
    results = {
        name: Result(
            is_ratio=len(parts) == 2,
            is_count=not any(jnp.issubdtype(part.dtype, jnp.floating) for part in parts),
            is_kept=name in keep,
            dims=_labels(name, parts[0].shape, dims.get(name)),
        )
        for name, parts in shapes.items()
    }
    _check_names(grid, results)
    return results


def _labels(
    name: str, shape: tuple[int, ...], dims: Mapping[str, Sequence[Any]] | None
) -> dict[str, list[Any]]:
    if dims is None:
        return {f"{name}_dim{axis}": list(range(size)) for axis, size in enumerate(shape)}
    if not isinstance(dims, Mapping):
        raise ValueError(f"dims[{name!r}] must be a dict of labels, such as {{'size': [3, 5]}}")
    labels = {dim: np.atleast_1d(np.asarray(values)).tolist() for dim, values in dims.items()}
    labelled_shape = tuple(len(values) for values in labels.values())
    if labelled_shape != shape:
        raise ValueError(
            f"dims[{name!r}] labels an array of shape {labelled_shape}, "
            f"but the kernel returns shape {shape}"
        )
    return labels


def _check_names(grid: Grid, results: Mapping[str, Result]) -> None:
    """Axes, dimensions and variables share one namespace in the dataset."""
    labels: dict[str, list[Any]] = {}
    names = [*grid, REALIZATION, FAILED]
    for name, result in results.items():
        names += [name, f"{name}_se", *result.kept_names(name)]
        for dim, values in result.dims.items():
            if labels.setdefault(dim, values) != values:
                raise ValueError(f"dimension {dim!r} has two sets of labels; rename one")
    for name, uses in Counter([*names, *labels]).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name an axis or result; use letters, digits and _")
        if uses > 1:
            raise ValueError(f"{name!r} would name two things in the dataset; rename one")
