"""Figure 1 of Allahverdyan & Galstyan (2014): domains, the gain of a query, and the error left."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import ising
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._sites import count, random_sites
from bshmm_jax.studies.study import (
    BELOW_HALF,
    COUPLING,
    Axis,
    Length,
    one_of,
)

SIZES = (3, 5, 7, 9)
STRATEGIES = ("map", "random", "active", "gain")


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    J: Annotated[float, COUPLING],
    length: Length,
    strategies: Sequence[Annotated[str, one_of(*STRATEGIES)]],
) -> dict[str, Ratio]:
    """One chain. Every strategy starts from the same MAP path, drawn uniformly among the ties."""
    chain_key, tie_key, site_key = jax.random.split(key, 3)
    model = bs.BinarySymmetricHMM.from_ising(J, ising.coupling(eps))
    states, obs = bs.sample(chain_key, model, length)
    path = bs.viterbi(model, obs, key=tie_key)
    map_errors = count(path != states)

    def errors_after(asked: Bool[Array, " N"]) -> Array:
        return count(bs.viterbi(model, obs, labels=bs.reveal(states, asked), prefer=path) != states)

    scheme = ising.supervising_gain(model, obs, path) > 0
    budget = count(scheme)
    choose = {
        "random": lambda: random_sites(site_key, length, budget),
        "active": lambda: scheme,
        "gain": lambda: bs.select(model, obs, budget, path=path).mask,
    }
    names = [name for name in strategies if name != "map"]
    spins = ising.three_domains(obs, path)
    masks = [*spins, *(choose[name]() for name in names)]
    # In a loop, the decoder is compiled once.
    after = jax.lax.map(lambda i: errors_after(jax.lax.select_n(i, *masks)), jnp.arange(len(masks)))
    errors = {"map": map_errors, **dict(zip(names, after[2:], strict=True))}
    # Eq 5 counts the other sites only, and 2 for each error.
    own = jnp.stack([count(asked & (path != states)) for asked in spins])
    return {
        "domain_fraction": Ratio(jnp.array(SIZES) * ising.count_domains(obs, SIZES), length),
        "gain": Ratio(2 * (map_errors - own - after[:2]), count(spins[0])),
        "error": Ratio(jnp.stack([errors[name] for name in strategies]), length),
        "budget": Ratio(budget, length),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "domain_fraction": {"size": SIZES},
        "gain": {"spin": ["up", "down"]},
        "error": {"strategy": settings["strategies"]},
    }
