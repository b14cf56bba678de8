"""The built-in ways to score a site. A higher score is a better query."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bshmm_jax import ising, kernels
from bshmm_jax._arrays import first_index, is_traced, per_site, real_sites, subscript
from bshmm_jax.inference.decoding import map_margin
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.smoothing import entropy
from bshmm_jax.kernels import random
from bshmm_jax.models.committee import single
from bshmm_jax.selection import information
from bshmm_jax.selection.gains import TOLERANCE, checked_path, map_gains


class Question(NamedTuple):
    """The arguments of `select` that scores depend on. `model` is as the user gave it."""

    problem: Problem
    model: Any
    key: PRNGKeyArray | None

    def call(self, function: Callable[..., Any], model: Any = None) -> Any:
        """A public function of the model and the data."""
        problem, (obs, labels, lengths) = self.problem, self.problem.data
        model = problem.model if model is None else model
        return function(model, obs, labels=labels, lengths=lengths, schedule=problem.schedule)

    def marginals(self) -> Float[Array, "..."]:
        """For a committee, each member's."""
        return self.problem.on_posterior(kernels.smooth).marginals


class Scores(NamedTuple):
    """Each site's score, and the links between sites if they came cheaply with it."""

    score: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"] | None = None


def _gain(question: Question) -> Scores:
    gain, wrong, link = question.problem.mean(map_gains(question.problem))
    return Scores(gain + 2 * wrong, link)


def _marginal_gain(question: Question) -> Scores:
    others = question.problem.on_posterior(kernels.sitewise_gains, np.float32(TOLERANCE))
    marginals = question.marginals()
    return Scores(question.problem.mean(others + 2 * (marginals.sum(-1) - marginals.max(-1))))


def _domains(question: Question) -> Scores:
    """The paper's scheme, and after it the walls of the path, for any labels that are left over."""
    model: Any = single(question.model, 'strategy "domains"')
    path, (obs, labels, lengths) = checked_path(question.problem), question.problem.data
    gain = ising.supervising_gain(model, obs, path, labels=labels, lengths=lengths)
    # Doubt is greatest at the walls. It is scaled to rank below every domain.
    least = jnp.min(gain, where=gain > 0, initial=1)
    score = jnp.where(gain > 0, gain, 1e-3 * least * question.marginals().min(-1))
    return Scores(jnp.where(path[..., :1] >= 0, score, jnp.nan))


def _margin(question: Question) -> Scores:
    question.problem.on_posterior(kernels.log_likelihood)  # a committee's members cannot raise
    margins = question.problem.run(
        lambda model: (question.call(map_margin, model), jnp.bool_(True))
    )
    return Scores(question.problem.mean(1 / (1 + margins)))


def _uniqueness(question: Question) -> Scores:
    """1 - E(MAP paths after the label) / (MAP paths now)."""
    p, left = question.marginals(), question.problem.on_best_paths(kernels.best_paths_left)
    return Scores(question.problem.mean(jnp.where(p <= 0, 0, p * (1 - left)).sum(-1)))


def _random(question: Question) -> Scores:
    if question.key is None:
        raise ValueError('strategy "random" needs a key: pass key=jax.random.key(0)')
    problem, (*batch, length) = question.problem, question.problem.shape
    problem.check_values()
    bits = random.bits(random.seeds(question.key, tuple(batch)), length)
    return Scores(bits.astype(problem.like.dtype) * 2.0**-32)


def _own(function: Callable[..., Any], question: Question) -> Scores:
    problem, name = question.problem, "the strategy's score"
    problem.on_posterior(kernels.log_likelihood)  # checks the data, which the function may not
    known = {"labels": problem.arguments["labels"], "lengths": problem.data.lengths}
    values = function(
        question.model,
        problem.arguments["obs"],
        **{k: v for k, v in known.items() if v is not None},
    )
    score = jnp.asarray(per_site(values, name, problem.shape, problem.data.lengths), float)
    bad = jnp.isnan(score) & real_sites(problem.data.lengths, problem.shape)
    if not is_traced(bad) and bad.any():
        raise ValueError(
            f"{subscript(name, first_index(bad))} is NaN; to rule a site out, pass exclude="
        )
    return Scores(score)


class Strategy(NamedTuple):
    """A scoring rule, and whether batches are spread out unless the caller says otherwise."""

    scores: Callable[[Question], Scores]
    spread: bool


STRATEGIES = {
    "gain": Strategy(_gain, True),
    "marginal_gain": Strategy(_marginal_gain, True),
    "domains": Strategy(_domains, False),
    "entropy": Strategy(lambda q: Scores(entropy(q.problem.mean(q.marginals()), -1)), False),
    "margin": Strategy(_margin, False),
    "uniqueness": Strategy(_uniqueness, True),
    "random": Strategy(_random, False),
    "vote_entropy": Strategy(lambda q: Scores(q.call(information.vote_entropy)), False),
    "information_gain": Strategy(lambda q: Scores(q.call(information.information_gain)), True),
}


def strategy_of(strategy: Any) -> Strategy:
    if callable(strategy):
        return Strategy(partial(_own, strategy), spread=False)
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(
            f"strategy is {strategy!r}; choose from {', '.join(STRATEGIES)}, optimal, "
            "or pass a function "
            "of (model, obs) that scores each site"
        )
    return STRATEGIES[strategy]
