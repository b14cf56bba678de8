"""Learning between rounds of labels, so that the states come to bear the answers' names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING, whole_number
from bshmm_jax.inference.likelihood import log_likelihood
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.sampling import sample_posterior
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.labelling.learner import Estimate, Fitted, Learner
from bshmm_jax.labelling.log import Asked, Log
from bshmm_jax.labelling.mistakes import allowing_mistakes
from bshmm_jax.labelling.recording import NO_SITES, Mask, Recording, Sites
from bshmm_jax.learning.alignment import aligned
from bshmm_jax.learning.em import fit_em
from bshmm_jax.learning.gibbs import sample_committee
from bshmm_jax.learning.parameters import Free, Names, free_parameters, only
from bshmm_jax.learning.priors import Prior, checked_prior, gentle
from bshmm_jax.learning.results import Fit
from bshmm_jax.models.base import CHAIN, HMM, Model
from bshmm_jax.models.committee import Committee, representative
from bshmm_jax.models.data import Data
from bshmm_jax.models.stack import Stack, one_chain

SWEEPS = 50
# A site is typical of a state if its probability is this share of the greatest at any site.
_TYPICAL = 0.99
_LEAD_IF_DOUBTFUL = 3
_TRIES_PER_VOTE = 3
_NATS_TO_RENAME = 0.1


class Evidence(NamedTuple):
    """Encoded observations, answers, and the probability that one is wrong (None if none is)."""

    obs: Any
    answers: Any
    lengths: Any
    mistakes: Any

    def call(self, function: Callable[..., Any], model: Model) -> Any:
        function = allowing_mistakes(function, self.mistakes)
        return function(model, self.obs, labels=self.answers, lengths=self.lengths)


def learner_of(
    model: Model | Committee | Stack,
    recording: Recording,
    mistakes: float | None,
    learn: Any,
    fixed: Names,
    prior: Prior | None,
    sweeps: int,
) -> Learner:
    """What `LabellingLoop`'s arguments on learning ask for."""
    like = representative(model if learn or mistakes else one_chain(model))
    held = tuple(
        name for name in like.parameters_by_name() if name not in free_parameters(like, fixed)
    )
    if not callable(learn) and learn not in (True, False, None):
        raise ValueError(f"learn is {learn!r}; it is True, False or a function of (model, obs)")
    if sweeps != SWEEPS and not draws_a_committee(model, learn):
        raise ValueError("sweeps is for a Committee with learn=True; leave it out")
    if callable(learn) or not learn:
        if held or prior is not None:
            raise ValueError("fixed and prior say how to learn; pass learn=True too")
        if learn:
            return OwnLearner(recording, learn, mistakes=mistakes)
        return Learner(recording, mistakes=mistakes)
    return Relearner(recording, held, prior, whole_number(sweeps, "sweeps"), mistakes=mistakes)


def draws_a_committee(model: Any, learn: Any) -> bool:
    return isinstance(model, Committee) and bool(learn) and not callable(learn)


@dataclass(frozen=True)
class OwnLearner(Learner):
    """A user's function of (model, obs, labels=, lengths=)."""

    learn: Callable[..., Any]

    def fit(self, model: Any, log: Log, key: PRNGKeyArray) -> Fitted:
        batch = self.recording.whole
        ragged = {} if batch.lengths is None else {"lengths": batch.lengths}
        obs, labels = batch.gather(self.recording.obs), batch.gather(log.labels)
        learned = self.learn(model, obs, labels=labels, **ragged)
        learned = learned.model if isinstance(learned, Fit) else learned
        if not isinstance(learned, Model | Committee):
            raise ValueError(f"learn returned a {type(learned).__name__}; it must return a model")
        return Fitted(learned)


@dataclass(frozen=True)
class Relearner(Learner):
    """Baum-Welch for a model, and further Gibbs sweeps for a committee."""

    fixed: Free
    prior: Prior | None
    sweeps: int

    def fit(self, model: Any, log: Log, key: PRNGKeyArray) -> Fitted:
        problem, evidence = self._evidence(model, log.labels)
        prior = self.prior
        if (
            checked := checked_prior(prior, problem, for_mode=not isinstance(model, Committee))
        ) and prior:
            prior = prior._replace(mean=checked.mean)  # which is now about the problem's origin
        learned = relearned(
            key,
            problem.model,
            evidence,
            self._votes(model, log)[1],
            prior,
            self.fixed,
            self.sweeps,
        )
        if any(np.isnan(x).any() for x in jax.tree.leaves(learned)):
            evidence._replace(mistakes=None).call(smooth, problem.model)  # says why
            raise ValueError("the prior rules these data out; raise its zeros")
        return Fitted(problem.restored(learned))

    def first_questions(self, estimate: Estimate, barred: Mask, budget: int) -> Sites:
        model, log, batch = estimate.fitted.model, estimate.log, self.recording.whole
        if not is_nameless(model, self.fixed):
            return NO_SITES
        asked, barred = (x.reshape(batch.rows.shape) for x in (log.asked > 0, barred))
        problem, votes = self._votes(model, log)
        sites = np.ravel(naming_sites(problem.model, votes, asked, barred))
        return np.array([*dict.fromkeys(sites[sites >= 0])][:budget], np.intp)

    def _evidence(self, model: Any, labels: np.ndarray) -> tuple[Problem, Evidence]:
        batch = self.recording.whole
        problem = Problem.of(
            model, batch.gather(self.recording.obs), batch.gather(labels), batch.lengths
        )
        return problem, Evidence(*problem.data, self.mistakes)

    def _votes(self, model: Any, log: Log) -> tuple[Problem, Evidence]:
        # Hard questions find the model's errors, and a refit adapts to them, so that they come to
        # support any names. Fallible answers to them do not count for naming.
        trusted = self.mistakes is None or isinstance(model, Committee)
        votes = trusted | (log.asked != Asked.DOUBT)
        return self._evidence(model, np.where(votes, log.labels, MISSING))


