"""What labels would correct in one image, on the host. J is positive, and draws are posterior.

A label that contradicts the MAP image flips a connected cluster around it, and one that agrees
flips nothing. So a pixel's gain is the errors that its cluster's flip removes, summed over the
draws that contradict the MAP image there, and divided by the number of all draws.
"""

import heapq
from typing import SupportsInt

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from bshmm_jax.lattice.cuts import Network, neighbours, stacks

RADII = (2, 5, 12)
# A pixel that is wrong less often gains too little to be worth a cut, and counts only itself.
LEAST_DOUBT = 0.1


def flipped_clusters(
    ones: Bool[np.ndarray, "H W"], solved: Network, pixels: Int[np.ndarray, " pixels"]
) -> dict[int, np.ndarray]:
    """For each of `pixels`, those that flip when its label contradicts the MAP image `ones`.

    A cluster is cut from a window around its pixel. That is exact if it stays clear of the rim, and
    otherwise the window grows. The last window's rim is held fixed, which clips larger clusters.
    """
    # Seen from a +1, every arrow turns, so that all flips can be asked for with a supply.
    links = solved.links[:, 0]
    back = np.stack([neighbours(links[3 - direction])[direction] for direction in range(4)])
    links = np.where(ones, back, links) * (neighbours(ones) == ones)
    index = np.arange(ones.size).reshape(ones.shape)
    planes = np.stack([*links, -abs(solved.supply[0]), index])

    clusters = {}
    for radius in RADII:
        side, is_last = 2 * radius + 1, radius == RADII[-1]
        padded = np.pad(planes, [(0, 0), (radius, radius), (radius, radius)])
        windows = sliding_window_view(padded, (side, side), axis=(1, 2))
        inward = neighbours(np.ones((1, side, side), bool))
        rim = ~inward.all(0)
        fixed = np.where(rim & is_last, -1, 0)
        fixed[0, radius, radius] = 1
        for part in stacks(len(pixels), side**2):
            rows, columns = np.unravel_index(pixels[part], ones.shape)
            local = windows[:, rows, columns]
            network = Network(local[:4] * inward, local[4], solved.label)
            flipped, _ = network.labelled(fixed).cut()
            for i in np.flatnonzero(~(flipped & rim).any((1, 2))):
                clusters[int(pixels[part][i])] = local[5, i][flipped[i]]
        pixels = np.setdiff1d(pixels, list(clusters))
    return clusters


def greedy_gains(
    network: Network,
    draws: Int[np.ndarray, "draws H W"],
    free: Bool[np.ndarray, "H W"],
    budget: SupportsInt,
) -> tuple[Bool[np.ndarray, " pixels"], Float[np.ndarray, " pixels"]]:
    """A batch chosen one pixel at a time, and the gain of each pixel on its own.

    Each draw keeps its own record of the errors that the labels so far would leave, so no cluster
    is counted twice.
    """
    (ones,), solved = network.cut()
    contradicts = ((draws > 0) != ones).reshape(len(draws), -1).T.copy()  # (pixel, draw)
    doubtful = np.flatnonzero(free.ravel() & (contradicts.mean(1) >= LEAST_DOUBT))
    clusters = flipped_clusters(ones, solved, doubtful)
    flipped, chosen = np.zeros_like(contradicts), np.zeros(ones.size, bool)

    def flips(pixel: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixel's cluster, and which of it the pixel's label would flip in each draw."""
        cluster = clusters.get(pixel, np.array([pixel]))
        is_held = ~contradicts[cluster[chosen[cluster]]].all(0)  # by a label that agrees
        moves = contradicts[pixel] & ~flipped[cluster] & (~is_held | (cluster == pixel)[:, None])
        return cluster, moves

    def gain(pixel: int) -> float:
        cluster, moves = flips(pixel)
        spoiled = flipped[pixel] & ~contradicts[pixel]  # another label's flip made it wrong
        return (2 * (moves & contradicts[cluster]).sum() - moves.sum() + spoiled.sum()) / len(draws)

    alone = np.where(free.ravel(), contradicts.mean(1), 0)
    alone[doubtful] = [gain(pixel) for pixel in doubtful.tolist()]
    # Gains seldom grow as labels are added, so only the best is brought up to date.
    queue = sorted(zip(-alone[free.ravel()], np.flatnonzero(free).tolist(), strict=True))
    for _ in range(min(int(budget), len(queue))):
        pixel = heapq.heappop(queue)[1]
        while (best := heapq.heappushpop(queue, (-gain(pixel), pixel))[1]) != pixel:
            pixel = best
        cluster, moves = flips(pixel)
        flipped[cluster] |= moves
        chosen[pixel] = True
    return chosen, alone


def errors_removed(
    network: Network, draws: Int[np.ndarray, "draws H W"], asked: Bool[np.ndarray, "H W"]
) -> float:
    """The mean fall in errors when each draw answers the questions, and is then the truth."""
    before, solved = network.cut()
    removed = 0
    for part in stacks(len(draws), asked.size):
        after, _ = solved.labelled(draws[part] * asked).cut()
        removed += ((draws[part] > 0) != before).sum() - ((draws[part] > 0) != after).sum()
    return removed / len(draws)
