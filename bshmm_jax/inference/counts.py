"""Arguments that set the shape of a result."""

from numbers import Integral
from typing import Any

import jax
import numpy as np

from bshmm_jax._arrays import is_traced


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """`value` as a Python integer, if it is a concrete one and large enough."""
    is_array = isinstance(value, jax.Array | np.ndarray) and not is_traced(value)
    number = value.item() if is_array and value.ndim == 0 else value
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
        raise ValueError(
            f"{name} is {number!r}; it must be a whole number, {least} or more, fixed under jit"
        )
    return int(number)
