"""Moves that leave an image's posterior unchanged: of single pixels, and of whole clusters."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Int8, PRNGKeyArray

from bshmm_jax.lattice.model import IsingLattice, Spins, checkerboard, neighbour_sum

# They cost about as much as the one cluster sweep that goes with them.
GIBBS_SWEEPS = 8


def step(
    key: PRNGKeyArray, model: IsingLattice, obs: Spins, labels: Spins, spins: Spins
) -> tuple[Spins, Int8[Array, "sweeps H W"]]:
    """Some Gibbs sweeps and a cluster sweep: the last image, and that after each Gibbs sweep.

    Pixels alone freeze in the ordered phase, and clusters alone hardly move in a strong field.
    """
    keys = jax.random.split(key, GIBBS_SWEEPS + 1)

    def sweep(spins: Spins, key: PRNGKeyArray) -> tuple[Spins, Spins]:
        spins = gibbs_sweep(key, model, obs, labels, spins)
        return spins, spins

    spins, visited = lax.scan(sweep, spins, keys[1:])
    return cluster_sweep(keys[0], model, obs, labels, spins), visited


def gibbs_sweep(
    key: PRNGKeyArray, model: IsingLattice, obs: Spins, labels: Spins, spins: Spins
) -> Spins:
    """Draws every pixel anew. Those of one colour are independent, given the other colour."""
    # A pixel is +1 with probability sigmoid(2 field): when field + logistic noise > 0.
    luck = jax.random.uniform(key, spins.shape)
    own = jnp.where(labels == 0, model.h * obs + jnp.log((1 - luck) / luck) / 2, labels * jnp.inf)

    def update(spins: Spins, colour: Int[Array, ""]) -> tuple[Spins, None]:
        drawn = jnp.where(model.J * neighbour_sum(spins) + own > 0, 1, -1).astype(jnp.int8)
        return jnp.where(checkerboard(*spins.shape) == colour, drawn, spins), None

    # Unrolled, XLA computes the first colour anew for each neighbour, six times as slowly.
    return lax.scan(update, spins, jnp.array([1, -1]))[0]


def cluster_sweep(
    key: PRNGKeyArray, model: IsingLattice, obs: Spins, labels: Spins, spins: Spins
) -> Spins:
    """Joins each satisfied bond by chance 1 - exp(-2|J|), and draws each cluster in its field.

    This is the move of Swendsen & Wang (1987). A label joins no cluster, which it would pin: it is
    a field on its neighbours.
    """
    bond_key, toss_key = jax.random.split(key)
    index, free = jnp.arange(spins.size).reshape(spins.shape), jnp.where(labels == 0, spins, 0)
    bonds = jnp.stack([jnp.append(index[:-1], index[:, :-1]), jnp.append(index[1:], index[:, 1:])])
    holds = jax.random.bernoulli(bond_key, -jnp.expm1(-2 * abs(model.J)), bonds.shape[1:])
    holds &= model.J * free.ravel()[bonds[0]] * free.ravel()[bonds[1]] > 0
    roots = _cluster_roots(jnp.where(holds, bonds, 0), spins.size).reshape(spins.shape)

    def total(terms: Spins) -> Int[Array, " pixels"]:
        # Whole numbers, whose sum is the same in any order.
        return jnp.zeros(spins.size, jnp.int32).at[roots].add(terms.astype(jnp.int32))

    field = model.h * total(free * obs) + model.J * total(free * neighbour_sum(labels))
    stays = jax.random.bernoulli(toss_key, jax.nn.sigmoid(2 * field))[roots]
    return jnp.where(labels == 0, jnp.where(stays, spins, -spins), labels)


def _cluster_roots(bonds: Int[Array, "2 bonds"], pixels: int) -> Int[Array, " pixels"]:
    """The first pixel of each pixel's cluster, by hooking trees together and flattening them."""

    def is_split(roots: Int[Array, " pixels"]) -> Bool[Array, ""]:
        return (roots[bonds[0]] != roots[bonds[1]]).any()

    def merge(roots: Int[Array, " pixels"]) -> Int[Array, " pixels"]:
        one, other = roots[bonds[0]], roots[bonds[1]]
        parents = roots.at[jnp.maximum(one, other)].min(jnp.minimum(one, other))
        return lax.while_loop(lambda p: (p[p] != p).any(), lambda p: p[p], parents)

    return lax.while_loop(is_split, merge, jnp.arange(pixels))
