"""The k most probable paths of one sequence.

Read from its last site back, a path follows Viterbi's back-pointers but for a few *detours*, each
of which loses a known amount. Every path but the best is thus one other path, its parent, with one
more detour before all of the parent's. So the next best path is always the cheapest untried detour
of a path already found, and one forward pass serves for all of them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import MISSING, index_dtype, vary_like
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.scan.best_paths import Path, arrivals, hints, trace_back
from bshmm_jax.kernels.scan.semirings import Max, Semiring
from bshmm_jax.kernels.scan.sweep import Scans
from bshmm_jax.kernels.scan.trellis import Site, Trellis
from bshmm_jax.kernels.states import numbers, pick, tied, toward


class _Detour(NamedTuple):
    """A path: its parent after `site`, `state` at it, and the best way there before it.

    Attributes:
        loss: how far the whole path falls short of the best.
    """

    parent: Int[Array, "..."]
    site: Int[Array, "..."]
    state: Int[Array, "..."]
    loss: Float[Array, "..."]


class _Search(NamedTuple):
    """The paths found, the detour that made each, and each one's cheapest untried detour."""

    paths: Int[Array, "k N"]
    taken: _Detour
    offers: _Detour


def _follow(trellis: Trellis, hint: Path, parent: Path, detour: _Detour) -> Path:
    position = jnp.arange(len(parent))
    turned = jnp.where(position == detour.site, detour.state, parent)

    def choose(ways: Semiring, hint: Array, fixed: Array) -> Int[Array, " K"]:
        return jnp.where(fixed < 0, toward(tied(ways.log(), trellis.chain.tolerance), hint), fixed)

    return trace_back(trellis, choose, hint, jnp.where(position < detour.site, MISSING, turned))


def _cheapest(trellis: Trellis, path: Path, rank: Int[Array, ""], taken: _Detour) -> _Detour:
    """The best untried detour of the path of that rank."""

    def loss(site: Site, forward: Semiring, state: Array, after: Array) -> Float[Array, " K"]:
        scores = pick(arrivals(trellis, site, forward).log().T, after)
        is_open = site.inside & (numbers(scores) != state) & (scores > -jnp.inf)
        # The path may have won a tie while behind by a rounding error.
        return jnp.where(is_open, jnp.maximum(pick(scores, state) - scores, 0), jnp.inf)

    losses = trellis.map(loss, trellis.forward, path, jnp.append(path[1:], path.dtype.type(0)))
    length, states = losses.shape
    tried = jnp.where(taken.parent == rank, taken.site, length)
    losses = losses.at[tried, taken.state].set(jnp.inf, mode="drop")
    losses = jnp.where(jnp.arange(length)[:, None] < taken.site[rank], losses, jnp.inf)
    site, state = jnp.divmod(losses.argmin().astype(jnp.int32), states)
    return _Detour(rank.astype(jnp.int32), site, state, taken.loss[rank] + losses.min())


def k_best(
    chain: Chain, *, scans: Scans, k: int
) -> tuple[tuple[Int[Array, "k N"], Float[Array, " k"]], Bool[Array, ""]]:
    trellis, (length,), states = Trellis(chain, Max, scans), chain.shape, chain.num_states
    # These run the forward pass now, so that the loop shares it.
    ok, hint, _ = trellis.ok, hints(trellis), trellis.forward

    def add_path(rank: Int[Array, ""], search: _Search) -> _Search:
        detour = jax.tree.map(lambda x: x[search.offers.loss.argmin()], search.offers)
        parent = search.paths[detour.parent]
        path = _follow(trellis, hint, parent, detour)
        taken = jax.tree.map(lambda x, new: x.at[rank].set(new), search.taken, detour)
        offers = search.offers
        for at, changed in (detour.parent, parent), (jnp.asarray(rank), path):
            offer = _cheapest(trellis, changed, at, taken)
            offers = jax.tree.map(lambda x, new, at=at: x.at[at].set(new), offers, offer)
        return _Search(search.paths.at[rank].set(path), taken, offers)

    # The best path is a detour beyond the last site, which loses nothing.
    zeros = jnp.zeros(k, jnp.int32)
    none = _Detour(zeros, zeros + length, zeros, jnp.full(k, jnp.inf, chain.dtype))
    paths = jnp.full((k, length), MISSING, index_dtype(states))
    start = vary_like(_Search(paths, none, none._replace(loss=none.loss.at[0].set(0))), chain)
    all_paths = states ** min(length, k.bit_length())
    paths, taken, _ = lax.fori_loop(0, min(k, all_paths), add_path, start)
    exists = ok & (taken.loss < jnp.inf)
    paths = jnp.where(exists[:, None] & trellis.sites.inside[None], paths, MISSING)
    return (paths, jnp.where(exists, trellis.log_total - taken.loss, -jnp.inf)), ok
