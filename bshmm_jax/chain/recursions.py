"""The recursions of the toolkit, each written once for every schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Int8, PyTree

from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.schedule import Recursion
from bshmm_jax.chain.semirings import Linear, Weights
from bshmm_jax.chain.states import pick, state_numbers

W = TypeVar("W", bound=Weights)


class Bond(NamedTuple):
    """A packed step of the chain: the transition into a site, and the evidence at that site."""

    transition: Weights
    evidence: Weights


def through(message: W, matrix: W) -> W:
    """Row vectors (..., K, lanes) times matrices (..., K, K, lanes)."""
    return message[..., :, None, :].dot(matrix, -3)[..., 0, :, :]


def _matrix_norm(matrix: Weights) -> Weights:
    return matrix.sum(-2).sum(-3)


@dataclass(frozen=True)
class Products(Recursion):
    """Vectors times matrices in a semiring: the forward and the backward pass.

    A message is rescaled as it enters a step and not as it leaves. The step then fuses into one
    loop, and the sum of a forward message is its site's term of the likelihood.

    Attributes:
        bond: the weights at a site.
        backward: whether the messages travel against the transitions.
    """

    backward: bool = False
    bond: Callable[[PyTree], Bond] = lambda site: site

    @property
    def prefetch(self) -> bool:
        return self.backward

    def cross(self, rows: Weights, bond: Bond) -> Weights:
        if self.backward:
            return through(rows * bond.evidence, bond.transition.swap_states())
        return through(rows, bond.transition) * bond.evidence

    def identity(self, message: Weights) -> Weights:
        like = jax.tree.leaves(message)[0]
        diagonal = jnp.where(jnp.eye(len(like), dtype=bool), 0, -jnp.inf).astype(like.dtype)
        log = jnp.broadcast_to(diagonal[..., None], (len(like), *like.shape))
        return message.of(Factor.of_log(log))

    def step(self, message: Weights, site: PyTree) -> Weights:
        return self.cross(message / message.sum(-2), self.bond(site))

    def extend(self, element: Weights, site: PyTree) -> Weights:
        bond = jax.tree.map(lambda x: x[None], self.bond(site))
        return self.cross(element / _matrix_norm(element), bond)

    def apply(self, element: Weights, message: Weights) -> Weights:
        return through(message / message.sum(-2), element / _matrix_norm(element))

    def compose(self, first: Weights, second: Weights) -> Weights:
        return through(first / _matrix_norm(first), (second / _matrix_norm(second))[None])


@dataclass(frozen=True)
class Pointers(Recursion):
    """A state that picks the next: back-pointers, and samplers.

    Attributes:
        choose: the next states, given a site and states shaped (any, lanes).
    """

    states: int
    choose: Callable[[PyTree, Int[Array, "n lanes"]], Int[Array, "n lanes"]]
    prefetch = True

    def identity(self, message: Int[Array, "1 lanes"]) -> Int[Array, "K lanes"]:
        numbers = jnp.arange(self.states, dtype=message.dtype)
        return jnp.broadcast_to(numbers[:, None], (self.states, message.shape[-1]))

    def step(self, message: Int[Array, "n lanes"], site: PyTree) -> Int[Array, "n lanes"]:
        return self.choose(site, message).astype(message.dtype)

    def extend(self, element: Int[Array, "K lanes"], site: PyTree) -> Int[Array, "K lanes"]:
        return self.step(element, site)

    def apply(self, element: Int[Array, "K lanes"], message: Array) -> Int[Array, "n lanes"]:
        return pick(element, message, -2)

    def compose(self, first: Int[Array, "K lanes"], second: Array) -> Int[Array, "K lanes"]:
        return self.apply(second, first)


class Rewards(NamedTuple):
    """The map V'(s, r) = Σₚ kernel(r, p) V(pointer(s), p) + offset(s, r)."""

    pointer: Int[Array, "K lanes"]
    kernel: Float[Array, "K K lanes"]
    offset: Float[Array, "K K lanes"]


def _expect(kernel: Float[Array, "K K lanes"], rows: Array) -> Float[Array, "K K lanes"]:
    return through(Linear(rows), Linear(kernel[None]).swap_states()).value


