"""Rough guesses at each site's state, from which fits start."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import vary_like
from bshmm_jax.emissions.scales import sample_of

Points = Float[Array, "n F"]
Weights = Float[Array, "n K"]

_LLOYD_STEPS = 3
_NEIGHBOURS = 4
_ONE_IN_A_TAIL = 1000


def standardised(features: Points) -> Points:
    spread = jnp.nanstd(features, 0, keepdims=True)
    return (features - jnp.nanmean(features, 0, keepdims=True)) / jnp.where(spread > 0, spread, 1)


def _nearby_mean(points: Points) -> Points:
    def total(x: Array) -> Array:
        return lax.reduce_window(x, 0.0, lax.add, (2 * _NEIGHBOURS + 1, 1), (1, 1), "SAME")

    return total(jnp.nan_to_num(points)) / total(1.0 - jnp.isnan(points).astype(points.dtype))


def _distances(points: Points, centres: Float[Array, "K F"]) -> Weights:
    return jnp.nansum((points[:, None] - centres[None]) ** 2, -1)


def _nearest(points: Points, centres: Float[Array, "K F"]) -> Weights:
    return jax.nn.one_hot(_distances(points, centres).argmin(1), len(centres), dtype=points.dtype)


def _centres(points: Points, weights: Weights) -> Float[Array, "K F"]:
    """NaN for a state that has no weight."""
    seen = (~jnp.isnan(points)).astype(points.dtype)
    return (weights.T @ jnp.nan_to_num(points)) / (weights.T @ seen)


def _far_apart(key: PRNGKeyArray, points: Points, count: int) -> Float[Array, "K F"]:
    """Points drawn one by one, by their squared distance from the nearest so far (k-means++)."""

    def draw(nearest: Array, share: Array) -> tuple[Array, Array]:
        odds = jnp.cumsum(jnp.where(jnp.isnan(points).all(-1), 0, jnp.maximum(nearest, 1e-12)))
        point = jnp.nan_to_num(points[(odds < share * odds[-1]).sum()])
        return jnp.minimum(nearest, _distances(points, point[None])[:, 0]), point

    shares = jax.random.uniform(key, (count,), points.dtype, 1e-6)
    return lax.scan(draw, vary_like(jnp.full_like(points[:, 0], 1e12), shares), shares)[1]


def guess(key: PRNGKeyArray, kind: Int[Array, ""], points: Points, states: int) -> Weights:
    """Clusters of the sites. Their `kind` goes round in fours.

    The first are quantiles of one feature. The others start far apart, among the sites themselves,
    their running means, or how much they jump about, which finds states that differ only in spread.
    """
    jumps = jnp.abs(jnp.diff(points, axis=0, prepend=points[:1]))
    nearby = standardised(_nearby_mean(jnp.where(kind % 4 == 2, points, jumps)))
    one = jnp.where(jnp.arange(points.shape[1])[None] == kind // 4 % points.shape[1], points, 0)
    points = jnp.where(kind % 4 == 0, one, jnp.where(kind % 4 == 1, points, nearby))
    few = sample_of(points)

    def lloyd(_: Array, centres: Array) -> Array:
        moved = _centres(few, _nearest(few, centres))
        return jnp.where(jnp.isnan(moved), centres, moved)

    clusters = lax.fori_loop(0, _LLOYD_STEPS, lloyd, _far_apart(key, few, states))
    ranks = (jnp.arange(states) + 0.5)[:, None] / states * (~jnp.isnan(few)).sum(0, keepdims=True)
    quantiles = jnp.nan_to_num(jnp.take_along_axis(jnp.sort(few, 0), ranks.astype(jnp.int32), 0))
    # Tied quantiles are parted, so that each state gets some sites.
    quantiles += 1e-3 * (jnp.arange(states, dtype=points.dtype)[:, None] - (states - 1) / 2)
    return _nearest(points, jnp.where(kind % 4 == 0, quantiles, clusters))


def split_and_merged(
    key: PRNGKeyArray, turn: Int[Array, ""], points: Points, weights: Weights
) -> Weights:
    """Merges two states that are alike, and splits another in their place.

    By turns, a wide state is halved, or a rare state is sought in the lowest or in the highest
    values. After the first three turns, the states are chosen partly at random.
    """
    states, count = weights.shape[1], weights.sum(0)
    centres = jnp.nan_to_num(_centres(points, weights))
    spreads = jnp.nan_to_num(_centres(points**2, weights) - centres**2)
    luck = (turn >= 3) * jax.random.gumbel(key, (states + 1, states), weights.dtype)
    # What merging adds to the sum of squares (Ward's criterion).
    loss = _distances(centres, centres) / (1 / count[:, None] + 1 / count[None])
    kept, freed = jnp.divmod(
        jnp.where(jnp.eye(states, dtype=bool), jnp.inf, jnp.log(loss + 1e-9) - luck[1:]).argmin(),
        states,
    )
    scatter = jnp.log(jnp.maximum(count * spreads.sum(1), 1e-9)) + luck[0]
    wide = scatter.at[jnp.stack([kept, freed])].set(-jnp.inf).argmax()
    feature = spreads[wide].argmax()
    weights = weights.at[:, kept].add(weights[:, freed]).at[:, freed].set(0)
    values = jnp.where(turn % 3 == 1, -1, 1) * points[:, feature]
    half = (values > centres[wide, feature])[:, None] & (jnp.arange(states) == wide)[None]
    few = -jnp.sort(-sample_of(values))
    tail = (values >= few[len(few) // _ONE_IN_A_TAIL])[:, None]
    taken = jnp.where(jnp.where(turn % 3 == 0, half, tail), weights, 0)
    return (weights - taken).at[:, freed].set(taken.sum(1))
