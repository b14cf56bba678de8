"""Finds the compiled kernels, and calls them from JAX."""

import ctypes
import functools
import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from bshmm_jax._arrays import AnyArray, vary_like

_TARGET = "bshmm_kernel"
Shape = tuple[int, ...]


def _path(name: str) -> str | None:
    """An editable install keeps the libraries in a second folder of the package."""
    library = resources.files("bshmm_jax") / "kernels" / "native" / f"lib{name}.so"
    return str(library) if library.is_file() else None


@functools.cache
def instructions() -> str | None:
    """Loads the library that suits this processor, if any was built, and gives its name.

    It raises `OSError` if the library cannot be loaded, and `AttributeError` if it exports nothing.
    """
    if not (baseline := _path("baseline")):
        return None
    library, name = ctypes.CDLL(baseline), "baseline"
    wanted = os.environ.get("BSHMM_NATIVE") != "baseline"
    if wanted and (avx2 := _path("avx2")) and library.bshmm_has_avx2():
        library, name = ctypes.CDLL(avx2), "avx2"
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.bshmm_kernel), platform="cpu")
    return name


@functools.cache
def absence() -> str | None:
    """Why the native back end is not in use, and how to get it."""
    if os.environ.get("BSHMM_NATIVE") == "0":
        return "BSHMM_NATIVE=0 turns the native back end off; unset it"
    remedy = "install GCC or Clang, and then bshmm-jax again"
    try:
        if instructions() is None:
            return f"the native back end is not built; {remedy}"
    except (OSError, AttributeError) as error:
        return f"the native back end cannot be loaded ({error}); {remedy}"
    return None


def call(
    operation: str,
    batch: Shape,
    arguments: Sequence[tuple[Shaped[AnyArray, "..."] | None, int]],
    results: list[tuple[Shape, Any]],
    flag: bool = False,
) -> list[Array]:
    """Runs a kernel. After its results comes a flag for each sequence.

    Args:
        arguments: each array, or None, with the number of axes that are not the batch's. An array
            that has no others is shared by the batch.
        results: the shape of each for one sequence, and its type. One of size 0 is not computed.
    """
    arrays = [jnp.zeros((0,) * rank, jnp.int8) if x is None else x for x, rank in arguments]
    arrays = [
        x.reshape((1,) * (len(batch) + rank - x.ndim) + x.shape)
        for x, (_, rank) in zip(arrays, arguments, strict=True)
    ]
    shapes = [jax.ShapeDtypeStruct(batch + shape, dtype) for shape, dtype in [*results, ((), bool)]]
    kernel = jax.ffi.ffi_call(_TARGET, shapes, vmap_method="expand_dims")
    return vary_like(list(kernel(*arrays, operation=operation, flag=flag)), arrays)


def threads() -> int:
    """How many threads XLA lends to a kernel."""
    on_cpu = jax.device_put(0.0, jax.devices("cpu")[0])
    return int(call("threads", (), [(on_cpu, 0)], [((), jnp.int32)])[0])
