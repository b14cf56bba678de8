"""The posterior of an image, by independent Markov chains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray

from bshmm_jax._arrays import first_index, is_traced, subscript, whole_number
from bshmm_jax.kernels import random
from bshmm_jax.lattice.model import (
    IsingLattice,
    Spins,
    check_model,
    checked_images,
    neighbour_sum,
)
from bshmm_jax.lattice.moves import GIBBS_SWEEPS, step

# A standard deviation of the chains' own estimates. At an even chance, it is an R-hat of 1.1.
MOST_DISAGREEMENT = 0.2
PIXELS_AT_ONCE = 2**20


def marginals(
    key: PRNGKeyArray,
    model: IsingLattice,
    obs: Any,
    *,
    labels: Any = None,
    chains: int = 16,
    sweeps: int = 1000,
) -> Float[Array, "*batch H W"]:
    """The posterior probability that each pixel's state is 1, by Gibbs and cluster moves.

    Each chain starts from a random image, settles for half of `sweeps`, and then averages over
    `sweeps`, rounded up to a multiple of 8. If the chains still disagree, as they can when J is
    strong and a wall may lie in several places, it raises `ValueError`. Traced code gives NaN for
    such an image, as for one with a bad value.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.lattice.IsingLattice(J=0.5, h=0.55)
    >>> p = bs.lattice.marginals(jax.random.key(0), model, [[1, None]], labels=[[1, None]])
    >>> [round(x, 2) for x in p[0].tolist()]
    [1.0, 0.73]
    """
    check_model(model)
    whole_number(chains, "chains", 2)
    whole_number(sweeps, "sweeps", 1)
    obs, labels, valid = checked_images(obs, labels)
    mean, spread = _marginals(key, model, obs, labels, chains, -(-sweeps // GIBBS_SWEEPS))
    agree = spread.max((-2, -1)) <= MOST_DISAGREEMENT
    if not is_traced(agree) and not agree.all():
        worst = subscript("obs", first_index(spread == spread.max()))
        raise ValueError(
            f"the {chains} chains disagree, most at {worst}, where their probabilities have a "
            f"standard deviation of {spread.max():.2f}; raise sweeps, or label such pixels"
        )
    return jnp.where((valid & agree)[..., None, None], mean, jnp.nan)


@partial(jax.jit, static_argnames="chains")
def _marginals(
    key: PRNGKeyArray, model: IsingLattice, obs: Array, labels: Array, chains: int, steps: Array
) -> tuple[Float[Array, "*batch H W"], Float[Array, "*batch H W"]]:
    """The mean of the chains' estimates, and their standard deviation."""

    def chain(key: PRNGKeyArray, obs: Spins, labels: Spins) -> Float[Array, "H W"]:
        def add(number: Int[Array, ""], state: tuple[Spins, Array]) -> tuple[Spins, Array]:
            spins, visited = step(jax.random.fold_in(key, number), model, obs, labels, state[0])
            return spins, state[1] + _conditional(model, obs[None], labels[None], visited).mean(0)

        start = _settled(key, model, obs, labels, -(-steps // 2)), jnp.zeros(obs.shape)
        return lax.fori_loop(steps, 2 * steps, add, start)[1] / steps

    def image(inputs: tuple[PRNGKeyArray, Spins, Spins]) -> tuple[Array, Array]:
        key, obs, labels = inputs
        estimates = over_chains(lambda key: chain(key, obs, labels), key, chains)
        return estimates.mean(0), estimates.std(0, ddof=1)

    height, width = obs.shape[-2:]
    flat = obs.reshape(-1, height, width), labels.reshape(-1, height, width)
    together = max(1, min(len(flat[0]), PIXELS_AT_ONCE // (chains * height * width)))
    results = lax.map(image, (jax.random.split(key, len(flat[0])), *flat), batch_size=together)
    return jax.tree.map(lambda x: x.reshape(obs.shape), results)


@partial(jax.jit, static_argnames=("chains", "each"))
def draws(
    key: PRNGKeyArray, model: IsingLattice, obs: Spins, labels: Spins, chains: int, each: int
) -> Int8[Array, "draws H W"]:
    """`each` images from the posterior for each chain. Any leading part mixes all the chains."""
    settling = 20

    def chain(key: PRNGKeyArray) -> Int8[Array, "each H W"]:
        def draw(spins: Spins, number: Int[Array, ""]) -> tuple[Spins, Spins]:
            spins, _ = step(jax.random.fold_in(key, number), model, obs, labels, spins)
            return spins, spins

        start = _settled(key, model, obs, labels, settling)
        return lax.scan(draw, start, settling + jnp.arange(each))[1]

    return over_chains(chain, key, chains).swapaxes(0, 1).reshape(-1, *obs.shape)


def over_chains(chain: Callable[[PRNGKeyArray], Array], key: PRNGKeyArray, chains: int) -> Array:
    """Random numbers are most of a sweep's cost, so each chain gets a key of the fast kind."""
    return jax.vmap(lambda seed: chain(random.key_of(seed)))(random.seeds(key, (chains,)))


def _conditional(
    model: IsingLattice, obs: Array, labels: Array, spins: Int8[Array, "images H W"]
) -> Float[Array, "images H W"]:
    """P(a pixel's state is 1), given all the other states."""
    free = jax.nn.sigmoid(2 * (model.J * neighbour_sum(spins) + model.h * obs))
    return jnp.where(labels == 0, free, labels > 0)


def _settled(
    key: PRNGKeyArray, model: IsingLattice, obs: Spins, labels: Spins, steps: Any
) -> Spins:
    """A chain after `steps`. J grows from 0 over the first half, so fewer walls get stuck."""

    def advance(number: Int[Array, ""], spins: Spins) -> Spins:
        warmer = IsingLattice.unchecked(J=model.J * jnp.minimum(1, 2 * number / steps), h=model.h)
        return step(jax.random.fold_in(key, number), warmer, obs, labels, spins)[0]

    return lax.fori_loop(0, steps, advance, labels)
