"""A JAX primitive that picks the form of a kernel when its program is lowered for a platform.

`lax.platform_dependent` traces every form. This traces only the one that will run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.tree import unflatten
from jaxtyping import PyTree


class Forms(NamedTuple):
    """Functions of `(operands, linear)` that all have the same results.

    Attributes:
        likely: whichever of those two is expected to run. It is traced at once, for the shapes.
        portable: one that runs anywhere, and that JAX can differentiate.
        transposed: if the results are linear in `linear`, from `(operands, their cotangents)` to
            the cotangents of `linear`.
    """

    on_cpu: Callable
    elsewhere: Callable
    likely: Callable
    portable: Callable
    transposed: Callable | None = None

    def __repr__(self) -> str:
        return "..."  # a printed program holds no addresses


def dispatch(forms: Forms, operands: PyTree, linear: PyTree = ()) -> PyTree:
    """The results of the form for the platform on which they are computed."""
    (fixed, fixed_tree), (free, free_tree) = map(jax.tree.flatten, (operands, linear))
    result_tree = jax.tree.structure(jax.eval_shape(forms.likely, operands, linear))

    def on_lists(form: Callable, tree: Any = free_tree) -> Callable:
        return lambda x, y: jax.tree.leaves(form(unflatten(fixed_tree, x), unflatten(tree, y)))

    transposed = forms.transposed and on_lists(forms.transposed, result_tree)
    flat = Forms._make([*map(on_lists, forms[:-1]), transposed])
    return unflatten(result_tree, _bind(flat, fixed, free))


def _bind(forms: Forms, fixed: list, linear: list) -> list:
    likely = jax.make_jaxpr(forms.likely)(fixed, linear)
    return _kernel.bind(*fixed, *linear, forms=forms, fixed=len(fixed), likely=likely)


def _call(form: Callable, fixed: int, *arrays: Any) -> list:
    return form(list(arrays[:fixed]), list(arrays[fixed:]))


def _evaluate(*arrays: Any, **parameters: Any) -> list:
    with jax.disable_jit(False):
        return jax.jit(partial(_kernel.bind, **parameters))(*arrays)


def _batch(arrays: Any, axes: Any, *, forms: Forms, fixed: int, **_: Any) -> tuple[list, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    linear = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays[fixed:], axes[fixed:], strict=True)
    ]
    mapped = Forms._make(form and jax.vmap(form, (list(axes[:fixed]), 0)) for form in forms)
    results = _bind(mapped, list(arrays[:fixed]), linear)
    return results, [0] * len(results)


def _differentiate(
    arrays: Any, changes: Any, *, forms: Forms, fixed: int, **_: Any
) -> tuple[list, list]:
    changes = tuple(map(ad.instantiate_zeros, changes))
    return jax.jvp(partial(_call, forms.portable, fixed), tuple(arrays), changes)


def _transpose(cotangents: Any, *arrays: Any, forms: Any, fixed: int, **_: Any) -> list:
    if all(isinstance(x, ad.Zero) for x in cotangents):
        return [None] * len(arrays)
    found = forms.transposed(list(arrays[:fixed]), list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(arrays, [None] * fixed + found, strict=True)
    return [cotangent if ad.is_undefined_primal(x) else None for x, cotangent in pairs]


def _on_cpu(*arrays: Any, forms: Forms, fixed: int, **_: Any) -> list:
    return _call(forms.on_cpu, fixed, *arrays)


def _elsewhere(*arrays: Any, forms: Forms, fixed: int, **_: Any) -> list:
    return _call(forms.elsewhere, fixed, *arrays)


_kernel = Primitive("chain_kernel")
_kernel.multiple_results = True
_kernel.def_impl(_evaluate)
_kernel.def_abstract_eval(lambda *arrays, likely, **_: likely.out_avals)
batching.primitive_batchers[_kernel] = _batch
ad.primitive_jvps[_kernel] = _differentiate
ad.primitive_transposes[_kernel] = _transpose
mlir.register_lowering(_kernel, mlir.lower_fun(_on_cpu), platform="cpu")
mlir.register_lowering(_kernel, mlir.lower_fun(_elsewhere))
