"""Bounded looks along a chain, as slices of one padded array, which XLA fuses into one pass."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, Shaped

LANES = 32


def pad(values: Shaped[Array, "... N"], before: int, after: int) -> Shaped[Array, "... M"]:
    """`values` with zeros at the ends of the chain."""
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])


def pad_to_lanes(values: Shaped[Array, "... N"]) -> Shaped[Array, "... M"]:
    """`values` with zeros after the chain, up to a multiple of LANES."""
    return pad(values, 0, -values.shape[-1] % LANES)


def windows(
    values: Shaped[Array, "... M"], width: int, side: int = 1
) -> list[Shaped[Array, "... L"]]:
    """Entry k holds the k-th site, from the left (or the right, for side -1), of every window."""
    size = values.shape[-1] - width + 1
    return [values[..., start : start + size] for start in range(width)[::side]]


def count(mask: Bool[Array, "... M"]) -> Int32[Array, "..."]:
    """The true sites among a multiple of LANES. Summing bytes first saves an int32 copy."""
    groups = mask.reshape(*mask.shape[:-1], mask.shape[-1] // LANES, LANES)
    return groups.sum(axis=-1, dtype=jnp.int8).sum(axis=-1, dtype=jnp.int32)
