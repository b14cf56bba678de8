"""Answers that may be wrong, as one more noisy channel of the observations."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, encode
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels.chain import Chain, Weights
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


class WithAnswers(Model):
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

    def weigh_chain(self, obs: AnyArray, labels: Any = None, lengths: Any = None) -> Chain:
        own, answers = jnp.split(obs, [obs.shape[-1] - self.num_states], -1)
        own = own.reshape(*own.shape[:-1], *self.base.site_shape)
        symbols = self.base.num_symbols
        chain = self.base.weigh_chain(
            own if symbols is None else encode(own, symbols), labels, lengths
        )
        return replace(
            chain,
            evidence=Weights(dense(chain.evidence).log + jnp.where(jnp.isnan(answers), 0, answers)),
        )

    def with_order(self, order: Int[AnyArray, " K"]) -> Self:
        return self.unchecked(base=self.base.with_order(order))

    def emit(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        raise ValueError("a model with answers among its observations cannot be sampled")


def allowing_mistakes(function: Callable[..., Any], mistakes: Any) -> Callable[..., Any]:
    """`function(model, obs, labels=)`, for labels that are each wrong with probability `mistakes`.

    None is for labels that are right.
    """

    def fallible(model: Any, obs: Any, *, labels: Any, **options: Any) -> Any:
        problem = Problem.of(model, obs, labels, options.get("lengths"))
        committee = isinstance(model, Committee)
        extended: Any = WithAnswers.unchecked(
            base=problem.model.members if committee else problem.model
        )
        extended = model.with_members(extended) if committee else extended
        return function(
            extended, _extended(*problem.data[:2], mistakes, problem.like.num_states), **options
        )

    return function if mistakes is None else fallible


@partial(jax.jit, static_argnums=3)
def _extended(
    obs: Array, labels: Int[Array, "*batch N"], mistakes: Any, states: int
) -> Float[Array, "*batch N columns"]:
    """A wrong answer is equally likely to be each of the other states."""
    right = jax.nn.one_hot(labels.astype(jnp.int32), states, dtype=bool)
    logs = jnp.log(jnp.where(right, 1 - mistakes, mistakes / (states - 1)))
    columns = obs.reshape(*labels.shape, -1), jnp.where(labels[..., None] >= 0, logs, 0)
    return jnp.concatenate(columns, -1, dtype=float)
