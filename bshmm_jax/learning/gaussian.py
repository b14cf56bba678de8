"""The means and spreads of Gaussian states: their floor, their prior and their updates."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.problem import Free

_SAMPLE = 4096
_CLUSTER_STEPS = 4
# The median of |x - y| for independent standard normal x and y.
_MEDIAN_DIFFERENCE = 0.9539


class Scales(NamedTuple):
    """What the data alone say of each channel, shaped (1, *D).

    Attributes:
        noise: the spread within a state, if states last.
        floor: the least std. It is that of rounding to the data's resolution, below which a
            density describes the rounding and grows without bound.
    """

    centre: Float[Array, "1 *D"]
    spread: Float[Array, "1 *D"]
    noise: Float[Array, "1 *D"]
    floor: Float[Array, "1 *D"]


def sample_of(values: Float[Array, "sites *D"]) -> Float[Array, "few *D"]:
    """Evenly spread values of each channel, few enough to sort; gaps only if all are gaps."""
    if len(values) <= _SAMPLE:
        return values
    if values.ndim > 1:
        return jax.vmap(sample_of, 1, 1)(values)
    # One value from each stretch: the first that is no gap. An odd stretch meets both phases.
    stretch = -(-len(values) // _SAMPLE) | 1
    rows = jnp.pad(values, (0, -len(values) % stretch), constant_values=jnp.nan)
    rows = rows.reshape(-1, stretch)
    return jnp.take_along_axis(rows, jnp.isnan(rows).argmin(1)[:, None], 1)[:, 0]


def _median(x: Float[Array, "few *D"]) -> Float[Array, "1 *D"]:
    return jnp.nanquantile(x, 0.5, axis=0, keepdims=True, method="lower")


def _resolution(values: Float[Array, "few *D"]) -> Float[Array, "1 *D"]:
    """The typical step between distinct values, or the width of their tightest cluster if less.

    The steps within a wide state may be far larger than the whole of a narrow one.
    """
    ordered = jnp.sort(values, 0)
    steps = jnp.diff(ordered, axis=0, append=jnp.nan)
    distinct = jnp.sort(jnp.where(steps == 0, jnp.nan, ordered), 0)
    widths = distinct[_CLUSTER_STEPS:] - distinct[:-_CLUSTER_STEPS]
    tightest = jnp.nanmin(widths, 0, keepdims=True, initial=jnp.inf)
    typical = _median(jnp.where(steps > 0, steps, jnp.nan))
    return jnp.where(tightest < typical, tightest, typical)


def scales_of(obs: Float[Array, "B N *D"]) -> Scales:
    values = obs.reshape(-1, *obs.shape[2:])
    centre = jnp.nan_to_num(jnp.nanmean(values, 0, keepdims=True))
    floor = _resolution(sample_of(values)) / math.sqrt(12)
    floor = jnp.where(floor > 0, floor, 1e-3 * jnp.where(centre == 0, 1, jnp.abs(centre)))
    noise = _median(jnp.abs(sample_of(jnp.diff(values, axis=0, append=jnp.nan))))
    spread = jnp.fmax(jnp.nanstd(values, 0, keepdims=True), floor)
    noise = jnp.where(jnp.isnan(noise), spread, noise / _MEDIAN_DIFFERENCE)
    return Scales(centre, spread, jnp.maximum(noise, floor), floor)


def completed(prior: Prior, scales: Scales) -> Prior:
    """`prior`, with the data's scales for those that it leaves open."""
    defaults = {"mean": scales.centre, "mean_std": scales.spread, "std": scales.noise}
    return prior._replace(**{k: x for k, x in defaults.items() if getattr(prior, k) is None})


def _shift(model: Any, moments: Array, prior: Any) -> tuple[Array, Array]:
    """The mode and the precision of a change of mean, given the std, in units of the std."""
    count, first, _ = moments
    if prior is not None:
        weight = (model.std / prior.mean_std) ** 2
        count, first = count + weight, first + weight * (prior.mean - model.mean) / model.std
    return first / jnp.where(count > 0, count, 1), count


def _scatter(model: Any, moments: Array, mean: Array, prior: Any) -> tuple[Array, Array]:
    """The sum of squares about `mean`, in units of the variance, and its number of terms."""
    count, first, second = moments
    shift = (mean - model.mean) / model.std
    # A mean that moves far cancels nearly all of `second`; what is left is at least its rounding.
    squares = jnp.maximum(
        second - shift * (2 * first - count * shift), jnp.finfo(shift.dtype).eps * second
    )
    if prior is None:
        return squares, count
    return squares + prior.emission * (prior.std / model.std) ** 2, count + prior.emission


def maximised(
    model: Any, free: Free, moments: Array, prior: Prior | None, floor: Array
) -> tuple[dict[str, Array], Float[Array, ""]]:
    """The best mean, the best std about it, and roughly the nats that the change gains."""
    mean, std = model.mean, model.std
    if "mean" in free:
        mean = mean + std * _shift(model, moments, prior)[0]
    if "std" in free:
        squares, count = _scatter(model, moments, mean, prior)
        count = count if prior is None else count + 2  # the mode of an inverse-gamma variance
        best = std * jnp.sqrt(squares / jnp.where(count > 0, count, 1))
        std = jnp.where(count > 0, jnp.maximum(best, jnp.minimum(floor, std)), std)
    change = ((mean - model.mean) / model.std) ** 2 / 2 + jnp.log(std / model.std) ** 2
    return {"mean": mean, "std": std}, (jnp.maximum(moments[0], 1) * change).sum()


def drawn(
    key: PRNGKeyArray, model: Any, free: Free, moments: Array, prior: Prior, floor: Array
) -> dict[str, Array]:
    """A Gibbs step for the mean and then for the std, which is raised to the floor."""
    mean, std = model.mean, model.std
    for_mean, for_std = jax.random.split(key)
    if "mean" in free:
        shift, precision = _shift(model, moments, prior)
        noise = jax.random.normal(for_mean, mean.shape, mean.dtype)
        mean = mean + std * (shift + noise / jnp.sqrt(precision))
    if "std" in free:
        squares, count = _scatter(model, moments, mean, prior)
        proposal = std * jnp.sqrt(squares / jax.random.chisquare(for_std, count, dtype=std.dtype))
        std = jnp.where(jnp.isfinite(proposal), jnp.maximum(proposal, floor), std)
    return {"mean": mean, "std": std}
