"""What a stream needs of one window of sites. Messages stay logarithms, so that none underflows."""

import jax.numpy as jnp
from jax import lax, vmap
from jaxtyping import Array, Float, Int

from bshmm_jax._arrays import index_dtype
from bshmm_jax.kernels.chain import Chain, Forward
from bshmm_jax.kernels.scan.best_paths import arrivals, follow
from bshmm_jax.kernels.scan.semirings import Max, Scaled, Semiring
from bshmm_jax.kernels.scan.sweep import Scans, sweep
from bshmm_jax.kernels.scan.trellis import Site, Trellis, products
from bshmm_jax.kernels.states import lowest, numbers, pick, tied


def _forward(trellis: Trellis) -> Forward:
    total = trellis.forward.sum().log()[:, None]
    messages = trellis.forward.log() - jnp.where(total > -jnp.inf, total, 0)
    return Forward(messages, jnp.where(total[:, 0] > -jnp.inf, trellis.terms, -jnp.inf))


def lagged_marginals(
    chain: Chain, *, scans: Scans, lag: int
) -> tuple[Forward, Float[Array, "N K"]]:
    """All sites step back at once. Doubling the reach of their maps costs as much as K steps."""
    trellis, (size,), states = Trellis(chain, Scaled, scans), chain.shape, chain.num_states
    if not lag:
        return _forward(trellis), trellis.forward.shares()

    def later(x: Semiring, distance: int) -> Semiring:
        return x[jnp.minimum(jnp.arange(size) + distance, size - 1)]

    def step_back(site: Site, evidence: Semiring) -> Semiring:
        ahead = evidence.where(site.goes_on, trellis.constant(0))
        return (trellis.transition(site) * ahead[None]).transposed()

    rule = products(lambda matrix: matrix)
    maps = trellis.map(step_back, later(trellis.map(trellis.evidence), 1))
    message, reach, steps = trellis.constant(jnp.zeros((size, states))), 1, lag
    while steps > states:
        if steps % 2:
            message = vmap(rule.apply)(maps, later(message, reach))
        maps = vmap(rule.compose)(later(maps, reach), maps)
        reach, steps = 2 * reach, steps // 2
    message = lax.fori_loop(0, steps, lambda _, m: vmap(rule.apply)(maps, later(m, reach)), message)
    return _forward(trellis), (trellis.forward * message).shares()


def back_pointers(chain: Chain, *, scans: Scans) -> tuple[Forward, Int[Array, "N K"]]:
    trellis = Trellis(chain, Max, scans)

    def pointers(site: Site, forward: Semiring) -> Int[Array, " K"]:
        allowed = tied(arrivals(trellis, site, forward).log(), chain.tolerance)
        return lowest(tied(jnp.where(allowed, forward.log()[None], -jnp.inf), chain.tolerance))

    tables = jnp.roll(trellis.map(pointers, trellis.forward), 1, 0)
    # An impossible state's pointer is never followed; a constant one takes no room to store.
    tables = jnp.where(trellis.forward.log() > -jnp.inf, tables, numbers(tables))
    return _forward(trellis), tables.astype(index_dtype(chain.num_states))


def survivors(
    ends: Int[Array, " K"], tables: Int[Array, "N K"], length: Int[Array, ""], *, scans: Scans
) -> tuple[Int[Array, " K"], Int[Array, "N K"]]:
    inside = jnp.arange(len(tables))[:, None] < length
    tables = jnp.where(inside, tables, numbers(tables).astype(tables.dtype))
    rule = follow(lambda table: table)._replace(apply=lambda table, now: pick(table[None], now))
    paths = sweep(rule, ends, tables, scans, reverse=True)
    return rule.apply(tables[0], paths[0]), paths
