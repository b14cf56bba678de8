"""The ground states of one domain between frozen walls, listed on the host in exact integers."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int8

from bshmm_jax.ising._arguments import bond_word, whole_number

MOST_SPINS = 2**24
_FIELD = 4
_SPINS = np.array([1, -1], np.int8)


def ground_states(
    bonds: int | str, *, regime: int = 2, known: Mapping[int, int] | None = None
) -> Int8[np.ndarray, "states sites"]:
    """Every lowest-energy configuration of a domain whose first and last spins are held up.

    Args:
        bonds: a number n of minus bonds, or a word of `+` and `-`. The sites are 0 to n.
        regime: the m with m - 1 < 2J/h < m. Minus bonds alone have the same ground states in
            every regime from 2 on.
        known: spins, +1 or -1, that labels have fixed, by site.

    Returns:
        One row of spins (+1 is up) for each state, sorted with up first. For an odd run, row j
        alternates except for two up spins at sites 2j and 2j + 1 (eqs 22, 23, 35-37, 40-43).

    >>> from bshmm_jax import ising
    >>> ising.ground_states(3).tolist()
    [[1, 1, -1, 1], [1, -1, 1, 1]]
    >>> ising.ground_states("---+-", regime=3).tolist()  # eq 25: a super-spin points down
    [[1, -1, 1, -1, -1, 1]]
    """
    word = bond_word(bonds)
    return lowest_states(word, whole_number("regime", regime, 1), held_spins(len(word), known))


def held_spins(n: int, known: Mapping[int, int] | None) -> Int8[np.ndarray, " sites"]:
    """The value of each wall or labelled spin of a domain of n bonds, and 0 at the free ones."""
    held = np.zeros(n + 1, np.int8)
    held[[0, n]] = 1
    for site, spin in (known or {}).items():
        if spin not in (1, -1):
            raise ValueError(f"known[{site}] must be a spin, +1 (up) or -1 (down), not {spin!r}")
        held[whole_number("a site in known", site, 1, n - 1)] = spin
    return held


def lowest_states(
    word: Int8[np.ndarray, " n"], regime: int, held: Int8[np.ndarray, " sites"]
) -> Int8[np.ndarray, "states sites"]:
    """The ground states of the bonds `word` among those that keep the nonzero spins of `held`."""
    # These integers have 2J/h = m - 1/2, and the states are the same throughout a regime.
    bond_energy = -(2 * regime - 1.0) * np.outer(_SPINS, _SPINS)
    site_energy = np.where(np.outer(held, _SPINS) < 0, np.inf, -_FIELD * _SPINS)

    best_steps = np.empty((len(word), 2, 2), bool)
    ahead = site_energy[-1]
    for bond in reversed(range(len(word))):
        energy = word[bond] * bond_energy + ahead
        least = energy.min(axis=1)
        best_steps[bond] = energy == least[:, None]
        ahead = least + site_energy[bond]

    layers = []
    down = np.zeros(1, np.intp)
    for best in best_steps:
        parents, down = np.nonzero(best[down])
        if len(down) * len(held) > MOST_SPINS:
            raise ValueError(
                f"these {len(word)} bonds have too many ground states to list (over "
                f"{MOST_SPINS // len(held)}): cut them at the walls, or use log_map_count"
            )
        layers.append((parents, down))

    states = np.ones((len(down), len(held)), np.int8)
    rows = np.arange(len(down))
    for site, (parents, down) in reversed(list(enumerate(layers, start=1))):
        states[:, site] = _SPINS[down[rows]]
        rows = parents[rows]
    return states
