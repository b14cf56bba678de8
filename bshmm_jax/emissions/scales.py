"""The level, spread and resolution of readings, which make a fit independent of their units."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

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
    """

    centre: Any
    extent: Any
    noise: Any
    floor: Any


# What a family assumes when it is told nothing of the data.
UNSCALED = Scales(centre=0.0, extent=1.0, noise=0.0, floor=0.0)


def sample_of(values: Float[Array, "sites *D"]) -> Float[Array, "few *D"]:
    """Evenly spread values of each channel, few enough to sort; gaps only if all are gaps."""
    if len(values) <= _SAMPLE:
        return values
    # One value from each stretch: the first that is no gap. An odd stretch meets both phases.
    stretch = -(-len(values) // _SAMPLE) | 1
    padding = [(0, -len(values) % stretch)] + [(0, 0)] * (values.ndim - 1)
    rows = jnp.pad(values, padding, constant_values=jnp.nan).reshape(-1, stretch, *values.shape[1:])
    return jnp.take_along_axis(rows, jnp.isnan(rows).argmin(1, keepdims=True), 1)[:, 0]


def _median(x: Float[Array, " few"]) -> Float[Array, ""]:
    return jnp.sort(x)[((~jnp.isnan(x)).sum() - 1) // 2]


def _of_channel(values: Float[Array, " sites"]) -> Scales:
    centre = jnp.nan_to_num(jnp.nanmean(values))
    ordered = jnp.sort(sample_of(values))
    steps = jnp.diff(ordered, append=jnp.nan)
    distinct = jnp.sort(jnp.where(steps == 0, jnp.nan, ordered))
    # The steps within a wide state may be far larger than the whole of a narrow one.
    tightest = jnp.nanmin(distinct[_CLUSTER_STEPS:] - distinct[:-_CLUSTER_STEPS], initial=jnp.inf)
    typical, extent = (
        _median(jnp.where(steps > 0, steps, jnp.nan)),
        jnp.nanmax(values) - jnp.nanmin(values),
    )
    resolution = jnp.where(
        tightest < typical, tightest, jnp.where(typical > 0, typical, extent / 100)
    )
    floor = jnp.where(resolution > 0, resolution / math.sqrt(12), jnp.maximum(jnp.abs(centre), 1))
    noise = _median(jnp.abs(sample_of(jnp.diff(values, append=jnp.nan)))) / _MEDIAN_DIFFERENCE
    noise = jnp.where(jnp.isnan(noise), jnp.nanstd(values), noise)
    return Scales(centre, jnp.fmax(extent, floor), jnp.fmax(noise, floor), floor)


@jax.jit
def scales_of(obs: Float[Array, "sites *D"]) -> Scales:
    by_channel = jax.vmap(_of_channel, 1)(obs.reshape(len(obs), -1))
    return jax.tree.map(lambda x: x.reshape(obs.shape[1:]), by_channel)
