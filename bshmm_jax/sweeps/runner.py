"""`sweep`: the means and standard errors of a random function, over a grid of its parameters."""

import contextlib
import json
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr

from bshmm_jax.sweeps import layout, store
from bshmm_jax.sweeps.checkpoints import Checkpoints
from bshmm_jax.sweeps.engine import Engine, Program, build_engine, describe_devices
from bshmm_jax.sweeps.kernel_check import KernelCheck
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
    spot_check: bool = True,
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
        out: A netCDF file for the result and its checkpoints. If it holds part of this sweep,
            fewer realisations or fewer values on an axis, only the rest is computed.
        name: What to call the sweep in its progress line and its `study` attribute.
        chunk: Realisations in one step, over all devices. By default, what suits their memory.
        checkpoint_seconds: Time between checkpoints. By default 5, or more for a large file.
        spot_check: Whether a file from other devices or versions is refused unless its first
            realisations come out the same here. Turn it off only for a kernel that is unedited.
        progress: Whether to report the device, the rate and the time left on stderr.

    Returns:
        For each result `x`, its mean `x` and standard error `x_se` on the grid's axes. If it is
        kept, also `x_values`, or `x_numerator` and `x_denominator`, along `realization`.
        `failed_realizations` counts those at each point that gave a NaN or an infinity, which
        then shows in the mean.

    Raises:
        ValueError: An argument is malformed, or `out` is in use or from another sweep or kernel.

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
    if checkpoint_seconds is not None and not checkpoint_seconds >= 0:
        raise ValueError(f"checkpoint_seconds must be 0 or more, not {checkpoint_seconds!r}")
    if checkpoint_seconds is not None and out is None:
        raise ValueError("checkpoint_seconds needs a file to save to; pass out=, or leave it out")
    settings = settings or {}
    recorded_settings = _as_json(settings, axes)
    file = None if out is None else store.ResultFile(out)

    with contextlib.ExitStack() as cleanup:
        content = b""
        if file is not None:
            cleanup.callback(file.release)
            content = on_writer(file.claim)
        programs = [
            Program(kernel, {**settings, **constants}, axes, own)
            for constants, own in layout.static_points(axes, static)
        ]
        kept = [keep] if isinstance(keep, str) else keep
        first, *others = (
            layout.describe_results(each.shapes, axes, dims or {}, kept) for each in programs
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
        engines: dict[Program, Engine] = {}

        def engine_for(program: Program, points: int) -> Engine:
            if program not in engines:
                engines[program] = build_engine(program, seed, points, realizations, chunk)
            return engines[program]

        try:
            if file is not None:
                if content:
                    report.say(f"{file.path} already holds {tally.count.sum():,} realisations")
                check = KernelCheck(file.path, tally, checkpoints.is_from_here, spot_check, report)
                for program in programs:  # all of them, before any adds to the file
                    check.accept(program, engine_for)
            for program in programs:
                if len(behind := program.points[tally.count[program.points] < realizations]):
                    engine = engine_for(program, len(behind))
                    _run(engine, behind, tally, realizations, checkpoints, report)
                engines.pop(program, None)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(checkpoints.save_on_interrupt())
            raise
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                "A step did not fit; use a smaller chunk or shorter chains"
            ) from error
        if failed := tally.failed.sum():
            report.say(f"{failed:,} realisations gave a NaN or an infinity; see {layout.FAILED}")
        return checkpoints.dataset()


def _run(
    engine: Engine,
    own: np.ndarray,
    tally: Tally,
    realizations: int,
    checkpoints: Checkpoints,
    report: Progress,
) -> None:
    report.say(f"on {describe_devices()}, {engine.chunk:,} realisations at a time")
    report.start(done := int(tally.count.sum()))
    for points, results in engine.steps(own, tally.count[own], realizations):
        done += len(points) * tally.add(points, results)
        checkpoints.save_if_due()
        report.update(done)
    checkpoints.save()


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
