"""The mark for an absent value, and the way from users' arrays to the kernels' arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Int8, PyTree, Shaped

MISSING = -128
"""Marks an absent symbol or label, and the part of a path past its sequence's length."""

_INVALID = -1


def is_traced(tree: Any) -> bool:
    """Whether any leaf is unknown until run time, so that it cannot be checked on the host."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def vary_like(tree: PyTree, others: PyTree) -> PyTree:
    """`tree`, marked as differing between the devices of a `shard_map` wherever `others` do."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    never = jnp.zeros((), bool)
    for other in jax.tree.leaves(others):
        never |= jnp.zeros_like(other, bool, shape=())
    return jax.tree.map(lambda x: jnp.where(never, x, x), tree)


def index_dtype(count: int) -> np.dtype:
    """The type that holds `count` states or symbols, and MISSING."""
    return np.dtype(np.int8 if count <= 127 else np.int32)


def as_array(values: Any, name: str) -> Array | np.ndarray:
    """Numbers from a list, NumPy, pandas or JAX, in their own precision. A gap becomes NaN."""
    if isinstance(values, jax.Array):
        return values
    try:
        array = np.asarray(values)
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        if array.dtype == object:
            if hasattr(values, "to_numpy"):
                return values.to_numpy(dtype=float, na_value=np.nan)
            array = array.astype(float)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers; code words as 0, 1, ..., mark gaps "
            "with None or NaN, and pad sequences of different lengths and pass lengths="
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}; code words as 0, 1, ...")
    return array


def narrow(codes: Array | np.ndarray) -> Array | np.ndarray:
    """Whole-number codes in 32 bits, without letting the cast turn a bad one into a good one."""
    if isinstance(codes, jax.Array) or codes.dtype.itemsize < 8:
        return codes
    if codes.dtype.kind == "f":
        codes = np.where(np.isnan(codes), MISSING, np.where(codes == np.rint(codes), codes, -1))
    lowest = 0 if codes.dtype.kind == "u" else MISSING - 1
    return np.clip(codes, lowest, 2**31 - 1).astype(np.int32)


def encode(codes: Shaped[Array, "*shape"], count: int) -> Int[Array, "*shape"]:
    """Codes in their compact type, with NaN as MISSING. What is out of range stays so."""
    dtype = index_dtype(count)
    if codes.dtype in (np.int8, np.bool_):
        return codes.astype(dtype)
    if jnp.issubdtype(codes.dtype, jnp.floating):
        wide = codes.astype(jnp.promote_types(codes.dtype, jnp.float32))
        absent = jnp.isnan(wide) | (wide == MISSING)
        known = (wide >= 0) & (wide < count) & (wide == jnp.round(wide))
    else:
        wide = codes.astype(jnp.int32) if codes.dtype.itemsize < 4 else codes
        absent = wide.astype(jnp.float32) == MISSING
        known = (wide >= 0) & (wide < count)
    return jnp.where(known, wide.astype(dtype), jnp.where(absent, MISSING, _INVALID).astype(dtype))


def is_code(codes: Int[Array, "*shape"], count: int) -> Bool[Array, "*shape"]:
    """Which encoded values are in 0..count-1 or MISSING."""
    return ((codes >= 0) & (codes < count)) | (codes == MISSING)


def subscript(name: str, index: tuple[int, ...]) -> str:
    """`name[i, j]`, for error messages."""
    return f"{name}[{', '.join(str(int(i)) for i in index)}]" if index else name


def first_index(mask: Any) -> tuple[int, ...]:
    """Where a concrete mask is first true."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def code_rule(value: float, count: int, kind: str) -> str:
    """Why `value` is no symbol or state, and what to do."""
    rule = f"{kind}s are whole numbers from 0 to {count - 1}"
    if value == -1:
        return f"{rule}; convert spins with bs.from_spins, or mark a gap with bs.MISSING"
    return f"{rule}, and bs.MISSING or NaN marks a gap"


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
    return jnp.where(absent, MISSING, jnp.where(bad, _INVALID, value == 1)).astype(jnp.int8)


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


def as_codes(
    values: Any, name: str, count: int, kind: str, inside: Bool[Array, "*shape"] | None = None
) -> Int[Array, "*shape"]:
    """Encoded symbols or states, MISSING where not `inside`; concrete ones are checked."""
    given = as_array(values, name)
    codes = encode(jnp.asarray(narrow(given)), count)
    codes = codes if inside is None else jnp.where(inside, codes, MISSING)
    good = is_code(codes, count)
    if not is_traced(good) and not good.all():
        index = first_index(~good)
        value = given[index].item()
        raise ValueError(f"{subscript(name, index)} is {value}: {code_rule(value, count, kind)}")
    return codes
