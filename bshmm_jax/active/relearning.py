"""Learning between rounds of labels, so that the states come to bear the answers' names."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING
from bshmm_jax.active.answers import Evidence, posed
from bshmm_jax.chain.schedule import Plan
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.likelihood import log_likelihood
from bshmm_jax.inference.sampling import sample_posterior
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.learning.em import fit_em
from bshmm_jax.learning.gibbs import sample_committee
from bshmm_jax.learning.naming import _candidates, renamed
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.problem import Free, flat, free_fields, replaced
from bshmm_jax.learning.tables import CHAIN
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.committee import Committee

# A plain fit sets unseen events to probability 0, and would then refuse an answer that shows one.
GENTLE_PRIOR = Prior(initial=1.1, transition=1.1, emission=1.1)

# A site is typical of a state if its probability is this share of the greatest at any site.
_TYPICAL = 0.99
_LEAD_IF_DOUBTFUL = 3
_TRIES_PER_VOTE = 3
_NATS_TO_RENAME = 0.1


class Learning(NamedTuple):
    """The compile-time settings of `relearned`."""

    fixed: Free
    sweeps: int


def is_nameless(model: Model | Committee, fixed: Free) -> bool:
    """Whether `model` is a single one whose states could be renamed with no change of fit."""
    if not isinstance(model, HMM):
        return False
    emission = set(model.fields) - set(CHAIN)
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
    answers = evidence.answers
    data = flat(model, Data(evidence.obs, answers, evidence.lengths))
    orders = _candidates(model, data, Plan.of("auto"))

    def fit(order: Int[Array, " K"]) -> Float[Array, ""]:
        old_names = jnp.where(answers >= 0, order[answers.astype(jnp.int32)], MISSING)
        heard, obs, known = posed(model, evidence._replace(answers=old_names.astype(answers.dtype)))
        return log_likelihood(heard, obs, **known).sum()

    fits = jax.vmap(fit)(orders)
    # The first order is the present one, and keeps its place unless the answers speak against it.
    named = renamed(model, orders[jnp.argmax(fits >= fits.max() - _NATS_TO_RENAME)])
    return replaced(model, {name: vars(named)[name] for name in free_fields(model, fixed)})


def _labels(key: PRNGKeyArray, model: Model, evidence: Evidence) -> Int[Array, "*batch N"]:
    """The answers; or if they may be wrong, the states at their sites, drawn from the posterior."""
    if evidence.mistakes is None:
        return evidence.answers
    heard, obs, known = posed(model, evidence)
    return jnp.where(evidence.answers >= 0, sample_posterior(key, heard, obs, **known), MISSING)


@partial(jax.jit, static_argnums=5)
def relearned(
    key: PRNGKeyArray,
    model: Any,
    evidence: Evidence,
    votes: Evidence,
    prior: Prior | None,
    learning: Learning,
) -> Any:
    """`model` renamed after `votes` and refitted; or a committee, with its Gibbs chains run on."""
    obs, fixed, sweeps = evidence.obs, *learning
    shared: dict[str, Any] = {"lengths": evidence.lengths, "fixed": fixed, "prior": prior}
    if not isinstance(model, Committee):
        model = _named(model, votes, fixed)
        shared["prior"] = GENTLE_PRIOR if prior is None else prior
        return fit_em(model, obs, labels=_labels(key, model, evidence), **shared).model
    if evidence.mistakes is None:
        labels = evidence.answers
        return sample_committee(key, model, obs, len(model), labels=labels, sweeps=sweeps, **shared)

    def member(key: PRNGKeyArray, model: Model) -> Model:
        for_labels, for_chain = jax.random.split(key)
        model = _named(model, votes, fixed)
        labels = _labels(for_labels, model, evidence)
        return sample_committee(for_chain, model, obs, 1, labels=labels, sweeps=sweeps, **shared)[0]

    members = jax.vmap(member)(jax.random.split(key, len(model)), model.members)
    return Committee.unchecked(members=members)
