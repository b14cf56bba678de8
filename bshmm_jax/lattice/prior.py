"""Images from the model, by the cluster updates of Swendsen & Wang (1987)."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int8, PRNGKeyArray

from bshmm_jax._arrays import whole_number
from bshmm_jax.kernels import random
from bshmm_jax.lattice.model import (
    IsingLattice,
    Spins,
    check_model,
    check_shape,
    checkerboard,
)


def sample(
    key: PRNGKeyArray, model: IsingLattice, shape: Sequence[int], *, sweeps: int = 60
) -> tuple[Int8[Array, "*batch H W"], Int8[Array, "*batch H W"]]:
    """Independent images `(states, obs)` of `shape`, which is (..., height, width).

    Each sweep flips whole clusters, so the default serves at the critical coupling too.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.lattice.IsingLattice(J=0.42, h=0.55)
    >>> states, obs = bs.lattice.sample(jax.random.key(0), model, (3, 4))
    >>> obs.shape
    (3, 4)
    """
    check_model(model)
    whole_number(sweeps, "sweeps", 1)
    sizes = np.atleast_1d(shape)
    if sizes.dtype.kind not in "iu":
        raise ValueError(f"shape is {shape!r}; it is whole numbers, (..., height, width)")
    check_shape(tuple(sizes.tolist()), "the sample")
    return _sample(key, model, tuple(sizes.tolist()), sweeps)


@partial(jax.jit, static_argnames="shape")
def _sample(
    key: PRNGKeyArray, model: IsingLattice, shape: tuple[int, ...], sweeps: Int[Array, ""]
) -> tuple[Int8[Array, "*batch H W"], Int8[Array, "*batch H W"]]:
    state_key, noise_key = jax.random.split(key)

    def image(seed: Array) -> Spins:
        def sweep(step: Int[Array, ""], spins: Spins) -> Spins:
            return cluster_sweep(
                jax.random.fold_in(random.key_of(seed), step),
                model.J,
                spins,
            )

        # From a ground state: a random start leaves walls behind in the ordered phase.
        return lax.fori_loop(0, sweeps, sweep, _ground_state(model.J, shape))

    states = lax.map(image, random.seeds(state_key, (math.prod(shape[:-2]),))).reshape(shape) > 0
    obs = states ^ jax.random.bernoulli(noise_key, model.eps, shape)
    return states.astype(jnp.int8), obs.astype(jnp.int8)


def cluster_sweep(key: PRNGKeyArray, J: Float[Array, ""], spins: Spins) -> Spins:
    """Joins each satisfied bond by chance 1 - exp(-2|J|), and tosses each cluster."""
    bond_key, toss_key = jax.random.split(key)
    index, flat = jnp.arange(spins.size).reshape(spins.shape), spins.ravel()
    bonds = jnp.stack([jnp.append(index[:-1], index[:, :-1]), jnp.append(index[1:], index[:, 1:])])
    holds = jax.random.bernoulli(bond_key, -jnp.expm1(-2 * abs(J)), bonds.shape[1:])
    holds &= J * flat[bonds[0]] * flat[bonds[1]] > 0
    roots = _cluster_roots(jnp.where(holds, bonds, 0), spins.size).reshape(spins.shape)
    return jnp.where(jax.random.bernoulli(toss_key, shape=flat.shape)[roots], spins, -spins)


def _ground_state(J: Float[Array, ""], shape: tuple[int, ...]) -> Spins:
    return jnp.where(J < 0, checkerboard(*shape[-2:]), 1)


def _cluster_roots(bonds: Int[Array, "2 bonds"], pixels: int) -> Int[Array, " pixels"]:
    """The first pixel of each pixel's cluster, by hooking trees together and flattening them."""

    def is_split(roots: Int[Array, " pixels"]) -> Bool[Array, ""]:
        return (roots[bonds[0]] != roots[bonds[1]]).any()

    def merge(roots: Int[Array, " pixels"]) -> Int[Array, " pixels"]:
        one, other = roots[bonds[0]], roots[bonds[1]]
        parents = roots.at[jnp.maximum(one, other)].min(jnp.minimum(one, other))
        return lax.while_loop(lambda p: (p[p] != p).any(), lambda p: p[p], parents)

    return lax.while_loop(is_split, merge, jnp.arange(pixels))
