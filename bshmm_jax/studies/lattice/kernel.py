"""The errors that a label removes from a noisy image, with the right (J, h) and with wrong ones."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax import ising, lattice
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies.study import (
    BELOW_HALF,
    Axis,
    integer,
    number,
    one_of,
)

# The factors on J and on h.
ASSUMED = {"right": (1, 1), "J / 1.5": (1 / 1.5, 1), "h / 1.5": (1, 1 / 1.5)}


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    J: Annotated[Axis, number(0, 5)],
    side: Annotated[int, integer(2, 1024)],
    budget: Annotated[float, number(0, 1)],
    strategies: Sequence[Annotated[str, one_of("gain", "entropy", "random")]],
) -> dict[str, Ratio]:
    """One image. An assumed model both chooses the labels and decodes."""
    image_key, site_key = jax.random.split(key)
    h, labels = ising.coupling(eps), max(1, round(budget * side**2))
    states, obs = lattice.sample(image_key, lattice.IsingLattice(J, h), (side, side))

    def errors(factors: Float[Array, " 2"]) -> tuple[Array, Array]:
        model = lattice.IsingLattice(J * factors[0], h * factors[1])
        first = lattice.decode(model, obs)
        masks = (
            lattice.select(model, obs, labels, key=site_key, strategy=name).mask
            for name in strategies
        )
        after = [
            lattice.decode(model, obs, labels=bs.reveal(states, mask), prefer=first)
            for mask in masks
        ]
        return (first != states).sum(), (jnp.stack(after) != states[None]).sum((1, 2))

    before, after = jax.lax.map(errors, jnp.array(list(ASSUMED.values())))
    return {
        "passive_error": Ratio(before, side**2),
        "removed_a_label": Ratio((before[:, None] - after).T, labels),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    assumed = {"assumed": list(ASSUMED)}
    return {
        "passive_error": assumed,
        "removed_a_label": {"strategy": settings["strategies"], **assumed},
    }
