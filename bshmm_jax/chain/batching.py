"""Kernels over a batch: how they meet `vmap`, derivatives and a CPU's caches.

A *kernel* is a function `(model, data, plan)` of pytrees. Every leaf of `data` and of the result
has a leading batch axis; a leaf of `model` has one too, of size 1 if the batch shares it.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from bshmm_jax.chain.schedule import Plan, full_lanes, vary_like

Kernel = Callable[[PyTree, PyTree, Plan], PyTree]

# Messages of this size stay in a CPU's cache from one pass to the next.
_TILE_BYTES = 2**20
# With more than two states, doing without blocks is worth leaving the cache for, up to a point.
# A step of more than 8 states has enough work in a tenth of the lanes.
_WIDE_TILE_LANES = 240
_WIDE_TILE_NUMBERS = 2**24


def _batch_size(data: PyTree) -> int:
    return len(jax.tree.leaves(data)[0])


def each(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Maps a function of one sequence over a batch, without copying what the batch shares."""
    if all(len(x) == 1 for x in jax.tree.leaves(arguments)):
        result = function(*jax.tree.map(lambda x: x[0], arguments))
        return jax.tree.map(lambda x: x[None], result)
    axes = jax.tree.map(lambda x: None if len(x) == 1 else 0, arguments)
    return jax.vmap(function, axes)(*jax.tree.map(lambda x: x[0] if len(x) == 1 else x, arguments))


def over_batch(kernel: Kernel, model: PyTree, data: PyTree, plan: Plan) -> PyTree:
    """Calls a kernel so that it can be transformed.

    A caller's `vmap` lengthens the batch instead of adding an axis. The kernel thus picks its
    layout for the true amount of work, and its `cond`s stay branches. Derivatives come from a
    second trace of the kernel, with `plan.differentiating` set.
    """

    @jax.custom_batching.custom_vmap
    def folded(model: PyTree, data: PyTree) -> PyTree:
        return kernel(model, data, plan)

    @folded.def_vmap
    def fold_axis(size: int, mapped: list[PyTree], model: PyTree, data: PyTree) -> PyTree:
        batch = jax.tree.leaves(data)[0].shape[int(jax.tree.leaves(mapped[1])[0])]

        def merge(x: Array, is_mapped: bool, shareable: bool) -> Array:
            if not is_mapped and shareable and len(x) == 1:
                return x
            x = x if is_mapped else x[None]
            return jnp.broadcast_to(x, (size, batch, *x.shape[2:])).reshape(-1, *x.shape[2:])

        result = folded(
            jax.tree.map(partial(merge, shareable=True), model, mapped[0]),
            jax.tree.map(partial(merge, shareable=False), data, mapped[1]),
        )
        result = jax.tree.map(lambda x: x.reshape(size, batch, *x.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    @jax.custom_jvp
    def call(model: PyTree, data: PyTree) -> PyTree:
        return folded(model, data)

    @call.defjvp
    def differentiate(primals: PyTree, tangents: PyTree) -> PyTree:
        careful = plan._replace(differentiating=True)
        return jax.jvp(lambda model, data: kernel(model, data, careful), primals, tangents)

    return call(*vary_like((model, data), (model, data)))


def in_tiles(
    kernel: Kernel, model: PyTree, data: PyTree, plan: Plan, length: int, states: int
) -> PyTree:
    """Calls a kernel on a few sequences at a time, where that is faster.

    On a CPU, fresh memory costs more than the arithmetic done in it. Tiles reuse theirs.
    """
    batch = _batch_size(data)
    site_bytes = 1 if states == 1 else 4 * states
    tile = max(1, _TILE_BYTES // (length * site_bytes))
    lanes = _WIDE_TILE_LANES // (10 if states > 8 else 1)
    wide = min(batch, lanes, _WIDE_TILE_NUMBERS // (length * states))
    if states > 2 and wide >= full_lanes(states):
        tile = max(tile, wide)
    if not plan.tuned_for_cpu or plan.differentiating or batch < 2 * tile:
        return kernel(model, data, plan)
    tiles = batch // tile
    tile = -(-batch // tiles)

    @jax.jit  # traced once, for its shapes and for the loop
    def run(start: Array) -> PyTree:
        def cut(x: Array) -> Array:
            return x if len(x) == 1 else lax.dynamic_slice_in_dim(x, start, tile)

        return kernel(jax.tree.map(cut, model), jax.tree.map(cut, data), plan)

    def fill(results: PyTree, start: Array) -> tuple[PyTree, None]:
        write = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, run(start)), None

    # The last tile overlaps the one before it, so that all have one shape.
    starts = jnp.minimum(jnp.arange(-(-batch // tile), dtype=jnp.int32) * tile, batch - tile)
    shapes = jax.eval_shape(run, starts[0])
    empty = jax.tree.map(lambda x: jnp.zeros((batch, *x.shape[1:]), x.dtype), shapes)
    return lax.scan(fill, vary_like(empty, data), starts)[0]
