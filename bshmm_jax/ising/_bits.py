"""Masks packed 32 sites to a word, so that a site sees its neighbourhood in one integer."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, UInt32

BITS = 32


def pack(mask: Bool[Array, "... sites"]) -> UInt32[Array, "... words"]:
    """A multiple of BITS sites, each word's first in its lowest bit."""
    bits = mask.reshape(*mask.shape[:-1], mask.shape[-1] // BITS, BITS).astype(jnp.uint32)
    return jnp.sum(bits << _place(bits), axis=-1, dtype=jnp.uint32)


def distance_back(words: UInt32[Array, "... words"]) -> UInt32[Array, "... words-2 BITS"]:
    """From each site back to the latest set bit, its own included; at most BITS - 1.

    The first and the last word are margins: they are seen, but their sites get no result.
    """
    return lax.clz(_behind(words) | 1)


def window(
    words: UInt32[Array, "... words"], back: UInt32[Array, "... words-2 BITS"]
) -> UInt32[Array, "... words-2 BITS"]:
    """For each site, the word that starts `back` sites before it."""
    return (_ahead(words) << back) | (_behind(words) >> (BITS - 1 - back))


# What a shift by all 32 bits gives is up to the platform, so these two shift in two steps.
def _ahead(words: UInt32[Array, "... words"]) -> UInt32[Array, "... words-2 BITS"]:
    """The word that starts at each site."""
    own, following = words[..., 1:-1, None], words[..., 2:, None]
    return (own >> _place(own)) | (following << 1 << (BITS - 1 - _place(own)))


def _behind(words: UInt32[Array, "... words"]) -> UInt32[Array, "... words-2 BITS"]:
    """The word that ends at each site."""
    previous, own = words[..., :-2, None], words[..., 1:-1, None]
    return (own << (BITS - 1 - _place(own))) | (previous >> 1 >> _place(own))


def _place(like: Array) -> UInt32[Array, "... BITS"]:
    return lax.broadcast_to_rank(jnp.arange(BITS, dtype=jnp.uint32), like.ndim)