@dataclass(frozen=True)
class ExpectedRewards(Recursion):
    """What a path collects by following pointers from state s, if the true state is r.

    Attributes:
        rewards: the map at a site.
    """

    rewards: Callable[[PyTree], Rewards]
    prefetch = True

    def element(self, site: PyTree) -> Rewards:
        return self.rewards(site)

    def identity(self, message: Float[Array, "K K lanes"]) -> Rewards:
        rows, columns = (jnp.broadcast_to(state_numbers(message, a), message.shape) for a in (0, 1))
        return Rewards(rows[:, 0], (rows == columns).astype(message.dtype), jnp.zeros_like(message))

    def apply(self, element: Rewards, message: Array) -> Float[Array, "K K lanes"]:
        followed = pick(message, element.pointer[:, None], 0)
        return _expect(element.kernel, followed) + element.offset

    def compose(self, first: Rewards, second: Rewards) -> Rewards:
        kernel = through(Linear(second.kernel), Linear(first.kernel[None])).value
        pointer = pick(first.pointer, second.pointer, 0)
        return Rewards(pointer, kernel, self.apply(second, first.offset))


@dataclass(frozen=True)
class Affine(Recursion):
    """x' = factor * x + offset, for each array of a message.

    Attributes:
        terms: the factors and the offsets at a site, each shaped like the message.
    """

    terms: Callable[[PyTree], tuple[PyTree, PyTree]]

    def element(self, site: PyTree) -> tuple[PyTree, PyTree]:
        return self.terms(site)

    def identity(self, message: PyTree) -> tuple[PyTree, PyTree]:
        return jax.tree.map(jnp.ones_like, message), jax.tree.map(jnp.zeros_like, message)

    def apply(self, element: tuple[PyTree, PyTree], message: PyTree) -> PyTree:
        return jax.tree.map(lambda factor, offset, x: factor * x + offset, *element, message)

    def compose(self, first: tuple[PyTree, PyTree], second: PyTree) -> tuple[PyTree, PyTree]:
        return jax.tree.map(jnp.multiply, first[0], second[0]), self.apply(second, first[1])


class _OwnMap(Recursion):
    """A recursion whose maps are messages themselves, with 0 for the identity."""

    def identity(self, message: Int8[Array, " lanes"]) -> Int8[Array, " lanes"]:
        return jnp.zeros_like(message)

    def compose(self, first: Int8[Array, " lanes"], second: Array) -> Int8[Array, " lanes"]:
        return self.apply(second, first)


@dataclass(frozen=True)
class Latest(_OwnMap):
    """The latest value that is not 0.

    Attributes:
        value: the value at a site.
    """

    value: Callable[[PyTree], Int8[Array, " lanes"]] = lambda site: site

    def element(self, site: PyTree) -> Int8[Array, " lanes"]:
        return self.value(site)

    def apply(self, element: Int8[Array, " lanes"], message: Array) -> Int8[Array, " lanes"]:
        return jnp.where(element == 0, message, element)


class Parity(_OwnMap):
    """The exclusive or of all bits so far."""

    def apply(self, element: Int8[Array, " lanes"], message: Array) -> Int8[Array, " lanes"]:
        return message ^ element


class _ClippedAddition(NamedTuple):
    addend: Int8[Array, " lanes"]
    low: Int8[Array, " lanes"]
    high: Int8[Array, " lanes"]


@dataclass(frozen=True)
class ClippedSums(Recursion):
    """u' = clip(u + field, -bound, bound): Viterbi's forward pass for the binary symmetric model.

    A composed map is u -> clip(u + addend, low, high), where `low` and `high` are the images of the
    bounds. Its addend can overflow only once they have met, when it no longer matters.
    """

    bound: Int8[Array, " #lanes"]

    def identity(self, message: Int8[Array, " lanes"]) -> _ClippedAddition:
        zeros = jnp.zeros_like(message)
        return _ClippedAddition(zeros, zeros - self.bound, zeros + self.bound)

    def element(self, site: Int8[Array, " lanes"]) -> _ClippedAddition:
        return _ClippedAddition(site, -self.bound, self.bound)

    def apply(self, element: _ClippedAddition, message: Array) -> Int8[Array, " lanes"]:
        return jnp.clip(message + element.addend, element.low, element.high)

    def compose(self, first: _ClippedAddition, second: _ClippedAddition) -> _ClippedAddition:
        low, high = self.apply(second, first.low), self.apply(second, first.high)
        return _ClippedAddition(first.addend + second.addend, low, high)
