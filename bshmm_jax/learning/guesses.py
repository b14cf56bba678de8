"""Rough guesses at each site's state, from which fits start. `luck` is uniform in (0, 1)."""

from typing import Any

from jaxtyping import Float

from bshmm_jax._arrays import AnyArray, namespace
from bshmm_jax._staging import on_host_if_small, repeat
from bshmm_jax.emissions.scales import mean_of, sample_of

Points = Float[AnyArray, "n F"]
Views = Float[AnyArray, "3 n F"]
Weights = Float[AnyArray, "n K"]
Centres = Float[AnyArray, "K F"]

_LLOYD_STEPS = 3
_NEIGHBOURS = 4
_ONE_IN_A_TAIL = 1000


def _filled(x: Any) -> Any:
    return namespace(x).where(x == x, x, 0)


def _standardised(points: Points) -> Points:
    points = points - mean_of(points)[None]
    spread = mean_of(points**2)[None] ** 0.5
    return points / namespace(points).where(spread > 0, spread, 1)


def _running_mean(points: Points) -> Points:
    def total(x: Any) -> Any:
        padded = namespace(x).pad(x, [(_NEIGHBOURS, _NEIGHBOURS), (0, 0)])
        return sum(padded[i : i + len(x)] for i in range(2 * _NEIGHBOURS + 1))

    return total(_filled(points)) / total((points == points).astype(points.dtype))


@on_host_if_small
def views_of(features: Points) -> Views:
    """The sites themselves, their running means, and how much they jump about; NaN at a gap."""
    xp, points = namespace(features), _standardised(features)
    jumps = xp.abs(xp.diff(points, axis=0, prepend=points[:1]))
    return xp.stack([points, *(_standardised(_running_mean(x)) for x in (points, jumps))])


def _distances(points: Points, centres: Centres) -> Float[AnyArray, "K n"]:
    return _filled((points.T[None] - centres[..., None]) ** 2).sum(1)


def _nearest(points: Points, centres: Centres) -> Weights:
    states = namespace(points).arange(len(centres))
    return (states[:, None] == _distances(points, centres).argmin(0)[None]).T.astype(points.dtype)


def _centres(points: Points, weights: Weights) -> Centres:
    """NaN for a state that has no weight."""
    return (weights.T @ _filled(points)) / (weights.T @ (points == points).astype(points.dtype))


def _far_apart(points: Points, luck: Float[AnyArray, " K"]) -> Centres:
    """Points drawn one by one, by their squared distance from the nearest so far (k-means++)."""
    xp = namespace(points)

    def draw(index: Any, state: tuple[Any, Centres]) -> tuple[Any, Centres]:
        nearest, centres = state
        odds = xp.cumsum(xp.where(xp.isnan(points).all(-1), 0, xp.maximum(nearest, 1e-12)))
        point = _filled(points[(odds < luck[index] * odds[-1]).sum()])[None]
        centres = xp.where(xp.arange(len(luck))[:, None] == index, point, centres)
        return xp.minimum(nearest, _distances(points, point)[0]), centres

    blank = xp.full_like(points[:, 0], 1e12), xp.zeros((len(luck), points.shape[1]), points.dtype)
    return repeat(len(luck), draw, blank, points, luck)[1]


@on_host_if_small
def guess(views: Views, kind: Any, luck: Float[AnyArray, " K"]) -> Weights:
    """Clusters of the sites. Their `kind` goes round in fours.

    The first are quantiles of one feature. The others are k-means of each view, of which the last
    finds states that differ only in spread.
    """
    xp, states, by_quantiles = namespace(views), len(luck), kind % 4 == 0
    unused = by_quantiles & (xp.arange(views.shape[2]) != kind // 4 % views.shape[2])
    points = xp.where(unused[None], 0, views[xp.maximum(kind % 4 - 1, 0)])
    few = sample_of(points)

    def lloyd(_: Any, centres: Centres) -> Centres:
        moved = _centres(few, _nearest(few, centres))
        return xp.where(xp.isnan(moved), centres, moved)

    clusters = repeat(_LLOYD_STEPS, lloyd, _far_apart(few, luck))
    middles = xp.arange(states, dtype=points.dtype)[:, None] + 0.5
    ranks = middles / states * (few == few).sum(0, keepdims=True)
    quantiles = _filled(xp.take_along_axis(xp.sort(few, 0), ranks.astype("int32"), 0))
    # Tied quantiles are parted, so that each state gets some sites.
    quantiles += 1e-3 * (middles - states / 2)
    return _nearest(points, xp.where(by_quantiles, quantiles, clusters))


@on_host_if_small
def split_and_merged(
    views: Views, weights: Weights, turn: Any, luck: Float[AnyArray, "K+1 K"]
) -> Weights:
    """Merges two states that are alike, and splits another in their place.

    By turns, a wide state is halved, or a rare state is sought in the lowest or in the highest
    values. After the first three turns, the states are chosen partly at random.
    """
    xp, points, count = namespace(views), views[0], weights.sum(0)
    state, gumbel = xp.arange(len(count))[None], (turn >= 3) * -xp.log(-xp.log(luck))
    centres = _filled(_centres(points, weights))
    spreads = _filled(_centres(points**2, weights) - centres**2)
    # What merging adds to the sum of squares (Ward's criterion).
    loss = xp.log(_distances(centres, centres) / (1 / count[:, None] + 1 / count[None]) + 1e-9)
    kept, freed = divmod(xp.where(state == state.T, xp.inf, loss - gumbel[1:]).argmin(), len(count))
    scatter = xp.log(xp.maximum(count * spreads.sum(1), 1e-9)) + gumbel[0]
    wide = xp.where((state == kept) | (state == freed), -xp.inf, scatter[None]).argmax()
    feature = spreads[wide].argmax()
    weights = (state != freed) * (weights + (state == kept) * weights[:, freed, None])
    values = xp.where(turn % 3 == 1, -points[:, feature], points[:, feature])
    half = (values > centres[wide, feature])[:, None] & (state == wide)
    few = -xp.sort(-sample_of(values))
    tail = (values >= few[len(few) // _ONE_IN_A_TAIL])[:, None]
    taken = xp.where(turn % 3 == 0, half, tail) * weights
    return weights - taken + (state == freed) * taken.sum(1, keepdims=True)
