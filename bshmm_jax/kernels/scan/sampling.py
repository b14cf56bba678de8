"""Random paths of one sequence: from a Markov chain, and from a posterior."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int8, UInt32

from bshmm_jax._arrays import index_dtype
from bshmm_jax.kernels import random
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.scan.best_paths import follow, trace_back
from bshmm_jax.kernels.scan.posterior import sum_product
from bshmm_jax.kernels.scan.sweep import Scans, sweep
from bshmm_jax.kernels.states import draw

Seed = UInt32[Array, " 2"]


def draw_flips(
    seed: Seed, threshold: UInt32[Array, " #N"], *, scans: Scans, length: int, walk: bool
) -> Int8[Array, " N"]:
    flips = (random.bits(seed, length) < threshold).astype(jnp.int8)
    return lax.cumsum(flips) & 1 if walk else flips


def draw_states(
    seed: Seed,
    initial: Float[Array, " K"],
    transition: Float[Array, "*bonds K K"],
    *,
    scans: Scans,
    length: int,
) -> Int[Array, " N"]:
    bits, dtype = random.bits(seed, length), index_dtype(len(initial))

    def successors(site: tuple[Array, Array | None]) -> Int[Array, " K"]:
        return draw(transition if site[1] is None else site[1], site[0]).astype(dtype)

    bonds = jnp.pad(transition, ((0, 1), (0, 0), (0, 0))) if transition.ndim == 3 else None
    first = draw(initial, bits[0]).astype(dtype)
    return sweep(follow(successors), first, (jnp.roll(bits, -1), bonds), scans)


def draw_path(
    chain: Chain, seed: Seed, *, scans: Scans
) -> tuple[Int[Array, " N"], Bool[Array, ""]]:
    trellis, bits = sum_product(chain, scans), random.bits(seed, chain.shape[0])
    path = trace_back(trellis, lambda ways, bits: draw(ways.shares(), bits), bits)
    return trellis.cleared(path), trellis.ok
