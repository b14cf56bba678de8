"""Random bits for each sequence, from Philox4x32-10 (Salmon et al., 2011).

These are the bits of JAX's own "philox4x32", which JAX 0.10 cannot compile for several devices.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

GENERATOR = "philox4x32"

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


def _multiplied(x: UInt32[Array, "*shape"], factor: int) -> tuple[Array, Array]:
    """The high and low words of the product; where `mulhi` would not compile, by halves."""
    if jax.device_count() == 1 or jax.__version_info__ >= (0, 12):
        return jax.lax.mulhi(x, np.uint32(factor)), x * np.uint32(factor)
    (x1, x0), (f1, f0) = (x >> 16, x & 0xFFFF), map(np.uint32, divmod(factor, 2**16))
    cross = x1 * f0 + (x0 * f0 >> 16)
    return x1 * f1 + (cross >> 16) + ((x0 * f1 + (cross & 0xFFFF)) >> 16), x * np.uint32(factor)


@jax.jit
def _block(key: UInt32[Array, " 2"], *counter: Any) -> list[Array]:
    (k0, k1), x = key, jnp.broadcast_arrays(*(jnp.asarray(c, jnp.uint32) for c in counter))
    for _ in range(10):
        (high0, low0), (high1, low1) = map(_multiplied, x[::2], _MULTIPLIERS)
        x = [high1 ^ x[1] ^ k0, low1, high0 ^ x[3] ^ k1, low0]
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return x


def _positions(shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    if math.prod(shape) > 2**32:
        raise ValueError(f"one key draws at most 2^32 numbers, not an array of shape {shape}")
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _random_bits(key: UInt32[Array, " 2"], width: int, shape: tuple[int, ...]) -> Array:
    x = _block(key, 0, _positions(shape), 0, 0)
    if width == 64:
        return x[0].astype(jnp.uint64) << 32 | x[1].astype(jnp.uint64)
    return (x[0] ^ x[1] ^ x[2] ^ x[3]).astype(f"uint{width}")


def _seeded(seed: Array) -> UInt32[Array, " 2"]:
    high = seed >> 32 if seed.dtype.itemsize == 8 else 0
    return jnp.stack(_block(jnp.zeros(2, jnp.uint32), high, seed.astype(jnp.uint32), 0, 0)[:2])


PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=_seeded,
    split=lambda key, shape: jnp.stack(_block(key, 0, 0, 0, _positions(shape))[:2], -1),
    random_bits=_random_bits,
    fold_in=lambda key, data: jnp.stack(_block(key, 0, 0, 0, data)[:2]),
    name="bshmm_philox4x32",
    tag="philox",
)


def seeds(key: PRNGKeyArray, batch: tuple[int, ...]) -> UInt32[Array, "*batch 2"]:
    """An independent 64-bit seed for each sequence, from a key of any kind."""
    return jax.random.bits(key, (*batch, 2), jnp.uint32)


def key_of(seed: UInt32[Array, " 2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(seed, impl=PHILOX)


def bits(seeds: UInt32[Array, "*batch 2"], count: int) -> UInt32[Array, "*batch count"]:
    return jnp.vectorize(lambda seed: _random_bits(seed, 32, (count,)), signature="(2)->(n)")(seeds)


def with_key(function: Callable[[PRNGKeyArray], Any], seed: UInt32[Array, " 2"]) -> Any:
    """Calls a user's function with the seed as a key that serves all that it draws.

    That is a Philox key, unless it calls `jax.random.poisson`, which takes Threefry keys alone.
    """
    try:
        return function(key_of(seed))
    except NotImplementedError:
        return function(jax.random.wrap_key_data(seed, impl="threefry2x32"))
