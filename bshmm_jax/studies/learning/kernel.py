"""Parameters learned from a little data: how far off they are, and what that costs in labelling."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._labelling import ANY_MODEL, errors_left, label_counts
from bshmm_jax.studies.study import (
    BELOW_HALF,
    Axis,
    Length,
    Share,
    integer,
    one_of,
)

LEARNERS: dict[str, Callable[..., bs.Fit]] = {
    "em": bs.fit_em,
    "optax": bs.fit_gradient,
    "viterbi": partial(bs.fit_em, method="viterbi"),
}


def kernel(
    key: PRNGKeyArray,
    q: Annotated[Axis, BELOW_HALF],
    eps: Annotated[Axis, BELOW_HALF],
    sizes: Sequence[Length],
    learners: Sequence[Annotated[str, one_of(*LEARNERS)]],
    start_q: Annotated[float, BELOW_HALF],
    start_eps: Annotated[float, BELOW_HALF],
    max_steps: Annotated[int, integer(1, 10**5)],
    strategy: Annotated[str, one_of(*ANY_MODEL)],
    budget: Share,
    length: Length,
) -> dict[str, Ratio | Array]:
    """Learn from the first sites of one chain, then decode and label a fresh one of `length`."""
    training_key, test_key, site_key = jax.random.split(key, 3)
    truth, start = bs.BinarySymmetricHMM(q, eps), bs.BinarySymmetricHMM(start_q, start_eps)
    _, training = bs.sample(training_key, truth, max(sizes))
    states, obs = bs.sample(test_key, truth, length)

    def learn(size: Int[Array, ""]) -> Float[Array, "learner 2"]:
        fits = [
            LEARNERS[name](start, training, lengths=size, max_steps=max_steps) for name in learners
        ]
        # The data cannot tell eps from 1 - eps, which only renames the states.
        return jnp.array([[f.model.q, jnp.minimum(f.model.eps, 1 - f.model.eps)] for f in fits])

    def errors(parameters: Float[Array, " 2"]) -> tuple[Array, Array]:
        model = bs.BinarySymmetricHMM(*parameters)
        passive, active = errors_left(
            site_key, model, obs, states, [strategy], label_counts([budget], length)
        )
        return passive, active[0, 0]

    sites, true = jnp.array(sizes), jnp.stack([q, eps]).reshape(1, 1, 2)
    estimate = jax.lax.map(learn, sites)
    # A learned probability of 0 would call some labels impossible, so allow half an event.
    least = 0.5 / sites[:, None, None]
    usable = jnp.clip(estimate, least, 0.99).reshape(-1, 2)
    # Three digits are ample, and keep the last bit of a fit from deciding which sites are asked.
    usable = jax.lax.reduce_precision(usable, exponent_bits=8, mantissa_bits=10)
    passive, active = jax.lax.map(errors, jnp.concatenate([true[0], usable]))
    at_length = bs.standard_errors(truth, obs)
    per_site = length * jnp.stack([at_length["q"], at_length["eps"]]) ** 2

    def learned(counts: Array) -> Array:
        return counts[1:].reshape(len(sizes), len(learners))

    return {
        "estimate": estimate,
        "squared_error": (estimate - true) ** 2,
        "cramer_rao": per_site[None] / sites[:, None],
        "passive_error": Ratio(learned(passive), length),
        "passive_regret": Ratio(learned(passive) - passive[0], length),
        "error": Ratio(learned(active), length),
        "regret": Ratio(learned(active) - active[0], length),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    sizes, parameters = {"size": settings["sizes"]}, {"parameter": ["q", "eps"]}
    fits = {**sizes, "learner": settings["learners"]}
    return {
        "estimate": {**fits, **parameters},
        "squared_error": {**fits, **parameters},
        "cramer_rao": {**sizes, **parameters},
        **dict.fromkeys(["passive_error", "passive_regret", "error", "regret"], fits),
    }
