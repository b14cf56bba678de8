"""How often a word of bonds occurs between walls: counted in data, and exactly (Figure 1a)."""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8, Int32

from bshmm_jax.ising._arguments import bond_word, couplings, whole_number
from bshmm_jax.ising._inputs import as_spins
from bshmm_jax.ising._windows import LANES, count, pad, windows

LONGEST_COUNTED = 256

Words = tuple[tuple[int, ...], ...]


def count_domains(
    obs: ArrayLike,
    shapes: Sequence[int | str] = (3, 5, 7, 9),
    *,
    wall: int = 1,
    lengths: ArrayLike | None = None,
) -> Int32[Array, "... shapes"]:
    """How many times each shape occurs in the bonds of `obs` with a wall on both sides.

    Args:
        obs: symbols, shape `(..., N)`. A gap, padding or the end of the chain is not a wall, so a
            shape that touches one is not counted.
        shapes: each a number of minus bonds, or a word of `+` and `-`; at most 256 bonds.
        wall: the plus bonds needed on each side. With 1, the counts are of maximal runs of minus
            bonds. In regime m, it takes m - 1 to hold a wall up in every MAP path.

    >>> from bshmm_jax import ising
    >>> ising.count_domains([0, 0, 1, 0, 1, 1, 0, 0], [1, 3, "---+-"]).tolist()
    [1, 1, 1]
    """
    words = _walled(shapes, wall)
    if max(map(len, words)) > LONGEST_COUNTED:
        raise ValueError(
            f"a shape and its walls can have at most {LONGEST_COUNTED} bonds: "
            "domain_sizes counts domains of any length"
        )
    spins = as_spins(obs=obs, lengths=lengths)
    return spins.marked(_count_words(*spins.arrays, words))


def domain_density(
    shapes: Sequence[int | str], J: ArrayLike, h: ArrayLike, *, wall: int = 1
) -> Float[Array, "... shapes"]:
    """The exact mean of `count_domains` per site of a long chain; differentiable in J and h.

    n times the density of n-domains is the fraction of spins in the paper's Figure 1a.

    >>> from bshmm_jax import ising
    >>> print(f"{3 * ising.domain_density([3], 1.5, ising.coupling(0.1))[0]:.3%}")
    2.007%
    """
    words = _walled(shapes, wall)
    table = np.zeros((max(map(len, words)), len(words)), np.int8)
    for column, word in enumerate(words):
        table[: len(word), column] = word
    return _word_probabilities(table, *couplings(J, h))


def _walled(shapes: Sequence[int | str], wall: int) -> Words:
    if isinstance(shapes, str) or not np.iterable(shapes) or len(shapes) == 0:
        raise ValueError(f"shapes must be a list such as [3, 5, '---+-'], not {shapes!r}")
    side = (1,) * whole_number("wall", wall, 0, LONGEST_COUNTED)
    return tuple((*side, *bond_word(shape).tolist(), *side) for shape in shapes)


@functools.partial(jax.jit, static_argnums=1)
def _count_words(y: Int8[Array, "... N"], words: Words) -> Int32[Array, "... shapes"]:
    longest = max(map(len, words))
    y = pad(y, 0, longest + -y.shape[-1] % LANES)
    tau = windows(y[..., :-1] * y[..., 1:], longest)
    found = [functools.reduce(operator.and_, map(operator.eq, tau, word)) for word in words]
    return jnp.stack([count(starts) for starts in found], axis=-1)


@jax.jit
def _word_probabilities(
    words: Int8[Array, "bonds shapes"], J: Float[Array, "..."], h: Float[Array, "..."]
) -> Float[Array, "... shapes"]:
    """Sum over the spins z, whose bonds are the words; a bond of 0 pads a word."""
    J, h = J[..., None], h[..., None]
    right, wrong = jax.nn.sigmoid(2 * h), jax.nn.sigmoid(-2 * h)

    def extend(weights: tuple[Array, Array], bond: Array) -> tuple[tuple[Array, Array], None]:
        up, down = weights
        tau = jnp.broadcast_to(bond, up.shape)
        keep, flip = jax.nn.sigmoid(2 * J * tau), jax.nn.sigmoid(-2 * J * tau)
        return (
            jnp.where(tau == 0, up, right * (keep * up + flip * down)),
            jnp.where(tau == 0, down, wrong * (flip * up + keep * down)),
        ), None

    shape = (*J.shape[:-1], words.shape[1])
    first = jnp.broadcast_to(right, shape), jnp.broadcast_to(wrong, shape)
    (up, down), _ = lax.scan(extend, first, words)
    return up + down
