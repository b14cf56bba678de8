"""The gain of a label with two states, where it takes two running sums a side.

A label that contradicts the path s at site t flips the sites j of a stretch around t. In spins,
E(xⱼ | xₜ) = mⱼ + βⱼ (xₜ - mₜ), where m is the posterior mean and the slope βⱼ is a product over the
bonds between. So the overlap grows by 2 ((sₜ + mₜ) Σ sⱼ βⱼ - Σ sⱼ mⱼ), with chance P(xₜ ≠ sₜ).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from bshmm_jax.chain.recursions import Affine
from bshmm_jax.chain.two_states import TwoStateTrellis, pair


class Worth(NamedTuple):
    """A label's gain at the other sites, the chance that its own is wrong, and `reach.links`."""

    gain: Float[Array, "steps lanes"]
    wrong: Float[Array, "steps lanes"]
    link: Float[Array, "steps lanes"]


def worth(
    path: Int[Array, "steps lanes"],
    flips_on: tuple[Bool[Array, "steps lanes"], Bool[Array, "steps lanes"]],
    posterior: TwoStateTrellis,
) -> Worth:
    """`flips_on` tells whether a flip crosses each bond to the left, and to the right."""
    layout, (ratios, slopes) = posterior.layout, posterior.regressions()

    def own(state: Array, ratio: Array) -> tuple[Array, Array]:
        """s m and s."""
        spin, (zero, one) = jnp.where(state == 1, 1, -1).astype(ratio.dtype), pair(ratio)
        return spin * (one - zero) / (one + zero), spin

    def across(site: PyTree) -> tuple[Array, Array]:
        crosses, slope = site[2:]
        return crosses.astype(slope.dtype), jnp.where(crosses, slope, 0)

    def leftward(site: PyTree) -> PyTree:
        return across(site), own(*site[:2])

    def rightward(site: PyTree) -> PyTree:
        (whole, slope), (agreement, spin) = leftward(site)
        return (whole, slope), (whole * agreement, slope * spin)

    sides = [(path, ratios, *side) for side in zip(flips_on, slopes, strict=True)]
    start = own(*layout.first((path, ratios)))
    left = layout.along_bonds(Affine(leftward), start, sides[0], False)
    right = layout.along_bonds(Affine(rightward), (0 * start[1], 0 * start[1]), sides[1], True)
    (agreement, spin), (zero, one) = own(path, ratios), pair(ratios)
    wrong = jnp.where(path == 1, zero, one) / (zero + one)
    moved = 2 * (1 - wrong) * spin * (left[1] - spin + right[1]) - (left[0] - agreement + right[0])
    link = layout.within(layout.bonds, slopes[0] * slopes[1], 0)
    return Worth(2 * wrong * moved, wrong, link)
