"""The paper's supervising scheme: one query in each frustrated run of minus bonds.

In a ground state of an odd run the path changes once, at the *kink*: a minus bond between two up
spins. On each side of it the path is constant while the observations alternate, up to a wall.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Int8

from bshmm_jax.ising._arguments import bond_word
from bshmm_jax.ising._inputs import as_spins, model_couplings
from bshmm_jax.ising._windows import pad, windows
from bshmm_jax.ising.frozen_walls import Moves, UpDown, list_moves, move_gains
from bshmm_jax.ising.ground import held_spins
from bshmm_jax.models.binary import BinarySymmetricHMM

LONGEST = 25
_STATES = (LONGEST + 1) // 2
_EQUAL_GAINS = 1e-5

# What ends a stretch of constant path. A smaller value is a kink, and the length beyond it.
_WALL, _NOTHING = 126, 127


def three_domains(obs: ArrayLike, path: ArrayLike, *, lengths: ArrayLike | None = None) -> UpDown:
    """Masks, shape `(..., N)`, of the up and the down inner spin of each frustrated 3-domain.

    A 3-domain is the bonds `+---+` with `path` in one of their two ground states (eqs 22, 23).
    Beyond regime 2 that leaves out the runs at which `path` has turned a wall down.

    >>> from bshmm_jax import ising
    >>> up, down = ising.three_domains([0, 0, 1, 0, 1, 1], path=[0, 0, 1, 1, 1, 1])
    >>> int(up.argmax()), int(down.argmax())
    (2, 3)
    """
    return _three_domains(*as_spins(obs=obs, path=path, lengths=lengths))


def supervising_gain(
    model: BinarySymmetricHMM,
    obs: ArrayLike,
    path: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
) -> Float[Array, "... N"]:
    """The frozen-wall gain at the best site to ask in each frustrated domain, and 0 elsewhere.

    A domain is a maximal odd run of 3 to 25 minus bonds on which the MAP path `path` is in a
    ground state. Of equally good sites, the leftmost is asked. The sites with a positive value are
    the paper's scheme (section 5.6), and the values rank them for a smaller budget.

    A run that touches a gap or an end of the chain is skipped. A labelled site cuts a run, and is
    a wall if it agrees with its observation.

    >>> from bshmm_jax import BinarySymmetricHMM, ising
    >>> model = BinarySymmetricHMM.from_ising(1.5, 2.0)
    >>> gain = ising.supervising_gain(model, [0, 0, 1, 0, 1, 1], path=[0, 0, 1, 1, 1, 1])
    >>> [round(value, 3) for value in gain.tolist()]
    [0.0, 0.0, 0.912, 0.0, 0.0, 0.0]
    """
    J, h = model_couplings(model)
    return _supervising_gain(J, h, *as_spins(obs=obs, path=path, labels=labels, lengths=lengths))


@jax.jit
def _three_domains(y: Int8[Array, "... N"], x: Int8[Array, "... N"]) -> UpDown:
    seen = dict(enumerate(windows(pad(y, 3, 3), 7), start=-3))
    spin = dict(enumerate(windows(pad(x * y, 2, 2), 5), start=-2))

    def inner_site(side: int, z: int) -> Array:
        """This spin is z, and its partner, on the given side of it, is the opposite."""
        tau = [seen[side * t] * seen[side * (t + 1)] for t in range(-2, 3)]
        run = (tau[0] == 1) & (tau[1] == -1) & (tau[2] == -1) & (tau[3] == -1) & (tau[4] == 1)
        walls = (spin[-side] == 1) & (spin[2 * side] == 1)
        return run & walls & (spin[0] == z) & (spin[side] == -z)

    return UpDown(*(inner_site(1, z) | inner_site(-1, z) for z in (1, -1)))


@jax.jit
def _supervising_gain(
    J: Float[Array, ""],
    h: Float[Array, ""],
    y: Int8[Array, "... N"],
    x: Int8[Array, "... N"],
    labels: Int8[Array, "... N"] | None,
) -> Float[Array, "... N"]:
    labels = jnp.zeros_like(y) if labels is None else labels
    (left, left_end), (right, right_end) = (_stretch(y, x, labels, side) for side in (-1, 1))
    before_kink = (left_end == _WALL) & (right_end < _WALL)
    after_kink = (left_end < _WALL) & (right_end == _WALL)

    to_kink = jnp.where(before_kink, left + right, left_end)
    from_kink = jnp.where(before_kink, right_end, left + right)
    site = jnp.where(before_kink, left, left_end + 1 + left)
    half_run, state = (to_kink + from_kink) >> 1, to_kink >> 1
    in_domain = (before_kink | after_kink) & (half_run < _STATES)
    entry = jnp.where(in_domain, (half_run * _STATES + state) * (LONGEST + 1) + site, 0)

    gains = _best_gains(J, h).ravel()
    return gains.at[entry.astype(jnp.int32)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _stretch(
    y: Int8[Array, "... N"], x: Int8[Array, "... N"], labels: Int8[Array, "... N"], side: int
) -> tuple[Int[Array, "... N"], Int[Array, "... N"]]:
    """How far each site's stretch goes on one side (-1 is left), and what ends it."""
    # Padding once and then only slicing is several times faster than padding at every step.
    reach = 2 * LONGEST
    margins = (reach, 0) if side < 0 else (0, reach)
    (y, y_next), (x, x_next), (labels, _) = (
        windows(pad(values, *margins), 2, side) for values in (y, x, labels)
    )
    up, minus = x * y == 1, (y * y_next == -1) & (labels == 0)
    stops = ~(minus & (x == x_next))
    wall = jnp.where(up & ((y == y_next) | (labels != 0)), jnp.int16(_WALL), _NOTHING)
    distance, end = _first_stop(stops, wall, side)

    _, beyond = windows(jnp.where(end == _WALL, distance, _NOTHING), 2, side)
    kink = minus & up & (x_next == y_next)
    stops, wall, kink = (windows(values, LONGEST + 1, side)[0] for values in (stops, wall, kink))
    return _first_stop(stops, jnp.where(kink, beyond, wall), side)


