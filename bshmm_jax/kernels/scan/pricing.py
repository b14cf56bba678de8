"""The best batch of labels at a price, for one sequence: a longest path, in (max, +).

The recursion runs from the last site back, and is linear in the values of the next `window` + 1
places. So a block of sites is a matrix, and all blocks can be worked on at once.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.gain_table import Candidate, GainTable, shifted
from bshmm_jax.kernels.scan.blocks import Scans, per_sequence

Values = Float[Array, " places"]

# Blocks cost `window` times the arithmetic. Past this, that takes longer than a launch a site.
_WIDEST_WINDOW_IN_BLOCKS = 256


def _entering(blocks: Candidate, entries: Array, empty: Values) -> Float[Array, "blocks places"]:
    """The values that each block starts from."""

    def matrix_of(block: Candidate) -> Float[Array, "places places"]:
        def back(later: Array, site: Candidate) -> tuple[Array, None]:
            options = later + site.gains(entries, len(empty) - 1)[:, None]
            return shifted(options.max(0), later), None

        identity = jnp.log(jnp.eye(len(empty), dtype=empty.dtype))
        return lax.scan(back, vary_like(identity, block), block, reverse=True)[0]

    def cross(later: Values, matrix: Array) -> tuple[Values, Values]:
        earlier = (matrix + later[None]).max(1)
        return earlier - earlier.max(), later

    return lax.scan(cross, vary_like(empty, blocks), jax.vmap(matrix_of)(blocks), reverse=True)[1]


def _visited(following: Int[Array, " N"], first: Int[Array, ""]) -> Bool[Array, " N"]:
    """The sites on the way from `first` to N, where the k-th is found from the bits of k."""
    length = len(following)
    steps = jnp.arange(length, dtype=jnp.int32)

    def double(bit: Array, walk: tuple[Array, Array]) -> tuple[Array, Array]:
        places, jump = walk
        return jnp.where(steps >> bit & 1, jump[places], places), jump[jump]

    start = jnp.full_like(steps, first), jnp.append(following, jnp.int32(length))
    places = lax.fori_loop(0, (length - 1).bit_length(), double, start)[0]
    return jnp.zeros(length, bool).at[places].set(True, mode="drop")


@per_sequence
def priced_batch(
    worth: Float[Array, " N"], table: GainTable, slack: Array | None, *, scans: Scans, window: int
) -> tuple[Bool[Array, " N"], Float[Array, ""]]:
    length, slack = len(worth), jnp.zeros_like(worth) if slack is None else slack
    in_blocks = scans.in_blocks and window <= _WIDEST_WINDOW_IN_BLOCKS
    size = max(math.isqrt(length), window) if in_blocks else length
    blocks = jax.tree.map(
        lambda x: jnp.pad(x, (0, -length % size)).reshape(-1, size),
        Candidate(worth, table.spans, table.offsets, slack),
    )
    empty = jnp.full(window + 1, -jnp.inf, worth.dtype).at[-1].set(0)

    def back(later: Values, site: Candidate) -> tuple[Values, tuple[Array, Array]]:
        """Values are relative to the best from each site on, so they stay small."""
        options = later + site.gains(table.entries, window)
        rise = jnp.maximum(options.max(), 0)
        return shifted(options.max(), later) - rise, (rise, lax.argmax(options, 0, jnp.int32))

    def through(block: Candidate, later: Values) -> tuple[Array, Array]:
        return lax.scan(back, vary_like(later, block), block, reverse=True)[1]

    entering = _entering(blocks, table.entries, empty) if size < length else empty[None]
    rise, skipped = (x.ravel()[:length] for x in jax.vmap(through)(blocks, entering))
    # The best batch from a site on starts where the value next rises.
    sites = jnp.arange(length, dtype=jnp.int32)
    starts = lax.cummin(jnp.where(rise > 0, sites, length), reverse=True)
    beyond = starts.at[sites + window + 1].get(mode="fill", fill_value=length)
    following = jnp.where(skipped < window, jnp.minimum(sites + 1 + skipped, length), beyond)
    return _visited(following, starts[0]), rise.sum()
