"""Viterbi for the binary symmetric model, in one byte a site.

A flip costs the whole number `bound` and a mismatch 4. The forward message is the lead of state 1
over state 0. Where it reaches the cost of a flip, the site's state is settled; elsewhere it copies
the next site's. A lead of exactly that cost is a tie.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int8

from bshmm_jax._arrays import MISSING, spins_of
from bshmm_jax.chain import philox
from bshmm_jax.chain.recursions import ClippedSums, Latest
from bshmm_jax.chain.schedule import Layout
from bshmm_jax.chain.two_states import InRatios, Pair, Ratio, pair
from bshmm_jax.inference.data import Data
from bshmm_jax.models import couplings
from bshmm_jax.models.binary import BinarySymmetricHMM

Packed = Int8[Array, "steps lanes"]

# A label adds 2 * bound + 1 to a lead of up to `bound`, and the sum must fit an int8.
_LARGEST_BOUND = 42


def fits_a_byte(model: BinarySymmetricHMM) -> Bool[Array, ""]:
    """Whether every model has q and eps strictly between 0 and 1/2, and a low enough regime."""
    J, h = model.J, model.h
    usual = (J > 0) & (h > 0) & jnp.isfinite(J) & jnp.isfinite(h)
    return (usual & (couplings.flip_cost(J, h) <= _LARGEST_BOUND)).all()


def _fields(model: BinarySymmetricHMM, data: Data, layout: Layout) -> tuple[Packed, Array]:
    """What each site adds to the lead, and the cost of a flip in each lane."""
    bounds, field = couplings.flip_cost(model.J, model.h).astype(jnp.int8), 4 * spins_of(data.obs)
    if data.labels is not None:
        field = jnp.where(data.labels < 0, field, spins_of(data.labels) * (2 * bounds[:, None] + 1))
    return layout.pack(field), layout.per_lane(bounds)


def _leads(layout: Layout, field: Packed, bound: Array, reverse: bool) -> tuple[Array, Packed]:
    return layout.scan(
        ClippedSums(bound),
        jnp.zeros(layout.batch, jnp.int8),
        field,
        reverse=reverse,
        emit=lambda before, after, field: before + field,
    )


def decode(model: BinarySymmetricHMM, data: Data, layout: Layout) -> Int8[Array, "batch N"]:
    path, _ = _path_and_leads(layout, *_fields(model, data, layout), data)
    return layout.unpack(path, MISSING)


def decode_with_crossings(
    model: BinarySymmetricHMM, data: Data, layout: Layout
) -> tuple[Packed, tuple[Array, Array]]:
    """The packed path, and whether a flip forced at one end of each bond is best carried across.

    The first array is for a flip at the bond's right end, and the second for one at its left.
    """
    field, bound = _fields(model, data, layout)
    path, leads = _path_and_leads(layout, field, bound, data)
    (left, behind), right = layout.previous((path, leads)), path
    ahead, pull = (
        _leads(layout, field, bound, True)[1],
        jnp.where(left == right, 1, -1).astype(jnp.int8) * bound[None],
    )
    return path, (spins_of(left) * behind < pull, spins_of(right) * ahead < pull)


def _path_and_leads(
    layout: Layout, field: Packed, bound: Array, data: Data
) -> tuple[Packed, Packed]:
    final, leads = _leads(layout, field, bound, False)
    wishes = None
    if data.seeds is not None:
        wishes, last = _draw_ties(layout, leads, bound, data.seeds)
    else:
        last = lax.cond((final == 0).any(), lambda: _last_seen(layout, field), lambda: final)
        if data.path is not None:
            wishes = layout.pack(spins_of(data.path))
            last = _or_else(layout.last(wishes), last)

    def settled(site: tuple[Array, Array | None]) -> Int8[Array, " lanes"]:
        lead, wish = site
        resists = 0 if wish is None else jnp.where(lead > 0, wish < 0, wish > 0).astype(jnp.int8)
        return jnp.where(jnp.abs(lead) >= bound + resists, lead, 0)

    _, signs = layout.scan(Latest(settled), _or_else(final, last), (leads, wishes), reverse=True)
    return (signs > 0).astype(jnp.int8), leads


def _or_else(spin: Int8[Array, " batch"], other: Int8[Array, " batch"]) -> Int8[Array, " batch"]:
    return jnp.where(spin == 0, other, spin)


def _last_seen(layout: Layout, field: Packed) -> Int8[Array, " batch"]:
    return layout.scan(Latest(), jnp.zeros(layout.batch, jnp.int8), field)[0]


def _draw_ties(
    layout: Layout, leads: Packed, bound: Int8[Array, " #lanes"], seeds: Array
) -> tuple[Packed, Int8[Array, " batch"]]:
    """A spin for each site to take in a tie, and one for the last site.

    Each is drawn by the number of best paths into the two states, which makes the path uniform.
    """

    def onward(site: tuple[Array, Array], counts: Pair) -> Pair:
        lead, (zero, one) = site[0], counts
        return (
            jnp.where(lead <= bound, zero, 0) + jnp.where(lead >= bound, one, 0),
            jnp.where(lead >= -bound, one, 0) + jnp.where(lead <= -bound, zero, 0),
        )

    def drawn(counts: Ratio, bits: Array) -> Int8[Array, " lanes"]:
        zero, one = pair(counts)
        is_one = (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24 * (zero + one) < one
        return jnp.where(is_one, 1, -1).astype(jnp.int8)

    counts, spins = layout.scan(
        InRatios(onward),
        jnp.ones(layout.batch, jnp.float32),
        (leads, layout.pack(philox.bits(seeds, layout.length))),
        emit=lambda before, after, site: drawn(before, site[1]),
    )
    return spins, drawn(counts, philox.bits(~seeds, 1)[:, 0])
