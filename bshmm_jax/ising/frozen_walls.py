"""The posterior and the gains of one domain whose walls cannot move (the paper's section 5)."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from bshmm_jax.ising._arguments import bond_word, couplings, whole_number
from bshmm_jax.ising.ground import MOST_SPINS, held_spins, lowest_states


class UpDown(NamedTuple):
    """One value for the up spin of a 3-domain, and one for its down spin."""

    up: Array
    down: Array


class Moves(NamedTuple):
    """What a label that contradicts a ground state does to it; J and h play no part."""

    word: Int8[np.ndarray, " n"]
    held: Int8[np.ndarray, " sites"]
    states: Int8[np.ndarray, "states sites"]
    change: Float[np.ndarray, "states asked sites"]


def frozen_wall_gains(
    bonds: int | str,
    J: ArrayLike,
    h: ArrayLike,
    *,
    ties: Literal["nearest", "uniform"] = "nearest",
    regime: int = 2,
    known: Mapping[int, int] | None = None,
) -> Float[Array, "... states sites"]:
    """The gain of asking each site of a domain, from each of its ground states.

    The gain is the expected rise in the overlap of the other sites (eq 15) under the posterior of
    eq 29; 2 is one error fewer. It is differentiable in `J` and `h`, whose broadcast shape leads
    the result. Eqs 30, 34 and 38 are entries for 3 and 5 bonds, and eq 50 is one for `"-+-"`.

    Args:
        bonds, regime, known: as for `ground_states`, whose rows and columns the result has.
        ties: when a label contradicts the estimate, move to the `"nearest"` of the new ground
            states, as the paper does, or to a `"uniform"` draw from them.

    >>> from bshmm_jax import ising
    >>> print(f"{ising.frozen_wall_gains(5, 1.5, 2.0)[0, 3]:.4f}")  # eq 38
    1.7474
    """
    J, h = couplings(J, h)
    if ties not in ("nearest", "uniform"):
        raise ValueError(f"ties must be 'nearest' or 'uniform', not {ties!r}")
    word = bond_word(bonds)
    moves = list_moves(word, whole_number("regime", regime, 1), held_spins(len(word), known), ties)
    return _gains_on_grid(moves, J, h)


def frozen_wall_marginals(
    bonds: int | str, J: ArrayLike, h: ArrayLike, *, known: Mapping[int, int] | None = None
) -> Float[Array, "... sites"]:
    """The probability that each spin of a domain is down, given that its walls are up (eq 29).

    >>> from bshmm_jax import ising
    >>> [round(p, 3) for p in ising.frozen_wall_marginals(5, 1.5, 2.0).tolist()]
    [0.0, 0.603, 0.322, 0.322, 0.603, 0.0]
    """
    word = bond_word(bonds)
    return _down_on_grid(word, held_spins(len(word), known), *couplings(J, h))


def three_domain_gains(J: ArrayLike, h: ArrayLike) -> UpDown:
    """The gains of asking the up spin (eq 30) and the down spin (eq 34) of a 3-domain.

    >>> from bshmm_jax import ising
    >>> up, down = ising.three_domain_gains(1.5, 2.0)
    >>> print(f"{up:.4f} {down:.4f}")
    0.9116 0.8030
    """
    gains = frozen_wall_gains(3, J, h)
    return UpDown(up=gains[..., 0, 1], down=gains[..., 0, 2])


def list_moves(
    word: Int8[np.ndarray, " n"], regime: int, held: Int8[np.ndarray, " sites"], ties: str
) -> Moves:
    """The mean change of every other spin when a label contradicts each site of each state."""
    states = lowest_states(word, regime, held)
    if states.size * len(held) > MOST_SPINS:
        raise ValueError(
            f"a domain of {len(word)} bonds with {len(states)} ground states is too large to "
            "tabulate: use overlap_gain, which is exact and takes a chain of any length"
        )
    change = np.zeros((*states.shape, len(held)))
    for site in np.flatnonzero(held == 0):
        for label in np.unique(-states[:, site]):
            labelled = held.copy()
            labelled[site] = label
            after = lowest_states(word, regime, labelled).astype(float)
            contradicted = states[:, site] != label
            overlaps = states[contradicted] @ after.T
            allowed = (overlaps == overlaps.max(axis=1, keepdims=True)) | (ties == "uniform")
            mean = allowed @ after / allowed.sum(axis=1, keepdims=True)
            change[contradicted, site] = mean - states[contradicted]
        change[:, site, site] = 0
    return Moves(word, held, states, change)


def move_gains(
    moves: Moves, J: Float[Array, ""], h: Float[Array, ""]
) -> Float[Array, "states sites"]:
    """Eq 15: the sum over k of change[k] * E(z_k, where the asked spin contradicts the state)."""
    field, slope = _posterior(moves.word, moves.held, J, h)
    # Along a binary Markov chain, cov(z_i, z_k) is var(z_i) times the slopes between them.
    sites = jnp.arange(len(field))
    later = sites[None, :] > sites[:, None]
    decay = jnp.cumprod(jnp.where(later, jnp.pad(slope, (1, 0))[None, :], 1), axis=1)
    variance = 4 * jax.nn.sigmoid(2 * field) * jax.nn.sigmoid(-2 * field)
    covariance = jnp.where(later, variance[:, None] * decay, 0)
    covariance += covariance.T

    label = -moves.states[:, :, None]
    chance = jax.nn.sigmoid(2 * label * field[None, :, None])
    expected = chance * jnp.tanh(field)[None, None, :] + label * covariance[None] / 2
    return jnp.sum(moves.change * expected, axis=-1)


def _posterior(
    word: Int8[ArrayLike, " n"],
    held: Int8[ArrayLike, " sites"],
    J: Float[Array, ""],
    h: Float[Array, ""],
) -> tuple[Float[Array, " sites"], Float[Array, " n"]]:
    """Each spin's effective field, and the slope of E(z[k + 1] | z[k]) across each bond."""
    bond, held = J * jnp.asarray(word), jnp.asarray(held)

    def cross(incoming: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        coupling, spin = step
        field = incoming + h
        # artanh(tanh(coupling) * tanh(field)), in a form that does not saturate.
        free = jnp.logaddexp(coupling + field, -coupling - field)
        free -= jnp.logaddexp(coupling - field, field - coupling)
        outgoing = jnp.where(spin == 0, free / 2, coupling * spin)
        return outgoing, outgoing

    _, from_left = lax.scan(cross, jnp.zeros_like(J), (bond, held[:-1]))
    _, from_right = lax.scan(cross, jnp.zeros_like(J), (bond, held[1:]), reverse=True)
    ahead = h + jnp.pad(from_right, (0, 1))
    slope = (jnp.tanh(ahead[1:] + bond) - jnp.tanh(ahead[1:] - bond)) / 2
    certain = 1e4  # Finite, so that gradients are not NaN.
    field = jnp.where(held == 0, jnp.pad(from_left, (1, 0)) + ahead, certain * held)
    return field, jnp.where(held[1:] == 0, slope, 0)


@jax.jit
def _gains_on_grid(moves: Moves, J: Array, h: Array) -> Array:
    return jnp.vectorize(lambda J, h: move_gains(moves, J, h), signature="(),()->(s,n)")(J, h)


@jax.jit
def _down_on_grid(word: Array, held: Array, J: Array, h: Array) -> Array:
    field = jnp.vectorize(lambda J, h: _posterior(word, held, J, h)[0], signature="(),()->(n)")
    return jax.nn.sigmoid(-2 * field(J, h))
