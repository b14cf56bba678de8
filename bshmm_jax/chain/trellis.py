"""A batch of chains in one semiring, with its forward and backward messages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from bshmm_jax.chain.evidence import Evidence, Symbols, TabledEvidence
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.recursions import Bond, Products, through
from bshmm_jax.chain.schedule import Layout
from bshmm_jax.chain.semirings import Weights


class Chain(NamedTuple):
    """All that inference sees of a model and its data.

    Attributes:
        transition: (#batch, 1 or length, K, K), the transition into each site.
        evidence: (batch, length, K). The first site's includes the initial distribution.
    """

    transition: Factor
    evidence: Factor


def pack_transition(layout: Layout, x: Float[Array, "#batch #length K K"]) -> Array:
    """Packs a transition, keeping a single step and a single lane where it does not vary."""
    return layout.per_lane(x[:, 0])[None] if x.shape[1] == 1 else layout.pack(x)


@dataclass(frozen=True)
class Trellis:
    """A packed chain. Its messages are computed on first use."""

    layout: Layout
    transition: Weights
    evidence: Evidence

    @classmethod
    def of(
        cls, chain: Chain, layout: Layout, semiring: type[Weights], symbols: Symbols | None = None
    ) -> Self:
        """`symbols` give the chain's evidence again, in a form that is faster to read."""
        transition = jax.tree.map(lambda x: pack_transition(layout, x), chain.transition)
        if symbols is None:
            evidence = Evidence(chain.evidence, layout, semiring)
        else:
            evidence = TabledEvidence(symbols, chain.evidence, layout, semiring)
        return cls(layout, semiring.of(transition), evidence)

    @property
    def semiring(self) -> type[Weights]:
        return type(self.transition)

    @property
    def bonds(self) -> Bond:
        """The weights, with each site's evidence divided by `exp(log_scale)`."""
        return Bond(self.transition, self.evidence.packed)

    @property
    def log_scale(self) -> Float[Array, "steps 1 lanes"]:
        return self.evidence.log_scale

    @property
    def sites(self) -> PyTree:
        """The least that a pass must read; `bond` gives a step's weights from it."""
        return self.transition, self.evidence.sites

    def bond(self, site: PyTree) -> Bond:
        return Bond(site[0], self.evidence.weights(site[1]))

    @cached_property
    def _totals(self) -> Weights | None:
        layout, forward = self.layout, Products(bond=self.bond)
        if layout.blocks == 1:
            return None
        return layout.totals(forward, self.evidence.first, self.sites, layout.bonds, False)

    def totals(self, reverse: bool) -> Weights | None:
        """The product over each block, which serves both directions."""
        return self._totals.swap_states() if self._totals and reverse else self._totals

    @cached_property
    def _forward(self) -> tuple[Weights, Weights]:
        layout, start = self.layout, self.evidence.first
        return layout.scan(
            Products(bond=self.bond), start, self.sites, span=layout.bonds, totals=self._totals
        )

    @property
    def forward(self) -> Weights:
        """(steps, K, lanes): the weight of each state, given the data up to and at its site."""
        return self._forward[1]

    @property
    def behind(self) -> Weights:
        """The forward message of the site before, up to a factor."""
        return self.layout.previous(self.forward)

    @property
    def end(self) -> Weights:
        """(K, batch): the forward message at each sequence's last site, up to a factor."""
        return self._forward[0]

    def _backward_pass(self, keep: Callable[[Weights, PyTree], PyTree], aids: PyTree) -> PyTree:
        ones = self.semiring.of(Factor.of_log(jnp.zeros_like(self.end.log())))
        return self.layout.scan(
            Products(backward=True, bond=lambda site: self.bond(site[0])),
            ones,
            (self.sites, aids),
            span=self.layout.bonds,
            reverse=True,
            emit=lambda before, after, site: keep(before, site[1]),
            totals=self.totals(True),
        )[1]

    @cached_property
    def backward(self) -> Weights:
        """(steps, K, lanes): the weight of the data after each site, given its state."""
        return self._backward_pass(lambda message, _: message, None)

    def smoothed(self) -> Float[Array, "batch N K"]:
        """`marginals`, unpacked, without storing the backward messages."""
        packed = self._backward_pass(
            lambda ahead, behind: (behind * ahead).shares(-2), self.forward
        )
        return self.layout.cleared(self.layout.unpack(packed, None))

    @property
    def transition_out(self) -> Weights:
        """The transition out of each site; arbitrary at a sequence's last."""
        transition = self.bonds.transition
        return transition if len(transition.log()) == 1 else self.layout.following(transition)

    @property
    def possible(self) -> Bool[Array, " batch"]:
        """Whether any path has a positive weight. None has if a parameter is NaN."""
        broken = jnp.isnan(self.transition.log()).any((0, 1, 2))
        broken = self.layout.by_sequence(jnp.broadcast_to(broken, self.layout.lanes)).any(-1)
        return (self.end.sum(-2).log()[0] > -jnp.inf) & ~broken

    @property
    def log_total(self) -> Float[Array, " batch"]:
        """The logarithm of the sum over all paths. It is not differentiable."""
        terms = self.forward.sum(-2).log() + self.log_scale
        return lax.stop_gradient(self.layout.sum(terms, self.layout.sites)[:, 0])

    @property
    def marginals(self) -> Float[Array, "steps K lanes"]:
        return (self.forward * self.backward).shares(-2)

    @cached_property
    def pairs(self) -> "Pairs":
        ahead = self.bonds.evidence * self.backward
        return Pairs(self.behind, self.bonds.transition, ahead)

    def side(self, reverse: bool) -> "Side":
        """Each bond as a pass meets it, from the first site on or from the last site back."""
        if reverse:
            return Side(self.pairs.ahead, self.bonds.transition)
        return Side(self.behind, self.bonds.transition.swap_states())

    def sensitivities(self, chain: Chain) -> tuple[Array, Array]:
        """The derivative of `log_total` in each mantissa of `chain`, with a row for each sequence.

        It is the posterior probability of using that weight, but it is not lost at a weight of 0.
        """
        layout, pairs = self.layout, self.pairs
        transition = jax.tree.map(lambda x: pack_transition(layout, x), chain.transition.scale())
        evidence = jax.tree.map(layout.pack, chain.evidence.scale()).scaled_down(self.log_scale)

        def of_bond(site: tuple[Pairs, Weights]) -> Array:
            pairs, scale = site
            return _finite(pairs.weights(scale).over(pairs.total()))

        sites = pairs, self.semiring.of(transition)
        if chain.transition.log.shape[1] == 1:
            bonds = layout.accumulate(of_bond, sites, layout.bonds)[:, None]
        else:
            bonds = layout.unpack(layout.within(layout.bonds, of_bond(sites), 0))
        one = self.semiring.of(Factor.of_log(jnp.zeros((), self.log_scale.dtype)))
        predicted = through(pairs.behind, pairs.transition)
        others = jax.tree.map(partial(layout.within, layout.bonds), predicted, one) * self.backward
        total = (others * self.bonds.evidence).sum(-2)
        return bonds, layout.unpack(_finite((others * self.semiring.of(evidence)).over(total)))


def _finite(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A derivative too large for its type must not turn the others into NaN."""
    return jnp.minimum(x, jnp.finfo(x.dtype).max)


class Side(NamedTuple):
    """A bond, with the weight of all that lies beyond one of its ends.

    Attributes:
        beyond: (..., K, lanes), by the state at that end.
        transition: (..., K, K, lanes), by the state at the near end, then at that end.
    """

    beyond: Weights
    transition: Weights

    def weights(self) -> Weights:
        """A row for each state at the near end."""
        return self.transition * self.beyond[..., None, :, :]


class Pairs(NamedTuple):
    """The three packed factors of the joint weight of the states at the two ends of a bond."""

    behind: Weights
    transition: Weights
    ahead: Weights

    def weights(self, transition: Weights | None = None) -> Weights:
        middle = self.transition if transition is None else transition
        return self.behind[..., :, None, :] * middle * self.ahead[..., None, :, :]

    def total(self) -> Weights:
        return self.weights().sum(-3).sum(-2)

    def marginals(self) -> Float[Array, "... K K lanes"]:
        return self.weights().over(self.total())
