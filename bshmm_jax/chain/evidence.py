"""The evidence of a packed chain, stored either as weights or as the symbols that give them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from bshmm_jax._arrays import MISSING
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.schedule import Layout
from bshmm_jax.chain.semirings import Weights, finite_or_zero
from bshmm_jax.chain.states import fold, pick, state_numbers


class Symbols(NamedTuple):
    """Evidence that depends only on each site's symbol and label.

    Attributes:
        log_table: the log-likelihood of each state, with a row for each symbol.
    """

    log_table: Float[Array, "#batch M K"]
    obs: Int[Array, "batch N"]
    labels: Int[Array, "batch N"] | None


Summary = Callable[[Weights, Float[Array, "... 1 lanes"]], Float[Array, "... lanes"]]


def _scaled(factor: Factor, semiring: type[Weights]) -> tuple[Weights, Float[Array, "... 1 lanes"]]:
    log_scale = lax.stop_gradient(finite_or_zero(fold(jnp.maximum, factor.log, -2)))
    return semiring.of(factor.scaled_down(log_scale)), log_scale


class Evidence:
    """Each site's weights, scaled so that the largest is 1.

    Attributes:
        sites: the packed arrays that a pass reads.
        first: (K, batch), the weights at each sequence's first site.
        packed: (steps, K, lanes), the weights at every site.
        log_scale: (steps, 1, lanes), the logarithm of what they were divided by.
    """

    def __init__(self, factor: Factor, layout: Layout, semiring: type[Weights]) -> None:
        self.packed, self.log_scale = _scaled(jax.tree.map(layout.pack, factor), semiring)
        self.first, self.first_log_scale = layout.first((self.packed, self.log_scale))
        self.sites: PyTree = self.packed

    def weights(self, site: PyTree) -> Weights:
        """The weights at one step of `sites`. They may be wrong at a sequence's first site."""
        return site

    def summarised(self, summary: Summary) -> tuple[PyTree, Callable[[PyTree], Array]]:
        """Like `sites` and `weights`, for one number made of a site's weights and log scale."""
        return summary(self.packed, self.log_scale), lambda site: site


def _entry(table: Float[Array, "M+1 ... #lanes"], code: Int[Array, "... lanes"]) -> Array:
    """The row of each code, or the last row where it is missing. `code` has the result's rank."""
    rows = jnp.expand_dims(table, tuple(range(1, 2 + code.ndim - table.ndim)))
    return jnp.where(code < 0, rows[-1], pick(rows[:-1], code[None], 0)[0])


class TabledEvidence(Evidence):
    """Evidence that a pass looks up as it goes: one byte a site to move, and no exponential."""

    def __init__(
        self, symbols: Symbols, factor: Factor, layout: Layout, semiring: type[Weights]
    ) -> None:
        self._log_table = jnp.pad(layout.per_lane(symbols.log_table), ((0, 1), (0, 0), (0, 0)))
        self._scale = lambda log: _scaled(Factor.of_log(log), semiring)
        self._table, log_scales = self._scale(self._log_table)
        self.sites = jax.tree.map(lambda x: layout.pack(x, MISSING), symbols[1:])
        first = jax.tree.map(lambda x: x[:, 0].T, factor)
        self.first, self.first_log_scale = _scaled(first, semiring)

        symbol, label = jax.tree.map(lambda x: x[:, None], self.sites)
        log_scale = _entry(log_scales, symbol)
        if label is not None:
            known = finite_or_zero(pick(_entry(self._log_table, symbol), label, 1))
            log_scale = jnp.where(label < 0, log_scale, known)
        self.packed, self.log_scale = layout.starting_with(
            (self.first, self.first_log_scale), (self.weights(self.sites), log_scale)
        )

    def weights(self, site: PyTree) -> Weights:
        symbol, label = jax.tree.map(lambda x: x[..., None, :], site)
        weights = jax.tree.map(lambda table: _entry(table, symbol), self._table)
        if label is None:
            return weights
        log = _entry(self._log_table, symbol)
        allowed = (label == state_numbers(log, -2)) & (log > -jnp.inf)
        both, _ = self._scale(jnp.array([[0], [-jnp.inf]], log.dtype))

        def labelled(weight: Array, one_and_zero: Array) -> Array:
            one, zero = one_and_zero[:, 0]
            return jnp.where(label < 0, weight, jnp.where(allowed, one, zero))

        return jax.tree.map(labelled, weights, both)

    def summarised(self, summary: Summary) -> tuple[PyTree, Callable[[PyTree], Array]]:
        log = self._log_table
        states = range(0 if self.sites[1] is None else log.shape[1])
        free = summary(*self._scale(log))
        held = [
            summary(*self._scale(jnp.where(state_numbers(log, 1) == k, log, -jnp.inf)))
            for k in states
        ]

        def look_up(site: PyTree) -> Array:
            symbol, label = site
            value = _entry(free, symbol)
            for k in states:
                value = jnp.where(label == k, _entry(held[k], symbol), value)
            return value

        return self.sites, look_up
