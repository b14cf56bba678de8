"""Data that break the binary symmetric model in one way each, at its own mean q and eps.

Every function gives `(states, obs)` as `bs.sample` does. Each site is misread with chance eps and
each bond flips with chance q, on average over the draws, so whatever a decoder loses is due to the
kind of mismatch alone. `length` and `batch` are fixed under `jit`; the rest may be traced.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int8, PRNGKeyArray

from bshmm_jax._arrays import one_number, whole_number
from bshmm_jax.kernels import random
from bshmm_jax.models.binary import BinarySymmetricHMM

__all__ = ["asymmetric", "bursts", "drift", "dwell"]

Batch = int | tuple[int, ...]
Sample = tuple[Int8[Array, "*batch N"], Int8[Array, "*batch N"]]
# The chance of a flip into each site, and those of misreading state 0 and state 1 there.
Chances = tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]


def bursts(
    key: PRNGKeyArray,
    model: BinarySymmetricHMM,
    length: int,
    burst_length: ArrayLike = 10,
    share: ArrayLike = 0.5,
    *,
    batch: Batch = (),
) -> Sample:
    """Noise in bursts: some stretches of `burst_length` sites are read by tossing a coin.

    Args:
        share: the part of all misreadings that falls in bursts; 0 gives the model's own data.

    >>> import jax, bshmm_jax as bs
    >>> states, obs = bs.mismatch.bursts(jax.random.key(0), bs.BinarySymmetricHMM(0.05, 0.1), 10**5)
    >>> print(f"{(obs != states).mean():.2f}")
    0.10
    """
    rule = "a burst is a whole number of sites, 1 or more"
    size = one_number(burst_length, "burst_length", lambda n: (n >= 1) & (n % 1 == 0), rule)
    return _sample(_bursts, key, model, length, batch, size, _between(share, "share", 0, 1))


def asymmetric(
    key: PRNGKeyArray,
    model: BinarySymmetricHMM,
    length: int,
    asymmetry: ArrayLike = 0.8,
    *,
    batch: Batch = (),
) -> Sample:
    """State 0 is misread with chance eps (1 + asymmetry), and state 1 with eps (1 - asymmetry).

    >>> import jax, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(0.05, 0.1)
    >>> states, obs = bs.mismatch.asymmetric(jax.random.key(0), model, 10**5, asymmetry=1)
    >>> print(f"{obs[states == 0].mean():.1f} {obs[states == 1].min()}")
    0.2 1
    """
    return _sample(_asymmetric, key, model, length, batch, _between(asymmetry, "asymmetry", -1, 1))


def drift(
    key: PRNGKeyArray,
    model: BinarySymmetricHMM,
    length: int,
    amplitude: ArrayLike = 0.8,
    period: ArrayLike = 1000,
    *,
    batch: Batch = (),
) -> Sample:
    """Drifting parameters: at site t, q and eps are scaled by 1 + amplitude sin(2πt / period + φ).

    Each of the two has its own phase φ, drawn anew for each sequence.

    >>> import jax, bshmm_jax as bs
    >>> states, obs = bs.mismatch.drift(jax.random.key(0), bs.BinarySymmetricHMM(0.05, 0.1), 10**5)
    >>> print(f"{(obs != states).mean():.2f}")
    0.10
    """
    period = one_number(period, "period", lambda n: n >= 1, "a period is 1 or more sites")
    return _sample(
        _drift, key, model, length, batch, _between(amplitude, "amplitude", 0, 1), period
    )


def dwell(
    key: PRNGKeyArray,
    model: BinarySymmetricHMM,
    length: int,
    variation: ArrayLike = 2.0,
    *,
    batch: Batch = (),
) -> Sample:
    """Dwell times that are not geometric: one site plus a log-normal number, with the mean 1 / q.

    Args:
        variation: the standard deviation of that number over its mean. The model's own is about 1;
            0 is clockwork, and above 1 many brief stays mix with a few very long ones.

    >>> import jax, numpy as np, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(0.05, 0.1)
    >>> states, obs = bs.mismatch.dwell(jax.random.key(0), model, 100, variation=0)
    >>> np.diff(np.flatnonzero(np.diff(states)))[:3].tolist()
    [20, 20, 20]
    """
    return _sample(_dwell, key, model, length, batch, _between(variation, "variation", 0, 10))


def _bursts(
    key: PRNGKeyArray, q: Array, eps: Array, length: int, size: Array, share: Array
) -> Chances:
    start_key, burst_key = jax.random.split(key)
    size, covered = jnp.minimum(size, 2**30).astype(jnp.int32), 2 * share * eps
    stretch = (jnp.arange(length) + jax.random.randint(start_key, (), 0, size)) // size
    in_burst = _happens(burst_key, covered, length)[stretch]
    noise = jnp.where(in_burst, 0.5, (1 - share) * eps / (1 - covered))
    return q, noise, noise


def _asymmetric(key: PRNGKeyArray, q: Array, eps: Array, length: int, asymmetry: Array) -> Chances:
    return q, eps * (1 + asymmetry), eps * (1 - asymmetry)


def _drift(
    key: PRNGKeyArray, q: Array, eps: Array, length: int, amplitude: Array, period: Array
) -> Chances:
    turns = (jnp.arange(length) / period)[None] + jax.random.uniform(key, (2, 1))
    on_q, on_eps = 1 + amplitude * jnp.sin(2 * math.pi * turns)
    return q * on_q, eps * on_eps, eps * on_eps


def _dwell(key: PRNGKeyArray, q: Array, eps: Array, length: int, variation: Array) -> Chances:
    size_key, rounding_key, start_key = jax.random.split(key, 3)
    variance, (cut, bias) = jnp.log1p(variation**2), jax.random.uniform(start_key, (2,))
    logs = jnp.sqrt(variance) * jax.random.normal(size_key, (length,)) - variance / 2
    # The first site falls into a stay in proportion to its length, and anywhere within it.
    stays = 1 + (1 / q - 1) * jnp.exp(logs.at[0].add(jnp.where(bias < q, 0, variance)))
    whole = jnp.floor(stays + jax.random.uniform(rounding_key, (length,)))  # keeps the mean
    whole = jnp.minimum(whole.at[0].set(jnp.ceil((1 - cut) * stays[0])), length).astype(jnp.int32)
    # The sum may overflow, but only after it has passed the end of the chain.
    flips = jax.lax.cummax(jnp.cumsum(whole))
    return jnp.zeros(length).at[flips].set(1, mode="drop"), eps, eps


def _between(value: ArrayLike, name: str, least: float, most: float) -> Any:
    rule = f"it must lie between {least} and {most}"
    return one_number(value, name, lambda x: (x >= least) & (x <= most), rule)


def _happens(key: PRNGKeyArray, chance: Float[Array, "..."], length: int) -> Bool[Array, " N"]:
    """From 32 bits: a uniform float has too few for rare events."""
    return (jax.random.bits(key, (length,), jnp.uint32) * 2.0**-32 < chance) | (chance >= 1)


def _sample(
    kind: Callable[..., Chances],
    key: PRNGKeyArray,
    model: Any,
    length: int,
    batch: Any,
    *sizes: Any,
) -> Sample:
    if not isinstance(model, BinarySymmetricHMM):
        raise TypeError(f"model must be a BinarySymmetricHMM, not a {type(model).__name__}")
    q, eps = (_between(getattr(model, name), f"model.{name}", 0, 0.5) for name in ("q", "eps"))
    shape = batch if isinstance(batch, tuple | list) else (batch,)
    shape = tuple(whole_number(size, "batch") for size in shape)
    return _draw(kind, whole_number(length, "length"), shape, key, q, eps, sizes)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _draw(
    kind: Callable[..., Chances],
    length: int,
    batch: tuple[int, ...],
    key: PRNGKeyArray,
    q: Array,
    eps: Array,
    sizes: tuple[Array, ...],
) -> Sample:
    def one(seed: Array) -> Sample:
        kind_key, flip_key, noise_key = jax.random.split(random.key_of(seed), 3)
        flip, from_0, from_1 = kind(kind_key, q, eps, length, *sizes)
        flips = _happens(flip_key, jnp.broadcast_to(flip, (length,)).at[0].set(0.5), length)
        states = jnp.cumsum(flips, dtype=jnp.int8) & 1
        return states, states ^ _happens(noise_key, jnp.where(states, from_1, from_0), length)

    return jnp.vectorize(one, signature="(2)->(n),(n)")(random.seeds(key, batch))
