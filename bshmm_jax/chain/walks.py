"""The scan that takes every lane over its steps."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree, Shaped


class Span(NamedTuple):
    """The steps at which each lane is active. At the others its message passes unchanged."""

    start: Int[Array, " lanes"]
    stop: Int[Array, " lanes"]

    def holds(self, step: Int[Array, ""]) -> Bool[Array, " lanes"]:
        return (self.start <= step) & (step < self.stop)


def along_lanes(mask: Shaped[Array, "... lanes"], like: Array) -> Shaped[Array, "... lanes"]:
    """Inserts axes before the lanes of `mask` until it has the rank of `like`."""
    return mask.reshape(*mask.shape[:-1], *[1] * (like.ndim - mask.ndim), mask.shape[-1])


def where_lanes(mask: Bool[Array, "... lanes"], new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(along_lanes(mask, a), a, b), new, old)


def vary_like(tree: PyTree, others: PyTree) -> PyTree:
    """`tree`, marked as differing between the devices of a `shard_map` wherever `others` do."""
    never = jnp.zeros((), bool)
    for other in jax.tree.leaves(others):
        never |= jnp.zeros_like(other, bool, shape=())
    return jax.tree.map(lambda x: jnp.where(never, x, x), tree)


def unfused(x: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """`x`, through a loop that never runs, which XLA can neither remove nor fuse across.

    On a CPU, arithmetic that is fused with a transposition or a shift is not vectorised, and
    `optimization_barrier` alone is gone before JAX 0.10.2 fuses.
    """
    state = lax.optimization_barrier(jnp.zeros((), bool)), x
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], jnp.zeros_like(s[1])), state)[1]


def walk(
    advance: Callable[[PyTree, PyTree], PyTree],
    carry: PyTree,
    sites: PyTree,
    steps: int,
    span: Span | None,
    reverse: bool = False,
    prefetch: bool = False,
    emit: Callable[[PyTree, PyTree, PyTree], PyTree] | None = None,
) -> tuple[PyTree, PyTree]:
    """The last carry, and what `emit` makes of the carries around each site and of the site.

    Args:
        sites: packed arrays. One with a single step holds for every step.
        prefetch: copies each site out a step ahead. XLA's CPU back end does not vectorise a step
            that reads a scanned row at several indices, but it does if the row is in the carry.
    """
    leaves, structure = jax.tree.flatten(sites)
    constant = [x[0] if len(x) == 1 else None for x in leaves]
    varying = [None if len(x) == 1 else x for x in leaves]

    def body(before: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        step, row = inputs
        site = jax.tree.unflatten(
            structure, [c if x is None else x for c, x in zip(constant, row, strict=True)]
        )
        after = advance(before, site)
        if span is not None:
            after = where_lanes(span.holds(step), after, before)
        return after, emit and emit(before, after, site)

    # A gradient then stores one message a site, not every intermediate value.
    lean_body = jax.checkpoint(body, prevent_cse=False)
    carry, indices = vary_like(carry, leaves), jnp.arange(steps, dtype=jnp.int32)
    if not prefetch:
        return lax.scan(lean_body, carry, (indices, varying), reverse=reverse)

    def row_at(step: Array | int) -> PyTree:
        return jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, step, 0, False, allow_negative_indices=False),
            varying,
        )

    def fetching(state: PyTree, step: Array) -> tuple[PyTree, PyTree]:
        after, emitted = lean_body(state[0], (step, state[1]))
        return (after, row_at(step - 1 if reverse else step + 1)), emitted

    first = row_at(steps - 1 if reverse else 0)
    (carry, _), emitted = lax.scan(fetching, (carry, first), indices, reverse=reverse)
    return carry, emitted
