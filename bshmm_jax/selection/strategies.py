"""The one list of strategies, and how each scores a site. A higher score is a better query."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax import ising, kernels
from bshmm_jax._arrays import first_index, is_traced, per_site, real_sites, subscript
from bshmm_jax.inference.decoding import map_margin
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.smoothing import entropy
from bshmm_jax.kernels import random
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee, representative
from bshmm_jax.selection import information
from bshmm_jax.selection.gains import TOLERANCE, checked_path, map_gains
from bshmm_jax.selection.planning import Decoder


class Request(NamedTuple):
    """The arguments of `select` that scores depend on. `model` is as the user gave it."""

    problem: Problem
    truth: Problem
    model: Any
    key: Any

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


def _gain(request: Request) -> Scores:
    gain, wrong, link = map_gains(request.problem, request.truth)
    return Scores(gain + 2 * wrong, link)


def _marginal_gain(request: Request) -> Scores:
    others = request.problem.on_posterior(kernels.sitewise_gains, np.float32(TOLERANCE))
    marginals = request.marginals()
    return Scores(request.problem.mean(others + 2 * (marginals.sum(-1) - marginals.max(-1))))


def _domains(request: Request) -> Scores:
    """The paper's scheme, and after it the walls of the path, for any labels that are left over."""
    path, (obs, labels, lengths) = checked_path(request.problem), request.problem.data
    gain = ising.supervising_gain(request.model, obs, path, labels=labels, lengths=lengths)
    # Doubt is greatest at the walls. It is scaled to rank below every domain.
    least = jnp.min(gain, where=gain > 0, initial=1)
    score = jnp.where(gain > 0, gain, 1e-3 * least * request.marginals().min(-1))
    return Scores(jnp.where(path[..., :1] >= 0, score, jnp.nan))


def _margin(request: Request) -> Scores:
    request.problem.on_posterior(kernels.log_likelihood)  # a committee's members cannot raise
    margins = request.problem.run(lambda model: (request.call(map_margin, model), jnp.bool_(True)))
    return Scores(request.problem.mean(1 / (1 + margins)))


def _uniqueness(request: Request) -> Scores:
    """1 - E(MAP paths after the label) / (MAP paths now)."""
    p, left = request.marginals(), request.problem.on_best_paths(kernels.best_paths_left)
    return Scores(request.problem.mean(jnp.where(p <= 0, 0, p * (1 - left)).sum(-1)))


def _random(request: Request) -> Scores:
    problem, (*batch, length) = request.problem, request.problem.shape
    problem.check_values()
    bits = random.bits(random.seeds(request.key, tuple(batch)), length)
    return Scores(bits.astype(problem.like.dtype) * 2.0**-32)


def _own(function: Callable[..., Any], request: Request) -> Scores:
    problem, name = request.problem, "the strategy's score"
    problem.on_posterior(kernels.log_likelihood)  # checks the data, which the function may not
    known = {"labels": problem.arguments["labels"], "lengths": problem.data.lengths}
    values = function(
        request.model,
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


def _entropy(request: Request) -> Scores:
    return Scores(entropy(request.problem.mean(request.marginals()), -1))


def _of_committee(score: Callable[..., Array], request: Request) -> Scores:
    return Scores(request.call(score))


class Strategy(NamedTuple):
    """A way to choose sites, and all that its callers need to know about it.

    Attributes:
        scores: what it ranks the sites by, unless it is planned or consecutive.
        planned: its batch is `plan`'s.
        consecutive: its batch is `best_excerpt`'s.
        spread: by default, a score is cut by what a better site nearby will have told.
        rounded: its scores are rounded, since equal sites may differ by rounding errors.
        in_overlap: its scores are in overlap, which is 2 for each error.
        decoders: those whose removed errors its scores count exactly.
        reads_path: it starts from the current MAP path.
        needs_binary: it holds only for the binary symmetric model, with answers that are right.
    """

    scores: Callable[[Request], Scores] | None = None
    planned: bool = False
    consecutive: bool = False
    spread: bool = False
    rounded: bool = True
    in_overlap: bool = False
    decoders: tuple[Decoder, ...] = ()
    reads_path: bool = False
    needs_key: bool = False
    needs_committee: bool = False
    needs_one_model: bool = False
    needs_binary: bool = False


STRATEGIES = {
    "gain": Strategy(_gain, spread=True, in_overlap=True, decoders=("map",), reads_path=True),
    "optimal": Strategy(
        planned=True,
        in_overlap=True,
        decoders=("map", "sitewise"),
        reads_path=True,
        needs_one_model=True,
    ),
    "marginal_gain": Strategy(_marginal_gain, spread=True, in_overlap=True, decoders=("sitewise",)),
    "domains": Strategy(
        _domains, in_overlap=True, reads_path=True, needs_one_model=True, needs_binary=True
    ),
    "entropy": Strategy(_entropy),
    "margin": Strategy(_margin),
    "uniqueness": Strategy(_uniqueness, spread=True),
    "random": Strategy(_random, rounded=False, needs_key=True),
    "vote_entropy": Strategy(
        partial(_of_committee, information.vote_entropy), needs_committee=True
    ),
    "information_gain": Strategy(
        partial(_of_committee, information.information_gain), spread=True, needs_committee=True
    ),
    "excerpt": Strategy(consecutive=True),
}


def strategy_of(strategy: str | Callable[..., Any], model: Any = None) -> Strategy:
    """The strategy of that name, or of a user's function. It must suit `model`, if one is given."""
    if callable(strategy):
        return Strategy(partial(_own, strategy), rounded=False)
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(
            f"strategy is {strategy!r}; choose from {', '.join(STRATEGIES)}, or pass a function "
            "of (model, obs) that scores each site"
        )
    found = STRATEGIES[strategy]
    if model is None:
        return found
    if found.needs_committee and not isinstance(model, Committee):
        raise ValueError(f"strategy {strategy!r} needs a Committee; see bs.sample_committee")
    if found.needs_one_model and isinstance(model, Committee):
        raise ValueError(f'strategy {strategy!r} takes one model, not a Committee; use "gain"')
    if found.needs_binary and not isinstance(representative(model), BinarySymmetricHMM):
        raise ValueError(f'strategy {strategy!r} needs the binary symmetric model; use "gain"')
    return found
