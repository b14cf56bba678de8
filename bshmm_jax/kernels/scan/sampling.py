"""Random paths: from a Markov chain, and from a posterior."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int8, UInt32

from bshmm_jax._arrays import index_dtype
from bshmm_jax.kernels import random
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.scan.best_paths import Path, follow, pointers, trace_back
from bshmm_jax.kernels.scan.blocks import Scans
from bshmm_jax.kernels.scan.posterior import sum_product
from bshmm_jax.kernels.scan.trellis import Matrix, normalised
from bshmm_jax.kernels.separate import Arrays, exp
from bshmm_jax.kernels.states import draw

Seeds = UInt32[Array, "*batch 2"]


def draw_flips(
    seeds: Seeds, threshold: UInt32[Array, " #N"], *, scans: Scans, length: int, walk: bool
) -> Int8[Array, "*batch N"]:
    bits = random.bits(seeds, length)
    flips = (bits < jnp.broadcast_to(threshold, bits.shape)).astype(jnp.int8)
    return lax.cumsum(flips, flips.ndim - 1) & 1 if walk else flips


def draw_states(
    seeds: Seeds,
    initial: Float[Array, " K"],
    transition: Float[Array, "*bonds K K"],
    *,
    scans: Scans,
    length: int,
) -> Path:
    bits, dtype = random.bits(seeds, length), index_dtype(len(initial))
    blocks = scans.blocks(bits.shape, len(initial))

    def successors(bits: Arrays, own: Arrays | None) -> Int[Arrays, "K lanes"]:
        rows = transition[..., None] if own is None else blocks.widened(own)
        return draw(blocks.held(rows), bits[None], 1).astype(dtype)

    bonds = blocks.split(transition, 2) if transition.ndim > 2 else None
    tables = blocks.map(successors, blocks.split(bits[..., 1:]), bonds)
    first = draw(initial[:, None], blocks.spread(bits[..., 0]), 0).astype(dtype)
    return blocks.join(blocks.sweep(follow(blocks, lambda x: x), first, tables)[1])


def draw_path(chain: Chain, seeds: Seeds, *, scans: Scans) -> tuple[Path, Bool[Array, "*batch"]]:
    def choose(ways: Matrix, bits: Arrays) -> Int[Arrays, "K lanes"]:
        return draw(exp(normalised(ways)), bits[None], 0)

    trellis = sum_product(chain, scans)
    bits = trellis.blocks.split(random.bits(seeds, chain.shape[-1]))
    tables, ok = trellis.walk(pointers(trellis, choose), bits)
    return trellis.result(trace_back(trellis.blocks, tables), ok=ok), ok
