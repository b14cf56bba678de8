"""Spins, which are -1 and +1, as the symbols 0 and 1."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int8

from bshmm_jax._arrays import MISSING, as_array, as_codes, first_index, is_traced, subscript


def from_spins(spins: Any) -> Int8[Array, "*shape"]:
    """Spins as symbols: -1 becomes 0, +1 becomes 1, and 0, NaN or MISSING a gap.

    >>> import bshmm_jax as bs
    >>> bs.from_spins([-1, 1, 0]).tolist()
    [0, 1, -128]
    """
    given = as_array(spins, "spins")
    value = given * 1.0  # unsigned and narrow types cannot be compared with -1 and MISSING
    absent = (value != value) | (value == 0) | (value == MISSING)
    bad = ~(absent | (abs(value) == 1))
    if not is_traced(bad) and bad.any():
        index = first_index(bad)
        raise ValueError(f"{subscript('spins', index)} is {given[index]}; a spin is -1 or +1")
    return jnp.where(absent, MISSING, jnp.where(bad, -1, value == 1)).astype(jnp.int8)


def to_spins(symbols: Any) -> Int8[Array, "*shape"]:
    """Symbols as spins: 0 becomes -1, 1 becomes +1, and a gap 0. The inverse of `from_spins`.

    >>> import bshmm_jax as bs
    >>> bs.to_spins([0, 1, bs.MISSING]).tolist()
    [-1, 1, 0]
    """
    return spins_of(as_codes(symbols, "symbols", 2, "symbol"))


def spins_of(codes: Int8[Array, "*shape"]) -> Int8[Array, "*shape"]:
    """`to_spins` for codes that are already encoded."""
    return (codes == 1).astype(jnp.int8) - (codes == 0).astype(jnp.int8)
