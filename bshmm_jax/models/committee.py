"""Several models of one kind, which stand for what is not known about the parameters."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bshmm_jax._pytrees import Frozen
from bshmm_jax.models.base import HMM, Model


def _stacked(*leaves: Any) -> Any:
    """A location that is kept in NumPy's float64 stays there."""
    return np.stack(leaves) if any(isinstance(x, np.ndarray) for x in leaves) else jnp.stack(leaves)


class Committee(Frozen):
    """Equally weighted models, stacked on a leading axis.

    Args:
        members: a model whose every parameter has the members on its first axis, as `jax.vmap`
            builds it, or a list of models of one kind.

    >>> import bshmm_jax as bs
    >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, 0.3) for q in (0.1, 0.2)])
    >>> len(committee), committee[1]
    (2, BinarySymmetricHMM(q=0.2, eps=0.3))
    """

    members: Model

    def __init__(self, members: Model | list[Model] | tuple[Model, ...]) -> None:
        if isinstance(members, list | tuple):
            kinds = {
                (jax.tree.structure(m), *(jnp.shape(x) for x in jax.tree.leaves(m)))
                for m in members
            }
            if len(kinds) != 1:
                raise ValueError("members must be one or more models of the same class and shapes")
            members = jax.tree.map(_stacked, *members)
        sizes = {jnp.shape(x)[:1] for x in jax.tree.leaves(members)}
        single = isinstance(members, HMM) and members.initial.ndim == 1
        if not isinstance(members, Model) or single or len(sizes) != 1 or sizes & {(), (0,)}:
            raise ValueError(
                "members must be a list of models, or a model with the members on the first axis "
                "of every parameter, as jax.vmap builds it"
            )
        vars(self).update(members=members)

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.members)[0])

    def __getitem__(self, index: int) -> Model:
        if not -len(self) <= index < len(self):
            raise IndexError(f"the committee has {len(self)} members")
        return jax.tree.map(lambda x: x[index], self.members)

    def with_offset(self, offset: np.ndarray) -> Self:
        """The committee of readings that are greater by `offset`."""
        if not np.any(offset):
            return self
        return type(self)([self[i].with_offset(offset) for i in range(len(self))])

    def __repr__(self) -> str:
        return f"Committee({len(self)} members of {type(self.members).__name__})"


def representative(model: Any) -> Model:
    """A model that answers questions about shapes: itself, or one like a committee's members."""
    if isinstance(model, Committee):

        def of_one(x: Any) -> Any:
            return x[0] if isinstance(x, np.ndarray) else jax.ShapeDtypeStruct(x.shape[1:], x.dtype)

        return jax.tree.map(of_one, model.members)
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be one such as bs.BinarySymmetricHMM(q, eps), not {type(model).__name__}"
        )
    return model


def single(model: Any, function: str) -> Model:
    """`model`, unless it is a committee."""
    if isinstance(model, Committee):
        raise TypeError(
            f"{function} takes one model, not a Committee; pass committee[i], or use jax.vmap "
            "over committee.members"
        )
    return representative(model)
