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
from bshmm_jax.chain.recursions import Bond, ClippedSums, Latest, Products
from bshmm_jax.chain.schedule import Layout
from bshmm_jax.chain.semirings import Linear
from bshmm_jax.inference.data import Data
from bshmm_jax.models import couplings
from bshmm_jax.models.binary import BinarySymmetricHMM

# A label adds 2 * bound + 1 to a lead of up to `bound`, and the sum must fit an int8.
_LARGEST_BOUND = 42


def fits_a_byte(model: BinarySymmetricHMM) -> Bool[Array, ""]:
    """Whether every model has q and eps strictly between 0 and 1/2, and a low enough regime."""
    J, h = model.J, model.h
    usual = (J > 0) & (h > 0) & jnp.isfinite(J) & jnp.isfinite(h)
    return (usual & (couplings.flip_cost(J, h) <= _LARGEST_BOUND)).all()


def decode(model: BinarySymmetricHMM, data: Data, layout: Layout) -> Int8[Array, "batch N"]:
    bound = layout.per_lane(couplings.flip_cost(model.J, model.h).astype(jnp.int8))
    field = 4 * _packed_spins(layout, data.obs)
    if data.labels is not None:
        known = _packed_spins(layout, data.labels)
        field = jnp.where(known == 0, field, known * (2 * bound[None] + 1))
    final, leads = layout.scan(
        ClippedSums(bound),
        jnp.zeros(layout.batch, jnp.int8),
        field,
        emit=lambda before, after, field: before + field,
    )
    tie = jnp.abs(leads) == bound[None]
    settled = jnp.abs(leads) >= bound[None]
    if data.seeds is not None:
        flips, last = _draw_ties(layout, leads, bound, data.seeds)
        settled &= ~tie | flips
    else:
        last = lax.cond((final == 0).any(), lambda: _last_seen(layout, field), lambda: final)
        if data.path is not None:
            preferred = _packed_spins(layout, data.path)
            settled &= ~tie | (preferred * jnp.sign(leads) >= 0)
            last = _or_else(layout.last(preferred), last)
    _, path = layout.scan(
        Latest(),
        _or_else(final, last),
        jnp.where(settled, leads, 0),
        reverse=True,
        emit=lambda before, after, site: (after > 0).astype(jnp.int8),
    )
    return layout.unpack(path, MISSING)


def _packed_spins(layout: Layout, codes: Int8[Array, "batch N"]) -> Int8[Array, "steps lanes"]:
    # Alone, the transposition takes a path three times as fast as when fused with arithmetic.
    return spins_of(lax.optimization_barrier(layout.pack(codes, MISSING)))


def _or_else(spin: Int8[Array, " batch"], other: Int8[Array, " batch"]) -> Int8[Array, " batch"]:
    return jnp.where(spin == 0, other, spin)


def _last_seen(layout: Layout, field: Int8[Array, "steps lanes"]) -> Int8[Array, " batch"]:
    return layout.scan(Latest(), jnp.zeros(layout.batch, jnp.int8), field)[0]


def _draw_ties(
    layout: Layout, leads: Int8[Array, "steps lanes"], bound: Int8[Array, " #lanes"], seeds: Array
) -> tuple[Bool[Array, "steps lanes"], Int8[Array, " batch"]]:
    """Whether each tie goes to the leading state, and the last spin if that is tied too.

    Each goes by the number of best paths into the two states, which makes the whole path uniform.
    """

    def bond(site: tuple[Array, Array]) -> Bond:
        lead, _ = site
        stays = [lead <= bound, lead >= -bound]
        flips = [lead <= -bound, lead >= bound]
        steps = jnp.stack([jnp.stack([stays[0], flips[0]]), jnp.stack([flips[1], stays[1]])])
        return Bond(Linear(steps.astype(jnp.float32)), Linear(jnp.ones((1, 1), jnp.float32)))

    def is_one(counts: Linear, bits: Array) -> Array:
        return bits.astype(jnp.float32) * 2.0**-32 * counts.sum(-2).value[0] < counts.value[1]

    bits = philox.bits(seeds, layout.length + 1)
    counts, flips = layout.scan(
        Products(bond=bond),
        Linear(jnp.ones((2, layout.batch), jnp.float32)),
        (leads, layout.pack(bits[:, :-1])),
        emit=lambda before, after, site: is_one(before, site[1]) == (site[0] > 0),
    )
    return flips, jnp.where(is_one(counts, bits[:, -1]), 1, -1).astype(jnp.int8)
