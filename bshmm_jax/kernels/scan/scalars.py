"""Functions of a few small arrays, rewritten on their entries one by one.

Mapped over sites, such a function is elementwise throughout, and an accelerator fuses it into one
kernel. With axes of states left in, it gets a kernel for nearly every line.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import PyTree

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_MOVES = (
    "broadcast_in_dim",
    "concatenate",
    "reshape",
    "slice",
    "split",
    "squeeze",
    "stack",
    "transpose",
    "unstack",
)
_ELEMENTWISE = re.compile(
    r"abs|add|sub|mul|div|neg|max|min|exp|log|round|eq|ne|[gl][et]|and|x?or|not|select_n|shift_\w+"
    r"|\w*convert_\w*type|stop_gradient"
)


@jax.tree_util.register_pytree_node_class
class Entries:
    """An array as a pytree of its entries."""

    def __init__(self, entries: list[Any], shape: tuple[int, ...]) -> None:
        self.entries, self.shape = entries, shape

    def tree_flatten(self) -> tuple[list[Any], tuple[int, ...]]:
        return self.entries, self.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, ...], entries: Any) -> "Entries":
        return cls(list(entries), shape)


def _is_split(x: Any) -> bool:
    return isinstance(x, Entries)


def split(tree: PyTree, leading: int = 0) -> PyTree:
    """Each array as `Entries`, which keep its `leading` axes."""

    def of(x: Any) -> Entries:
        shape = jnp.shape(x)[leading:]
        return Entries([x[(..., *index)] for index in np.ndindex(shape)] if shape else [x], shape)

    return jax.tree.map(of, tree)


def joined(tree: PyTree) -> PyTree:
    def of(x: Entries) -> Any:
        return (
            jnp.stack(x.entries, -1).reshape(*jnp.shape(x.entries[0]), *x.shape)
            if x.shape
            else x.entries[0]
        )

    return jax.tree.map(of, tree, is_leaf=_is_split)


def _evaluate(closed: Any, arguments: list[Entries]) -> list[Entries]:
    jaxpr = closed.jaxpr
    values = dict(
        zip(
            [*jaxpr.constvars, *jaxpr.invars], [*map(split, closed.consts), *arguments], strict=True
        )
    )

    def read(atom: Any) -> Entries:
        return (
            split(jnp.asarray(atom.val, jnp.result_type(atom.aval)))
            if isinstance(atom, Literal)
            else values[atom]
        )

    for equation in jaxpr.eqns:
        values.update(
            zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True)
        )
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list[Entries]) -> list[Entries]:
    primitive, options = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _evaluate(options[_CALLS[primitive.name]], inputs)

    def bind(*arrays: Any) -> list[Any]:
        result = primitive.bind(*arrays, **options)
        return result if primitive.multiple_results else [result]

    if primitive.name in _MOVES:  # where each entry goes is found by moving their numbers
        pool, ends = (
            [entry for x in inputs for entry in x.entries],
            np.cumsum([len(x.entries) for x in inputs]),
        )
        numbers = [
            np.arange(end - len(x.entries), end, dtype=np.int32).reshape(x.shape)
            for x, end in zip(inputs, ends, strict=True)
        ]
        with jax.ensure_compile_time_eval():
            moved = list(map(np.asarray, bind(*numbers)))
        return [Entries([pool[i] for i in x.flat], x.shape) for x in moved]
    shape = equation.outvars[0].aval.shape
    if not _ELEMENTWISE.fullmatch(primitive.name):  # right, but it may not fuse
        return split(bind(*joined(inputs)))
    places = [
        np.broadcast_to(np.arange(len(x.entries)).reshape(x.shape), shape).flat for x in inputs
    ]
    results = [
        bind(*(x.entries[i] for x, i in zip(inputs, each, strict=True)))[0]
        for each in zip(*places, strict=True)
    ]
    return [Entries(results, shape)]


def on_entries(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function`, for arguments and results that are `split`."""

    @jax.jit
    def rewritten(*arguments: PyTree) -> PyTree:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(
            *jax.eval_shape(joined, arguments)
        )
        results = _evaluate(closed, jax.tree.leaves(arguments, _is_split))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten
