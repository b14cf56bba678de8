"""The gain of a label with two states, where it takes two running sums a side.

A label that contradicts the path s at site t flips the sites j of a stretch around t. In spins,
E(xⱼ | xₜ) = mⱼ + βⱼ (xₜ - mₜ), where m is the posterior mean and the slope βⱼ is a product over the
bonds between. So the overlap grows by 2 ((sₜ + mₜ) Σ sⱼ βⱼ - Σ sⱼ mⱼ), with chance P(xₜ ≠ sₜ).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from bshmm_jax.chain.recursions import Affine
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.chain.two_states import Ratio, TwoStateTrellis, pair, ratio


class Worth(NamedTuple):
    """A label's gain at the other sites, the chance that its own is wrong, and `reach.links`."""

    gain: Float[Array, "steps lanes"]
    wrong: Float[Array, "steps lanes"]
    link: Float[Array, "steps lanes"]


class Crossings(NamedTuple):
    """Whether the best path with a flip at one end of each bond has a flip at the other end too."""

    leftward: Bool[Array, "steps lanes"]
    rightward: Bool[Array, "steps lanes"]


def regressions(posterior: Trellis) -> tuple[Ratio, tuple[Array, Array]]:
    """`TwoStateTrellis.regressions`, in any arithmetic."""
    if isinstance(posterior, TwoStateTrellis):
        return posterior.regressions()

    def slope(reverse: bool) -> Float[Array, "steps lanes"]:
        given_near = posterior.side(reverse).weights().shares(-2)
        return given_near[:, 1, 1] - given_near[:, 0, 1]

    marginals = posterior.marginals
    return ratio(marginals[:, 0], marginals[:, 1]), (slope(False), slope(True))


def worth(path: Int[Array, "steps lanes"], crossings: Crossings, posterior: Trellis) -> Worth:
    layout, (ratios, slopes) = posterior.layout, regressions(posterior)

    def own(state: Array, odds: Ratio) -> tuple[Array, Array]:
        """s m and s."""
        spin, (zero, one) = jnp.where(state == 1, 1, -1).astype(odds.dtype), pair(odds)
        return spin * (one - zero) / (one + zero), spin

    def across(site: PyTree) -> tuple[Array, Array]:
        crosses, slope = site[2:]
        return crosses.astype(slope.dtype), jnp.where(crosses, slope, 0)

    def leftward(site: PyTree) -> PyTree:
        return across(site), own(*site[:2])

    def rightward(site: PyTree) -> PyTree:
        (whole, slope), (agreement, spin) = leftward(site)
        return (whole, slope), (whole * agreement, slope * spin)

    sides = [(path, ratios, *side) for side in zip(crossings, slopes, strict=True)]
    start = own(*layout.first((path, ratios)))
    left = layout.along_bonds(Affine(leftward), start, sides[0], False)
    right = layout.along_bonds(Affine(rightward), (0 * start[1], 0 * start[1]), sides[1], True)
    (agreement, spin), (zero, one) = own(path, ratios), pair(ratios)
    wrong = jnp.where(path == 1, zero, one) / (zero + one)
    moved = 2 * (1 - wrong) * spin * (left[1] - spin + right[1]) - (left[0] - agreement + right[0])
    link = layout.within(layout.bonds, jnp.where(zero * one > 0, slopes[0] * slopes[1], 0), 0)
    return Worth(2 * wrong * moved, wrong, link)
