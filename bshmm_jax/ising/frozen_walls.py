"""The posterior and the gains of one domain whose walls cannot move (the paper's section 5)."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from bshmm_jax._arrays import is_traced
from bshmm_jax.ising._arguments import bond_word, couplings
from bshmm_jax.ising.ground import SPINS, best_predecessors, energies, held_spins, lowest_states
from bshmm_jax.models.couplings import regime as regime_at

# On a small grid, short domains are padded to one shape, and so share one compiled program.
_SMALL_GRID = 1024
_SHARED_SHAPE = (8, 16)


class UpDown(NamedTuple):
    """One value for the up spin of a 3-domain, and one for its down spin."""

    up: Array
    down: Array


class Moves(NamedTuple):
    """What a label that contradicts a ground state does to it; J and h play no part."""

    word: Int8[np.ndarray, " n"]
    held: Int8[np.ndarray, " sites"]
    states: Int8[np.ndarray, "states sites"]
    up_share: Float[np.ndarray, "2 n states 2"]  # `best_predecessors`, from each wall

    def padded(self, rows: int, sites: int) -> "Moves":
        """With at least so many states and sites; the new sites continue the right wall."""
        more_rows, more = np.maximum(np.subtract((rows, sites), self.states.shape), 0).tolist()
        pad = functools.partial(np.pad, constant_values=1)
        sides = zip(self.up_share, [(0, more), (more, 0)], strict=True)
        return Moves(
            pad(self.word, (0, more)),
            pad(self.held, (0, more)),
            pad(self.states, [(0, more_rows), (0, more)]),
            np.stack([pad(share, [wall, (0, more_rows), (0, 0)]) for share, wall in sides]),
        )


def frozen_wall_gains(
    bonds: int | str,
    J: ArrayLike,
    h: ArrayLike,
    *,
    ties: Literal["nearest", "uniform"] = "nearest",
    regime: int | None = None,
    known: Mapping[int, int] | None = None,
) -> Float[Array, "... states sites"]:
    """The gain of asking each site of a domain, from each of its ground states.

    The gain is the expected rise in the overlap of the other sites (eq 15) under the posterior of
    eq 29; 2 is one error fewer. It is differentiable in `J` and `h`, whose broadcast shape leads
    the result. Eqs 30, 34 and 38 are entries for 3 and 5 bonds, and eq 50 is one for `"-+-"`.
    Time and memory grow as the size of the result.

    Args:
        bonds, known: as for `ground_states`, whose rows and columns the result has.
        regime: whose ground states to start from; by default that of `J` and `h`. Traced ones
            cannot set the number of rows, so they give NaN unless they have those of regime 2.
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
    regime, fits = _regime_of(word, J, h) if regime is None else (regime, True)
    moves = list_moves(word, held_spins(len(word), known), regime, nearest=ties == "nearest")
    rows, sites = moves.states.shape
    if J.size <= _SMALL_GRID:
        moves = moves.padded(*_SHARED_SHAPE)
    gains = _gains_on_grid(moves, J, h)[..., :rows, :sites]
    return gains if fits is True else jnp.where(jnp.expand_dims(fits, (-2, -1)), gains, jnp.nan)


def _regime_of(word: Int8[np.ndarray, " n"], J: Array, h: Array) -> tuple[int, Any]:
    """A regime that has the couplings' ground states, and for traced ones whether it does."""
    regimes = regime_at(*lax.stop_gradient((J, h)))
    if (word < 0).all():  # the same in every regime from 2 on
        regimes = jnp.minimum(regimes, 2)
    if is_traced(regimes):
        return 2, regimes == 2
    first, *others = np.unique(regimes).tolist() or [2]
    if others:
        raise ValueError(
            f"J and h lie in regimes {first} and {others[0]}, whose ground states may differ; give "
            "those of one regime at a time, or pass regime= to start from its states throughout"
        )
    return first, True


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
    gains = frozen_wall_gains(3, J, h, regime=2)
    return UpDown(up=gains[..., 0, 1], down=gains[..., 0, 2])


def list_moves(
    word: Int8[np.ndarray, " n"], held: Int8[np.ndarray, " sites"], regime: int, *, nearest: bool
) -> Moves:
    """The ground states of a domain, and the ways out of them."""
    bond_energy, site_energy = energies(word, held, regime)
    states = lowest_states(bond_energy, site_energy)
    up_share = [
        best_predecessors(bond_energy[::side], site_energy[::side], states[:, ::side], nearest)
        for side in (1, -1)
    ]
    return Moves(word, held, states, np.stack(up_share))


