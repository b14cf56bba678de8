"""Minimum cuts of stacks of images, on the host.

For J >= 0, the energy of an image is the capacity of a cut that has its +1 pixels on the side of
the source (Greig, Porteous & Seheult, 1989). Capacities are whole numbers, so ties are exact.
"""

from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from bshmm_jax.lattice.model import checkerboard

STEPS = ((-1, 0), (0, -1), (0, 1), (1, 0))  # step d is undone by step 3 - d
STACK_PIXELS = 2**18  # enough to hide NumPy's overhead, and few enough to stay in the cache
TIE_TOLERANCE = 2.5e-7  # the rounding of two float32 couplings

Layers = list[list[np.ndarray]]


def neighbours(images: np.ndarray) -> np.ndarray:
    """(4, ..., H, W): the value one step away in each direction, and 0 beyond the edge."""
    height, width = images.shape[-2:]
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)])
    return np.stack([padded[..., 1 + y : 1 + y + height, 1 + x : 1 + x + width] for y, x in STEPS])


def stacks(count: int, pixels: int) -> list[slice]:
    """`count` images in groups of a good size for one `Network`."""
    size = max(1, STACK_PIXELS // pixels)
    return [slice(start, start + size) for start in range(0, count, size)]


def gauge(J: Any, shape: tuple[int, ...]) -> Int[np.ndarray, "H W"]:
    """The signs by which to multiply spins to make J positive."""
    return checkerboard(*shape[-2:]) ** int(J < 0)


def _whole_costs(J: float, h: float, pixels: int) -> tuple[int, int]:
    """Whole numbers in the ratio of |J| to |h|, as far as that decides the MAP images."""
    if J == 0 or h == 0:
        return int(J != 0), int(h != 0)
    # Past these bounds one bond outweighs all the symbols, or one symbol its four bonds.
    ratio = Fraction(min(max(abs(h / J), 1 / (pixels + 1)), 5))
    simple = ratio.limit_denominator(100)
    ratio = simple if abs(simple / ratio - 1) < TIE_TOLERANCE else ratio.limit_denominator(2**32)
    return ratio.denominator, ratio.numerator


class Network(NamedTuple):
    """An energy for each image: the links that lead from a +1 to a -1, less the supply of the +1s.

    Moving supply along the links changes no difference of energies.

    Attributes:
        links: the capacity from each pixel along each of `STEPS`; 0 where that leaves the image.
        supply: what the source gives the pixel or, if negative, what the sink asks of it.
        label: a supply that no neighbours can outweigh.
    """

    links: Int[np.ndarray, "4 images H W"]
    supply: Int[np.ndarray, "images H W"]
    label: int

    @classmethod
    def of(cls, J: Any, h: Any, obs: np.ndarray, labels: np.ndarray, prefer: np.ndarray) -> Self:
        """From stacks of spins. Its +1 stands for the state that `gauge(J, ...)` gives."""
        pixels, signs = obs[0].size, gauge(J, obs.shape)
        # All the preferences together weigh less than any real difference of energy.
        costs = _whole_costs(float(J), float(h), pixels)
        bond, symbol = (np.int64(cost * (pixels + 1)) for cost in costs)
        links = bond * neighbours(np.ones(obs.shape, bool))
        supply = signs * ((symbol if h > 0 else -symbol) * obs + prefer)
        return cls(links, supply, int(8 * bond + 1)).labelled(signs * labels)

    def labelled(self, labels: Int[np.ndarray, "stack H W"]) -> Self:
        """With the pixels fixed whose spin in `labels` is not 0. One image serves a whole stack."""
        supply = np.where(labels, np.int64(self.label) * labels, self.supply)
        return self._replace(links=np.broadcast_to(self.links, (4, *supply.shape)), supply=supply)

    def cut(self) -> tuple[Bool[np.ndarray, "images H W"], Self]:
        """The least set of +1s that minimises each energy, and the network with its flow sent.

        This is the push-relabel method in waves. A search from the supply ranks the pixels by
        distance, and then every demand moves towards the supply, farthest first. Serving all
        distances at once makes it three times as fast on images as SciPy's maximum flow.
        """
        shape = self.supply.shape
        links, supply = self.links.reshape(4, -1).copy(), self.supply.flatten()
        offsets = [y * shape[-1] + x for y, x in STEPS]
        ones, unsolved = np.zeros(shape, bool), np.ones(shape[0], bool)
        while unsolved.any():
            sources = (supply.reshape(shape) > 0) & unsolved[:, None, None]
            layers, reached = _search(links, sources.ravel(), offsets)
            ones[unsolved] = reached.reshape(shape)[unsolved]
            unsolved = (reached & (supply < 0)).reshape(shape).any((1, 2))
            for layer in reversed(layers):
                for direction, heads in enumerate(layer):
                    heads = heads[supply[heads] < 0]
                    tails = heads - offsets[direction]
                    amount = np.minimum(-supply[heads], links[direction][tails])
                    supply[tails] -= amount
                    supply[heads] += amount
                    links[direction][tails] -= amount
                    links[3 - direction][heads] += amount
        return ones, self._replace(links=links.reshape(4, *shape), supply=supply.reshape(shape))


def _search(
    links: np.ndarray, sources: np.ndarray, offsets: list[int]
) -> tuple[Layers, np.ndarray]:
    """Breadth first: the pixels entered at each distance from each direction, and all reached."""
    unseen, frontier, layers = ~sources, np.flatnonzero(sources), []
    while len(frontier):
        steps = [frontier[links[d][frontier] > 0] + offset for d, offset in enumerate(offsets)]
        layers.append([heads[unseen[heads]] for heads in steps])
        fresh = []
        for heads in layers[-1]:
            fresh.append(heads[unseen[heads]])
            unseen[heads] = False
        frontier = np.concatenate(fresh)
    return layers, ~unseen
