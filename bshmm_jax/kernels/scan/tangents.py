"""How the messages change with the weights: a linear recursion, and its transpose.

A message's logarithm changes by the mean change of the log-weights of the paths behind it. So each
site averages over the posterior's own transitions, and centres the result to keep it small. What
changes through a probability of zero is carried beside that, as in `Factor`, by the textbook's
scaled recursion. An axis of one or two *parts*, before the lanes, holds the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from bshmm_jax._arrays import AnyArray, vary_like
from bshmm_jax.kernels.chain import Chain, Changes
from bshmm_jax.kernels.scan.blocks import Recursion, Scans, after, before
from bshmm_jax.kernels.scan.factors import Factor, bounded_exp, shares, steepest, sum_of
from bshmm_jax.kernels.scan.trellis import Message, Site, Trellis, finite, largest, log_sum
from bshmm_jax.kernels.states import fold

Vector = Float[AnyArray, "K parts #lanes"]
Matrix = Float[AnyArray, "K K parts #lanes"]
Results = Float[Array, "*batch N K"]


def _bounded(x: Array) -> Array:
    return jnp.clip(x, -steepest(x.dtype), steepest(x.dtype))


def _times(vector: Vector, matrix: Matrix) -> Vector:
    return _bounded(fold(jnp.add, vector[:, None] * matrix, 0))


def _compose(first: tuple[Matrix, Vector], second: tuple[Matrix, Vector]) -> tuple[Matrix, Vector]:
    matrix = _bounded(fold(jnp.add, first[0][:, :, None] * second[0][None], 1))
    return matrix, _times(first[1], second[0]) + second[1]


@dataclass(frozen=True)
class _Linearised:
    """The recursion around the `messages` of one direction."""

    trellis: Trellis
    messages: Results
    reverse: bool
    parts: int

    @cached_property
    def sites(self) -> tuple[Site, Array]:
        """All sites, with the messages that arrive there."""
        logs = self.trellis.blocks.split(self.messages, 1)
        return self.trellis.sites, self.trellis.following(logs) if self.reverse else logs

    def _in_parts(self, of_logs: Array, vanishing: Array) -> Array:
        parts = jnp.stack(jnp.broadcast_arrays(of_logs, vanishing)[: self.parts], -2)
        return jnp.where(jnp.isnan(parts), 0, parts)

    def _oriented(self, x: Array) -> Array:
        return x.swapaxes(0, 1) if self.reverse else x

    def _rates(self, site: Site, message: Message) -> tuple[list[Array], Array]:
        """From each state into each, in the message, the evidence and the bond; and the centre."""
        trellis, message = self.trellis, message[:, None]
        (evidence, scale), bond = trellis.weighed(site), self._oriented(trellis.transition(site))
        unit = jnp.where(trellis.unlabelled(site).log == -jnp.inf, -scale[None], -jnp.inf)
        evidence, unit = (
            self._oriented(x[:, None]) for x in (evidence, trellis.labelled(site, unit))
        )
        ways = message + evidence + bond
        # Unlike `log_sum`, this has a derivative where no way leads to a state, as Hessians need.
        law, (shift, total) = shares([Factor(ways)]), sum_of([Factor(ways)])
        onward = jnp.where(largest(ways) > -jnp.inf, (shift + jnp.log(total))[0], -jnp.inf)
        top = finite(largest(onward))[None, None]
        without_bond = jnp.where(bond == -jnp.inf, message + evidence, -jnp.inf)
        logs = evidence + bond, message + unit + bond, without_bond
        rates = [self._in_parts(law, bounded_exp(log - top)) for log in logs]
        return rates, self._in_parts(shares([Factor(onward)]), jnp.zeros_like(onward))

    def matrix(self, site: Site, message: Message) -> Matrix:
        (rate, _, _), centre = self._rates(site, message)
        return rate - fold(jnp.add, rate * centre[None], 1)[:, None]

    def sources(self, changes: Changes) -> tuple[Vector, Array]:
        """The first message's change, and what each site's own weights add to its next."""
        blocks, initial = self.trellis.blocks, jnp.asarray(self.trellis.chain.initial.log)[:, None]
        varies = self.trellis.chain.transition.log.ndim > 2
        shared: Any = None if varies else blocks.spread(changes.transition)

        def source(site: Site, message: Message, evidence: Array, own: Any) -> Vector:
            (_, in_evidence, in_bond), centre = self._rates(site, message)
            evidence = self._oriented(jnp.where(site.inside[None], evidence, 0)[:, None])
            bond = jnp.where(site.goes_on[None, None], own if varies else shared, 0)
            terms = in_evidence * evidence[:, :, None] + in_bond * self._oriented(bond)[:, :, None]
            added = fold(jnp.add, terms, 0)
            return added - fold(jnp.add, added * centre, 0)[None]

        own = blocks.split(changes.transition, 2) if varies else None
        added = blocks.map(source, *self.sites, blocks.split(changes.evidence, 1), own)
        is_zero = (initial == -jnp.inf).astype(initial.dtype)
        rate = self._in_parts(1 - is_zero, is_zero * bounded_exp(-largest(initial))[None])
        return (not self.reverse) * rate * blocks.spread(changes.initial)[:, None], added

    def rule(self, map_of: Callable[[PyTree], tuple[Matrix, Vector]]) -> Recursion:
        states, dtype = self.trellis.chain.num_states, self.trellis.chain.dtype
        eye = np.eye(states, dtype=dtype)[:, :, None, None].repeat(self.parts, 2)
        identity = eye, np.zeros((states, self.parts, 1), dtype)
        return Recursion(map_of, lambda step, x: _times(x, step[0]) + step[1], _compose, identity)

    def inside(self, x: Array) -> Array:
        return jnp.where(self.trellis.sites.inside[:, None, None], x, 0)


def message_changes(
    chain: Chain, messages: Results, changes: Changes, *, scans: Scans, reverse: bool, parts: int
) -> list[Results]:
    linear = _Linearised(
        Trellis(chain, log_sum, scans._replace(differentiated=True)), messages, reverse, parts
    )
    blocks, (start, added) = linear.trellis.blocks, linear.sources(changes)
    rule = linear.rule(lambda site: (linear.matrix(*site[0]), site[1]))
    _, found = blocks.sweep(
        rule, start, (linear.sites, added), reverse, after if reverse else before
    )
    return [blocks.join(part) for part in jnp.unstack(linear.inside(found), axis=2)]


def weight_cotangents(
    chain: Chain, messages: Results, cotangents: list[Results], *, scans: Scans, reverse: bool
) -> Changes:
    linear = _Linearised(
        Trellis(chain, log_sum, scans._replace(differentiated=True)),
        messages,
        reverse,
        len(cotangents),
    )
    blocks = linear.trellis.blocks
    given = linear.inside(jnp.stack([blocks.split(x, 1) for x in cotangents], 2))

    # A backward message is given after its site, and a forward one before it.
    def step(site: tuple) -> tuple[Matrix, Vector]:
        matrix = linear.matrix(*site[0]).swapaxes(0, 1)
        return matrix, _times(site[1], matrix) if reverse else site[1]

    rule = linear.rule(step)
    last, found = blocks.sweep(rule, rule.identity[1], (linear.sites, given), not reverse)
    start = jnp.where(blocks.positions[None, :1] == 0, last, 0)
    zeros = [jnp.zeros(shape, chain.dtype) for shape in chain.shapes_for_each_sequence]
    transposed = jax.vjp(linear.sources, vary_like(Changes(*zeros), given))[1]
    return transposed((start, found + given if reverse else found))[0]
