"""The forward and backward messages of one sequence, in any semiring.

Each site has a bond onward. From the last site on, it leads to state 0 whatever the state, so
that neither the end of a sequence nor its padding is a special case.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from bshmm_jax._arrays import MISSING, AnyArray, is_code
from bshmm_jax.kernels.chain import Chain, Weights
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.kernels.scan.scalars import joined, on_entries, split
from bshmm_jax.kernels.scan.semirings import Semiring
from bshmm_jax.kernels.scan.sweep import Recursion, Scans, sweep
from bshmm_jax.kernels.states import FEW_STATES, fold

# With many states, a function of each bond takes so many numbers at a time.
_NUMBERS_AT_ONCE = 2**22


class Site(NamedTuple):
    """A site's part of a chain. `transition` is None where all sites share one."""

    evidence: Any
    label: Int[AnyArray, ""] | None
    transition: Weights | None
    inside: Bool[Array, ""]
    goes_on: Bool[Array, ""]


def times(vector: Semiring, matrix: Semiring) -> Semiring:
    """A row vector times a matrix."""
    return (vector[:, None] * matrix).sum(0)


def products(matrix_of: Callable[[PyTree], Semiring]) -> Recursion:
    """A row vector times one matrix after another, kept near 1 as it goes."""
    return Recursion(
        matrix_of,
        lambda matrix, vector: times(vector, matrix).rescaled(),
        lambda first, second: (first[:, :, None] * second[None]).sum(1).rescaled(),
    )


