"""Checks on parameters. Shapes are always checked, and values whenever they are concrete."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from bshmm_jax._arrays import as_array, first_index, is_traced, subscript

Parameter = Array | np.ndarray

_SUM_TOLERANCE = 1e-4


def parameter(value: Any, name: str) -> Parameter:
    """A traced parameter as it is, and a concrete one in float64 for checking."""
    array = as_array(value, name)
    return array if is_traced(array) else np.asarray(array, dtype=np.float64)


def require(value: Parameter, name: str, holds: Callable[[np.ndarray], Any], rule: str) -> None:
    """Names the first entry of a concrete value for which `holds` is false."""
    if isinstance(value, np.ndarray) and not np.all(good := holds(value)):
        index = first_index(~good)
        raise ValueError(f"{subscript(name, index)} is {value[index]:g}; {rule}")


def check_probabilities(value: Parameter, name: str) -> None:
    rule = "a probability lies between 0 and 1"
    require(value, name, lambda p: p >= 0, rule)
    require(value, name, lambda p: p <= 1 + _SUM_TOLERANCE, rule)


def check_distributions(value: Parameter, name: str) -> None:
    """Probabilities that sum to 1 along the last axis."""
    check_probabilities(value, name)
    if not isinstance(value, np.ndarray):
        return
    wrong = np.abs(value.sum(-1) - 1) > _SUM_TOLERANCE
    if wrong.any():
        index = first_index(wrong)
        remedy = "divide it by its sum"
        if value.ndim > 1 and np.allclose(value.sum(-2), 1, atol=_SUM_TOLERANCE):
            remedy = "its columns do, so transpose it: each row belongs to one state"
        raise ValueError(
            f"{subscript(name, index)} sums to {value[index].sum():g}, not 1; {remedy}"
        )


def check_chain(initial: Parameter, transition: Parameter) -> None:
    if initial.ndim != 1 or initial.size == 0:
        raise ValueError(
            f"initial has shape {initial.shape}, not (states,); for many models, use jax.vmap"
        )
    states = len(initial)
    if transition.ndim not in (2, 3) or transition.shape[-2:] != (states, states):
        raise ValueError(
            f"transition has shape {transition.shape}; {states} states need "
            f"({states}, {states}), or (sites - 1, {states}, {states})"
        )
    check_distributions(initial, "initial")
    check_distributions(transition, "transition")
