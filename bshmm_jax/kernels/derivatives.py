"""The rules for derivatives, which spare JAX from differentiating a forward or backward pass.

The log-likelihood's derivatives are expected counts. All else that the posterior gives is a plain
function of the forward and backward messages, and those change by `scan/tangents.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from bshmm_jax._arrays import is_traced, vary_like
from bshmm_jax.kernels.chain import Chain, Changes, Normal, Symbols, Weights
from bshmm_jax.kernels.evidence import dense, look_up
from bshmm_jax.kernels.scan import posterior, tangents
from bshmm_jax.kernels.scan.factors import Factor
from bshmm_jax.kernels.schedules import Schedule, run, usual_scans


def _change(weights: Weights, tangent: Weights) -> Array:
    """That of each weight's logarithm, or where the weight is zero, its own."""
    at_zero: Any = 0 if weights.probability is None else tangent.probability
    return jnp.where(weights.log > -jnp.inf, tangent.log, at_zero)


def _changes(chain: Chain, tangent: Any) -> Changes:
    match chain.evidence:
        case Symbols(table, obs):
            evidence = look_up(_change(table, tangent.evidence.table), obs, 0)
        case Normal():
            evidence = jax.jvp(dense, (chain.evidence,), (tangent.evidence,))[1].log
        case _:
            evidence = _change(chain.evidence, tangent.evidence)
    shared = _change(chain.initial, tangent.initial), _change(chain.transition, tangent.transition)
    changes = map(jnp.broadcast_to, (*shared, evidence), chain.shapes_for_each_sequence)
    return vary_like(Changes(*changes), chain)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _messages(schedule: Schedule, chain: Chain) -> list[Factor]:
    """The forward and the backward ones. The compiler drops those that go unused."""
    operands = (chain.in_logarithms(),)
    passes = [run(posterior.messages, schedule, operands, {"reverse": x}) for x in (False, True)]
    vanishing = jnp.zeros_like(passes[0][0]) if chain.has_probabilities else None
    return [Factor(logs, vanishing) for logs, _ in passes]


@_messages.defjvp
def _(schedule: Schedule, primals: tuple, tangents_in: tuple) -> tuple:
    (chain,), changes = primals, _changes(*primals, *tangents_in)
    messages = _messages(schedule, chain)

    def change_of(message: Factor, reverse: bool) -> Factor:
        def transposed(operands: tuple, cotangents: list) -> tuple:
            arguments = *operands, cotangents
            return (run(tangents.weight_cotangents, schedule, arguments, {"reverse": reverse}),)

        operands = chain.in_logarithms(), message.log
        options = {"reverse": reverse, "parts": 1 + chain.has_probabilities}
        parts = run(tangents.message_changes, schedule, operands, options, (changes,), transposed)
        return Factor(*parts)

    return messages, list(map(change_of, messages, (False, True)))


def differentiable(
    operation: Callable[..., PyTree], schedule: Schedule, operands: tuple, options: dict[str, Any]
) -> PyTree:
    """`run`, with the derivatives of the operation's scans on messages that have a rule."""
    scans = usual_scans(schedule)._replace(
        differentiated=True, messages=partial(_messages, schedule)
    )
    call = jax.custom_jvp(lambda *operands: run(operation, schedule, operands, options))
    call.defjvp(lambda *point: jax.jvp(partial(operation, scans=scans, **options), *point))
    return call(*operands)


def with_slopes(value: Float[Array, "*batch"], chain: Chain, schedule: Schedule) -> Array:
    """The log-likelihood `value`, with expected counts as its derivatives.

    Those are finite at a probability of zero, and are summed without a scan's drift.
    """
    if not is_traced(chain):
        return value
    if isinstance(chain.evidence, Normal):
        chain = replace(chain, evidence=dense(chain.evidence))
    return _likelihood(lax.stop_gradient(value), chain, schedule)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _likelihood(value: Float[Array, "*batch"], chain: Chain, schedule: Schedule) -> Array:
    return value


@partial(jax.jit, static_argnums=1)
def _slopes(chain: Chain, schedule: Schedule) -> tuple[Array, ...]:
    options = {"slopes": chain.has_probabilities}
    operands = vary_like((chain,), chain)
    return differentiable(posterior.expected_counts, schedule, operands, options)[0][1:]


@_likelihood.defjvp
def _(schedule: Schedule, primals: tuple, changes: tuple) -> tuple[Array, Array]:
    (value, chain), total = primals, jnp.zeros_like(primals[0])
    steps = map(_change, chain.weights, changes[1].weights)
    for slope, step in zip(_slopes(chain, schedule), steps, strict=True):
        total += (slope * jnp.broadcast_to(step, slope.shape)).reshape(*value.shape, -1).sum(-1)
    return _likelihood(value, chain, schedule), total
