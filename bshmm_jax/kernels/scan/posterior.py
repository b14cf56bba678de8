"""The forward-backward algorithm: what the forward and backward messages say together."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.kernels.chain import Chain, Counts, Posterior, Symbols
from bshmm_jax.kernels.evidence import count_symbols
from bshmm_jax.kernels.scan.blocks import Scans
from bshmm_jax.kernels.scan.factors import (
    Factor,
    bounded_exp,
    log_shares,
    product,
    shares,
    sum_of,
    vanishing_part,
)
from bshmm_jax.kernels.scan.trellis import Messages, Ok, Site, Trellis, log_sum, normalised
from bshmm_jax.kernels.separate import Arrays, ln, where, zeros_like
from bshmm_jax.kernels.states import fold

# The square of a smaller probability, which a derivative divides by, underflows in float32.
_FAINTEST = 1e-18


class SumProduct(Trellis):
    """A trellis of probabilities, whose messages and weights are also given as `Factor`s."""

    @cached_property
    def before(self) -> Factor:
        return Factor(self.predicted)

    @cached_property
    def rest(self) -> Factor:
        return Factor(self.remaining)

    @cached_property
    def beyond(self) -> Factor:
        return self.following(self.rest)

    def seen(self, site: Site) -> Factor:
        """The site's evidence."""
        (evidence, scale), vanishing = self.weighed(site), vanishing_part(self.unlabelled(site))
        if vanishing is not None:
            vanishing *= bounded_exp(self.labelled(site, zeros_like(evidence)) - scale[None])
        return Factor(evidence, vanishing)

    def moved(self, site: Site) -> Factor:
        """The site's bond onward."""
        vanishing = vanishing_part(self.bond(site))
        if vanishing is not None:
            vanishing = where(site.goes_on[None, None], vanishing, 0)
        return Factor(self.transition(site), vanishing)

    def across(self, site: Site, before: Factor, beyond: Factor) -> list[Factor]:
        """The four factors of the weight of each state of the site with each of the next."""
        column = slice(None), None
        return [before.at(column), self.seen(site).at(column), self.moved(site), beyond.at(None)]

    @cached_property
    def marginals(self) -> Messages:
        return self.blocks.map(lambda *factors: shares(factors), self.before, self.rest)

    def pair(self, site: Site, before: Factor, beyond: Factor) -> Float[Arrays, "K K lanes"]:
        """The posterior of the site's state and the next; 0 from the last site on."""
        return where(site.goes_on[None, None], shares(self.across(site, before, beyond), 2), 0)


class _Differentiable(SumProduct):
    """Its messages come from a kernel with a rule for their derivatives, not from these scans."""

    @cached_property
    def _given(self) -> tuple[list[Factor], Ok]:
        assert self.scans.messages
        factors = self.scans.messages(self.chain)
        ok = ~jnp.isnan(factors[0].log[..., 0, 0])
        factors = [x._replace(log=where(jnp.isnan(x.log), 0, x.log)) for x in factors]
        return jax.tree.map(lambda x: self.blocks.split(x, 1), factors), ok

    before = property(lambda self: self._given[0][0])
    rest = property(lambda self: self._given[0][1])
    ok = property(lambda self: self._given[1])
    predicted = property(lambda self: self.before.log)

    def weighed(self, site: Site) -> tuple[Arrays, Arrays]:
        """A bad sequence's NaN must not reach the gradient that it shares with the others."""
        evidence, scale = super().weighed(site)
        return where(evidence < jnp.inf, evidence, 0), where(scale < jnp.inf, scale, 0)


def sum_product(chain: Chain, scans: Scans, swept: bool = False) -> SumProduct:
    """Unless it is to be `swept` by another recursion, given messages need no blocks."""
    if scans.messages is None:
        return SumProduct(chain.in_logarithms(), log_sum, scans)
    scans = scans if swept else scans._replace(blocked=True, block=1)
    return _Differentiable(chain, log_sum, scans)


def messages(chain: Chain, *, scans: Scans, reverse: bool) -> tuple[Float[Array, "*batch N K"], Ok]:
    trellis = sum_product(chain, scans)
    logs = trellis.blocks.map(normalised, trellis.remaining if reverse else trellis.predicted)
    return trellis.result(logs), trellis.ok


