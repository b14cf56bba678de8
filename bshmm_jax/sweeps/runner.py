"""`sweep`: the means and standard errors of a random function, over a grid of its parameters."""

import contextlib
import json
import math
import numbers
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from bshmm_jax.sweeps import layout, store
from bshmm_jax.sweeps.checkpoints import Checkpoints
from bshmm_jax.sweeps.engine import Engine, build_engine, describe_devices, fetch, trace
from bshmm_jax.sweeps.processes import is_writer, on_writer
from bshmm_jax.sweeps.progress import Progress
from bshmm_jax.sweeps.tally import Tally

# Both are 32-bit words on the device; beyond these, JAX would silently repeat its random numbers.
MOST_REALIZATIONS = 2**31
MOST_SEED = 2**32 - 1
MOST_POINTS = 10**7
MOST_PROGRAMS = 1000


def sweep(
    kernel: Callable[..., Mapping[str, Any]],
    grid: Mapping[str, Any],
    realizations: int,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    static: Collection[str] = (),
    dims: layout.Dims | None = None,
    keep: Collection[str] = (),
    out: str | os.PathLike[str] | None = None,
    name: str = "sweep",
    chunk: int | None = None,
    checkpoint_seconds: float | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Average `kernel` over `realizations` random keys at every point of `grid`, on all devices.

    Realisation i has the key `fold_in(key(seed, impl="philox4x32"), i)` at every grid point,
    whatever the chunk and the devices. After `jax.distributed.initialize`, call this in every
    process: they share the work, process 0 writes `out`, and each returns the dataset.

    Args:
        kernel: `kernel(key, **point, **settings)`, a pure JAX function of one realisation that
            returns a dict of arrays or `Ratio`s. The values of `point` are traced scalars.
        grid: Named axes of numbers. The points are their product.
        realizations: How many keys to average over.
        seed: From 0 to 2**32 - 1.
        settings: Plain Python values for the kernel, such as a length. They are not traced, and
            are recorded in the result.
        static: The axes that reach the kernel as plain Python values, so that they may set a shape
            or be words. Each combination of them compiles once, and the results keep one shape.
        dims: Labels for array-valued results: `{"error": {"strategy": ["map", "active"]}}`.
        keep: The results whose value in each realisation is wanted too.
        out: A netCDF file for the result and its checkpoints. If it holds part of this sweep, or
            fewer realisations, the sweep goes on from there.
        name: What to call the sweep in its progress line and its `study` attribute.
        chunk: Realisations in one step, over all devices. By default, what suits their memory.
        checkpoint_seconds: Time between checkpoints. By default 5, or more for a large file.
        progress: Whether to report the device, the rate and the time left on stderr.

    Returns:
        For each result `x`, its mean `x` and standard error `x_se` on the grid's axes. If it is
        kept, also `x_values`, or `x_numerator` and `x_denominator`, along `realization`.

    Raises:
        ValueError: An argument is malformed, or `out` is in use or comes from another sweep.

    Example:
        >>> import jax
        >>> from bshmm_jax import sweep
        >>> def coin(key, p):
        ...     return {"heads": jax.random.bernoulli(key, p)}
        >>> result = sweep(coin, {"p": [0.25, 0.5]}, 100_000, progress=False)
        >>> result.heads.values.round(2), result.heads_se.values.round(4)
        (array([0.25, 0.5 ]), array([0.0014, 0.0016]))
    """
    static = [static] if isinstance(static, str) else static
    axes = layout.checked_grid(grid, static)
    points = _whole_number("the number of grid points", layout.point_count(axes), 1, MOST_POINTS)
    _whole_number(
        "the number of static points",
        math.prod(len(axes[name]) for name in static),
        1,
        MOST_PROGRAMS,
    )
    realizations = _whole_number("realizations", realizations, 1, MOST_REALIZATIONS)
    seed = _whole_number("seed", seed, 0, MOST_SEED)
    if chunk is not None:
        chunk = _whole_number("chunk", chunk, 1, MOST_REALIZATIONS)
    settings = settings or {}
    recorded_settings = _as_json(settings, axes)
    file = None if out is None else store.ResultFile(out)

    with contextlib.ExitStack() as cleanup:
        content = b""
        if file is not None:
            cleanup.callback(file.release)
            content = on_writer(file.claim)
        programs = list(layout.programs_of(axes, static))
        functions = [layout.as_parts(kernel, {**settings, **each.constants}) for each in programs]
        traces = [trace(function, programs[0].traced) for function in functions]
        kept = [keep] if isinstance(keep, str) else keep
        first, *others = (
            layout.describe_results(shapes, axes, dims or {}, kept) for _, shapes in traces
        )
        if any(other != first for other in others):
            raise ValueError(
                "the kernel's results must have the same names, types and shapes at every point"
            )
        tally = Tally(axes, first, realizations)
        checkpoints = Checkpoints(
            file, tally, name, seed, realizations, recorded_settings, checkpoint_seconds
        )
        checkpoints.resume(content)
        report = Progress(name, points * realizations, shown=progress and is_writer())
        cleanup.callback(report.close)
        try:
            if file is not None and content:
                report.say(f"{file.path} already holds {tally.count.sum():,} realisations")
            for each, function, (jaxpr, _) in zip(programs, functions, traces, strict=True):
                engine = build_engine(function, jaxpr, each.traced, seed, realizations, chunk)
                if file is not None and (changed := _changed_result(engine, each.points, tally)):
                    reason = f"comes from another kernel, whose {changed!r} differs from this one's"
                    raise store.refusal(file.path, reason)
                if tally.count[each.points].min() < realizations:
                    report.say(f"on {describe_devices()}, {engine.chunk:,} realisations at a time")
                    _run(engine, each.points, tally, realizations, checkpoints, report)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(checkpoints.save_on_interrupt())
            raise
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                "A step did not fit; use a smaller chunk or shorter chains"
            ) from error
        return checkpoints.dataset()


def _run(
    engine: Engine,
    own: np.ndarray,
    tally: Tally,
    realizations: int,
    checkpoints: Checkpoints,
    report: Progress,
) -> None:
    done = int(tally.count.sum())
    report.start(done)
    for start, points, results in _one_step_ahead(engine, tally.count[own], realizations):
        size = min(engine.chunk, realizations - start)
        tally.add(own[points], fetch(results, len(points), size))
        done += len(points) * size
        checkpoints.save_if_due()
        report.update(done)
    checkpoints.save()


def _one_step_ahead(
    engine: Engine, counts: np.ndarray, realizations: int
) -> Iterator[tuple[int, np.ndarray, layout.Parts]]:
    """Yield each step once the next is launched, so the devices work while the host adds up.

    The points furthest behind go first, so that an unfinished file covers the whole grid.
    """
    launched: deque[tuple[int, np.ndarray, layout.Parts]] = deque()
    while (start := int(counts.min())) < realizations:
        behind = np.flatnonzero(counts == start)
        counts[behind] += engine.chunk
        for first in range(0, len(behind), engine.width):
            points = behind[first : first + engine.width]
            launched.append((start, points, engine.launch(start, points)))
            if len(launched) > 1:
                yield launched.popleft()
    yield from launched


def _changed_result(engine: Engine, own: np.ndarray, tally: Tally) -> str | None:
    """Recompute a few stored realisations: an edited kernel keeps its name and its settings."""
    started = np.flatnonzero(tally.count[own])
    for points in np.union1d(started[:1], started[-1:])[:, None]:
        if name := tally.differing_result(
            own[points], fetch(engine.launch(0, points), 1, engine.chunk)
        ):
            return name
    return None


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most:,}, not {value!r}")
    return int(value)


def _as_json(settings: Mapping[str, Any], axes: layout.Grid) -> dict[str, Any]:
    recorded = {}
    for key, value in settings.items():
        if key in axes:
            raise ValueError(f"{key!r} is both a grid axis and a setting; drop one")
        try:
            text = json.dumps(value, default=lambda array: array.tolist(), allow_nan=False)
        except (AttributeError, TypeError, ValueError):
            raise ValueError(
                f"setting {key!r} cannot be recorded: use finite numbers, strings and lists, "
                "and bind anything else to the kernel with functools.partial"
            ) from None
        recorded[key] = json.loads(text)
    return recorded
