"""Immutable pytrees with named fields, which models and emission families are."""

import dataclasses
import inspect
from typing import Any, ClassVar, Self

import jax
import numpy as np


class Frozen:
    """Makes a subclass an immutable pytree whose children are its annotated attributes.

    Unflattening skips `__init__`, since JAX fills pytrees with tangents, shapes and other things
    that are no valid parameters.
    """

    fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = [
            name
            for name, kind in inspect.get_annotations(cls).items()
            if "ClassVar" not in str(kind)
        ]
        cls.fields = tuple(dict.fromkeys((*cls.fields, *own)))
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: ([(jax.tree_util.GetAttrKey(f), vars(self)[f]) for f in cls.fields], None),
            lambda _, children: cls.unchecked(**dict(zip(cls.fields, children, strict=True))),
        )

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """An instance with exactly these fields, neither validated nor cast."""
        instance = object.__new__(cls)
        vars(instance).update(fields)
        return instance

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot set {name}: build a new model instead")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={brief(vars(self)[name])}" for name in self.fields)
        return f"{type(self).__name__}({fields})"


def brief(value: Any) -> str:
    """A small concrete array's values, and the type and shape of any other array."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array | np.ndarray):
        return repr(value)
    if value.size > 16:
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    if value.ndim == 0:
        return f"{value.item():.4g}"
    return f"[{', '.join(brief(np.asarray(row)) for row in np.asarray(value))}]"
