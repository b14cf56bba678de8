"""What a signal does around each site: its level, spread, rhythm and drift at several scales.

The same code runs in NumPy while trees are grown, which compiles nothing, and in JAX to decode.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Float

from bshmm_jax._arrays import AnyArray, namespace

Signal = Float[AnyArray, "*batch N"]

# The sites on each side of windows of 3, 9, 27, 81, 243 and 729.
_REACHES = (1, 4, 13, 40, 121, 364)
# Of the widest window, only the first feature is used.
FEATURES_A_SIGNAL = 8 * (len(_REACHES) - 1) + 3


def _delayed(x: Signal, sites: Any, fill: float = 0.0) -> Signal:
    xp = namespace(x)
    is_inside = xp.broadcast_to(xp.arange(x.shape[-1]) >= sites, x.shape)
    return xp.where(is_inside, xp.roll(x, sites, -1), fill)


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, traced: bool) -> Iterator[Any]:
    """Each step's output, for each reach. Rolled up, it compiles many times as fast."""
    if traced:
        outputs = lax.scan(step, state, np.array(_REACHES))[1]
        yield from (jax.tree.map(itemgetter(level), outputs) for level in range(len(_REACHES)))
        return
    for reach in _REACHES:
        state, output = step(state, reach)
        yield output


class _Moments(NamedTuple):
    """Of the readings in a window. Unlike running sums, they keep their digits under drift."""

    size: Signal
    mean: Signal
    squares: Signal

    @classmethod
    def of_each(cls, x: Signal) -> "_Moments":
        xp = namespace(x)
        return cls((x == x).astype(x.dtype), xp.where(x == x, x, 0), xp.zeros_like(x))

    def joined(self, other: "_Moments") -> "_Moments":
        size, step = self.size + other.size, other.mean - self.mean
        share = other.size / size.clip(1)
        squares = self.squares + other.squares + step * step * self.size * share
        return _Moments(size, self.mean + step * share, squares)

    def delayed(self, sites: Any) -> "_Moments":
        return _Moments(*(_delayed(x, sites) for x in self))

    def mean_or(self, other: Signal) -> Signal:
        return namespace(self.mean).where(self.size > 0, self.mean, other)


def window_features(x: Signal, median: Float[AnyArray, "*batch 1"]) -> Iterator[Signal]:
    """The features of one signal, one at a time. Windows pass over gaps, which are NaN.

    Saved trees name features by their position here, so this order is part of the model file.
    """
    xp, alone = namespace(x), _Moments.of_each(x)
    both_ways = xp.stack([x, x[..., ::-1]])
    previous = _delayed(both_ways, 1, np.nan)
    # The reading before each site and the size of the step from it, looking either way.
    nearest = _Moments.of_each(xp.stack([previous, abs(both_ways - previous)]))

    def widen(window: _Moments, reach: Any) -> tuple[_Moments, tuple[Signal, ...]]:
        left, left_steps = (_Moments(*(m[kind, 0] for m in window)) for kind in (0, 1))
        right, right_steps = (_Moments(*(m[kind, 1, ..., ::-1] for m in window)) for kind in (0, 1))
        around, steps = left.joined(alone).joined(right), left_steps.joined(right_steps).mean
        before, after = left.mean_or(x), right.mean_or(x)
        spread = (around.squares / around.size.clip(1)) ** 0.5
        quickening = right_steps.mean_or(steps) - left_steps.mean_or(steps)
        levels = x - around.mean, around.mean, before, after, after - before
        thirds = (window.delayed(1 + third * reach) for third in range(3))
        return reduce(_Moments.joined, thirds, nearest), (*levels, spread, steps, quickening)

    by_window = itertools.chain.from_iterable(_scan(widen, nearest, xp is not np))
    return itertools.islice(itertools.chain([x, x - median], by_window), FEATURES_A_SIGNAL)
