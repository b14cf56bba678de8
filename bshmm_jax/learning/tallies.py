"""Sums over the posterior in one pass back along the chain, which stores nothing of a site."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.recursions import Products
from bshmm_jax.chain.schedule import Layout, vary_like
from bshmm_jax.chain.semirings import Weights
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.chain.two_states import TwoStateTrellis

Term = Callable[[Float[Array, "K lanes"], Array], Float[Array, "... lanes"]]

# A plain float32 sum of this many terms is good to 1e-5 at worst, and is much the faster.
_PLAIN_TERMS = 160
# Up to this many numbers a site are faster to store and sum than to add up in a scan.
_STORED_TERMS = 6


def _block_ends(trellis: Trellis) -> Weights:
    """(K, lanes): the weight of each state at the last site of each block, given all the data."""
    layout, last = trellis.layout, trellis.forward[-1]
    if layout.blocks == 1:
        return last
    ones = trellis.semiring.of(Factor.of_log(jnp.zeros_like(trellis.end.log())))
    _, after = Layout(layout.batch, layout.blocks, 1).scan(
        Products(backward=True),
        ones,
        jax.tree.map(lambda x: x[-1:], trellis.bonds),
        reverse=True,
        emit=lambda before, after, site: before,
        totals=trellis.totals(reverse=True),
    )
    return last * after[0]


def _tally_two_states(
    trellis: TwoStateTrellis, term: Term, obs: Array
) -> tuple[Array, Array, Array]:
    layout, (marginals, pairs) = trellis.layout, trellis.counted()
    if jax.eval_shape(term, marginals[0], obs[0]).size <= _STORED_TERMS * layout.lanes:
        others = layout.sum(jax.vmap(term)(marginals, obs), layout.sites)
    else:
        others = layout.accumulate(lambda site: term(*site), (marginals, obs), layout.sites)
    return layout.first(marginals).T, pairs, others


def tally(
    trellis: Trellis, term: Term, obs: Array
) -> tuple[Float[Array, "batch K"], Float[Array, "batch K K"], Float[Array, "batch ..."]]:
    """The first site's marginals, the sum of the pair marginals, and that of `term` at each site.

    The marginals are themselves the backward message, since P(xₜ₋₁ | xₜ, obs) needs only the
    forward one. The transition must not vary along the chain.

    Args:
        term: a function of a site's marginals and its part of `obs`, which is 0 where they are.
        obs: a packed array.
    """
    layout, transition = trellis.layout, trellis.bonds.transition[0]
    if isinstance(trellis, TwoStateTrellis):
        return _tally_two_states(trellis, term, obs)

    def added(total: tuple[Array, Array], x: Array) -> tuple[Array, Array]:
        if layout.steps <= _PLAIN_TERMS:
            return total[0] + x, total[1]
        # Kahan's compensation.
        updated = total[0] + (x - total[1])
        return updated, (updated - total[0]) - (x - total[1])

    def terms(here: Weights, site: Any) -> tuple[Weights, tuple[Array, Array]]:
        step, behind, seen = site
        is_bond, is_site = layout.bonds.holds(step)[None], layout.sites.holds(step)[None]
        joint = behind[:, None] * transition
        pairs = joint * (here / (joint.sum(0)[0] * here.sum(0)))[None]
        before = jax.tree.map(lambda a, b: jnp.where(is_bond, a, b), pairs.sum(1)[:, 0], here)
        marginals = jnp.where(is_site, here.linear(), 0)
        return before, (jnp.where(is_bond[None], pairs.linear(), 0), term(marginals, seen))

    def step_back(carry: Any, site: Any) -> tuple[Any, None]:
        before, new = terms(carry[0], site)
        return (before, *map(added, carry[1:], new)), None

    last = _block_ends(trellis)
    last = last / last.sum(0)
    sites = jnp.arange(layout.steps, dtype=jnp.int32), layout.previous(trellis.forward), obs
    shapes = jax.eval_shape(terms, last, jax.tree.map(lambda x: x[0], sites))[1]
    start = last, *((jnp.zeros(x.shape, x.dtype),) * 2 for x in shapes)
    (first, *totals), _ = lax.scan(step_back, vary_like(start, sites), sites, reverse=True)
    pairs, others = (jnp.moveaxis(layout.by_sequence(x).sum(-1), -1, 0) for x, _ in totals)
    return layout.first(first.linear()[None]).T, pairs, others
