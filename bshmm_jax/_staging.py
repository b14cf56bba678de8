"""One piece of code for both NumPy and JAX, since compiling takes longer than most small jobs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from bshmm_jax._arrays import is_traced, vary_like

_MOST_VALUES_ON_HOST = 2**21


def compiled(function: Callable[..., Any], static: str | tuple[str, ...] = ()) -> Any:
    """`jax.jit`, with full precision in every matrix product: a GPU's default keeps 10 bits."""

    @wraps(function)
    def exact(*arguments: Any, **named: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **named)

    return jax.jit(exact, static_argnames=static)


def on_host_if_small(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function that is written on `namespace` in NumPy, unless it is traced or large."""
    on_device = compiled(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        size = sum(np.size(x) for x in jax.tree.leaves(arguments))
        if is_traced(arguments) or size > _MOST_VALUES_ON_HOST:
            return on_device(*arguments)
        with np.errstate(all="ignore"):
            return function(*jax.device_get(arguments))

    return call


def repeat(count: int, step: Callable[[Any, PyTree], PyTree], state: PyTree, *read: Any) -> PyTree:
    """`lax.fori_loop`, or Python's loop if neither `state` nor what the steps `read` is traced."""
    if is_traced((state, read)):
        return lax.fori_loop(0, count, step, vary_like(state, (state, read)))
    for index in range(count):
        state = step(index, state)
    return state


def branch(condition: Any, chosen: Callable[[], PyTree], otherwise: Callable[[], PyTree]) -> PyTree:
    """`lax.cond`, or Python's `if` for a concrete condition."""
    if is_traced(condition):
        return lax.cond(condition, chosen, otherwise)
    return chosen() if condition else otherwise()


def choose(condition: Any, chosen: PyTree, otherwise: PyTree) -> PyTree:
    """`jnp.where` for pytrees, or Python's `if` for a concrete condition."""
    if is_traced(condition):
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return chosen if condition else otherwise
