"""Anderson & Moore's light switch: which labels teach an unknown model the most?"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.selection.strategies import strategy_of
from bshmm_jax.studies.study import integer, one_of

STRATEGIES = ("information_gain", "vote_entropy", "entropy", "random", "excerpt")
RESULTS = ("error", "fresh_error", "parameter_error")

Errors = tuple[Array, Array, Array]
Known = tuple[bs.Committee, Int[Array, " N"]]


def _parameter_error(committee: bs.Committee, truth: bs.CategoricalHMM) -> Float[Array, ""]:
    """The root mean square error of the mean member's transition and motion probabilities."""
    mean: Any = jax.tree.map(lambda x: x.mean(0), committee.members)
    errors = jnp.append(mean.transition - truth.transition, (mean.emission - truth.emission)[:, 1])
    return jnp.sqrt((errors**2).mean())


def kernel(
    key: PRNGKeyArray,
    length: Annotated[int, integer(2, 10**6)],
    members: Annotated[int, integer(2, 1000)],
    sweeps: Annotated[int, integer(1, 10**5)],
    first_sweeps: Annotated[int, integer(1, 10**5)],
    questions: Annotated[int, integer(1, 1000)],
    excerpt: Annotated[int, integer(1, 10**6)],
    strategies: Sequence[Annotated[str, one_of(*STRATEGIES)]],
) -> dict[str, Any]:
    """One office. Every strategy starts from the same committee, and draws the same numbers.

    `error` is on the sequence that is being labelled, and `fresh_error` on another, with no labels.
    """
    chain_key, fresh_key, first_key, later_key = jax.random.split(key, 4)
    truth = bs.light_switch()
    states, obs = bs.sample(chain_key, truth, length)
    fresh_states, fresh_obs = bs.sample(fresh_key, truth, length)
    no_labels = jnp.full_like(states, bs.MISSING)
    ignorant = bs.CategoricalHMM(truth.initial, 0.025 + 0.9 * jnp.eye(4), jnp.full((4, 2), 0.5))
    first = bs.sample_committee(first_key, ignorant, obs, members, sweeps=first_sweeps)

    def question(name: str, key: PRNGKeyArray, known: Known) -> Bool[Array, " N"]:
        committee, labels = known
        if strategy_of(name).consecutive:
            start, stop, _ = bs.best_excerpt(committee, obs, length=excerpt, labels=labels)
            return (start <= jnp.arange(length)) & (jnp.arange(length) < stop)
        choose = partial(bs.select, strategy=name, key=key, labels=labels, spread=False)
        return choose(committee, obs, 1).mask

    def errors(known: Known) -> Errors:
        committee, labels = known
        both = jnp.stack([obs, fresh_obs]), jnp.stack([labels, no_labels])
        paths = bs.smooth(committee, both[0], labels=both[1]).marginals.argmax(-1)
        wrong, fresh_wrong = (paths != jnp.stack([states, fresh_states])).sum(-1)
        return wrong, fresh_wrong, _parameter_error(committee, truth)

    def curve(strategy: Int[Array, ""]) -> Errors:
        def one_round(known: Known, key: PRNGKeyArray) -> tuple[Known, Errors]:
            site_key, gibbs_key = jax.random.split(key)
            mask = lax.switch(strategy, [partial(question, s) for s in strategies], site_key, known)
            labels = bs.reveal(states, mask, known[1])
            committee = bs.sample_committee(
                gibbs_key, known[0], obs, members, labels=labels, sweeps=sweeps
            )
            return (committee, labels), errors((committee, labels))

        later = lax.scan(one_round, (first, no_labels), jax.random.split(later_key, questions))[1]
        return jax.tree.map(jnp.append, at_first, later)

    at_first = errors((first, no_labels))
    # One strategy after another, so that the sampler is compiled once for them all.
    curves = lax.map(curve, jnp.arange(len(strategies)))
    results = {}
    for name, values, out_of in zip(RESULTS, curves, (length, length, 1), strict=True):
        results[name] = Ratio(values, out_of)
        results[f"{name}_excess"] = Ratio(values - values[:1], out_of)
    return results


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An excess is a paired difference from the first strategy."""
    if settings["excerpt"] > settings["length"]:
        raise ValueError("settings.excerpt must be at most settings.length")
    curves = {"strategy": settings["strategies"], "questions": range(settings["questions"] + 1)}
    return {name + suffix: curves for name in RESULTS for suffix in ("", "_excess")}
