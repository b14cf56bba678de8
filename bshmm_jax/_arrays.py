"""The mark for an absent value, and the way from users' arguments to the kernels' arrays.

Shapes are always checked, and values whenever they are concrete.
"""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree, Shaped

MISSING = -128
"""Marks an absent symbol or label, and the part of a path past its sequence's length."""

AnyArray = Array | np.ndarray

_INVALID = -1
_SUM_TOLERANCE = 1e-4


class BadValueError(ValueError):
    """One entry of an argument cannot be used.

    Attributes:
        argument, index: where it is.
        rule: what it breaks, and the remedy.
    """

    def __init__(self, argument: str, index: tuple[int, ...], value: Any, rule: str) -> None:
        super().__init__(argument, index, value, rule)
        self.argument, self.index, self.value, self.rule = argument, index, value, rule

    def __str__(self) -> str:
        return f"{subscript(self.argument, self.index)} is {self.value}: {self.rule}"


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


@jax.custom_batching.custom_vmap
def anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`any`, along the axes of every `vmap` too, so that a `cond` on it stays a branch."""
    return flags.any()


anywhere.def_vmap(lambda size, batched, flags: (anywhere(flags), False))


def index_dtype(count: int) -> np.dtype:
    """The type that holds `count` states or symbols, and MISSING."""
    return np.dtype(np.int8 if count <= 127 else np.int32)


def namespace(*arrays: Any) -> ModuleType:
    """NumPy for data on the host, where a new shape costs no compilation."""
    return jnp if any(isinstance(x, jax.Array) for x in arrays) else np


def as_array(values: Any, name: str) -> AnyArray:
    """Numbers from a list, NumPy, pandas or JAX, in their own precision. A gap becomes NaN."""
    if isinstance(values, jax.Array):
        return values
    try:
        array = np.asarray(values)
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        if array.dtype == object:
            if hasattr(values, "to_numpy"):
                return values.to_numpy(dtype=float, na_value=np.nan)
            array = array.astype(float)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers; code words as 0, 1, ..., and mark "
            "gaps with None or NaN"
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}; code words as 0, 1, ...")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_sequences(values: Any, name: str, lengths: Any = None) -> tuple[AnyArray, Any]:
    """`as_array` and `lengths`. A list of sequences of unequal length is padded, and sets them."""

    def is_sequence(x: Any) -> bool:
        return isinstance(x, list | tuple) or getattr(x, "ndim", 0) > 0

    listed = isinstance(values, list | tuple) and values and all(map(is_sequence, values))
    if not listed or len(set(sizes := [len(x) for x in values])) == 1:
        return as_array(values, name), lengths
    if lengths is not None and not is_traced(lengths) and np.asarray(lengths).tolist() != sizes:
        raise ValueError(f"the sequences of {name} have lengths {sizes}, not {list(lengths)}")
    rows = [as_array(x, f"{name}[{i}]") for i, x in enumerate(values)]
    if len({row.shape[1:] for row in rows}) > 1:
        raise ValueError(f"the sequences of {name} must all have the same channels")
    xp = jnp if is_traced(rows) else np
    widths = ([(0, max(sizes) - len(row))] + [(0, 0)] * (row.ndim - 1) for row in rows)
    return xp.stack(list(map(xp.pad, rows, widths))), np.array(sizes)


def per_site(values: Any, name: str, shape: tuple[int, ...], lengths: Any = None) -> Any:
    """An optional argument that has one value for each site."""
    if values is None:
        return None
    array, own = as_sequences(values, name, lengths)
    if array.shape == (*shape, 1):  # a column
        array = array[..., 0]
    if array.shape != shape or (own is not None and lengths is None):
        found = f"shape {array.shape}" if own is lengths else f"sequences of lengths {own.tolist()}"
        raise ValueError(f"{name} has {found}, but obs has sites of shape {shape}")
    return array


def checked_lengths(lengths: Any, shape: tuple[int, ...]) -> Any:
    """One length for each sequence of a batch whose sites have `shape`."""
    if lengths is None:
        return None
    lengths = as_array(lengths, "lengths")
    if lengths.shape != shape[:-1]:
        raise ValueError(
            f"lengths has shape {lengths.shape}, but the batch has shape {shape[:-1]}; "
            "give a list of the sequences, or rows that are padded to one length"
        )
    rule = f"a length is a whole number from 1 to {shape[-1]}, and no sequence may be empty"
    values = parameter(lengths, "lengths")
    require(values, "lengths", lambda n: (n >= 1) & (n <= shape[-1]) & (n == np.rint(n)), rule)
    return values.astype(np.int32)


def real_sites(lengths: Any, shape: tuple[int, ...]) -> Bool[AnyArray, "*batch N"]:
    """Which sites are no padding."""
    if lengths is None:
        return np.broadcast_to(True, shape)
    position = namespace(lengths).arange(shape[-1], dtype=np.int32)
    return position.reshape(*[1] * lengths.ndim, -1) < lengths[..., None]


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """`value` as a Python integer, if it is a concrete one and large enough."""
    is_array = isinstance(value, AnyArray) and not is_traced(value)
    number = value.item() if is_array and value.ndim == 0 else value
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
        raise ValueError(
            f"{name} is {number!r}; it must be a whole number, {least} or more, fixed under jit"
        )
    return int(number)


def parameter(value: Any, name: str) -> AnyArray:
    """A traced parameter as it is, and a concrete one in float64 for checking."""
    array = as_array(value, name)
    return array if is_traced(array) else np.asarray(array, dtype=np.float64)


def require(value: AnyArray, name: str, holds: Callable[[np.ndarray], Any], rule: str) -> None:
    """Names the first entry of a concrete value for which `holds` is false."""
    if isinstance(value, np.ndarray) and not np.all(good := holds(value)):
        index = first_index(~good)
        raise ValueError(f"{subscript(name, index)} is {value[index]:.10g}; {rule}")


def one_number(value: Any, name: str, holds: Callable[[np.ndarray], Any], rule: str) -> AnyArray:
    number = parameter(value, name)
    require(number, name, holds, rule)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}, not one number")
    return number


def check_distributions(value: AnyArray, name: str) -> None:
    """Probabilities that sum to 1 along the last axis."""
    rule = "a probability lies between 0 and 1"
    require(value, name, lambda p: p >= 0, rule)
    require(value, name, lambda p: p <= 1 + _SUM_TOLERANCE, rule)
    if isinstance(value, np.ndarray) and (wrong := abs(value.sum(-1) - 1) > _SUM_TOLERANCE).any():
        index, remedy = first_index(wrong), "divide it by its sum"
        if value.ndim > 1 and np.allclose(value.sum(-2), 1, atol=_SUM_TOLERANCE):
            remedy = "its columns do, so transpose it: each row belongs to one state"
        raise ValueError(
            f"{subscript(name, index)} sums to {value[index].sum():g}, not 1; {remedy}"
        )


def encode(codes: Shaped[AnyArray, "*shape"], count: int) -> Int[AnyArray, "*shape"]:
    """Codes in their compact type, with NaN as MISSING. What is out of range stays so."""
    dtype = index_dtype(count)
    if codes.dtype in (dtype, np.int8, np.bool_):
        return codes if codes.dtype == dtype else codes.astype(dtype)
    return (_encode_on_device if isinstance(codes, jax.Array) else _encode)(codes, count)


def _encode(codes: Any, count: int) -> Any:
    xp, dtype = namespace(codes), index_dtype(count)
    if (
        xp is np
        and codes.dtype.kind in "iu"
        and 0 <= codes.min(initial=0) <= codes.max(initial=0) < count
    ):
        return codes.astype(dtype)
    if codes.dtype.itemsize < 4:  # too narrow to compare with a count
        codes = codes.astype(np.float32)
    absent = (codes != codes) | (codes.astype(np.float32) == MISSING)
    known = (codes >= 0) & (codes < count) & (codes == xp.round(codes))
    return xp.where(
        known,
        xp.where(known, codes, 0).astype(dtype),
        xp.where(absent, MISSING, _INVALID).astype(dtype),
    )


_encode_on_device = partial(jax.jit, static_argnums=1)(_encode)


def is_code(codes: Int[AnyArray, "*shape"], count: int) -> Bool[AnyArray, "*shape"]:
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


def as_codes(
    values: Any, name: str, count: int, kind: str, inside: Bool[AnyArray, "*shape"] | None = None
) -> Int[Array, "*shape"]:
    """Encoded symbols or states, MISSING where not `inside`; concrete ones are checked."""
    given = as_array(values, name)
    codes = jnp.asarray(encode(given, count))
    codes = codes if inside is None else jnp.where(inside, codes, MISSING)
    good = is_code(codes, count)
    if not is_traced(good) and not good.all():
        index = first_index(~good)
        value = given[index].item()
        raise BadValueError(name, index, value, code_rule(value, count, kind))
    return codes
