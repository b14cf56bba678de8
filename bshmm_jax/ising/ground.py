"""The ground states of one domain between frozen walls, listed on the host in exact integers."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int8

from bshmm_jax.ising._arguments import bond_word, whole_number

MOST_SPINS = 2**24
SPINS = np.array([1, -1], np.int8)
# The energies of the longest word, and its distances below them, are still exact in float64.
_HIGHEST_REGIME = 2**21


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
    return lowest_states(*energies(word, held_spins(len(word), known), regime))


def held_spins(n: int, known: Mapping[int, int] | None) -> Int8[np.ndarray, " sites"]:
    """The value of each wall or labelled spin of a domain of n bonds, and 0 at the free ones."""
    held = np.zeros(n + 1, np.int8)
    held[[0, n]] = 1
    if not isinstance(known, Mapping | None):
        raise ValueError(f"known must be a dict of spins by site, such as {{3: 1}}, not {known!r}")
    for site, spin in (known or {}).items():
        if spin not in (1, -1):
            raise ValueError(f"known[{site}] must be a spin, +1 (up) or -1 (down), not {spin!r}")
        held[whole_number("a site in known", site, 1, n - 1)] = spin
    return held


def energies(
    word: Int8[np.ndarray, " n"], held: Int8[np.ndarray, " sites"], regime: int
) -> tuple[Float[np.ndarray, "n 2 2"], Float[np.ndarray, "sites 2"]]:
    """The energy of each bond and each site, in whole numbers; infinite against a held spin."""
    # These have 2J/h = m - 1/2, and the ground states are the same throughout a regime.
    J, h = 2.0 * whole_number("regime", regime, 1, _HIGHEST_REGIME) - 1, 4.0
    bond_energy = -J * np.multiply.outer(word, np.outer(SPINS, SPINS))
    return bond_energy, np.where(np.outer(held, SPINS) < 0, np.inf, -h * SPINS)


def lowest_states(
    bond_energy: Float[np.ndarray, "n 2 2"], site_energy: Float[np.ndarray, "sites 2"]
) -> Int8[np.ndarray, "states sites"]:
    """The ground states of a domain, given its `energies`."""
    sites = len(site_energy)
    best_steps = np.empty(bond_energy.shape, bool)
    ahead = site_energy[-1]
    for bond in reversed(range(sites - 1)):
        energy = bond_energy[bond] + ahead
        least = energy.min(axis=1)
        best_steps[bond] = energy == least[:, None]
        ahead = least + site_energy[bond]

    layers = []
    down = np.zeros(1, np.intp)
    for best in best_steps:
        parents, down = np.nonzero(best[down])
        if len(down) * sites > MOST_SPINS:
            raise ValueError(
                f"these {sites - 1} bonds have too many ground states to list (over "
                f"{MOST_SPINS // sites}): cut them at the walls, or use log_map_count"
            )
        layers.append((parents, down))

    states = np.ones((len(down), sites), np.int8)
    rows = np.arange(len(down))
    for site, (parents, down) in reversed(list(enumerate(layers, start=1))):
        states[:, site] = SPINS[down[rows]]
        rows = parents[rows]
    return states


def best_predecessors(
    bond_energy: Float[np.ndarray, "n 2 2"],
    site_energy: Float[np.ndarray, "sites 2"],
    states: Int8[np.ndarray, "states sites"],
    nearest: bool,
) -> Float[np.ndarray, "n states 2"]:
    """Of the best ways from the left wall to each spin, the share in which the one before is up.

    With `nearest`, a tie in energy goes to the ways that differ least from each of `states`.
    """
    scale = len(site_energy)  # A unit of energy outweighs any distance.
    score, ways = np.zeros((len(states), 2)), np.ones((len(states), 2))
    up_share = np.empty((len(bond_energy), *score.shape), np.float64)
    for bond, coupling in enumerate(bond_energy):
        score += scale * site_energy[bond] + nearest * (states[:, bond, None] != SPINS)
        arriving = score[:, :, None] + scale * coupling
        score = arriving.min(axis=1)
        from_up, from_down = np.moveaxis(ways[:, :, None] * (arriving == score[:, None]), 1, 0)
        ways = from_up + from_down
        up_share[bond] = from_up / ways
        ways /= ways.max(axis=1, keepdims=True)
    return up_share
