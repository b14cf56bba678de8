"""J and h from noisy images, by stochastic maximum likelihood (Younes, 1989)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int8, PRNGKeyArray

from bshmm_jax._arrays import is_traced, whole_number
from bshmm_jax.kernels import random
from bshmm_jax.lattice import moves
from bshmm_jax.lattice.model import IsingLattice, Spins, checked_images, neighbour_sum

LEAST_PIXELS = 2**15  # fewer are copied, or the noise of their draws would carry the estimate off
MOST_DRIFT = 0.02  # of J and of eps, between the last two quarters of the steps
CLEAR_SIGNAL = 4  # standard errors

Stack = Int8[Array, "images H W"]


def fit(key: PRNGKeyArray, obs: Any, *, labels: Any = None, steps: int = 300) -> IsingLattice:
    """The J and h that all the images share, from noisy pixels alone or with some labels.

    Each step draws the states from the posterior and from the prior. It sets eps to the share of
    misread pixels, and moves J so that neighbours agree as often in the one as in the other.
    The estimate is the mean of the later half of the steps. Without labels, eps is taken to be
    below 1/2. It raises `ValueError` if the data say too little or the steps have not settled;
    traced code then gives NaN.
    """
    whole_number(steps, "steps", 4)
    obs, labels, valid = checked_images(obs, labels)
    obs, labels = (x.reshape(-1, *obs.shape[-2:]) for x in (obs, labels))
    determined = _is_determined(obs, labels)
    if not is_traced(determined) and not determined:
        raise ValueError("these images cannot tell J from the noise; add images or labels")
    J, eps = _steps(key, obs, labels, steps)
    quarters = jnp.stack([J, eps])[:, -2 * (steps // 4) :].reshape(2, 2, -1).mean(2)
    settled = jnp.ptp(quarters, axis=1).max() <= MOST_DRIFT
    if not is_traced(settled) and not settled:
        raise ValueError(f"the fit has not settled after {steps} steps; raise steps, or add images")
    J, eps = jnp.where(valid.all() & determined & settled, quarters.mean(1), jnp.nan)
    return IsingLattice(J, (jnp.log1p(-eps) - jnp.log(eps)) / 2)


@partial(jax.jit, static_argnames="steps")
def _steps(
    key: PRNGKeyArray, obs: Stack, labels: Stack, steps: int
) -> tuple[Float[Array, " steps"], Float[Array, " steps"]]:
    """J and eps after each step."""
    copies = min(-(-LEAST_PIXELS // obs.size), 64)
    obs, labels = (jnp.tile(x, (copies, 1, 1)) for x in (obs, labels))
    keys = jax.vmap(random.key_of)(random.seeds(key, (len(obs),)))

    def step(state: tuple[IsingLattice, Stack, Stack], number: Int[Array, ""]) -> tuple[Any, Any]:
        model, posterior, prior = state

        def advance(image: tuple[PRNGKeyArray, Spins, Spins, Spins, Spins]) -> tuple[Spins, Spins]:
            key, obs, labels, posterior, prior = image
            one, other = jax.random.split(jax.random.fold_in(key, number))
            posterior, _ = moves.step(one, model, obs, labels, posterior)
            return posterior, moves.cluster_sweep(other, model, 0 * obs, 0 * obs, prior)

        posterior, prior = lax.map(advance, (keys, obs, labels, posterior, prior))
        # Half an event of each kind keeps eps off 0, and a weak prior keeps J finite.
        eps = ((posterior * obs < 0).sum() + copies / 2) / ((obs != 0).sum() + copies)
        slope = _agreement(posterior) - _agreement(prior) - copies * model.J
        field = neighbour_sum(posterior).astype(float)
        curvature = ((field / jnp.cosh(model.J * field)) ** 2).sum() + copies  # pixel by pixel
        # The more order, the longer the draws lag behind J, and a full step would oscillate.
        order = abs(_agreement(posterior)) / jnp.maximum(_agreement(jnp.ones_like(obs)), 1)
        J = model.J + jnp.clip(jnp.maximum((1 - order) ** 2, 0.1) * slope / curvature, -0.02, 0.02)
        return (IsingLattice(J, (jnp.log1p(-eps) - jnp.log(eps)) / 2), posterior, prior), (J, eps)

    start = IsingLattice(jnp.where(_agreement(obs) < 0, -0.35, 0.35), 0.7)
    return lax.scan(step, (start, obs, jnp.ones_like(obs)), jnp.arange(steps))[1]


def _agreement(spins: Stack) -> Float[Array, ""]:
    """The sum of s_i s_j over neighbours, which J multiplies."""
    return (spins * neighbour_sum(spins)).sum() / 2


@jax.jit
def _is_determined(obs: Stack, labels: Stack) -> Bool[Array, ""]:
    """Neighbours' correlation gives one parameter. The other needs the next ring's, or labels."""

    def signal(products: Array, pairs: Array) -> Array:
        return abs(products.sum()) / jnp.sqrt(jnp.maximum(pairs.sum(), 1))

    seen = abs(obs)
    ring, ring_size = (
        neighbour_sum(neighbour_sum(x)) - x * neighbour_sum(x**0) for x in (obs, seen)
    )
    by_distance = signal(obs * ring, seen * ring_size) / 2  # pairs count twice, diagonals 4 times
    return jnp.hypot(by_distance, signal(obs * labels, seen * abs(labels))) >= CLEAR_SIGNAL
