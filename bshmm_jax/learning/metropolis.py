"""Draws of a family's parameters given a path, for one that has no conjugate prior."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from bshmm_jax.emissions.base import Emission
from bshmm_jax.learning.parameters import choose
from bshmm_jax.learning.statistics import Guide

_ROUNDS = 4
# The prior is that each state has seen this share of one observation, spread over all the data.
_IMAGINED = 1e-3


def wandered(
    family: Emission,
    key: PRNGKeyArray,
    obs: Shaped[Array, "n ..."],
    weights: Float[Array, "n K"],
    guide: Guide,
) -> Emission:
    """Random-walk Metropolis steps, in one parameter at a time, of about its standard error."""
    weights += _IMAGINED * weights.sum(1, keepdims=True) / jnp.maximum(weights.sum(), 1)
    counts, floor = weights.sum(0), 0.0 if guide.scales is None else guide.scales.floor
    names = [name for name in family.parameters() if name not in guide.held]

    def fit_of(family: Emission) -> Float[Array, "n K"]:
        log = family.log_evidence(obs)
        return jnp.where((log == -jnp.inf) & (weights < 0.5), 0, weights * log)

    def try_each(
        state: tuple[Emission, Array], key: PRNGKeyArray
    ) -> tuple[tuple[Emission, Array], None]:
        for name, own in zip(names, jax.random.split(key, len(names)), strict=True):
            (for_step, for_luck), value = jax.random.split(own), state[0].parameters()[name]
            stride, luck = jax.random.uniform(for_luck, (2,), value.dtype)
            known = (
                counts.reshape(-1, *[1] * (value.ndim - 1))
                if value.shape[:1] == counts.shape
                else counts.sum()
            )
            size = 0.3 * 30**stride / jnp.sqrt((known + 10) * value.size)
            moved = state[0].moved(
                {name: size * jax.random.normal(for_step, value.shape, value.dtype)}, floor
            )
            fit = fit_of(moved)
            state = choose(jnp.log(luck) < (fit - state[1]).sum(), (moved, fit), state)
        return state, None

    return lax.scan(try_each, (family, fit_of(family)), jax.random.split(key, _ROUNDS))[0][0]
