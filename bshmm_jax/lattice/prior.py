"""Images from the model, by the cluster updates of Swendsen & Wang (1987)."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray

from bshmm_jax._arrays import whole_number
from bshmm_jax.kernels import random
from bshmm_jax.lattice.model import (
    IsingLattice,
    Spins,
    check_model,
    check_shape,
    checkerboard,
)
from bshmm_jax.lattice.moves import cluster_sweep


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
            key, unseen = jax.random.fold_in(random.key_of(seed), step), jnp.zeros_like(spins)
            return cluster_sweep(key, model, unseen, unseen, spins)

        # From a ground state: a random start leaves walls behind in the ordered phase.
        return lax.fori_loop(0, sweeps, sweep, _ground_state(model.J, shape))

    states = lax.map(image, random.seeds(state_key, (math.prod(shape[:-2]),))).reshape(shape) > 0
    obs = states ^ jax.random.bernoulli(noise_key, model.eps, shape)
    return states.astype(jnp.int8), obs.astype(jnp.int8)


def _ground_state(J: Float[Array, ""], shape: tuple[int, ...]) -> Spins:
    return jnp.where(J < 0, checkerboard(*shape[-2:]), 1)
