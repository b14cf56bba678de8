"""Several models of one kind, which stand for what is not known about the parameters."""

import jax
import jax.numpy as jnp

from bshmm_jax.models.base import HMM, Frozen, Model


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
            kinds = {(type(m), *(jnp.shape(x) for x in jax.tree.leaves(m))) for m in members}
            if len(kinds) != 1:
                raise ValueError("members must be one or more models of the same class and shapes")
            members = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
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

    def __repr__(self) -> str:
        return f"Committee({len(self)} members of {type(self.members).__name__})"
