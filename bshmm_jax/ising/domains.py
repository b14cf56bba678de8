"""Walls, and the domains between them, in every regime (the paper's section 4)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int8, Int32

from bshmm_jax.inference.decoding import map_margin
from bshmm_jax.ising._arguments import LONGEST_WORD, whole_number
from bshmm_jax.ising._inputs import as_spins, model_couplings
from bshmm_jax.ising._windows import pad, windows
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.couplings import on_boundary, regime


class Domains(NamedTuple):
    """Walls and domains by site; every field has the shape of `obs`.

    Attributes:
        wall: the site is in a wall, and has the same state in every MAP path.
        number: which domain the site is in, counting from 0 along the chain; -1 if none.
        size: the bonds of that domain, those to its walls included; 0 if none.
        frustrated: MAP paths disagree about the site.
    """

    wall: Bool[Array, "... N"]
    number: Int32[Array, "... N"]
    size: Int32[Array, "... N"]
    frustrated: Bool[Array, "... N"]


class DomainSizes(NamedTuple):
    """The number of domains of each size, and of those that have several ground states."""

    total: Int32[Array, "... sizes"]
    frustrated: Int32[Array, "... sizes"]


def find_domains(
    model: BinarySymmetricHMM,
    obs: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
) -> Domains:
    """Cut a chain at its walls, into domains whose ground states are independent of each other.

    A wall is a run of equal symbols that outweighs the bonds at its two ends: m symbols in regime
    m, one more on the boundary that ends it, and half as many at an end of the chain. Gaps inside
    a run do not break it, and a label makes a wall of any run. All else is domains, so from regime
    3 on they hold plus bonds too (the super-spins of section 4.3). Padding is neither.

    >>> from bshmm_jax import BinarySymmetricHMM, ising
    >>> model = BinarySymmetricHMM.from_ising(1.5, 2.0)
    >>> ising.find_domains(model, [0, 0, 1, 0, 1, 1]).size.tolist()
    [0, 0, 3, 3, 0, 0]
    """
    J, h = model_couplings(model)
    (y, known), _ = spins = as_spins(obs=obs, labels=labels, lengths=lengths)
    tied = map_margin(model, obs, labels=labels, lengths=lengths) == 0
    ends = jnp.asarray(y.shape[-1] if lengths is None else lengths, jnp.int32)
    return spins.marked(_find_domains(J, h, y, known, tied, ends))


def domain_sizes(domains: Domains, longest: int) -> DomainSizes:
    """A histogram of the result of `find_domains`, for each chain of the batch.

    Entry n, from 0 to `longest`, counts the domains of n bonds. The last takes longer ones too.

    >>> from bshmm_jax import BinarySymmetricHMM, ising
    >>> model = BinarySymmetricHMM.from_ising(1.5, 2.0)
    >>> sizes = ising.domain_sizes(ising.find_domains(model, [0, 0, 1, 0, 1, 1, 0, 1, 1]), 4)
    >>> sizes.total.tolist(), sizes.frustrated.tolist()
    ([0, 0, 1, 1, 0], [0, 0, 0, 1, 0])
    """
    if not isinstance(domains, Domains):
        raise ValueError(f"domains must come from find_domains, not be a {type(domains).__name__}")
    return _domain_sizes(domains, whole_number("longest", longest, 1, LONGEST_WORD))


@jax.jit
def _find_domains(
    J: Float[Array, ""],
    h: Float[Array, ""],
    y: Int8[Array, "... N"],
    labels: Int8[Array, "... N"],
    tied: Bool[Array, "... N"],
    lengths: Int32[Array, "..."],
) -> Domains:
    sites = _sites(y)
    last = jnp.broadcast_to(lengths[..., None] - 1, y.shape)

    symbol = _fill_gaps(jnp.where(labels == 0, y, labels))
    start, stop = _run_limits(symbol)
    outer_bonds = (start > 0).astype(jnp.int32) + (stop < y.shape[-1])
    symbols_needed = jnp.ceil((regime(J, h) + on_boundary(J, h)) / 2 * outer_bonds)
    heavy = (_sum(y != 0, start, stop) >= symbols_needed) | (_sum(labels != 0, start, stop) > 0)
    wall = heavy & (symbol != 0) & (sites <= last)

    free = ~wall & (sites <= last)
    start, stop = _run_limits(free)
    number = jnp.cumsum(free & (sites == start), axis=-1, dtype=jnp.int32) - 1
    size = jnp.minimum(stop, last) - jnp.maximum(start - 1, 0)
    return Domains(wall, jnp.where(free, number, -1), jnp.where(free, size, 0), free & tied)


@functools.partial(jax.jit, static_argnums=1)
def _domain_sizes(domains: Domains, longest: int) -> DomainSizes:
    start, stop = _run_limits(domains.number)
    first = (domains.number >= 0) & (_sites(start) == start)
    frustrated = first & (_sum(domains.frustrated, start, stop) > 0)

    @functools.partial(jnp.vectorize, signature="(n),(n)->(k)")
    def histogram(size: Array, counted: Array) -> Array:
        return jnp.bincount(size, counted.astype(jnp.int32), length=longest + 1)

    size = jnp.minimum(domains.size, longest)
    return DomainSizes(histogram(size, first), histogram(size, frustrated))


def _fill_gaps(spins: Int8[Array, "... N"]) -> Int8[Array, "... N"]:
    """Give each gap the spin on both sides of it, or on its only side; 0 if the sides differ."""
    sites, axis = _sites(spins), spins.ndim - 1
    before = lax.cummax(jnp.where(spins != 0, sites, 0), axis)
    after = lax.cummin(jnp.where(spins != 0, sites, spins.shape[-1] - 1), axis, reverse=True)
    return jnp.sign(jnp.take_along_axis(spins, before, -1) + jnp.take_along_axis(spins, after, -1))


def _run_limits(values: Array) -> tuple[Int32[Array, "... N"], Int32[Array, "... N"]]:
    """Where the run of equal values around each site starts, and where it stops (exclusive)."""
    sites, axis = _sites(values), values.ndim - 1
    before, _, after = windows(pad(values, 1, 1), 3)
    start = lax.cummax(jnp.where(values != before, sites, 0), axis)
    stop = lax.cummin(jnp.where(values != after, sites + 1, values.shape[-1]), axis, reverse=True)
    return start, stop


def _sum(mask: Bool[Array, "... N"], start: Array, stop: Array) -> Int32[Array, "... N"]:
    running = jnp.cumulative_sum(mask, axis=-1, dtype=jnp.int32, include_initial=True)
    return jnp.take_along_axis(running, stop, -1) - jnp.take_along_axis(running, start, -1)


def _sites(like: Array) -> Int32[Array, "... N"]:
    return lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1)
