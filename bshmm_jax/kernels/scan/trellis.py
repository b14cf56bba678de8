"""The forward and backward messages, in logarithms: of the best path, or of the sum over paths.

A message is kept less its largest entry, so it stays small and float32 stays accurate. Each site
has a bond onward. From the last site on, that joins every state to every other, so that neither
the end of a sequence nor its padding is a special case.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int8, PyTree

from bshmm_jax._arrays import MISSING, is_code, vary_like
from bshmm_jax.kernels.chain import Chain, Symbols, Weights
from bshmm_jax.kernels.evidence import FEW_SYMBOLS, dense
from bshmm_jax.kernels.scan.blocks import Blocks, Recursion, Scans
from bshmm_jax.kernels.separate import Arrays, exp, ln, together, unstack, where
from bshmm_jax.kernels.states import FEW_STATES, fold, numbers

Message = Float[Arrays, "K #lanes"]
Matrix = Float[Arrays, "K K #lanes"]
Messages = Float[Arrays, "..."]  # of all sites: (L, K, lanes)
Ok = Bool[Array, "*batch"]
Add = Callable[[Arrays], Arrays]


def finite(shift: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    """A shift that can be subtracted even where every weight is zero."""
    return where(shift == -jnp.inf, 0, shift)


def largest(logs: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    """The sum over the first axis, in the arithmetic of best paths."""
    return fold(jnp.maximum, logs, 0)


def log_sum(logs: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    """The sum over the first axis, in the arithmetic of probabilities."""
    top = finite(largest(logs))
    if len(logs) > FEW_STATES:
        return top + ln(exp(logs - top[None]).sum(0))
    return top + ln(reduce(operator.add, (exp(log - top) for log in unstack(logs))))


def normalised(message: Float[Arrays, "..."]) -> Float[Arrays, "..."]:
    return message - finite(largest(message))[None]


def _sum_across(whole: Message, part: Message, bond: Matrix) -> tuple[Message, Message]:
    """The sum over the ways across a bond, for a message whose whole nats are kept apart.

    Where a transition is 0, a state can fall thousands of nats behind and come back. In one float,
    each step of a long pass would then round the same way.
    """
    reached = jnp.floor(largest((whole + part)[:, None] + bond))
    part = ln(fold(jnp.add, exp(whole[:, None] - finite(reached)[None] + part[:, None] + bond), 0))
    # Past 10^9 nats, rounding alone could overflow it.
    return finite(normalised(reached)), where(reached > -jnp.inf, part.clip(-80, 80), part)


def products(add: Add, matrix_of: Callable[[PyTree], Arrays], chain: Chain) -> Recursion:
    """A row vector times one matrix after another."""

    def compose(first: Matrix, second: Matrix) -> Matrix:
        first = first - finite(largest(largest(first)))[None, None]
        return add(first.swapaxes(0, 1)[:, :, None] + second[:, None])

    identity = np.where(np.eye(chain.num_states)[..., None], 0, -np.inf).astype(chain.dtype)
    return Recursion(
        matrix_of,
        lambda matrix, message: add(normalised(message)[:, None] + matrix),
        compose,
        identity,
    )


def _is_valid(chain: Chain) -> Bool[Array, "..."]:
    """Whether no parameter is NaN, even one that goes unused, and each length is in range."""
    bonds = jnp.isnan(chain.transition.log)
    ok = ~bonds.any((-3, -2, -1) if bonds.ndim > 2 else None)
    shared = [] if isinstance(chain.evidence, Weights) else jax.tree.leaves(chain.evidence[:-1])
    for x in chain.initial.log, *shared:
        ok &= ~jnp.isnan(x).any()
    if chain.lengths is not None:
        ok &= (chain.lengths >= 1) & (chain.lengths <= chain.shape[-1])
    return ok


class Site(NamedTuple):
    """A site's part of a chain.

    Attributes:
        transition: None where all sites share one.
        left: the sites left in the sequence, this one included, counted up to 2.
    """

    evidence: Any
    label: Int[Arrays, "..."] | None
    transition: Weights | None
    left: Int8[Arrays, "..."]

    @property
    def inside(self) -> Bool[Arrays, "..."]:
        return self.left > 0

    @property
    def goes_on(self) -> Bool[Arrays, "..."]:
        return self.left > 1


@dataclass(frozen=True)
class Trellis:
    """A batch of sequences, and the arithmetic in which its paths are added."""

    chain: Chain
    add: Add
    scans: Scans

    @cached_property
    def blocks(self) -> Blocks:
        return self.scans.blocks(self.chain.shape, self.chain.num_states)

    @cached_property
    def sites(self) -> Site:
        chain, blocks = self.chain, self.blocks
        evidence = chain.evidence if isinstance(chain.evidence, Weights) else chain.evidence.obs
        evidence = jax.tree.map(lambda x: blocks.split(x, x.ndim - len(chain.shape)), evidence)
        transition = None
        if chain.transition.log.ndim > 2:
            transition = jax.tree.map(lambda x: blocks.split(x, 2), chain.transition)
        length: Any = chain.shape[-1]
        if chain.lengths is not None:
            length = jnp.minimum(blocks.spread(chain.lengths), length)[None]
        left = jnp.clip(length - blocks.positions, 0, 2).astype(jnp.int8)
        return Site(evidence, jax.tree.map(blocks.split, chain.labels), transition, left)

    def map(self, function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
        """A function of each site and its part of `arrays`."""
        return self.blocks.map(function, self.sites, *arrays)

    def unlabelled(self, site: Site) -> Weights:
        """(K, lanes): the site's evidence as the model gives it, and 1 past the length."""
        weights, kind = site.evidence, self.chain.evidence
        if not isinstance(kind, Weights):
            weights = self._look_up(kind, site.evidence)
        return weights._replace(log=where(site.inside[None], self.blocks.held(weights.log), 0))

    def _look_up(self, kind: Any, obs: Array) -> Weights:
        """`dense`, with the lanes last. A few symbols are looked up there in the first place."""

        def column(table: Any, gap: Any) -> Any:
            if table is None:
                return None
            for symbol in range(table.shape[1]):
                gap = where(obs[None] == symbol, self.blocks.held(table[:, symbol, None]), gap)
            return gap

        if isinstance(kind, Symbols) and kind.table.log.shape[1] <= FEW_SYMBOLS:
            log, probability = kind.table
            gap = jnp.where(obs == MISSING, 0, jnp.nan).astype(log.dtype)[None]
            return Weights(column(log, gap), column(probability, 1))
        return jax.tree.map(jnp.transpose, dense(kind._replace(obs=jnp.moveaxis(obs, -1, 0))))

    def labelled(self, site: Site, log: Message) -> Message:
        """`log`, without the states that the site's label rules out."""
        if site.label is None:
            return log
        label = where(site.inside, site.label, MISSING).astype(jnp.int32)[None]
        return where((label < 0) | (label == numbers(log, 0)), log, -jnp.inf)

    def weighed(self, site: Site) -> tuple[Message, Float[Arrays, " lanes"]]:
        """The site's evidence less its largest, and that largest. They are NaN if it is invalid."""
        log = self.unlabelled(site).log
        scale = finite(largest(self.labelled(site, log)))
        if site.label is not None:  # which could hide a NaN
            valid = (largest(log) < jnp.inf) & is_code(site.label, len(log))
            scale = where(valid | ~site.inside, scale, jnp.nan)
        scale = lax.stop_gradient(scale)
        return self.labelled(site, log) - scale[None], scale

    def evidence(self, site: Site) -> Message:
        return self.weighed(site)[0]

    def bond(self, site: Site) -> Weights:
        """(K, K, 1 or lanes): the weights of the bond onward, as the model gives them."""
        if site.transition is None:
            return jax.tree.map(lambda x: jnp.asarray(x)[..., None], self.chain.transition)
        return jax.tree.map(self.blocks.widened, site.transition)

    def transition(self, site: Site) -> Matrix:
        return where(site.goes_on[None, None], self.blocks.held(self.bond(site).log), 0)

    def forward(self, site: Site, predicted: Message) -> Message:
        """The weight of each state, given the data up to the site."""
        return normalised(predicted + self.evidence(site))

    def arrivals(self, site: Site, predicted: Message) -> Matrix:
        """The weight of coming from each state of the site into each of the next."""
        return self.forward(site, predicted)[:, None] + self.transition(site)

    def departures(self, site: Site, ahead: Message) -> Matrix:
        """The weight of going on by each state of the next site, from each of this one."""
        return normalised(ahead)[:, None] + self.transition(site).swapaxes(0, 1)

    @cached_property
    def _rule(self) -> Recursion:
        return products(
            self.add, lambda site: self.evidence(site)[:, None] + self.transition(site), self.chain
        )

    @cached_property
    def _totals(self) -> Matrix | None:
        return self.blocks.totals(self._rule, self.sites)

    @cached_property
    def _all_evidence(self) -> Messages:
        return together(self.map(self.evidence))

    def _in_one_pass(self, first: Message, reverse: bool) -> tuple[Message, Messages]:
        """With no blocks: the last message, and what arrives at each site before its evidence.

        A CPU vectorises a step only if it reads its site last, and finds the evidence looked up.
        """

        def summing(message: tuple, site: Site) -> tuple[tuple, Message]:
            onward = _sum_across(message[0], message[1], bond(site))
            whole, part = jax.tree.map(partial(where, site.goes_on[None]), onward, message)
            return (whole, part + site.evidence), whole + part

        def maximising(message: tuple, site: Site) -> tuple[tuple, Message]:
            onward = largest(normalised(message[1])[:, None] + bond(site))
            arriving = where(site.goes_on[None], onward, message[1])
            return (None, arriving + site.evidence), arriving

        def bond(site: Site) -> Matrix:
            return self.bond(site).log.swapaxes(0, int(reverse))

        bonds = self.sites._replace(evidence=None, label=None)
        bonds = bonds if reverse else jax.tree.map(lambda x: jnp.roll(x, 1, 0), bonds)
        sites = bonds._replace(evidence=self._all_evidence)
        first = jnp.broadcast_to(first, sites.evidence.shape[1:])
        step, whole = (
            (summing, jnp.zeros_like(first)) if self.add is log_sum else (maximising, None)
        )
        (_, last), arriving = lax.scan(
            step, vary_like((whole, first), sites), sites, reverse=reverse
        )
        return last, arriving

    def walk(self, emit: Callable[..., PyTree], *arrays: PyTree) -> tuple[PyTree, Ok]:
        """The forward pass: what each site emits, given `predicted` and its part of `arrays`."""

        def step(predicted: Message, inputs: tuple) -> tuple[Message, PyTree]:
            site, *parts = inputs
            return self.add(self.arrivals(site, predicted)), emit(site, predicted, *parts)

        initial, held = jnp.asarray(self.chain.initial.log)[:, None], self.blocks.held
        if self._totals is None:
            last, predicted = self._in_one_pass(initial, reverse=False)
            emitted = self.map(lambda site, x, *y: emit(site, held(x), *y), predicted, *arrays)
        else:
            entries = self.blocks.entries(self._rule, initial, self._totals)
            last, emitted = self.blocks.walk(step, entries, (self.sites, *arrays))
        # An invalid or impossible site spoils all the messages after it.
        return emitted, self.blocks.gather(largest(last) > -jnp.inf).all(0) & _is_valid(self.chain)

    @cached_property
    def _forward_pass(self) -> tuple[Messages, Ok]:
        return self.walk(lambda site, predicted: predicted)

    @property
    def predicted(self) -> Messages:
        """The weight of each state given the data before its site, up to a factor."""
        return self._forward_pass[0]

    @property
    def ok(self) -> Ok:
        """Which sequences are not bad."""
        return self._forward_pass[1]

    @cached_property
    def remaining(self) -> Messages:
        """The weight of the data from each site on, given its state, up to a factor."""

        def step(ahead: Message, site: Site) -> tuple[Message, Message]:
            return (self.evidence(site) + self.add(self.departures(site, ahead)),) * 2

        ones = jnp.zeros((self.chain.num_states, 1), self.chain.dtype)
        if self._totals is None:
            return self._all_evidence + self._in_one_pass(ones, reverse=True)[1]
        entries = self.blocks.entries(self._rule, ones, self._totals.swapaxes(0, 1), reverse=True)
        return self.blocks.walk(step, entries, self.sites, reverse=True)[1]

    def following(self, x: PyTree) -> PyTree:
        """At each site the next site's value, and 0 from the last site on."""

        def of(x: Arrays) -> Arrays:
            goes_on = jnp.expand_dims(self.sites.goes_on, range(1, x.ndim - 1))
            return where(goes_on, self.blocks.following(x), 0)

        return jax.tree.map(of, x)

    @cached_property
    def ahead(self) -> Messages:
        """The next site's `remaining`."""
        return self.following(self.remaining)

    def term(self, site: Site, predicted: Message) -> Float[Arrays, " lanes"]:
        """What the site and its bond onward add to the logarithm of the sum over all paths."""
        evidence, scale = self.weighed(site)
        row_sums = self.blocks.held(self.add(self.bond(site).log.swapaxes(0, 1)))
        onward, predicted = where(site.goes_on[None], row_sums, 0), normalised(predicted)
        value = self.add(predicted + evidence + onward) - self.add(predicted) + scale
        return where(site.inside, value, 0)

    @property
    def log_total(self) -> Float[Array, "*batch"]:
        """The logarithm of the sum over all paths. It has no derivative."""
        # Fused with the work on the marginals, the terms would be stored before they are summed.
        sites = lax.optimization_barrier((self.sites, lax.stop_gradient(self.predicted)))
        total = self.blocks.sum(self.term, *sites)
        total += self.add(jnp.asarray(self.chain.initial.log))
        return lax.stop_gradient(where(self.ok, total, -jnp.inf))

    def result(self, x: Arrays, fill: float | None = None, ok: Any = None) -> Arrays:
        """(*batch, N, ...), with `fill` past each length, and blank for a bad sequence."""
        past, blank = (MISSING, MISSING) if jnp.issubdtype(x.dtype, jnp.integer) else (0, jnp.nan)
        good = self.blocks.spread(self.ok if ok is None else ok)

        def cleared(x: Arrays) -> Arrays:
            if self.chain.lengths is not None:
                inside = jnp.expand_dims(self.sites.inside, range(1, x.ndim - 1))
                x = where(inside, x, past if fill is None else fill)
            return where(jnp.expand_dims(good, range(x.ndim - 1)), x, blank)

        return self.blocks.join(jax.tree.map(cleared, x))
