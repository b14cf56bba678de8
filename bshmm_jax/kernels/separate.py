"""A few states' values as separate arrays, with the indexing and the arithmetic of one array.

An accelerator fuses a step on separate arrays into one kernel. With real axes of states it stores
nearly every intermediate result, which takes nearly three times the memory traffic.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


@jax.tree_util.register_pytree_node_class
class Separate:
    """(*states, lanes), held as a NumPy grid of shape `states` whose entries are JAX arrays."""

    __array_ufunc__ = None  # NumPy's operators defer to ours

    def __init__(self, grid: np.ndarray) -> None:
        self.grid = grid

    def tree_flatten(self) -> tuple[list, tuple[int, ...]]:
        return list(self.grid.flat), self.grid.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, ...], entries: Any) -> "Separate":
        return cls(np.fromiter(entries, object).reshape(shape))

    shape = property(lambda self: (*self.grid.shape, self.grid.flat[0].shape[-1]))
    ndim = property(lambda self: self.grid.ndim + 1)
    dtype = property(lambda self: self.grid.flat[0].dtype)

    def __len__(self) -> int:
        return len(self.grid)

    def __getitem__(self, index: Any) -> Any:
        part = self.grid[index]
        return Separate(part) if isinstance(part, np.ndarray) and part.dtype == object else part

    def swapaxes(self, first: int, second: int) -> "Separate":
        return Separate(self.grid.swapaxes(first, second))

    def astype(self, dtype: Any) -> "Separate":
        return jax.tree.map(lambda entry: entry.astype(dtype), self)


if TYPE_CHECKING:
    Arrays = Any
else:
    Arrays = Array | np.ndarray | Separate


def separated(x: Any) -> Any:
    """(*states, lanes) as `Separate`, if it has any axes of states."""
    if isinstance(x, Separate) or jnp.ndim(x) < 2:
        return x
    return Separate.tree_unflatten(x.shape[:-1], [x[at] for at in np.ndindex(x.shape[:-1])])


def together(x: Any) -> Any:
    """One array again. Its axes of states come just before the lanes."""
    if not isinstance(x, Separate):
        return x
    flat = jnp.stack(jnp.broadcast_arrays(*x.grid.flat), -2)
    return flat.reshape(*flat.shape[:-2], *x.shape)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, for arguments of which some may be `Separate`."""

    def on_entries(*arguments: Any) -> Any:
        if not any(isinstance(x, Separate) for x in arguments):
            return function(*arguments)
        grids = np.broadcast_arrays(*(_grid(separated(x)) for x in arguments))
        return Separate.tree_unflatten(grids[0].shape, map(function, *(x.flat for x in grids)))

    return on_entries


def _grid(x: Any) -> np.ndarray:
    return x.grid if isinstance(x, Separate) else np.fromiter([x], object)


def unstack(x: Any, axis: int = 0) -> Sequence[Any]:
    if not isinstance(x, Separate):
        return jnp.unstack(x, axis=axis)
    return [x[(slice(None),) * axis + (k,)] for k in range(x.shape[axis])]


def stack(parts: Sequence[Any], like: Any, axis: int = 0) -> Any:
    """Separate if `like` is."""
    if not isinstance(like, Separate):
        return jnp.stack(parts, axis)
    return Separate(np.stack([_grid(x).reshape(x.shape[:-1]) for x in parts], axis))


def expand(x: Any, axis: Any) -> Any:
    """With new axes of states."""
    if not isinstance(x, Separate):
        return jnp.expand_dims(x, axis)
    return Separate(np.expand_dims(x.grid, axis))


where, minimum = elementwise(jnp.where), elementwise(jnp.minimum)
exp, ln, zeros_like = elementwise(jnp.exp), elementwise(jnp.log), elementwise(jnp.zeros_like)

for _name in "add", "sub", "mul", "truediv", "and", "or":
    _binary = elementwise(getattr(operator, f"__{_name}__"))
    setattr(Separate, f"__{_name}__", _binary)
    setattr(Separate, f"__r{_name}__", lambda x, y, binary=_binary: binary(y, x))
for _name in "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs":
    setattr(Separate, f"__{_name}__", elementwise(getattr(operator, _name)))
