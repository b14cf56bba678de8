"""Learned states have no names: put them in order, or name them after the labels."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import AnyArray, is_traced, namespace
from bshmm_jax._staging import compiled, on_host_if_small
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.objective import total_log_likelihood
from bshmm_jax.learning.parameters import blanked
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.data import Data

Named = TypeVar("Named", Model, Committee)

_MOST_STATES_TO_ENUMERATE = 4
# Added to each marginal, so that one wrong label cannot outweigh all the others.
_DOUBT = 0.01
# The symbols already name a binary symmetric model's states; a doubtful label must not undo that.
_LOG_ODDS_OF_AN_HONEST_SENSOR = math.log(100)


def can_be_renamed(model: Model) -> bool:
    """Whether any order of the states explains observations as well as any other."""
    return isinstance(model, HMM) and not model.emission_family().names_states


@compiled
def _means(model: HMM) -> Float[Array, "K D"] | None:
    return model.emission_family().means()


@on_host_if_small
def _ascending(means: Any) -> Int[AnyArray, " K"]:
    differ = means.max(0) - means.min(0) > 1e-5 * abs(means).max(0)
    return means[:, differ.argmax()].argsort(stable=True)


def in_order(model: Any) -> Model:
    """`model`, with its states sorted by their means on the first channel on which they differ."""
    if isinstance(model, BinarySymmetricHMM):
        return model.with_parameters(h=abs(model.h))
    if (means := _means(model)) is None or not can_be_renamed(model):
        return model
    return model.with_order(_ascending(means))


def order_by_marginals(
    marginals: Float[AnyArray, "n K"], labels: Int[AnyArray, " n"]
) -> Int[AnyArray, " K"]:
    """For each name, the state that suits its labels best, if they are taken one by one."""
    xp, states = namespace(marginals, labels), marginals.shape[1]
    named = (labels[None] == xp.arange(states)[:, None]).astype(marginals.dtype)
    cost = -named @ xp.log(xp.fmax(marginals, 0) + _DOUBT) - 1e-3 * xp.eye(states)
    # Each of the two solvers takes long to import.
    if is_traced(cost):
        from optax.assignment import hungarian_algorithm

        names, old = hungarian_algorithm(cost)
        return old[jnp.argsort(names)]
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(cost)[1]


def _likely_orders(model: Model, data: Data, schedule: Schedule) -> Int[Array, "candidates K"]:
    """Orders worth scoring, from those that move the fewest states."""
    assert data.labels is not None
    states = model.num_states
    if isinstance(model, HMM) and not can_be_renamed(model):
        return jnp.arange(states)[None]
    if states <= _MOST_STATES_TO_ENUMERATE:
        orders = itertools.permutations(range(states))
        return jnp.array(sorted(orders, key=lambda order: sum(k != s for k, s in enumerate(order))))
    posterior, _ = kernels.smooth(model.weigh_chain(data.obs, None, data.lengths), schedule)
    best = order_by_marginals(posterior.marginals.reshape(-1, states), data.labels.ravel())
    return jnp.stack([jnp.arange(states), best])


def aligned(
    model: Model,
    data: Data,
    schedule: Schedule,
    log_likelihood: Callable[[Array], Array] | None = None,
    margin: float = 0.0,
) -> tuple[Model, Bool[Array, "*batch"]]:
    """`align_states` on encoded data, and which sequences are possible with the new names.

    Args:
        log_likelihood: of each sequence, as a function of labels, if they are not simply right.
        margin: the nats by which another naming must beat the present one.
    """
    assert data.labels is not None
    labels, orders = data.labels, _likely_orders(model, data, schedule)
    known = (labels >= 0) & (labels < model.num_states)

    def score(order: Int[Array, " K"]) -> tuple[Array, Array]:
        # Renaming the labels instead of the model leaves the rounding at other sites the same.
        old_names = jnp.where(known, order.astype(labels.dtype)[labels.astype(jnp.int32)], labels)
        if log_likelihood:
            return (values := log_likelihood(old_names)).sum(), values > -jnp.inf
        return total_log_likelihood(model, data._replace(labels=old_names), schedule)

    scores, ok = jax.vmap(score)(orders)
    if isinstance(model, BinarySymmetricHMM):
        honest = jnp.stack([model.h.mean() > 0, model.h.mean() < 0])
        scores += jnp.where(honest & known.any(), _LOG_ODDS_OF_AN_HONEST_SENSOR, 0)
    rounding = 4 * jnp.finfo(scores.dtype).eps * (1 + jnp.abs(scores.max()))
    best = jnp.argmax(scores >= scores.max() - rounding - margin)
    return model.with_order(orders[best]), ok[best]


@partial(compiled, static="schedule")
def _align_states(
    model: Any, data: Data, schedule: Schedule
) -> tuple[Any, Bool[Array, "... batch"]]:
    if isinstance(model, Committee):
        members, ok = jax.vmap(lambda member: _align_states(member, data, schedule))(model.members)
        return model.with_members(members), ok
    model, ok = aligned(model, data, schedule)
    return blanked(model, ok), ok


def align_states(
    model: Named, obs: Any, *, labels: Any, lengths: Any = None, schedule: Schedule = "auto"
) -> Named:
    """`model`, with its states renamed so that p(obs, labels) is greatest.

    A tie keeps the present names. Up to four states, every naming is tried; with more, the present
    one and the best for the labels taken one by one. The binary symmetric model gets an eps above
    1/2 only at odds of 100 to 1, and `LogLikelihoodHMM` keeps the names of its columns. In a family
    of your own, each parameter whose first axis has K entries is taken to have the states on it.

    >>> import bshmm_jax as bs
    >>> model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mean=[0, 3], std=[1, 1])
    >>> bs.align_states(model, [0.1, 3.2], labels=[1, None]).mean.tolist()
    [3.0, 0.0]
    """
    if labels is None:
        raise ValueError("labels is None; align_states names the states after the labels")
    problem = Problem.of(model, obs, labels, lengths, schedule)
    result, ok = _align_states(problem.model, problem.data, problem.schedule)
    problem.require(ok)
    return problem.restored(result)
