"""The built-in ways to score a site. A higher score is a better query."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bshmm_jax import ising
from bshmm_jax.active import information
from bshmm_jax.active.gains import NOT_MAP, decoded, label_worth
from bshmm_jax.active.reach import links
from bshmm_jax.active.sitewise import marginal_gain
from bshmm_jax.chain import philox
from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.semirings import Log
from bshmm_jax.chain.states import fold
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.inference.best_paths import BestPaths, tied
from bshmm_jax.inference.chains import layout_of, on_posterior, one_of
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.decoding import map_margin, viterbi, viterbi_job
from bshmm_jax.inference.jobs import Job, Outcome, job, single
from bshmm_jax.inference.smoothing import entropy, smooth
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


class Question(NamedTuple):
    """The arguments of `select` that scores depend on."""

    model: Any
    obs: Any
    labels: Any
    lengths: Any
    schedule: Schedule
    path: Any
    key: PRNGKeyArray | None

    def call(self, function: Callable[..., Any], model: Any = None) -> Any:
        """A public function of the model and the data."""
        options = {"labels": self.labels, "lengths": self.lengths, "schedule": self.schedule}
        return function(self.model if model is None else model, self.obs, **options)

    def run(self, job: Job, **arguments: Any) -> Any:
        """A job's result; for a committee, the mean of its members'."""
        result = job(self.model, self.obs, self.labels, self.lengths, self.schedule, **arguments)
        if isinstance(self.model, Committee):
            return jax.tree.map(lambda x: x.mean(0), result)
        return result

    def average(self, score: Callable[[Model], Array]) -> Array:
        """The score of the model, or the mean score of a committee's members."""
        if not isinstance(self.model, Committee):
            return score(self.model)
        self.call(smooth)  # under vmap, bad data would give NaN and no message
        return jax.vmap(score)(self.model.members).mean(0)


class Scores(NamedTuple):
    """Each site's score, and the links between sites if they came cheaply with it."""

    score: Float[Array, "*batch N"]
    link: Float[Array, "*batch N"] | None = None


@job()
def links_job(model: Model, data: Data, plan: Plan) -> Outcome:
    return on_posterior(lambda trellis: trellis.layout.unpack(links(trellis)), model, data, plan)


@job(tiled=False, refusal=NOT_MAP)
def path_check(model: Model, data: Data, plan: Plan) -> Outcome:
    path, possible = viterbi_job.on_batch(model, data, plan)
    ok = possible & (path == data.path).all(-1)
    return ok, ok


@job(refusal=NOT_MAP)
def _errors_removed(model: Model, data: Data, plan: Plan) -> Outcome:
    current = decoded(model, data, plan)

    def scores(posterior: Trellis) -> Scores:
        (gain, wrong, link), unpack = label_worth(current, posterior), posterior.layout.unpack
        return Scores(unpack(gain + 2 * wrong), unpack(link))

    result, possible = on_posterior(scores, model, data, plan)
    return result, possible & current.ok


@job()
def _paths_ruled_out(model: Model, data: Data, plan: Plan) -> Outcome:
    """1 - E(MAP paths after the label) / (MAP paths now)."""
    best = BestPaths.of(model, data, layout_of(model, data, plan))
    log_counts = best.log_counts() + best.log_counts(reverse=True)
    is_best = tied((best.trellis.forward * best.trellis.backward).log(), best.tolerance)
    ratio = jnp.exp(log_counts - Log(jnp.where(is_best, log_counts, -jnp.inf)).sum(-2).log())

    def score(posterior: Trellis) -> Array:
        p = posterior.marginals
        terms = jnp.where(p > 0, p * (1 - ratio), 0)
        return posterior.layout.unpack(fold(jnp.add, terms, 1)[:, 0])

    return on_posterior(score, model, data, plan)


@job(tiled=False)
def _uniform(model: Model, data: Data, plan: Plan) -> Outcome:
    assert data.seeds is not None
    bits = philox.bits(data.seeds, data.obs.shape[1])
    return bits.astype(one_of(model).dtype) * 2.0**-32, jnp.ones_like(bits[:, 0], bool)


def _marginal_gain(question: Question) -> Scores:
    def score(model: Model) -> Array:
        others = question.call(marginal_gain, model)
        return others + 2 * question.call(smooth, model).marginals.min(-1)

    return Scores(question.average(score))


def _domains(question: Question) -> Scores:
    model: Any = single(question.model, 'strategy "domains"')
    if question.path is None:
        path = question.call(viterbi)
        ok = path[..., 0] >= 0
    else:
        path, ok = question.path, question.run(path_check, path=question.path)
    known = {"labels": question.labels, "lengths": question.lengths}
    gain = ising.supervising_gain(model, question.obs, path, **known)
    return Scores(jnp.where(ok[..., None], gain, jnp.nan))


def _margin(question: Question) -> Scores:
    return Scores(question.average(lambda model: 1 / (1 + question.call(map_margin, model))))


def _random(question: Question) -> Scores:
    if question.key is None:
        raise ValueError('strategy "random" needs a key: pass key=jax.random.key(0)')
    model = question.model[0] if isinstance(question.model, Committee) else question.model
    return Scores(question._replace(model=model).run(_uniform, key=question.key))


class Strategy(NamedTuple):
    """A scoring rule, and whether batches are spread out unless the caller says otherwise."""

    scores: Callable[[Question], Scores]
    spread: bool


STRATEGIES = {
    "gain": Strategy(lambda q: q.run(_errors_removed, path=q.path), True),
    "marginal_gain": Strategy(_marginal_gain, True),
    "domains": Strategy(_domains, False),
    "entropy": Strategy(lambda q: Scores(entropy(q.call(smooth).marginals, -1)), False),
    "margin": Strategy(_margin, False),
    "uniqueness": Strategy(lambda q: Scores(q.run(_paths_ruled_out)), True),
    "random": Strategy(_random, False),
    "vote_entropy": Strategy(lambda q: Scores(q.call(information.vote_entropy)), False),
    "information_gain": Strategy(lambda q: Scores(q.call(information.information_gain)), True),
}