def is_nameless(model: Model | Committee, fixed: Free) -> bool:
    """Whether `model` is a single one whose states could be renamed with no change of fit."""
    if not isinstance(model, HMM):
        return False
    emission = set(model.parameters_by_name()) - set(CHAIN)
    return bool(emission) and not emission & set(fixed)


@jax.jit
def naming_sites(
    model: Model, votes: Evidence, asked: Bool[Array, "*batch N"], barred: Bool[Array, "*batch N"]
) -> Int[Array, "lead K"]:
    """The flat indices of the surest open sites of each state that is not named yet, and -1.

    A state is named once one answer is far enough ahead at its typical sites. Doubtful sites, which
    are the best for decoding, say next to nothing about names.
    """
    states, needed = model.num_states, 1 if votes.mistakes is None else _LEAD_IF_DOUBTFUL
    marginals = smooth(model, votes.obs, lengths=votes.lengths).marginals.reshape(-1, states).T
    typical = (marginals >= _TYPICAL * marginals.max(1, keepdims=True)) & (marginals > 0)
    answers = votes.answers.ravel().astype(jnp.int32)
    tally = jax.ops.segment_sum(typical.T.astype(jnp.int32), answers, states + 1).T
    first, second = lax.top_k(tally, 2)[0].T
    tries_left = _TRIES_PER_VOTE * needed - (typical & asked.reshape(1, -1)).sum(1)
    sureness, sites = lax.top_k(
        jnp.where(typical & ~barred.reshape(1, -1), marginals, 0), min(needed, barred.size)
    )
    wanted = jnp.minimum(needed - (first - second), tries_left)
    chosen = (jnp.arange(sites.shape[1])[None] < wanted[:, None]) & (sureness > 0)
    return jnp.where(chosen, sites, -1).T


def _named(model: Model, evidence: Evidence, fixed: Free) -> Model:
    """`align_states`, for answers that may be wrong, or impossible until the model is refitted."""
    if not is_nameless(model, fixed):
        return model

    def fit(answers: Array) -> Array:
        return evidence._replace(answers=answers).call(log_likelihood, model)

    named, _ = aligned(model, Data(*evidence[:3]), "auto", fit, _NATS_TO_RENAME)
    return only(free_parameters(model, fixed), named, model)


def _labels(key: PRNGKeyArray, model: Model, evidence: Evidence) -> Int[Array, "*batch N"]:
    """The answers; or if they may be wrong, the states at their sites, drawn from the posterior."""
    if evidence.mistakes is None:
        return evidence.answers
    drawn = evidence.call(partial(sample_posterior, key), model)
    return jnp.where(evidence.answers >= 0, drawn, MISSING)


@partial(jax.jit, static_argnums=(5, 6))
def relearned(
    key: PRNGKeyArray,
    model: Any,
    evidence: Evidence,
    votes: Evidence,
    prior: Prior | None,
    fixed: Free,
    sweeps: int,
) -> Any:
    """`model` renamed after `votes` and refitted; or a committee, with its Gibbs chains run on."""
    obs = evidence.obs
    shared: dict[str, Any] = {"lengths": evidence.lengths, "fixed": fixed, "prior": prior}
    if not isinstance(model, Committee):
        model = _named(model, votes, fixed)
        shared["prior"] = gentle(model) if prior is None else prior
        return fit_em(model, obs, labels=_labels(key, model, evidence), **shared).model
    if evidence.mistakes is None:
        labels = evidence.answers
        return sample_committee(key, model, obs, len(model), labels=labels, sweeps=sweeps, **shared)

    def member(key: PRNGKeyArray, model: Model) -> Model:
        for_labels, for_chain = jax.random.split(key)
        model = _named(model, votes, fixed)
        labels = _labels(for_labels, model, evidence)
        return sample_committee(for_chain, model, obs, 1, labels=labels, sweeps=sweeps, **shared)[0]

    members = jax.vmap(member)(jax.random.split(key, len(model)), model.resampled(len(model)))
    return Committee(members)
