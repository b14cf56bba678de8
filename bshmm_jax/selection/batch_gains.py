"""The errors that labels remove together: those of one batch, and a table for all batches.

Exact labels cut a chain, so a label removes its own site's error, a leftward gain, and an onward
gain that depends on the next label alone. All three are linear in the law of the true states, so
under a committee they are the means of its members'.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import AnyArray, is_traced
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.gain_table import FORGOTTEN, GainTable, TrueStates
from bshmm_jax.models.committee import Committee

Sites = Float[Array, "*batch N"]
Mask = Bool[AnyArray, "*batch N"]

_WINDOWS = (64, 256, 1024, 4096)
# A window is widened only while the table, and the work for the sitewise decoder, stay below this.
_ENTRIES, _ENTRIES_A_SITE, _STEPS_AN_ENTRY = 2**24, 48, 512


class Decoding(NamedTuple):
    """A decoder, and the truth under which its errors are expected.

    Attributes:
        scores: the chain that decodes.
        path: its MAP path, or None if each site gets its likeliest state.
        truth: under a `committee`, each member's, on a leading axis.
        wrong: the chance that each site is decoded wrongly.
    """

    scores: Chain
    path: Int[Array, "*batch N"] | None
    truth: TrueStates
    committee: Committee | None
    wrong: Sites

    def onward_gains(self, *arguments: Any) -> Float[Array, "*batch size"]:
        def under(truth: TrueStates) -> Array:
            return kernels.onward_gains(self.scores, self.path, truth, *arguments)

        if self.committee is None:
            return under(self.truth)
        return self.committee.mean(jax.vmap(under)(self.truth))


class BatchGains(NamedTuple):
    """What labels could remove, whatever the budget.

    Attributes:
        slack: the most by which an onward gain beyond a site's span exceeds its last entry.
    """

    wrong: Sites
    leftward: Sites
    onward: GainTable
    slack: Sites


@partial(jax.jit, static_argnums=(1, 2))
def horizons(
    decoding: Decoding, window: int, schedule: Schedule
) -> tuple[Int[Array, "*batch N"], Sites]:
    """The site from which a later label is independent of each site's; and the leftward gains."""

    def under(truth: TrueStates) -> tuple[Array, Array]:
        return kernels.horizons(decoding.scores, decoding.path, truth, window, schedule)

    if decoding.committee is None:
        return under(decoding.truth)
    horizon, leftward = jax.vmap(under)(decoding.truth)
    return horizon.max(0), decoding.committee.mean(leftward)


def _spans(horizon: Any, window: int) -> Any:
    xp = jnp if isinstance(horizon, jax.Array) else np
    sites = xp.broadcast_to(xp.arange(horizon.shape[-1], dtype=np.int32), horizon.shape)
    return xp.clip(horizon - sites, 0, window)


def batch_gains(
    decoding: Decoding, window: int | None, schedule: Schedule
) -> tuple[BatchGains, int]:
    """And the window. By default it is as wide as the posterior needs and memory allows."""
    length, states = decoding.wrong.shape[-1], decoding.scores.num_states
    for width in _WINDOWS if window is None else (window,):
        width = min(width, length)
        horizon, leftward = horizons(decoding, width, schedule)
        if is_traced(horizon):
            return _tabled(decoding, horizon, leftward, width, length * width, schedule), width
        wider = _spans(np.asarray(horizon), 4 * width)
        room = max(_ENTRIES, _ENTRIES_A_SITE * wider.size)
        work = (
            wider.sum(dtype=float) * states**4
            if decoding.path is not None
            else np.square(wider, dtype=np.float32).sum() * states**3
        )
        if wider.max() <= width or wider.sum(dtype=float) > room or work > _STEPS_AN_ENTRY * room:
            break
    spans = np.minimum(wider, width)
    entries = max(int(spans.sum(-1, dtype=np.int64).max()), 1)
    if entries >= 2**31 - 2**28:
        raise ValueError(
            f"window is {window}, which needs a table of {entries:,} numbers; narrow it"
        )
    # Sizes are rounded up, so that a loop's next round seldom compiles.
    unit = 2 ** max(10, entries.bit_length() - (1 if entries < _ENTRIES else 4))
    size = -(-entries // unit) * unit
    width = min(width, 2 ** (max(int(spans.max()), 1) - 1).bit_length())
    return _tabled(decoding, horizon, leftward, width, size, schedule), width


@partial(jax.jit, static_argnums=(3, 4, 5))
def _tabled(
    decoding: Decoding, horizon: Array, leftward: Sites, window: int, size: int, schedule: Schedule
) -> BatchGains:
    spans, whole = _spans(horizon, window), _spans(horizon, horizon.shape[-1])
    offsets = jnp.cumsum(spans, -1, jnp.int32) - spans
    entries = decoding.onward_gains(leftward, spans, offsets, window, size, schedule)
    # Where a span is cut short, all that is sure is that no more errors are removed than there are.
    total = jnp.cumsum(decoding.wrong, -1)
    errors = jnp.take_along_axis(total, jnp.maximum(horizon - 1, 0), -1) * (1 + 1e-6) - total
    last = jnp.take_along_axis(entries, jnp.maximum(offsets + spans - 1, 0), -1)
    most = errors - leftward.min(-1, keepdims=True, initial=0)
    slack = jnp.where(spans < whole, jnp.maximum(most - last, 0), 0)
    if decoding.path is None:  # whose posterior forgets only up to a tolerance
        slack += jnp.where(horizon < horizon.max(-1, keepdims=True), 4 * FORGOTTEN * whole, 0)
    return BatchGains(decoding.wrong, leftward, GainTable(entries, spans, offsets), slack)


def distances_to_next(mask: Mask) -> Int[Array, "*batch N"]:
    """From each label to the next, or else to the end; 0 at other sites."""
    length = mask.shape[-1]
    sites = jnp.broadcast_to(jnp.arange(length, dtype=jnp.int32), mask.shape)
    after = jnp.roll(jnp.where(mask, sites, length), -1, -1).at[..., -1].set(length)
    return jnp.where(mask, lax.cummin(after, mask.ndim - 1, reverse=True) - sites, 0)


@partial(jax.jit, static_argnums=3)
def removed_by(decoding: Decoding, leftward: Sites, mask: Mask, schedule: Schedule) -> Sites:
    """The errors that each label of a batch removes, exactly, however far apart they are."""
    spans = distances_to_next(mask)
    onward = decoding.onward_gains(leftward, spans, None, 0, mask.shape[-1], schedule)
    return jnp.where(mask, decoding.wrong + leftward + onward, 0)
