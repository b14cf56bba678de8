"""Answers as evidence: labels if they are sure, and one more noisy channel if they may be wrong."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import encode
from bshmm_jax.chain.factors import Factor
from bshmm_jax.inference.data import outline
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


class Evidence(NamedTuple):
    """Encoded observations and answers.

    Attributes:
        mistakes: the probability that an answer is wrong, or None if none is.
    """

    obs: Shaped[Array, "..."]
    answers: Int[Array, "*batch N"]
    lengths: Int[Array, "*batch"] | None = None
    mistakes: Float[Array, ""] | None = None


class Heard(Model):
    """`base`, with K more columns of observations: ln P(the answer at this site | state)."""

    base: Model

    @property
    def num_states(self) -> int:
        return self.base.num_states

    @property
    def fixed_length(self) -> int | None:
        return self.base.fixed_length

    @property
    def site_shape(self) -> tuple[int, ...]:
        return (math.prod(self.base.site_shape) + self.num_states,)

    def check_unbatched(self) -> None:
        self.base.check_unbatched()

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return jnp.ones(obs.shape, bool)  # `base` has been shown its own columns

    def initial_factor(self) -> Factor:
        return self.base.initial_factor()

    def transition_factor(self) -> Factor:
        return self.base.transition_factor()

    def evidence_factor(self, obs: Float[Array, "N columns"]) -> Factor:
        own, answers = jnp.split(obs, [obs.shape[1] - self.num_states], 1)
        own = own.reshape(len(own), *self.base.site_shape)
        own = own if self.base.num_symbols is None else encode(own, self.base.num_symbols)
        heard = Factor.of_log(jnp.where(jnp.isnan(answers), 0, answers))
        return self.base.evidence_factor(own).times(heard)

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        raise ValueError("a model with answers among its observations cannot be sampled")


def posed(model: Model | Committee, evidence: Evidence) -> tuple[Any, Array, dict[str, Any]]:
    """The model, the observations and the keywords with which inference hears the answers."""
    if evidence.mistakes is None:
        return model, evidence.obs, {"labels": evidence.answers, "lengths": evidence.lengths}
    if isinstance(model, Committee):
        heard: Any = Committee.unchecked(members=Heard.unchecked(base=model.members))
    else:
        heard = Heard.unchecked(base=model)
    return heard, _with_answers(model, evidence), {"lengths": evidence.lengths}


@jax.jit
def _with_answers(model: Model | Committee, evidence: Evidence) -> Float[Array, "*batch N columns"]:
    """A wrong answer is equally likely to be each of the other states."""
    like, (obs, answers, _, mistakes) = outline(model), evidence
    assert mistakes is not None
    right = jax.nn.one_hot(answers.astype(jnp.int32), like.num_states, dtype=bool)
    logs = jnp.log(jnp.where(right, 1 - mistakes, mistakes / (like.num_states - 1)))
    columns = obs.reshape(*answers.shape, -1), jnp.where(answers[..., None] >= 0, logs, 0)
    return jnp.concatenate(columns, -1, dtype=like.dtype)