def log_likelihood(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch"], Ok]:
    trellis = sum_product(chain, scans)
    return trellis.log_total, trellis.ok


def filter(chain: Chain, *, scans: Scans) -> tuple[Posterior, Ok]:
    trellis = sum_product(chain, scans)
    filtered = trellis.map(lambda site, x: shares([x, trellis.seen(site)]), trellis.before)
    return Posterior(trellis.result(filtered), trellis.log_total), trellis.ok


def smooth(chain: Chain, *, scans: Scans) -> tuple[Posterior, Ok]:
    trellis = sum_product(chain, scans)
    return Posterior(trellis.result(trellis.marginals), trellis.log_total), trellis.ok


def log_marginals(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch N K"], Ok]:
    trellis = sum_product(chain, scans)
    logs = trellis.blocks.map(lambda *factors: log_shares(factors), trellis.before, trellis.rest)
    return trellis.result(logs), trellis.ok


def pair_marginals(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch bonds K K"], Ok]:
    trellis = sum_product(chain, scans)
    pairs = trellis.map(trellis.pair, trellis.before, trellis.beyond)
    return trellis.result(pairs)[..., :-1, :, :], trellis.ok


def path_entropy(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch"], Ok]:
    def entropy(p: Arrays, given: Any) -> Arrays:
        """Of each share of `given`, with a finite derivative at a probability of zero."""
        counts = p > _FAINTEST
        return -p * ln(where(counts, p, 1) / where(counts, given, 1))

    def of_bond(site: Site, before: Factor, beyond: Factor) -> Arrays:
        pair = trellis.pair(site, before, beyond)
        return fold(jnp.add, fold(jnp.add, entropy(pair, fold(jnp.add, pair, 1)[:, None]), 0), 0)

    trellis = sum_product(chain, scans)
    first = shares([trellis.before.first(), trellis.rest.first()])
    total = trellis.blocks.gather(fold(jnp.add, entropy(first, 1), 0))[0]
    total += trellis.blocks.sum(of_bond, trellis.sites, trellis.before, trellis.beyond)
    return where(trellis.ok, total, jnp.nan), trellis.ok


def _used(factors: list[Factor], index: int, instead: Arrays, axes: int) -> Arrays:
    """The `shares`, with other logarithms for one factor above the line."""
    scale, total = sum_of(factors, axes)
    return product([*factors[:index], Factor(instead), *factors[index + 1 :]], scale) / total


def _unless_zero(log: Arrays) -> Arrays:
    """With 1 for each 0, what would be a count is the derivative in the weight."""
    return where(log == -jnp.inf, 0, log)


def expected_counts(chain: Chain, *, scans: Scans, slopes: bool) -> tuple[Counts, Ok]:
    trellis = sum_product(chain, scans)
    blocks, around = trellis.blocks, (trellis.sites, trellis.before, trellis.beyond)

    def of_bond(site: Site, before: Factor, beyond: Factor) -> Arrays:
        log, factors = trellis.transition(site), trellis.across(site, before, beyond)
        used = _used(factors, 2, _unless_zero(log), 2) if slopes else shares(factors, 2)
        return where(site.goes_on[None, None], used, 0)

    def of_site(site: Site, before: Factor, beyond: Factor) -> Arrays:
        log = trellis.labelled(site, _unless_zero(trellis.unlabelled(site).log))
        log -= trellis.weighed(site)[1][None]
        return fold(jnp.add, _used(trellis.across(site, before, beyond), 1, log[:, None], 2), 1)

    evidence = trellis.result(blocks.map(of_site, *around) if slopes else trellis.marginals)
    if isinstance(chain.evidence, Symbols):
        evidence = count_symbols(evidence, chain.evidence.obs, chain.evidence.table.log.shape[1])
    if chain.transition.log.ndim > 2:
        transition = blocks.join(blocks.map(of_bond, *around))[..., :-1, :, :]
    else:
        transition = blocks.sum(of_bond, *around)
    start = jax.tree.map(lambda x: jnp.asarray(x)[:, None], trellis.chain.initial)
    factors = [Factor(start.log, vanishing_part(start)), trellis.rest.first()]
    initial = _used(factors, 0, _unless_zero(start.log), 1) if slopes else shares(factors)

    def bounded(counts: Arrays) -> Arrays:
        ok = jnp.expand_dims(trellis.ok, range(trellis.ok.ndim, counts.ndim))
        return where(ok, jnp.minimum(counts, jnp.finfo(counts.dtype).max), 0)

    counts = map(bounded, (blocks.gather(initial)[0], transition, evidence))
    return Counts(trellis.log_total, *counts), trellis.ok
