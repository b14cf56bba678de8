"""The best batch of labels within a budget, from what each pair of consecutive labels removes.

A price on each label makes the best batch a longest path, and the price is bisected until the
budget is met. The Lagrangian then bounds every other batch. Where that leaves a gap, a small
problem is solved again with the budget carried in the recursion, which is exact.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import anywhere, is_traced, vary_like
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.gain_table import Candidate, shifted
from bshmm_jax.selection.batch_gains import BatchGains, Mask, distances_to_next

Batch = tuple[Mask, Float[Array, "..."]]

_EXACT_WORK, _EXACT_VALUES, _EXACT_SITES = 2**27, 2**23, 64
_HALVINGS = 26
# A batch this close to the Lagrangian, relatively, differs from the best by rounding alone.
_PROVEN = 1e-5


def best_batch(
    gains: BatchGains,
    window: int,
    eligible: Mask,
    cost: Any,
    budget: Any,
    pooled: bool,
    schedule: Schedule,
) -> Batch:
    """A batch of exactly `budget` sites, or with a `cost` one within it; and the bound."""
    batch, unproven = _by_price(gains, eligible, cost, budget, window, pooled, schedule)
    whole = _in_whole_units(cost, budget, eligible.size if pooled else eligible.shape[-1])
    if whole is None:
        return batch
    levels = 2 ** whole[2].bit_length()
    if eligible.size * levels > min(_EXACT_VALUES, _EXACT_WORK // window):
        return batch
    exactly = partial(_exactly, gains, eligible, *whole[:2], window, levels, pooled)
    if is_traced(unproven):
        return lax.cond(anywhere(unproven), exactly, lambda: batch)
    return exactly() if unproven else batch


def _in_whole_units(cost: Any, budget: Any, sites: int) -> tuple[Any, Any, int] | None:
    """The costs, the budgets and the largest budget, if some unit makes them whole numbers."""
    if is_traced((cost, budget)):
        return (None, budget, sites) if cost is None and sites <= _EXACT_SITES else None
    if cost is None:
        return None, budget, int(budget.max())
    for scale in 1, 2, 4, 10, 100:
        if np.allclose(units := np.rint(cost * scale), cost * scale, 1e-6, 0):
            total = np.floor(budget * scale + 1e-6).clip(0, 2**30).astype(np.int32)
            return units.clip(1, 2**30).astype(np.int32), total, int(total.max())
    return None


def _worth_of(mask: Mask, gains: BatchGains) -> Float[Array, "*batch"]:
    """The errors that a batch removes, according to the table."""
    entries, spans, offsets = gains.onward
    places = offsets + jnp.minimum(distances_to_next(mask), spans) - 1
    onward = jnp.take_along_axis(entries, places, -1, mode="clip")
    return jnp.where(mask, gains.wrong + gains.leftward + onward, 0).sum(-1)


@partial(jax.jit, static_argnums=(4, 5, 6))
def _by_price(
    gains: BatchGains,
    eligible: Mask,
    cost: Any,
    budget: Any,
    window: int,
    pooled: bool,
    schedule: Schedule,
) -> tuple[Batch, Bool[Array, ""]]:
    """And whether a better batch may exist."""
    shape, dtype = (-1,) if pooled else eligible.shape, gains.wrong.dtype
    alone = jnp.where(eligible, gains.wrong + gains.leftward, -jnp.inf)
    each = jnp.broadcast_to(1 if cost is None else cost.astype(dtype), eligible.shape)
    budget = jnp.broadcast_to(budget, () if pooled else eligible.shape[:-1])

    def for_each_budget(values: Float[Array, "*batch"]) -> Array:
        return values.sum() if pooled else values

    def at(price: Array, slack: Any = None) -> Batch:
        """The best batch at that price, and the Lagrangian."""
        worth = alone - jnp.broadcast_to(price[..., None], alone.shape) * each
        mask, profit = kernels.priced_batch(worth, gains.onward, slack, window, schedule)
        return mask.reshape(shape), for_each_budget(profit) + price * budget

    def spent(mask: Mask) -> Array:
        return jnp.where(mask, each.reshape(shape), 0)

    def halve(_: Array, search: tuple) -> tuple:
        low, high, more, fewer, least = search
        middle = (low + high) / 2
        mask, lagrangian = at(jnp.sinh(middle) * unit)
        over = spent(mask).sum(-1) > budget
        low, high = jnp.where(over, middle, low), jnp.where(over, high, middle)
        more, fewer = (
            jnp.where(over[..., None], mask, more),
            jnp.where(over[..., None], fewer, mask),
        )
        return low, high, more, fewer, jnp.minimum(least, lagrangian)

    # The price is a sinh, so that both tiny and huge ones are found to a few digits.
    unit = 1e-6 / each.max().astype(dtype)
    dearest = 2 + jnp.abs(jnp.nan_to_num(alone, neginf=0)).max()
    dearest += 3 * jnp.abs(gains.onward.entries).max()
    top = jnp.full(budget.shape, jnp.arcsinh(dearest / each.min() / unit), dtype)
    nothing = jnp.zeros_like(eligible).reshape(shape)
    # A count must be spent in full, even at a loss; a total cost need not be.
    low, more = (-top, eligible.reshape(shape)) if cost is None else (0 * top, nothing)
    start = vary_like((low, top, more, nothing, jnp.full_like(top, jnp.inf)), (alone, budget))
    _, high, more, fewer, least = lax.fori_loop(0, _HALVINGS, halve, start)

    mask = _spliced(more, fewer, spent(more), spent(fewer), budget).reshape(eligible.shape)
    worth = for_each_budget(_worth_of(mask, gains))
    bound = at(jnp.maximum(jnp.sinh(high) * unit, 0), gains.slack)[1]
    return (mask, bound), (least - worth > _PROVEN * (0.1 + jnp.abs(worth))).any()


def _spliced(more: Mask, fewer: Mask, dear: Array, cheap: Array, budget: Array) -> Mask:
    """The start of `more` and the rest of `fewer`, which are both best at about one price.

    They are cut where the most of the budget is spent. At a label that both have, it loses nothing.
    """
    widths = [(0, 0)] * budget.ndim + [(1, 0)]
    total = cheap.sum(-1, keepdims=True) + jnp.pad(jnp.cumsum(dear - cheap, -1), widths)
    fits = total <= budget[..., None]
    fits &= total == jnp.max(total, -1, where=fits, initial=0, keepdims=True)
    cut = jnp.where(fits, 1 + jnp.pad(more & fewer, widths), 0).argmax(-1, keepdims=True)
    return jnp.where(jnp.broadcast_to(jnp.arange(more.shape[-1]), more.shape) < cut, more, fewer)


@partial(jax.jit, static_argnums=(4, 5, 6))
def _exactly(
    gains: BatchGains,
    eligible: Mask,
    cost: Any,
    budget: Array,
    window: int,
    levels: int,
    pooled: bool,
) -> Batch:
    """Each value has a column for every spend: exactly that count, or at most that cost."""
    entries, spans, offsets = gains.onward
    if pooled:  # the sequences are put end to end, since no span reaches into the next
        starts = entries.shape[-1] * jnp.arange(math.prod(spans.shape[:-1]), dtype=jnp.int32)
        offsets += starts.reshape(*spans.shape[:-1], 1)
    worth = jnp.where(eligible, gains.wrong + gains.leftward, -jnp.inf)
    each = jnp.broadcast_to(jnp.int32(1) if cost is None else cost, spans.shape)
    spend = jnp.arange(levels, dtype=jnp.int32)
    nothing = jnp.where((spend == 0) | (cost is not None), 0, -jnp.inf).astype(entries.dtype)

    def search(entries: Array, sites: Candidate, each: Array) -> tuple[Array, Array]:
        """The best values, and where the batches start and go on after each site."""

        def back(carry: tuple, site: tuple) -> tuple[tuple, Array]:
            (later, far), (position, candidate, price) = carry, site
            options = later + candidate.gains(entries, window)[:, None]
            value = jnp.where(spend >= price, jnp.roll(options.max(0), price), -jnp.inf)
            following = starts_at(options, far, position + 1)
            far = jnp.where(later[-2] > later[-1], position + window, far)
            return (shifted(value, later), far), following

        def starts_at(options: Array, far: Array, nearest: Any) -> Int[Array, " levels"]:
            skipped = lax.argmax(options, 0, jnp.int32)
            return jnp.where(skipped < window, nearest + skipped, far)

        positions = jnp.arange(len(each), dtype=jnp.int32)
        later = jnp.full((window + 1, levels), -jnp.inf, entries.dtype).at[-1].set(nothing)
        start = vary_like((later, jnp.full_like(spend, len(each))), sites)
        (later, far), following = lax.scan(back, start, (positions, sites, each), reverse=True)
        return later.max(0), jnp.concatenate([starts_at(later, far, 0)[None], following])

    def solve(budget: Int[Array, ""], entries: Array, sites: Candidate, each: Array) -> Batch:
        (best, bound), (following, _) = jax.vmap(
            lambda share: search(entries, sites._replace(slack=share * sites.slack), each)
        )(jnp.arange(2))

        def take(state: tuple) -> tuple:
            site, left, mask = state
            return (
                following[site + 1, left - each[site]],
                left - each[site],
                mask.at[site].set(True),
            )

        left = jnp.max(spend, where=(spend <= budget) & (best > -jnp.inf), initial=0)
        start = vary_like((following[0, left], left, jnp.zeros_like(each, bool)), sites)
        mask = lax.while_loop(lambda state: state[0] < len(each), take, start)[2]
        return mask, jnp.max(bound, where=spend <= budget, initial=0)

    batch = () if pooled else spans.shape[:-1]
    arrays = entries, Candidate(worth, spans, offsets, gains.slack), each
    rows = jax.tree.map(lambda x: x.reshape(math.prod(batch), -1), arrays)
    mask, bound = jax.vmap(solve)(jnp.broadcast_to(budget, batch).ravel(), *rows)
    return mask.reshape(spans.shape), bound.reshape(batch)
