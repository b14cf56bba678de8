"""Ranking sites, and what a label leaves of its neighbours' worth."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import anywhere, vary_like
from bshmm_jax.kernels.scan.blocks import Recursion, Scans, after, per_sequence

# A site keeps (1 - link) ** 4 of its score. A gain falls faster than the variance does, because
# only a label that moves the path pays. With powers from 3 to 6 the errors removed are alike, and
# with 4 they also come closest to the sum of the scores.
_POWER = 4
_FAINTEST_LINK = 0.002


@per_sequence
def discounted(
    score: Float[Array, " N"], link: Float[Array, " N"], *, scans: Scans
) -> Float[Array, " N"]:
    """All sites look one step further at a time, until no link can beat what each has found."""
    link = link.at[0].set(0)  # so a walk dies at either end

    def widen(walk: tuple[Array, ...]) -> tuple[Array, ...]:
        distance, closest, left, right, _ = walk
        left, right = left * jnp.roll(link, distance - 1), right * jnp.roll(link, -distance)
        left, right = (jnp.where(x < _FAINTEST_LINK, 0, x) for x in (left, right))
        closest = jnp.maximum(closest, jnp.where(jnp.roll(score, distance) >= score, left, 0))
        closest = jnp.maximum(closest, jnp.where(jnp.roll(score, -distance) > score, right, 0))
        # Asked here, it fuses with the step. A sequence that is done stays as it is.
        return distance + 1, closest, left, right, anywhere(jnp.maximum(left, right) > closest)

    worth = (score > 0).astype(link.dtype)
    start = vary_like(
        (jnp.int32(1), jnp.zeros_like(worth), worth, worth, jnp.bool_(True)), (score, link)
    )
    closest = lax.while_loop(lambda walk: walk[-1], widen, start)[1]
    kept = (1 - closest) ** _POWER
    return jnp.where(kept > 0, score * kept, 0)


def _in_order(score: Float[Array, " N"]) -> Int[Array, " N"]:
    """Integers in the order of the scores, with NaN as the least integer."""
    whole = jnp.iinfo(f"int{8 * score.dtype.itemsize}")
    bits = lax.bitcast_convert_type(score, whole.dtype)
    return jnp.where(jnp.isnan(score), whole.min, jnp.where(bits < 0, -(bits & whole.max), bits))


@per_sequence
def best_sites(
    score: Float[Array, " N"], budget: Int[Array, ""], *, scans: Scans
) -> Bool[Array, " N"]:
    """Bisects for the least score that is taken, since a budget may be unknown until run time."""
    keys, wanted = _in_order(score), jnp.minimum(budget, (~jnp.isnan(score)).sum())

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low | high) - ((low ^ high) >> 1)  # the mean, rounded up, without overflow
        enough = (keys >= middle).sum() >= wanted
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle - 1)

    bounds = vary_like((keys.min(), keys.max()), budget)
    cutoff = lax.fori_loop(0, 8 * keys.dtype.itemsize, halve, bounds)[0]
    above, level = keys > cutoff, keys == cutoff
    return above | (level & (jnp.cumsum(level, dtype=jnp.int32) <= wanted - above.sum()))


class _Stretch(NamedTuple):
    """What some sites add to an excerpt that crosses them, and the best that starts among them."""

    added: Any
    fresh: tuple[Any, Any]


def _extend(stretch: _Stretch, best: tuple[Any, Any]) -> tuple[Array, Array]:
    longer = best[0] + stretch.added, best[1]
    return jax.tree.map(partial(jnp.where, longer[0] > stretch.fresh[0]), longer, stretch.fresh)


def best_stretch(
    first: Float[Array, "*batch N"], onward: Float[Array, "*batch N"], *, scans: Scans
) -> tuple[Int[Array, "*batch"], Int[Array, "*batch"], Float[Array, "*batch"]]:
    """The best excerpt that ends at each site is worth F' = max(first, F + onward)."""

    def compose(a: _Stretch, b: _Stretch) -> _Stretch:
        return _Stretch(a.added + b.added, _extend(b, a.fresh))

    blocks = scans.blocks(first.shape, 1)
    none = np.full(1, -np.inf, first.dtype), np.zeros(1, np.int32)
    rule = Recursion(lambda x: x, _extend, compose, _Stretch(np.zeros(1, first.dtype), none))
    sites = _Stretch(blocks.split(onward), (blocks.split(first), blocks.positions))
    scores, starts = map(blocks.join, blocks.sweep(rule, none, sites, emit=after)[1])
    last = scores.argmax(-1).astype(jnp.int32)
    return jnp.take_along_axis(starts, last[..., None], -1)[..., 0], last + 1, scores.max(-1)
