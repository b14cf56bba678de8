"""A number that changes whenever a kernel computes something else, wherever the edit was made."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

UNKNOWN = 0


def fingerprint(program: ClosedJaxpr) -> int:
    """A hash of the operations and constants, or UNKNOWN if a result comes from a callback.

    The printed jaxpr would not do: it leaves out arrays, and depends on what JAX has cached.
    """
    digest = hashlib.blake2b(digest_size=7)
    for part in _parts(program):
        if part is None:
            return UNKNOWN
        digest.update(part)
    return int.from_bytes(digest.digest())


def _parts(value: Any) -> Iterator[bytes | None]:
    if isinstance(value, ClosedJaxpr):
        yield from map(_array, value.consts)
        yield from _equations(value.jaxpr)
    elif isinstance(value, Jaxpr):
        yield from _equations(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item)
    else:
        yield re.sub(r" at 0x\w+", "", repr(value)).encode() + b";"


def _equations(jaxpr: Jaxpr) -> Iterator[bytes | None]:
    numbers = {var: number for number, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def operand(atom: Any) -> bytes:
        return _array(atom.val) if isinstance(atom, Literal) else b"%d;" % numbers[atom]

    for eqn in jaxpr.eqns:
        if not eqn.outvars:  # such as a print
            continue
        if "callback" in eqn.params:
            yield None
        yield from _parts([eqn.primitive.name, [var.aval for var in eqn.outvars]])
        yield from _parts(sorted(eqn.params.items()))
        yield from map(operand, eqn.invars)
        for var in eqn.outvars:
            numbers.setdefault(var, len(numbers))
    yield from map(operand, jaxpr.outvars)


def _array(value: Any) -> bytes:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()
