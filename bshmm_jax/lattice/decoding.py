"""The most probable images: one of them, and where they differ."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Bool, Int8

from bshmm_jax._arrays import MISSING, is_traced
from bshmm_jax.lattice.cuts import Network, gauge, stacks
from bshmm_jax.lattice.model import (
    IsingLattice,
    as_spins,
    check_model,
    checked_images,
)

Spins = Int8[Array, "*batch H W"]


def decode(
    model: IsingLattice, obs: Any, *, labels: Any = None, prefer: Any = None
) -> Int8[Array, "*batch H W"]:
    """A most probable (MAP) image, by a minimum cut on the host. It is exact for any J and h.

    Under `jit` and `vmap` it is a callback, and an image with a bad value comes back as MISSING.

    Args:
        obs: (..., H, W), pixels of 0 or 1. `bs.MISSING` or NaN is a gap.
        labels: (..., H, W), the known states, with gaps elsewhere.
        prefer: (..., H, W). Of tied MAP images, one nearest to it wins. By default `obs`.

    >>> import bshmm_jax as bs
    >>> model = bs.lattice.IsingLattice(J=0.4, h=0.55)
    >>> bs.lattice.decode(model, [[0, 0, 0], [0, 1, 0], [0, 0, 0]]).tolist()
    [[0, 0, 0], [0, 0, 0], [0, 0, 0]]
    """
    check_model(model)
    obs, labels, valid = checked_images(obs, labels)
    liked, valid_liked = (obs, True) if prefer is None else as_spins(prefer, "prefer", obs.shape)
    ones = _least_map_image(model, obs, labels, liked)
    return jnp.where((valid & valid_liked)[..., None, None], ones.astype(jnp.int8), MISSING)


def frustration(model: IsingLattice, obs: Any, *, labels: Any = None) -> Bool[Array, "*batch H W"]:
    """Whether the MAP images differ at each pixel. It lists none, and costs two decodings.

    >>> import bshmm_jax as bs
    >>> model = bs.lattice.IsingLattice(J=0.6, h=0.8)
    >>> bs.lattice.frustration(model, [[0, 0, 1, 0, 1, 1]]).tolist()
    [[False, False, True, True, False, False]]
    """
    check_model(model)
    obs, labels, valid = checked_images(obs, labels)
    # The MAP images lie between two extremes; the greatest is the least of the mirrored problem.
    one, other = (_least_map_image(model, s * obs, s * labels, 0 * obs) for s in (1, -1))
    return (one == other) & valid[..., None, None]


def on_host(function: Callable[..., Any], like: Any, *arrays: Any) -> Any:
    """`function` of NumPy arrays, with a result shaped `like`: at once, or later if traced."""

    def call(*arrays: Any) -> np.ndarray:
        return np.asarray(function(*map(np.asarray, arrays)), like.dtype).reshape(like.shape)

    def fill(_context: Any, result: Any, *buffers: Any) -> None:
        np.asarray(result)[...] = call(*buffers)

    if not is_traced(arrays):
        return jnp.asarray(call(*arrays))
    # `pure_callback` copies large operands on the CPU's threads, and hangs if all are in callbacks.
    return jax.lax.platform_dependent(
        *jax.lax.stop_gradient(arrays),
        cpu=buffer_callback(fill, like, vmap_method="sequential"),
        default=partial(jax.pure_callback, call, like, vmap_method="sequential"),
    )


def _least_map_image(
    model: IsingLattice, obs: Spins, labels: Spins, prefer: Spins
) -> Bool[Array, "*batch H W"]:
    def cut(J: np.ndarray, h: np.ndarray, *spins: np.ndarray) -> np.ndarray:
        flat = np.reshape(spins, (3, -1, *obs.shape[-2:]))
        parts = stacks(flat.shape[1], flat[0, 0].size)
        ones = np.concatenate([Network.of(J, h, *flat[:, part]).cut()[0] for part in parts])
        return ones ^ (gauge(J, obs.shape) < 0)

    return on_host(
        cut, jax.ShapeDtypeStruct(obs.shape, bool), model.J, model.h, obs, labels, prefer
    )
