"""The best batch of labels within a budget, from what each pair of consecutive labels removes.

A price on each label makes the best batch a longest path, and the price is bisected until the
budget is met. The Lagrangian then bounds every other batch. A small problem carries the budget in
the recursion, and is exact.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import AnyArray, is_traced, vary_like
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import FORGOTTEN, Chain, Rows

Sites = Float[Array, "*batch N"]
Mask = Bool[AnyArray, "*batch N"]

_WINDOWS = (64, 256, 1024, 4096)
# A window is widened only while the table, and the work for the sitewise decoder, stay below this.
_ENTRIES, _ENTRIES_A_SITE, _STEPS_AN_ENTRY = 2**24, 48, 512
_EXACT_WORK, _EXACT_VALUES, _EXACT_SITES = 2**27, 2**23, 64
_HALVINGS = 26


class Decoder(NamedTuple):
    """`path` is the MAP path of `scores`, or None for the sitewise decoder; `chain` is true."""

    scores: Chain
    chain: Chain
    path: Any


class Prospects(NamedTuple):
    """What labels could remove, whatever the budget.

    Attributes:
        wrong: the chance that each site is decoded wrongly.
        slack: the most by which an onward gain past its row exceeds the row's last.
    """

    wrong: Sites
    leftward: Sites
    rows: Rows
    slack: Sites


def _spans(horizon: Any, window: int) -> Any:
    xp = jnp if isinstance(horizon, jax.Array) else np
    sites = xp.broadcast_to(xp.arange(horizon.shape[-1], dtype=np.int32), horizon.shape)
    return xp.clip(horizon - sites, 0, window)


def prospects(
    decoder: Decoder, wrong: Sites, window: int | None, schedule: Schedule
) -> tuple[Prospects, int]:
    """And the window. By default it is as wide as the posterior needs and memory allows."""
    length, states = wrong.shape[-1], decoder.chain.num_states
    for width in _WINDOWS if window is None else (window,):
        width = min(width, length)
        horizon, leftward = kernels.horizons(*decoder, width, schedule)
        if is_traced(horizon):
            return _tabled(
                decoder, wrong, horizon, leftward, width, length * width, schedule
            ), width
        wider = _spans(np.asarray(horizon), 4 * width)
        room = max(_ENTRIES, _ENTRIES_A_SITE * wider.size)
        work = (
            wider.sum(dtype=float) * states**4
            if decoder.path is not None
            else np.square(wider, dtype=np.float32).sum() * states**3
        )
        if wider.max() <= width or wider.sum(dtype=float) > room or work > _STEPS_AN_ENTRY * room:
            break
    spans = np.minimum(wider, width)
    # Sizes are rounded up, so that a loop's next round seldom compiles.
    entries = max(int(spans.sum(-1, dtype=np.int64).max()), 1)
    if entries >= 2**31 - 2**28:
        raise ValueError(
            f"window is {window}, which needs a table of {entries:,} numbers; narrow it"
        )
    unit = 2 ** max(10, entries.bit_length() - (1 if entries < _ENTRIES else 4))
    width = min(width, 2 ** (max(int(spans.max()), 1) - 1).bit_length())
    return _tabled(
        decoder, wrong, horizon, leftward, width, -(-entries // unit) * unit, schedule
    ), width


@partial(jax.jit, static_argnums=(4, 5, 6))
def _tabled(
    decoder: Decoder,
    wrong: Sites,
    horizon: Array,
    leftward: Sites,
    window: int,
    size: int,
    schedule: Schedule,
) -> Prospects:
    spans, whole = _spans(horizon, window), _spans(horizon, horizon.shape[-1])
    offsets = jnp.cumsum(spans, -1, jnp.int32) - spans
    table = kernels.onward_gains(*decoder, leftward, spans, offsets, window, size, schedule)
    # Where a row is cut short, all that is sure is that no more errors are removed than there are.
    total = jnp.cumsum(wrong, -1)
    errors = jnp.take_along_axis(total, jnp.maximum(horizon - 1, 0), -1) * (1 + 1e-6) - total
    last = jnp.take_along_axis(table, jnp.maximum(offsets + spans - 1, 0), -1)
    slack = jnp.where(
        spans < whole, jnp.maximum(errors - leftward.min(-1, keepdims=True, initial=0) - last, 0), 0
    )
    if decoder.path is None:  # whose posterior forgets only up to a tolerance
        slack += jnp.where(horizon < horizon.max(-1, keepdims=True), 4 * FORGOTTEN * whole, 0)
    return Prospects(wrong, leftward, Rows(table, spans, offsets), slack)


@partial(jax.jit, static_argnums=3)
def removed_by(decoder: Decoder, found: Prospects, mask: Mask, schedule: Schedule) -> Sites:
    """The errors that each label of a batch removes, exactly: its own, and those after it."""
    length = mask.shape[-1]
    sites = jnp.broadcast_to(jnp.arange(length, dtype=jnp.int32), mask.shape)
    after = jnp.roll(jnp.where(mask, sites, length), -1, -1).at[..., -1].set(length)
    spans = jnp.where(mask, lax.cummin(after, mask.ndim - 1, reverse=True) - sites, 0)
    onward = kernels.onward_gains(*decoder, found.leftward, spans, None, 0, length, schedule)
    return jnp.where(mask, found.wrong + found.leftward + onward, 0)


def best_batch(
    found: Prospects,
    window: int,
    eligible: Mask,
    cost: Any,
    budget: Any,
    pooled: bool,
    schedule: Schedule,
) -> tuple[Mask, Float[Array, "..."]]:
    """A batch of exactly `budget` sites, or with a `cost` one within it; and the bound."""
    sites, most = eligible.size if pooled else eligible.shape[-1], None
    if not is_traced((cost, budget)):
        scales = (
            s
            for s in (1, 2, 4, 10, 100)
            if cost is None or np.allclose(np.rint(cost * s), cost * s, 1e-6, 0)
        )
        if (scale := next(scales, None)) is not None:
            units = np.floor(budget * scale + 1e-6).clip(0, 2**30).astype(np.int32)
            whole, most = (
                (
                    None if cost is None else np.rint(cost * scale).clip(1, 2**30).astype(np.int32),
                    units,
                ),
                int(units.max()),
            )
    elif cost is None and sites <= _EXACT_SITES:
        whole, most = (None, budget), sites
    if (
        most is not None
        and (values := eligible.size * 2 ** most.bit_length()) <= _EXACT_VALUES
        and values * window <= _EXACT_WORK
    ):
        return _exactly(found, eligible, *whole, window, 2 ** most.bit_length(), pooled)
    return _by_price(found, eligible, cost, budget, window, pooled, schedule)


@partial(jax.jit, static_argnums=(4, 5, 6))
def _by_price(
    found: Prospects,
    eligible: Mask,
    cost: Any,
    budget: Any,
    window: int,
    pooled: bool,
    schedule: Schedule,
) -> tuple[Mask, Array]:
    shape, dtype = (-1,) if pooled else eligible.shape, found.wrong.dtype
    alone = jnp.where(eligible, found.wrong + found.leftward, -jnp.inf)
    each = jnp.broadcast_to(1 if cost is None else cost.astype(dtype), eligible.shape)
    budget = jnp.broadcast_to(budget, () if pooled else eligible.shape[:-1])

    def at(price: Array, slack: Any = None) -> tuple[Mask, Array]:
        worth = alone - jnp.broadcast_to(price[..., None], alone.shape) * each
        return kernels.priced_batch(worth, found.rows, slack, window, schedule)

    def spent(mask: Mask) -> Array:
        return jnp.where(mask, each, 0).reshape(shape)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        over = spent(at(jnp.sinh(middle) * unit)[0]).sum(-1) > budget
        return jnp.where(over, middle, ends[0]), jnp.where(over, ends[1], middle)

    # The price is a sinh, so that both tiny and huge ones are found to a few digits.
    unit = 1e-6 / each.max().astype(dtype)
    dearest = 2 + jnp.abs(found.wrong + found.leftward).max() + 3 * jnp.abs(found.rows.table).max()
    top = jnp.full(budget.shape, jnp.arcsinh(dearest / each.min() / unit), dtype)
    ends = lax.fori_loop(
        0, _HALVINGS, halve, vary_like((-top * (cost is None), top), (alone, budget))
    )
    low, high = (jnp.sinh(end) * unit for end in ends)
    price = jnp.maximum(high, 0)
    bound = at(price, found.slack)[1]
    bound = (bound.sum() if pooled else bound) + price * budget

    # Both are best at about one price, so the start of one may join the rest of the other.
    more, fewer = at(low)[0], at(high)[0]
    change = spent(more) - spent(fewer)
    total = spent(fewer).sum(-1, keepdims=True) + jnp.cumsum(change, -1)
    fits = total <= budget[..., None]
    fits &= total == jnp.max(total, -1, where=fits, initial=0, keepdims=True)
    joint = jnp.where(fits, 1 + (more & fewer).reshape(shape), 0)
    # A joint at a label that both have loses nothing.
    place = jnp.where(fits.any(-1), joint.argmax(-1), -1)[..., None]
    early = jnp.broadcast_to(jnp.arange(total.shape[-1]), total.shape) <= place
    return jnp.where(early.reshape(more.shape), more, fewer), bound


@partial(jax.jit, static_argnums=(4, 5, 6))
def _exactly(
    found: Prospects,
    eligible: Mask,
    cost: Any,
    budget: Array,
    window: int,
    levels: int,
    pooled: bool,
) -> tuple[Mask, Array]:
    (table, spans, offsets), steps = found.rows, jnp.arange(window)
    places = offsets[..., None] + jnp.broadcast_to(steps, (*spans.shape, window))
    gains = jnp.take_along_axis(
        table, places.reshape(*spans.shape[:-1], -1), -1, mode="clip"
    ).reshape(places.shape)
    # The last entry of a row may stand for the end of its sequence, where no label can be.
    position = jnp.broadcast_to(jnp.arange(spans.shape[-1]), spans.shape)
    near = spans - (position + spans == spans.shape[-1])
    each = jnp.broadcast_to(1 if cost is None else cost, spans.shape)
    sites = jnp.where(eligible, found.wrong + found.leftward, -jnp.inf), each, spans, near, gains

    def solve(sites: tuple, slack: Array, budget: Int[Array, ""]) -> tuple[Array, Array]:
        """Column b is for a cost of exactly b, or with costs at most b."""
        spend = jnp.arange(levels)
        nothing = jnp.where((spend == 0) | (cost is not None), 0, -jnp.inf).astype(table.dtype)

        def back(later: tuple, site: tuple) -> tuple[tuple, tuple]:
            (values, onward), (worth, price, span, near, gains, slack) = later, site
            options = jnp.where((steps < near)[:, None], values + gains[:, None], -jnp.inf)
            options = jnp.concatenate([options, (gains[span - 1] + slack + onward[near])[None]])
            value = jnp.where(spend >= price, worth + jnp.roll(options.max(0), price), -jnp.inf)
            best = jnp.maximum(value, onward[0])
            later = (
                jnp.concatenate([value[None], values[:-1]]),
                jnp.concatenate([best[None], onward[:-1]]),
            )
            return later, (value > onward[0], options.argmax(0).astype(jnp.int16))

        def forth(state: tuple, site: tuple) -> tuple[tuple, Array]:
            (wait, forced, left), (starts, choice, price, near) = state, site
            taken = (wait == 0) & (forced | starts[left])
            skip = choice[left - price].astype(jnp.int32)
            after = jnp.where(skip < window, skip, near), skip < window, left - price
            return jax.tree.map(
                partial(jnp.where, taken), after, (jnp.maximum(wait - 1, 0), forced, left)
            ), taken

        def run(slack: Array) -> tuple:
            start = (
                jnp.full((window, levels), -jnp.inf, table.dtype),
                jnp.tile(nothing, (window + 1, 1)),
            )
            return lax.scan(back, vary_like(start, sites), (*sites, slack), reverse=True)

        (_, onward), choices = jax.vmap(run)(jnp.stack([jnp.zeros_like(slack), slack]))
        left = jnp.max(
            spend, where=(spend <= budget) & (onward[0, 0] > -jnp.inf), initial=0
        ).astype(jnp.int32)
        start = vary_like((jnp.int32(0), jnp.bool_(False), left), sites)
        mask = lax.scan(
            forth,
            start,
            (choices[0][0], choices[1][0], sites[1].astype(jnp.int32), sites[3].astype(jnp.int32)),
        )[1]
        return mask, jnp.max(onward[1, 0], where=spend <= budget, initial=0)

    rows = 1 if pooled else math.prod(spans.shape[:-1])
    flat = jax.tree.map(lambda x: x.reshape(rows, -1, *x.shape[spans.ndim :]), (sites, found.slack))
    batch = () if pooled else spans.shape[:-1]
    mask, bound = jax.vmap(solve)(flat[0], flat[1], jnp.broadcast_to(budget, batch).ravel())
    return mask.reshape(spans.shape), bound.reshape(batch)
