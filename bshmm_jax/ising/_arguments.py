"""Checks of the arguments that the closed forms share."""

import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

LONGEST_WORD = 10_000


def whole_number(name: str, value: int, least: int, most: int) -> int:
    """`value` as a Python integer, if it is one and lies in the range."""
    allowed = f"from {least} to {most}"
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a plain integer {allowed}, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be an integer {allowed}, not {number}")
    return number


def bond_word(bonds: int | str) -> Int8[np.ndarray, " n"]:
    """The signs of a word such as `"-+-"`, or of a run of so many minus bonds."""
    if not isinstance(bonds, str):
        return np.full(whole_number("a number of bonds", bonds, 1, LONGEST_WORD), -1, np.int8)
    if len(bonds) > LONGEST_WORD or not re.fullmatch(r"[+-]+", bonds):
        raise ValueError(
            f"bonds must be a number of minus bonds, or a word of 1 to {LONGEST_WORD} "
            f"'+' and '-' such as '---+-', not {bonds[:40]!r}"
        )
    return np.array([1 if bond == "+" else -1 for bond in bonds], np.int8)


def require_positive(*, finite: bool = True, **parameters: ArrayLike) -> None:
    """Refuse concrete couplings that the paper's analysis does not cover."""
    for name, value in parameters.items():
        if isinstance(value, jax.core.Tracer):
            continue
        values = np.asarray(value, float)
        bad = ~(values > 0) | (finite & np.isinf(values))
        if bad.any():
            probability = {"J": "q", "h": "eps"}[name[0]]
            raise ValueError(
                f"{name} must be positive{' and finite' * finite} for the Ising analysis, not "
                f"{values[bad][0]:g}: use {probability} {'above 0 and ' * finite}below 0.5"
            )


def couplings(J: ArrayLike, h: ArrayLike) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """J and h, checked, in one shape and one float type."""
    require_positive(J=J, h=h)
    J, h = jnp.broadcast_arrays(jnp.asarray(J, float), jnp.asarray(h, float))
    return J, h
