"""The sum-product trellis of two states, in which a pair of weights is one number.

That *ratio* is the smaller weight over the larger, with a minus sign if state 0 has the larger, and
NaN if both are 0. Unlike odds it cannot overflow, and unlike a probability it is precise at both
ends. The two weights are kept as separate arrays throughout, which lets each step vectorise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from bshmm_jax.chain.schedule import Recursion
from bshmm_jax.chain.semirings import Linear, Weights
from bshmm_jax.chain.trellis import Trellis

Ratio = Float[Array, "... lanes"]
Pair = tuple[Float[Array, "... lanes"], Float[Array, "... lanes"]]
Matrix = tuple[Pair, Pair]


def ratio(zero: Array, one: Array) -> Ratio:
    return jnp.where(zero > one, -one, zero) / jnp.where(zero > one, zero, one)


def pair(r: Ratio) -> Pair:
    """The two weights, the larger of which is 1."""
    return jnp.where(jnp.signbit(r), 1, r), jnp.where(jnp.signbit(r), -r, 1)


def times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0], x[1] * y[1]


def through(x: Pair, matrix: Matrix) -> Pair:
    return x[0] * matrix[0][0] + x[1] * matrix[1][0], x[0] * matrix[0][1] + x[1] * matrix[1][1]


def transposed(matrix: Matrix) -> Matrix:
    return (matrix[0][0], matrix[1][0]), (matrix[0][1], matrix[1][1])


def _stacked(r: Array, axis: int) -> Array:
    zero, one = (jnp.expand_dims(x, axis) for x in pair(r))
    return jnp.where(
        jnp.arange(2).reshape([1] * (r.ndim + 1 + axis) + [2] + [1] * ~axis), one, zero
    )


def _weights(r: Ratio) -> Linear:
    return Linear(_stacked(r, -2))


def _ratio_of(weights: Weights) -> Ratio:
    return ratio(weights.linear()[..., 0, :], weights.linear()[..., 1, :])


class Step(NamedTuple):
    """The transition into a site, and the evidence there."""

    transition: Matrix
    evidence: Pair

    def forward(self, message: Pair) -> Pair:
        return times(through(message, self.transition), self.evidence)

    def backward(self, message: Pair) -> Pair:
        return through(times(message, self.evidence), transposed(self.transition))

    def slope(self, message: Ratio, reverse: bool) -> Float[Array, " lanes"]:
        """The regression of the state where a pass comes from on the one that it steps to."""
        beyond = times(pair(message), self.evidence) if reverse else pair(message)
        (stay, rise), (fall, hold) = matrix = self.transition
        zero, one = through(beyond, transposed(matrix) if reverse else matrix)
        return beyond[0] * beyond[1] * (stay * hold - rise * fall) / (zero * one)


def _rescaled(matrix: Matrix, like: Matrix) -> Matrix:
    total = (like[0][0] + like[0][1]) + (like[1][0] + like[1][1])
    inverse = 1 / jnp.where(total == 0, 1, total)
    return jax.tree.map(lambda x: x * inverse, matrix)


@dataclass(frozen=True)
class InRatios(Recursion):
    """A linear map on pairs at each site, for messages that are their ratios.

    Attributes:
        cross: takes a pair over a site.
    """

    cross: Callable[[PyTree, Pair], Pair]

    def identity(self, message: Ratio) -> Matrix:
        one, zero = jnp.ones_like(message), jnp.zeros_like(message)
        return (one, zero), (zero, one)

    def step(self, message: Ratio, site: PyTree) -> Ratio:
        return ratio(*self.cross(site, pair(message)))

    def extend(self, element: Matrix, site: PyTree) -> Matrix:
        return _rescaled((self.cross(site, element[0]), self.cross(site, element[1])), element)

    def apply(self, element: Matrix, message: Ratio) -> Ratio:
        return ratio(*through(pair(message), _rescaled(element, element)))

    def compose(self, first: Matrix, second: Matrix) -> Matrix:
        first, second = _rescaled(first, first), _rescaled(second, second)
        return through(first[0], second), through(first[1], second)


class _Filtered(NamedTuple):
    """What the forward pass can keep of a site. The compiler drops what nothing reads."""

    message: Ratio
    log_term: Float[Array, "... lanes"]
    slope: Float[Array, "... lanes"]


class TwoStateTrellis(Trellis):
    """A trellis in `Linear` that stores ratios, and expands them inside whatever reads them."""

    @cached_property
    def _lookup(self) -> tuple[PyTree, Callable[[PyTree], Ratio]]:
        return self.evidence.summarised(lambda weights, _: _ratio_of(weights))

    @cached_property
    def steps(self) -> PyTree:
        """What a pass must read; `step` gives a site's weights from it."""
        matrix = self.transition.linear()
        return tuple((matrix[:, i, 0], matrix[:, i, 1]) for i in (0, 1)), self._lookup[0]

    def step(self, site: PyTree) -> Step:
        return Step(site[0], pair(self._lookup[1](site[1])))

    @cached_property
    def _block_products(self) -> Matrix | None:
        layout, start = self.layout, _ratio_of(self.evidence.first)
        if layout.blocks == 1:
            return None
        onward = InRatios(lambda site, message: self.step(site).forward(message))
        return layout.totals(onward, start, self.steps, layout.bonds, False)

    @cached_property
    def _forward_pass(self) -> tuple[Ratio, _Filtered]:
        scales, log_scale = self.evidence.summarised(lambda _, log_scale: log_scale[..., 0, :])

        def emit(before: Ratio, after: Ratio, site: PyTree) -> _Filtered:
            step = self.step(site[0])
            zero, one = step.forward(pair(before))
            term = jnp.log(jnp.where(zero > one, zero, one)) + log_scale(site[1])
            term = jnp.where(self.layout.bonds.holds(site[2][0]), term, 0)
            return _Filtered(after, term, step.slope(before, False))

        layout = self.layout
        return layout.scan(
            InRatios(lambda site, message: self.step(site[0]).forward(message)),
            _ratio_of(self.evidence.first),
            (self.steps, scales, jnp.arange(layout.steps, dtype=jnp.int32)[:, None]),
            span=layout.bonds,
            emit=emit,
            totals=self._block_products,
        )

    @property
    def filtered(self) -> Float[Array, "steps lanes"]:
        """The forward messages, as ratios."""
        return self._forward_pass[1].message

    @property
    def forward(self) -> Weights:
        return _weights(self.filtered)

    @property
    def behind(self) -> Weights:
        return _weights(self.layout.previous(self.filtered))

    @property
    def end(self) -> Weights:
        return _weights(self._forward_pass[0])

    @property
    def log_total(self) -> Float[Array, " batch"]:
        bonds = self.layout.sum_blocks(self._forward_pass[1].log_term.sum(0))
        return self.evidence.first_log_scale[0] + bonds + self.end.sum(-2).log()[0]

    def against(self, keep: Callable[[Ratio, Step, PyTree], PyTree], aids: PyTree) -> PyTree:
        """What `keep` makes of each site's backward message, its step and its packed `aids`."""
        return self.layout.scan(
            InRatios(lambda site, message: self.step(site[0]).backward(message)),
            jnp.ones_like(self._forward_pass[0]),
            (self.steps, aids),
            span=self.layout.bonds,
            reverse=True,
            emit=lambda before, after, site: keep(before, self.step(site[0]), site[1]),
            totals=self._block_products and transposed(self._block_products),
        )[1]

    @cached_property
    def backward(self) -> Weights:
        return _weights(self.against(lambda message, *_: message, None))

    def regressions(self) -> tuple[Ratio, tuple[Array, Array]]:
        """The posterior of each site; the slope of the site before on it, and the reverse."""

        def keep(backward: Ratio, step: Step, forward: Ratio) -> tuple[Ratio, Array]:
            return ratio(*times(pair(forward), pair(backward))), step.slope(backward, True)

        posterior, onward = self.against(keep, self.filtered)
        return posterior, (self._forward_pass[1].slope, onward)

    def counted(self) -> tuple[Float[Array, "steps 2 lanes"], Float[Array, "batch 2 2"]]:
        """`marginals`, and each sequence's sum of pair marginals, for a constant transition."""
        layout, matrix = self.layout, self.steps[0]

        def keep(backward: Ratio, step: Step, forward: Ratio) -> tuple[Ratio, Ratio]:
            later = pair(backward)
            return ratio(*times(pair(forward), later)), ratio(*times(step.evidence, later))

        posterior, onward = self.against(keep, self.filtered)
        behind, ahead = pair(layout.previous(self.filtered)), pair(onward)
        total = jnp.add(*times(through(behind, matrix), ahead))
        share = layout.stored(layout.within(layout.bonds, 1 / total, 0))
        sums = [(x * y * share).sum(0) for x in behind for y in ahead]
        counts = layout.sum_blocks(jnp.stack(sums).reshape(2, 2, -1) * self.transition.linear()[0])
        marginals = _stacked(posterior, -2) * (1 / (1 + jnp.abs(posterior)))[:, None]
        return marginals, counts

    def smoothed(self) -> Float[Array, "batch N 2"]:
        r = self.layout.unpack(self.regressions()[0], None)
        return self.layout.cleared(_stacked(r, -1) * (1 / (1 + jnp.abs(r)))[..., None])