@dataclass(frozen=True)
class Trellis:
    chain: Chain
    semiring: type[Semiring]
    scans: Scans

    @cached_property
    def sites(self) -> Site:
        chain, (size,) = self.chain, self.chain.shape
        position, length = jnp.arange(size), size if chain.lengths is None else chain.lengths
        transition = None
        if chain.transition.log.ndim == 3:
            last = ((0, 1), (0, 0), (0, 0))
            transition = jax.tree.map(lambda x: jnp.pad(x, last), chain.transition)
        evidence = chain.evidence if isinstance(chain.evidence, Weights) else chain.evidence.obs
        return Site(evidence, chain.labels, transition, position < length, position + 1 < length)

    def site(self, index: int) -> Site:
        return jax.tree.map(lambda x: x[index], self.sites)

    def constant(self, log: Any) -> Semiring:
        return self.semiring.of(Weights(jnp.asarray(log, self.chain.dtype)))

    def unlabelled(self, site: Site) -> Weights:
        """(K,): the site's evidence as the model gives it, and 1 past the length."""
        kind = self.chain.evidence
        log, probability = dense(
            site.evidence if isinstance(kind, Weights) else kind._replace(obs=site.evidence)
        )
        return Weights(jnp.where(site.inside, log, 0), probability)

    def allowed(self, site: Site) -> Bool[Array, " K"]:
        """The states that the site's label leaves."""
        label = MISSING if site.label is None else site.label.astype(jnp.int32)
        return ~site.inside | (label < 0) | (label == jnp.arange(self.chain.num_states))

    def log_scale(self, site: Site) -> Float[Array, ""]:
        """What `evidence` takes out of the site's logarithms, so that the largest is 0."""
        log = jnp.where(self.allowed(site), self.unlabelled(site).log, -jnp.inf)
        return lax.stop_gradient(jnp.nan_to_num(fold(jnp.maximum, log), neginf=0))

    def evidence(self, site: Site, weights: Weights | None = None) -> Semiring:
        """(K,): the site's weights, or others in their place, with its label."""
        log, probability = self.unlabelled(site) if weights is None else weights
        scale = self.log_scale(site)
        if probability is not None:
            largest = jnp.log(jnp.finfo(scale.dtype).max) / 2
            probability = probability * jnp.exp(jnp.minimum(-scale, largest))
        weighed = self.semiring.of(Weights(log - scale, probability))
        return weighed.where(self.allowed(site), self.constant(-jnp.inf))

    def transition(self, site: Site, weights: Weights | None = None) -> Semiring:
        """(K, K): the weights of the bond onward, or others in their place."""
        weights = weights or site.transition or self.chain.transition
        into_zero = jnp.where(jnp.arange(self.chain.num_states) == 0, 0, -jnp.inf)
        return self.semiring.of(weights).where(site.goes_on, self.constant(into_zero[None]))

    def step(self, site: Site) -> Semiring:
        """(K, K): the site's evidence times its bond onward."""
        return self.evidence(site)[:, None] * self.transition(site)

    @cached_property
    def predicted(self) -> Semiring:
        """(N, K): the weight of each state given the data before its site, up to a factor."""
        initial = self.semiring.of(self.chain.initial)
        return sweep(products(self.step), initial, self.sites, self.scans)

    @cached_property
    def forward(self) -> Semiring:
        """(N, K): the same, given the site's own data too."""
        return self.map(
            lambda site, before: (before * self.evidence(site)).rescaled(), self.predicted
        )

    @cached_property
    def ahead(self) -> Semiring:
        """(N, K): the weight of the data after each site, given the next state, up to a factor."""
        ones = self.constant(jnp.zeros(self.chain.num_states))
        backward = products(lambda site: self.step(site).transposed())
        return sweep(backward, ones, self.sites, self.scans, reverse=True)

    def backward(self, site: Site, ahead: Semiring) -> Semiring:
        """(K,): the weight of the data after the site, given its own state."""
        return (self.transition(site) * ahead[None]).sum()

    def map(self, function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
        """A function of each site and its part of `arrays`."""
        states, inputs = self.chain.num_states, (self.sites, *arrays)
        if self.scans.unrolled:
            return joined(jax.vmap(on_entries(function))(*split(inputs, 1)))
        if states <= FEW_STATES:
            return jax.vmap(function)(*inputs)
        size = max(1, _NUMBERS_AT_ONCE // states**2)
        return lax.map(lambda parts: function(*parts), inputs, batch_size=size)

    def total(self, function: Callable[..., Array], *arrays: PyTree) -> Array:
        """The sum of `map`, without storing its terms. They must be 0 past the length."""
        size = max(1, _NUMBERS_AT_ONCE // self.chain.num_states**2)
        if self.chain.num_states <= FEW_STATES or self.chain.shape[0] <= size:
            return self.map(function, *arrays).sum(0)

        def in_pieces(x: Array) -> Array:
            padded = jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1))
            return padded.reshape(-1, size, *x.shape[1:])

        pieces = jax.tree.map(in_pieces, (self.sites, *arrays))
        return lax.map(lambda piece: jax.vmap(function)(*piece).sum(0), pieces).sum(0)

    @cached_property
    def terms(self) -> Float[Array, " N"]:
        """What each site adds to the logarithm of the sum over all paths. It has no derivative."""

        def term(site: Site, before: Semiring) -> Float[Array, ""]:
            onward = self.evidence(site) * self.transition(site).sum()
            value = (before * onward).sum().log() - before.sum().log() + self.log_scale(site)
            return jnp.where(site.inside, value, 0)

        start = self.semiring.of(self.chain.initial).sum().log()
        terms = self.map(term, self.predicted)
        return lax.stop_gradient(jnp.where(jnp.arange(len(terms)) == 0, terms + start, terms))

    @cached_property
    def ok(self) -> Bool[Array, ""]:
        """Whether the sequence is not bad."""
        chain = self.chain

        def fine(site: Site, before: Semiring) -> Bool[Array, ""]:
            good = fold(jnp.minimum, jnp.less(self.unlabelled(site).log, jnp.inf))
            good &= (before * self.evidence(site)).sum().log() > -jnp.inf
            if site.label is not None:
                good &= is_code(site.label, chain.num_states)
            return good | ~site.inside

        parameters = [chain.initial.log, chain.transition.log]
        if not isinstance(chain.evidence, Weights):
            parameters += jax.tree.leaves(chain.evidence[:-1])
        ok = self.map(fine, self.predicted).all()
        for x in parameters:
            ok &= ~jnp.isnan(x).any()
        if chain.lengths is not None:
            ok &= (chain.lengths >= 1) & (chain.lengths <= chain.shape[0])
        return ok

    def cleared(self, x: Array, fill: float | None = None, ok: Any = True) -> Array:
        """A result for each site, with `fill` past the length, and blank if the sequence is bad."""
        is_path = jnp.issubdtype(x.dtype, jnp.integer)
        inside = self.sites.inside.reshape(-1, *[1] * (x.ndim - 1))
        x = jnp.where(inside, x, (MISSING if is_path else 0) if fill is None else fill)
        return jnp.where(self.ok & ok, x, MISSING if is_path else jnp.nan)

    @property
    def log_total(self) -> Float[Array, ""]:
        return jnp.where(self.ok, self.terms.sum(), -jnp.inf)
