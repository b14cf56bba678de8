"""The lattice model, and the checks of its arguments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Int8

from bshmm_jax._arrays import MISSING, as_array, as_codes, is_code, parameter, require
from bshmm_jax._pytrees import Frozen

MOST_PIXELS = 2048 * 2048

Spins = Int8[Array, "H W"]


class IsingLattice(Frozen):
    """A binary image whose neighbours tend to agree, with each pixel misread by chance `eps`.

    With spins s for the states and x for the symbols, both ±1, the posterior is proportional to
    exp(J Σ s_i s_j + h Σ x_i s_i). The first sum is over horizontal and vertical neighbours, and
    h = ½ ln((1 - eps) / eps). Above J = 0.4407 one state takes over a large image. With J < 0,
    neighbours tend to differ.

    >>> import bshmm_jax as bs
    >>> round(float(bs.lattice.IsingLattice(J=0.42, h=0.55).eps), 2)
    0.25
    """

    J: Float[Array, "*models"]
    h: Float[Array, "*models"]

    def __init__(self, J: ArrayLike, h: ArrayLike) -> None:
        for name, given in {"J": J, "h": h}.items():
            value = parameter(given, name)
            if value.ndim:
                raise ValueError(f"{name} has shape {value.shape}, not one number")
            require(value, name, lambda x: abs(x) < 1e30, "a lattice's couplings are finite")
            vars(self)[name] = jnp.asarray(value, float)

    @property
    def eps(self) -> Float[Array, "*models"]:
        """The probability that a pixel is misread."""
        return jax.nn.sigmoid(-2 * self.h)


class Images(NamedTuple):
    """Symbols and labels as spins, with 0 at a gap. Traced data may be bad: `valid` tells."""

    obs: Int8[Array, "*batch H W"]
    labels: Int8[Array, "*batch H W"]
    valid: Bool[Array, "*batch"]


def check_model(model: Any) -> None:
    if not isinstance(model, IsingLattice):
        raise ValueError(f"model is a {type(model).__name__}; pass a bs.lattice.IsingLattice(J, h)")
    if model.J.ndim:
        raise ValueError("the model is a stack of models; use jax.vmap over it")


def check_shape(shape: tuple[int, ...], name: str, most: int = MOST_PIXELS) -> None:
    if len(shape) < 2 or min(shape) < 1:
        raise ValueError(
            f"{name} has shape {shape}; images are (..., height, width), with no empty axis"
        )
    if shape[-2] * shape[-1] > most:
        raise ValueError(
            f"{name} has images of {shape[-2]:,} x {shape[-1]:,} pixels, and the limit is "
            f"{most:,} pixels an image; cut them into tiles"
        )


def as_spins(
    values: Any, name: str, shape: tuple[int, ...], kind: str = "state"
) -> tuple[Int8[Array, "*batch H W"], Bool[Array, "*batch"]]:
    """Spins, and whether each image held only 0, 1 and gaps. None is all gaps."""
    array = np.full(shape, MISSING, np.int8) if values is None else as_array(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but obs has shape {shape}")
    codes = as_codes(array, name, 2, kind)
    return (codes == 1).astype(jnp.int8) - (codes == 0), jnp.all(is_code(codes, 2), (-2, -1))


def checked_images(obs: Any, labels: Any, most: int = MOST_PIXELS) -> Images:
    obs = as_array(obs, "obs")
    check_shape(obs.shape, "obs", most)
    symbols, valid_symbols = as_spins(obs, "obs", obs.shape, "pixel")
    known, valid_labels = as_spins(labels, "labels", obs.shape)
    return Images(symbols, known, valid_symbols & valid_labels)


def checkerboard(height: int, width: int) -> Int8[np.ndarray, "H W"]:
    """±1, so that neighbours differ. Multiplying spins by it changes the sign of J."""
    return (1 - 2 * (np.add.outer(np.arange(height), np.arange(width)) % 2)).astype(np.int8)


def neighbour_sum(spins: Int[Array, "*batch H W"]) -> Int[Array, "*batch H W"]:
    padded = jnp.pad(spins, [(0, 0)] * (spins.ndim - 2) + [(1, 1), (1, 1)])
    vertical = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    return vertical + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
