"""Several models of one kind, which stand for what is not known about the parameters."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from bshmm_jax import kernels
from bshmm_jax._arrays import first_index, is_traced, parameter, require
from bshmm_jax._pytrees import Frozen
from bshmm_jax.kernels import Schedule
from bshmm_jax.models import diagnosis
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.data import encoded, given
from bshmm_jax.models.stack import Stack


def _stacked(*leaves: Any) -> Any:
    """A location that is kept in NumPy's float64 stays there."""
    return np.stack(leaves) if any(isinstance(x, np.ndarray) for x in leaves) else jnp.stack(leaves)


def _checked_weights(weights: Any, size: int) -> Float[Array, " members"]:
    shares = parameter(np.ones(size) if weights is None else weights, "weights")
    if shares.shape != (size,):
        raise ValueError(f"weights has shape {shares.shape}; give one for each of {size} members")
    require(shares, "weights", lambda x: (x >= 0) & (x < np.inf), "a weight is finite, 0 or more")
    if not is_traced(shares) and not shares.any():
        raise ValueError("weights are all 0; at least one member must count")
    return jnp.asarray(shares / shares.sum(), float)


@jax.jit
def _weighted_mean(values: Array, weights: Float[Array, " members"]) -> Array:
    weights = jnp.expand_dims(weights.astype(values.dtype), range(1, values.ndim))
    return (weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)).sum(0)


class Committee(Frozen):
    """Models with weights, stacked on a leading axis.

    Every function takes the weights as they are, as the chance of each member once the data have
    been seen. For members that were chosen before that, call `given` first.

    Args:
        members: a model whose every parameter has the members on its first axis, as `jax.vmap`
            builds it, or a list of models of one kind.
        weights: one for each member, which are scaled to sum to 1. By default they are equal.

    >>> import bshmm_jax as bs
    >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, 0.3) for q in (0.1, 0.2)], [3, 1])
    >>> len(committee), committee[1], committee.weights.tolist()
    (2, BinarySymmetricHMM(q=0.2, eps=0.3), [0.75, 0.25])
    """

    members: Model
    weights: Float[Array, " members"]

    def __init__(
        self, members: Model | list[Model] | tuple[Model, ...], weights: Any = None
    ) -> None:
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
        vars(self).update(members=members, weights=_checked_weights(weights, sizes.pop()[0]))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: int) -> Model:
        if not -len(self) <= index < len(self):
            raise IndexError(f"the committee has {len(self)} members")
        return jax.tree.map(lambda x: x[index], self.members)

    def given(
        self, obs: Any, *, labels: Any = None, lengths: Any = None, schedule: Schedule = "auto"
    ) -> Self:
        """The committee with each weight multiplied by that member's likelihood, by Bayes's rule.

        All the sequences of a batch count. A member that the data rule out gets the weight 0.

        >>> import bshmm_jax as bs
        >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, eps=0.0) for q in (0.1, 0.3)])
        >>> [round(weight, 2) for weight in committee.given([0, 1]).weights.tolist()]
        [0.25, 0.75]
        """
        like = representative(self)
        typed, origin = given(like, obs, labels, lengths), like.origin_of_readings()
        centred, data = self.with_offset(-origin), encoded(like, typed, origin)
        schedule = kernels.checked_schedule(schedule)
        logs, ok = each_member(
            lambda model: kernels.log_likelihood(model.weigh_chain(*data), schedule), centred
        )
        logs = logs.reshape(len(self), -1)
        # Each sequence's best is taken off first, so that the sums keep their digits.
        logs = (logs - jax.lax.stop_gradient(logs.max(0, keepdims=True))).sum(1)
        weights = jax.nn.softmax(logs + jnp.log(self.weights))
        if not is_traced(weights) and np.isnan(weights).any():
            failed = ~np.asarray(ok) & np.expand_dims(self.weights > 0, tuple(range(1, ok.ndim)))
            member, *sequence = first_index(failed)
            diagnosis.check_values(like, data, None, {"obs": typed.obs, "labels": typed.labels})
            diagnosis.check_possible(centred[member], data, tuple(sequence))
            raise ValueError("the data rule out every member of the committee")
        return self.unchecked(members=self.members, weights=weights)

    def mean(self, values: PyTree) -> PyTree:
        """The weighted mean over the first axis. A member of weight 0 may have NaN there."""
        return jax.tree.map(lambda x: _weighted_mean(x, self.weights), values)

    def log_mean(self, logs: Float[Array, "members ..."]) -> Float[Array, "..."]:
        """`mean`, of and in logarithms."""
        weights = jnp.expand_dims(self.weights.astype(logs.dtype), range(1, logs.ndim))
        return jax.nn.logsumexp(logs, 0, b=weights)

    def resampled(self, size: int) -> Model:
        """`size` stacked members, each repeated in proportion to its weight."""
        points = (jnp.arange(size) + 0.5) / size
        chosen = jnp.searchsorted(jnp.cumsum(self.weights), points)
        return jax.tree.map(lambda x: jnp.asarray(x)[chosen], self.members)

    def with_members(self, members: Model) -> Self:
        """The same weights on other stacked members."""
        return self.unchecked(members=members, weights=self.weights)

    def with_offset(self, offset: np.ndarray) -> Self:
        """The committee of readings that are greater by `offset`."""
        if not np.any(offset):
            return self
        moved = (self[i].with_offset(offset) for i in range(len(self)))
        return self.with_members(jax.tree.map(_stacked, *moved))

    def __repr__(self) -> str:
        return f"Committee({len(self)} members of {type(self.members).__name__})"


def each_member(function: Callable[[Model], PyTree], model: Model | Committee) -> PyTree:
    """`function` of a model, or of each member of a committee on a leading axis."""
    return jax.vmap(function)(model.members) if isinstance(model, Committee) else function(model)


def mean_of_members(values: PyTree, model: Model | Committee) -> PyTree:
    """What `each_member` gave, averaged if it was for a committee."""
    return model.mean(values) if isinstance(model, Committee) else values


def representative(model: Any) -> Model:
    """A model that answers questions about shapes: itself, or one like a committee's members."""
    if isinstance(model, Committee):

        def of_one(x: Any) -> Any:
            return x[0] if isinstance(x, np.ndarray) else jax.ShapeDtypeStruct(x.shape[1:], x.dtype)

        return jax.tree.map(of_one, model.members)
    if isinstance(model, Stack):
        raise TypeError(
            "this needs one chain, and a Stack mixes several; decode it with bs.smooth, or pass "
            "one of stack.members, such as stack.best"
        )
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
