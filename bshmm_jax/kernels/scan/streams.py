"""What a stream needs of one window of sites. Messages stay logarithms, so that none underflows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from bshmm_jax._arrays import index_dtype
from bshmm_jax.kernels.chain import Chain, Forward
from bshmm_jax.kernels.scan.best_paths import follow
from bshmm_jax.kernels.scan.blocks import Scans
from bshmm_jax.kernels.scan.factors import Factor, shares
from bshmm_jax.kernels.scan.trellis import (
    Message,
    Site,
    Trellis,
    finite,
    largest,
    log_sum,
    products,
)
from bshmm_jax.kernels.separate import Arrays, exp, where
from bshmm_jax.kernels.states import lowest, numbers, pick, tied


def _forward(trellis: Trellis) -> Forward:
    """Unlike a `result`, it is whole up to the first site that is impossible."""

    def of(site: Site, predicted: Message) -> tuple[Message, Arrays]:
        message = trellis.forward(site, predicted)
        total = trellis.add(message)
        term = where(total > -jnp.inf, trellis.term(site, predicted), -jnp.inf)
        return message - finite(total)[None], term

    messages, terms = map(trellis.blocks.join, trellis.map(of, trellis.predicted))
    return Forward(messages, terms.at[..., 0].add(trellis.add(trellis.chain.initial.log)))


def lagged_marginals(
    chain: Chain, *, scans: Scans, lag: int
) -> tuple[Forward, Float[Array, "N K"]]:
    """All sites step back at once. Doubling the reach of their maps costs as much as K steps."""
    trellis, (size,), states = Trellis(chain, log_sum, scans), chain.shape, chain.num_states
    forward = _forward(trellis)
    if not lag:
        return forward, exp(forward.messages)

    def later(x: Arrays, distance: int) -> Arrays:
        return x[..., jnp.minimum(jnp.arange(size) + distance, size - 1)]

    # Here each site is a lane. Its map takes the next site's backward message to its own.
    rule = products(log_sum, lambda matrix: matrix, chain)
    maps = trellis.map(trellis.departures, trellis.following(trellis.map(trellis.evidence)))
    maps = jnp.moveaxis(trellis.blocks.join(maps), 0, -1)
    message, reach, steps = jnp.zeros((states, size), chain.dtype), 1, lag
    while steps > states:
        if steps % 2:
            message = rule.apply(maps, later(message, reach))
        maps = rule.compose(later(maps, reach), maps)
        reach, steps = 2 * reach, steps // 2
    message = lax.fori_loop(0, steps, lambda _, m: rule.apply(maps, later(m, reach)), message)
    return forward, shares([Factor(forward.messages.T), Factor(message)]).T


def back_pointers(chain: Chain, *, scans: Scans) -> tuple[Forward, Int[Array, "N K"]]:
    trellis, tolerance = Trellis(chain, largest, scans), chain.tolerance

    def pointers(site: Site, predicted: Message) -> Int[Arrays, "K lanes"]:
        allowed = tied(trellis.arrivals(site, predicted), tolerance, 0)
        scores = where(allowed, trellis.forward(site, predicted)[:, None], -jnp.inf)
        return lowest(tied(scores, tolerance, 0), 0)

    forward = _forward(trellis)
    tables = jnp.roll(trellis.blocks.join(trellis.map(pointers, trellis.predicted)), 1, 0)
    # An impossible state's pointer is never followed; a constant one takes no room to store.
    tables = where(forward.messages > -jnp.inf, tables, numbers(tables))
    return forward, tables.astype(index_dtype(chain.num_states))


def survivors(
    ends: Int[Array, " K"], tables: Int[Array, "N K"], length: Int[Array, ""], *, scans: Scans
) -> tuple[Int[Array, " K"], Int[Array, "N K"]]:
    inside = jnp.arange(len(tables))[:, None] < length
    tables = where(inside, tables, numbers(tables).astype(tables.dtype))
    blocks = scans.blocks(tables.shape[:1], len(ends))
    rule = follow(blocks, lambda table: table)
    rule = rule._replace(apply=lambda table, now: rule.compose(now, table))
    real = (blocks.positions < len(tables))[:, None]
    sites = where(real, blocks.split(tables, 1), rule.identity[None])
    paths = blocks.join(blocks.sweep(rule, ends[:, None], sites, reverse=True)[1])
    return pick(tables[:1], paths[0]), paths
