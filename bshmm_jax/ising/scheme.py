"""The paper's supervising scheme: one query in each frustrated run of minus bonds.

In a ground state of an odd run the path changes once, at the *kink*: a minus bond between two up
spins. On each side of it the path is constant while the observations alternate, up to a wall.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8, Int32

from bshmm_jax.ising._arguments import bond_word
from bshmm_jax.ising._bits import BITS, distance_back, pack, window
from bshmm_jax.ising._inputs import as_spins, model_couplings
from bshmm_jax.ising._windows import pad, windows
from bshmm_jax.ising.frozen_walls import Moves, UpDown, list_moves, move_gains
from bshmm_jax.ising.ground import held_spins
from bshmm_jax.models.binary import BinarySymmetricHMM

LONGEST = 25
_STATES = (LONGEST + 1) // 2
_EQUAL_GAINS = 1e-5


def three_domains(obs: ArrayLike, path: ArrayLike, *, lengths: ArrayLike | None = None) -> UpDown:
    """Masks, shape `(..., N)`, of the up and the down inner spin of each frustrated 3-domain.

    A 3-domain is the bonds `+---+` with `path` in one of their two ground states (eqs 22, 23).
    Beyond regime 2 that leaves out the runs at which `path` has turned a wall down.

    >>> from bshmm_jax import ising
    >>> up, down = ising.three_domains([0, 0, 1, 0, 1, 1], path=[0, 0, 1, 1, 1, 1])
    >>> int(up.argmax()), int(down.argmax())
    (2, 3)
    """
    spins = as_spins(obs=obs, path=path, lengths=lengths)
    return spins.marked(_three_domains(*spins.arrays))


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
    spins = as_spins(obs=obs, path=path, labels=labels, lengths=lengths)
    return spins.marked(_supervising_gain(J, h, *spins.arrays))


@jax.jit
def _three_domains(y: Int8[Array, "... N"], x: Int8[Array, "... N"]) -> UpDown:
    entry = _locate(y, x, jnp.zeros_like(y))
    return UpDown(
        up=(entry == _entry(3, 0, 1)) | (entry == _entry(3, 2, 2)),
        down=(entry == _entry(3, 0, 2)) | (entry == _entry(3, 2, 1)),
    )


@jax.jit
def _supervising_gain(
    J: Float[Array, ""],
    h: Float[Array, ""],
    y: Int8[Array, "... N"],
    x: Int8[Array, "... N"],
    labels: Int8[Array, "... N"],
) -> Float[Array, "... N"]:
    gains = _best_gains(J, h).ravel()
    return gains.at[_locate(y, x, labels)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _entry(bonds: Any, kink: Any, site: Any) -> Any:
    """The place in the flattened `_best_gains` of a site of a run, given the bond of its kink."""
    return ((bonds >> 1) * _STATES + (kink >> 1)) * (LONGEST + 1) + site


def _locate(
    y: Int8[Array, "... N"], x: Int8[Array, "... N"], labels: Int8[Array, "... N"]
) -> Int32[Array, "... N"]:
    """Each site's `_entry` if it is in an odd run that is in a ground state, and else 0."""
    length = y.shape[-1]

    def with_neighbours(values: Array) -> list[Array]:
        return windows(pad(values, BITS + 1, BITS + 1 + -length % BITS), 3)

    (y_before, y, y_after), (_, x, x_after) = with_neighbours(y), with_neighbours(x)
    labelled = with_neighbours(labels)[1] != 0
    inner = (y * y_before == -1) & (y * y_after == -1) & (x != 0)
    stops = pack(~inner | labelled)
    walls = pack((x * y == 1) & ((y == y_before) | (y == y_after) | labelled))
    changes = pack(x != x_after)

    # From here on, bit 0 is the first site of the run, or the bond that follows it.
    site = distance_back(stops)
    later_stops = window(stops, site) >> 1 << 1
    run = ~later_stops & (later_stops - 1)
    bonds, ends = lax.population_count(run), (run + 1) | 1
    kinks = window(changes, site) & run
    kink = lax.population_count(kinks - 1)
    ground_state = (lax.population_count(kinks) == 1) & (kink & 1 == 0)
    found = ground_state & (window(walls, site) & ends == ends) & (bonds <= LONGEST)
    entry = jnp.where(found, _entry(bonds, kink, site), 0).astype(jnp.int32)
    return lax.collapse(entry, entry.ndim - 2)[..., :length]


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
    runs = [
        list_moves(bond_word(n), held_spins(n, None), 2, nearest=True).padded(_STATES, LONGEST + 1)
        for n in range(1, LONGEST + 1, 2)
    ]
    return jax.tree.map(lambda *parts: np.stack(parts), *runs)