def _first_stop(
    stops: Bool[Array, "... M"], marks: Int[Array, "... M"], side: int
) -> tuple[Int[Array, "... L"], Int[Array, "... L"]]:
    """The distance to the first stop on one side, this site included, and the mark there."""
    # The distance goes in the high byte, so that a minimum carries the mark along.
    keys = windows(jnp.where(stops, marks, LONGEST << 8 | _NOTHING), LONGEST, side)
    first = functools.reduce(jnp.minimum, (key + (far << 8) for far, key in enumerate(keys)))
    return first >> 8, first & 0xFF


def _best_gains(J: Float[Array, ""], h: Float[Array, ""]) -> Float[Array, "runs states sites"]:
    """For ground state j of a run of 2k + 1 bonds, at [k, j]: the gain at its best site alone."""
    gains = jax.vmap(move_gains, (0, None, None))(_padded_moves(), J, h)
    best = gains.max(axis=-1, keepdims=True)
    leftmost = jnp.argmax(gains >= best * (1 - _EQUAL_GAINS), axis=-1, keepdims=True)
    asked = (jnp.arange(LONGEST + 1)[None, None] == leftmost) & (best > 0)
    return jnp.where(asked, best, 0)


@functools.cache
def _padded_moves() -> Moves:
    """The moves of every odd run, each continued with a wall to the size of the longest."""
    runs = range(1, LONGEST + 1, 2)
    tables = [list_moves(bond_word(n), 2, held_spins(n, None), "nearest") for n in runs]

    def stack(parts: tuple[np.ndarray, ...], fill: int) -> np.ndarray:
        stacked = np.full((len(parts), *parts[-1].shape), fill, parts[-1].dtype)
        for padded, part in zip(stacked, parts, strict=True):
            padded[tuple(map(slice, part.shape))] = part
        return stacked

    word, held, states, change = zip(*tables, strict=True)
    return Moves(stack(word, 1), stack(held, 1), stack(states, 1), stack(change, 0))
