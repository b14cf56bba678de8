"""From users' symbols and models to the spins and couplings that the kernels take."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from bshmm_jax._arrays import as_array, as_codes, is_traced, spins_of
from bshmm_jax.ising._arguments import require_positive
from bshmm_jax.models.binary import BinarySymmetricHMM


def as_spins(*, lengths: ArrayLike | None, **arrays: ArrayLike | None) -> list[Any]:
    """Each array as spins, 0 at gaps and padding; None stays None. `obs` sets the shape."""
    codes = {
        name: as_codes(values, name, 2, "symbol" if name == "obs" else "state")
        for name, values in arrays.items()
        if values is not None or name != "labels"
    }
    shape = codes["obs"].shape
    if not shape or not shape[-1]:
        raise ValueError(f"obs has shape {shape}; it needs a last axis of at least one site")
    for name, values in codes.items():
        if values.shape != shape:
            raise ValueError(f"{name} has shape {values.shape}; it needs that of obs, {shape}")
    ends = None if lengths is None else _checked_lengths(lengths, shape)
    return [_spins(codes[name], ends) if name in codes else None for name in arrays]


def binary_model(model: Any) -> BinarySymmetricHMM:
    if not isinstance(model, BinarySymmetricHMM):
        raise ValueError(
            f"the Ising analysis needs a BinarySymmetricHMM, not a {type(model).__name__}"
        )
    return model


def model_couplings(model: Any) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """J and h of a binary symmetric model that is in one regime throughout."""
    J, h = binary_model(model).J, model.h
    if J.ndim or h.ndim:
        raise ValueError(
            "walls and domains need one q and one eps for the whole chain: use map_margin and "
            "overlap_gain if they vary along it, or jax.vmap for many models"
        )
    require_positive(J=J, h=h, finite=False)
    return J, h


def _checked_lengths(lengths: ArrayLike, shape: tuple[int, ...]) -> Array:
    ends = as_array(lengths, "lengths")
    if ends.shape != shape[:-1]:
        raise ValueError(f"lengths has shape {ends.shape}; it needs one for each of {shape[:-1]}")
    if not is_traced(ends) and not np.isin(ends, np.arange(shape[-1] + 1)).all():
        raise ValueError(f"lengths must be whole numbers from 0 to {shape[-1]}, the sites of obs")
    return jnp.asarray(ends, jnp.int32)


@jax.jit
def _spins(codes: Int8[Array, "... N"], lengths: Array | None) -> Int8[Array, "... N"]:
    if lengths is None:
        return spins_of(codes)
    sites = lax.broadcasted_iota(jnp.int32, codes.shape, codes.ndim - 1)
    return jnp.where(sites < lengths[..., None], spins_of(codes), 0)