def move_gains(
    moves: Moves, J: Float[Array, ""], h: Float[Array, ""]
) -> Float[Array, "states sites"]:
    """Eq 15: the chance that a label contradicts the state, times the overlap then gained."""
    bond, held, states = _from_each_wall(J * moves.word, moves.held, moves.states.T)
    pull = _pull(bond, held, h)
    up_share = jnp.asarray(moves.up_share, J.dtype)
    left, right = jax.vmap(_gained_behind)(bond, held, states, up_share, pull + h)
    down = _down(pull, moves.held, h)[:, None]
    up = _down(-pull, -moves.held, -h)[:, None]  # 1 - down would lose a small chance.
    return (jnp.where(states[0] > 0, down, up) * (left + right[::-1])).T


def _from_each_wall(*arrays: ArrayLike) -> list[Array]:
    """Each array stacked with its mirror image, so that one scan serves both directions."""
    return [jnp.stack([values, jnp.flip(values, 0)]) for values in map(jnp.asarray, arrays)]


def _pull(
    bond: Float[Array, "2 n"], held: Int8[Array, "2 sites"], h: Float[Array, ""]
) -> Float[Array, "2 sites"]:
    """The field on each spin from all the spins behind it."""

    def cross(incoming: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        coupling, spin = step
        field = incoming + h
        # artanh(tanh(coupling) * tanh(field)), in a form that does not saturate.
        free = jnp.logaddexp(coupling + field, -coupling - field)
        free -= jnp.logaddexp(coupling - field, field - coupling)
        outgoing = jnp.where(spin == 0, free / 2, coupling * spin)
        return outgoing, outgoing

    _, pull = lax.scan(cross, jnp.zeros_like(bond[:, 0]), (bond.T, held.T[:-1]))
    return jnp.pad(pull.T, [(0, 0), (1, 0)])


def _down(
    pull: Float[Array, "2 sites"], held: Int8[ArrayLike, " sites"], h: Float[Array, ""]
) -> Float[Array, " sites"]:
    field = pull[0] + h + pull[1, ::-1]
    return jnp.where(held == 0, jax.nn.sigmoid(-2 * field), jnp.less(held, 0))


def _gained_behind(
    bond: Float[Array, " n"],
    held: Int8[Array, " sites"],
    states: Int8[Array, "sites states"],
    up_share: Float[Array, "n states 2"],
    field: Float[Array, " sites"],
) -> Float[Array, "sites states"]:
    """The overlap that the sites before each one gain, given that it contradicts the state."""
    spins = SPINS.astype(field.dtype)
    # The true spins are a Markov chain: their mean at a site, given each value of the next.
    mean = jnp.tanh(field[:-1, None] + bond[:, None] * spins[None])
    mean = jnp.where(held[:-1, None] == 0, mean, held[:-1, None])

    def cross(gained: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        """`gained` is by state, by the spin that the new estimate has, and by the true spin."""
        state, share, mean = step
        change = (spins[None] - state[:, None])[..., None]
        up, down, mean = gained[..., :1], gained[..., 1:], mean[None, None]
        gained = (up + down) / 2 + ((up - down) / 2 + change) * mean
        gained = share[..., None] * gained[:, :1] + (1 - share[..., None]) * gained[:, 1:]
        return gained, jnp.diagonal(gained, axis1=1, axis2=2)

    start = jnp.zeros_like(field, shape=(states.shape[1], 2, 2))
    _, gained = lax.scan(cross, start, (states[:-1], up_share, mean))
    return jnp.pad(jnp.where(states[1:] > 0, gained[..., 1], gained[..., 0]), [(1, 0), (0, 0)])


@jax.jit
def _gains_on_grid(moves: Moves, J: Array, h: Array) -> Array:
    return jnp.vectorize(lambda J, h: move_gains(moves, J, h), signature="(),()->(s,n)")(J, h)


@jax.jit
def _down_on_grid(word: Array, held: Array, J: Array, h: Array) -> Array:
    def down(J: Array, h: Array) -> Array:
        bond, both_held = _from_each_wall(J * word, held)
        return _down(_pull(bond, both_held, h), held, h)

    return jnp.vectorize(down, signature="(),()->(n)")(J, h)
