"""The level, spread and resolution of readings, which make a fit independent of their units."""

import math
from typing import Any, NamedTuple

from jaxtyping import Float

from bshmm_jax._arrays import AnyArray, namespace
from bshmm_jax._staging import on_host_if_small

_SAMPLE = 4096
_CLUSTER_STEPS = 4
# The median of |x - y| for independent standard normal x and y.
_MEDIAN_DIFFERENCE = 0.9539


class Scales(NamedTuple):
    """What the data alone say of each channel. Each attribute broadcasts to the shape of a site.

    Attributes:
        extent: the distance between the extremes.
        noise: the spread within a state, if states last.
        floor: the least std. It is that of rounding to the data's resolution, below which a
            density describes the rounding and grows without bound. A constant channel has a wide
            one, so that it cannot outweigh the others if it moves later.
        grain: the least std of what other readings leave unexplained, which may be far below the
            typical step between readings. It is that of rounding to the smallest step.
    """

    centre: Any
    extent: Any
    noise: Any
    floor: Any
    grain: Any


# What a family assumes when it is told nothing of the data.
UNSCALED = Scales(centre=0.0, extent=1.0, noise=0.0, floor=0.0, grain=0.0)


def sample_of(values: Float[AnyArray, "sites *D"]) -> Float[AnyArray, "few *D"]:
    """Evenly spread values of each channel, few enough to sort; gaps only if all are gaps."""
    if len(values) <= _SAMPLE:
        return values
    # One value from each stretch: the first that is no gap. An odd stretch meets both phases.
    stretch = -(-len(values) // _SAMPLE) | 1
    padding = [(0, -len(values) % stretch)] + [(0, 0)] * (values.ndim - 1)
    xp = namespace(values)
    rows = xp.pad(values, padding, constant_values=xp.nan).reshape(-1, stretch, *values.shape[1:])
    return xp.take_along_axis(rows, xp.isnan(rows).argmin(1, keepdims=True), 1)[:, 0]


def mean_of(values: Float[AnyArray, "sites *D"]) -> Any:
    """The mean of each channel, or 0 if it is all gaps. NumPy's `nanmean` would warn."""
    seen = values == values
    return namespace(values).where(seen, values, 0).sum(0) / seen.sum(0).clip(1).astype(
        values.dtype
    )


def _median(x: Float[AnyArray, "few *D"]) -> Any:
    xp = namespace(x)
    return xp.take_along_axis(xp.sort(x, 0), ((x == x).sum(0, keepdims=True) - 1) // 2, 0)[0]


@on_host_if_small
def scales_of(obs: Float[AnyArray, "sites *D"]) -> Scales:
    xp = namespace(obs)

    def least(x: Any) -> Any:
        return x.min(0, where=x == x, initial=xp.inf)

    def steps_of(x: Any) -> Any:
        return xp.diff(x, axis=0, append=xp.full_like(x[:1], xp.nan))

    centre, extent = mean_of(obs), -least(-obs) - least(obs)
    ordered = xp.sort(sample_of(obs), 0)
    steps = steps_of(ordered)
    distinct = xp.sort(xp.where(steps == 0, xp.nan, ordered), 0)
    # The steps within a wide state may be far larger than the whole of a narrow one.
    tightest = least(distinct[_CLUSTER_STEPS:] - distinct[:-_CLUSTER_STEPS])
    typical = _median(xp.where(steps > 0, steps, xp.nan))
    resolution = xp.where(typical > 0, xp.minimum(tightest, typical), extent / 100)
    floor = xp.where(resolution > 0, resolution / math.sqrt(12), xp.maximum(xp.abs(centre), 1))
    noise = _median(xp.abs(sample_of(steps_of(obs)))) / _MEDIAN_DIFFERENCE
    noise = xp.where(xp.isnan(noise), mean_of((obs - centre[None]) ** 2) ** 0.5, noise)
    grain = xp.fmin(least(xp.where(steps > 0, steps, xp.nan)) / math.sqrt(12), floor)
    return Scales(centre, xp.fmax(extent, floor), xp.fmax(noise, floor), floor, grain)
