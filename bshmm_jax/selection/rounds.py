"""Rounds of questions that known states answer, as one pure function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING, is_traced, vary_like, whole_number
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, single
from bshmm_jax.selection.budgets import checked_budget, checked_mask
from bshmm_jax.selection.select import select
from bshmm_jax.selection.strategies import strategy_of


def label_in_rounds(
    model: Model | Committee,
    obs: Any,
    states: Any,
    budget: Any,
    rounds: int,
    *,
    strategy: str | Callable[..., Any] = "gain",
    key: PRNGKeyArray | None = None,
    path: Any = None,
    pooled: bool = False,
    exclude: Any = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
    **options: Any,
) -> Int[Array, "*batch N"]:
    """The labels after `rounds` calls of `select`, each of which knows the answers before it.

    The model, or a committee's weights, stay as they are; `LabellingLoop` can refit them. The other
    arguments are those of `select`.

    Args:
        states: (..., N), the answer at each site. A MISSING one uses up its question.
        budget: the questions of all rounds together. Where they do not share evenly, the earlier
            rounds have one more. It may be traced.
        path: the MAP path before the first round; by default `viterbi`'s. Each round starts from
            `viterbi(labels=, prefer=path)`.

    >>> import bshmm_jax as bs
    >>> obs, states = [0, 0, 0, 1, 0, 1, 1, 1, 0, 1], [0, 0, 0, 1, 1, 1, 1, 1, 1, 1]
    >>> labels = bs.label_in_rounds(bs.BinarySymmetricHMM(0.05, 0.1), obs, states, 3, rounds=2)
    >>> int((labels != bs.MISSING).sum())
    3
    """
    rounds = whole_number(rounds, "rounds")
    problem = Problem.of(model, obs, labels, lengths, schedule, states=states)
    problem.check_values()
    obs, answers, (_, labels, lengths) = problem.arguments["obs"], problem.path, problem.data
    budget = checked_budget(budget, problem.shape, pooled)
    barred = checked_mask(False if exclude is None else exclude, "exclude", problem.shape)

    def decode(**known: Any) -> Array:
        one = single(model, "a call with path=")
        return viterbi(one, obs, lengths=lengths, schedule=schedule, **known)

    if path is None and isinstance(model, Model) and strategy_of(strategy).reads_path:
        path = decode(labels=labels)

    def ask(turn: Any, known: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, barred = known
        asked = select(
            model,
            obs,
            (budget + rounds - 1 - turn) // rounds,
            strategy=strategy,
            key=None if key is None else jax.random.fold_in(key, turn),
            path=None if path is None else decode(labels=labels, prefer=path),
            pooled=pooled,
            exclude=barred,
            labels=labels,
            lengths=lengths,
            schedule=schedule,
            **options,
        ).mask
        return jnp.where(asked, answers, labels), barred | asked

    labels = jnp.full_like(answers, MISSING) if labels is None else jnp.asarray(labels)
    known = labels, jnp.broadcast_to(barred, problem.shape)
    if is_traced(inputs := (problem.model, problem.data, answers, budget, known)):
        return jax.lax.fori_loop(0, rounds, ask, vary_like(known, inputs))[0]
    for turn in range(rounds):  # on the host, where errors are raised and windows found
        known = ask(turn, known)
    return known[0]
