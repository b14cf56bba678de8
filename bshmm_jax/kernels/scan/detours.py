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
from bshmm_jax.kernels.scan.best_paths import States, hints, pointers, trace_back
from bshmm_jax.kernels.scan.blocks import Scans, per_sequence
from bshmm_jax.kernels.scan.trellis import Matrix, Message, Site, Trellis, largest
from bshmm_jax.kernels.separate import Arrays, minimum, where
from bshmm_jax.kernels.states import numbers, pick, tied, toward

Path = Int[Array, " N"]


class _Detour(NamedTuple):
    """A path: its parent after `site`, `state` at it, and the best way there before it.

    Attributes:
        loss: how far the whole path falls short of the best.
    """

    parent: Int[Arrays, "..."]
    site: Int[Arrays, "..."]
    state: Int[Arrays, "..."]
    loss: Float[Arrays, "..."]


class _Search(NamedTuple):
    """The paths found, the detour that made each, and each one's cheapest untried detour."""

    paths: Int[Array, "k N"]
    taken: _Detour
    offers: _Detour


def _follow(trellis: Trellis, hint: States | None, parent: Path, detour: _Detour) -> Path:
    position = jnp.arange(len(parent))
    turned = where(position == detour.site, detour.state, parent)

    def choose(ways: Matrix, hint: Arrays | None, fixed: Arrays) -> Int[Arrays, "K lanes"]:
        free = toward(tied(ways, trellis.chain.tolerance, 0), hint, 0)
        return where(fixed[None] < 0, free, fixed[None])

    fixed = trellis.blocks.split(where(position < detour.site, MISSING, turned))
    tables = trellis.map(pointers(trellis, choose), trellis.predicted, hint, fixed)
    return trellis.blocks.join(trace_back(trellis.blocks, tables))


def _cheapest(trellis: Trellis, path: Path, rank: Int[Array, ""], taken: _Detour) -> _Detour:
    """The best untried detour of the path of that rank."""

    def loss(site: Site, predicted: Message, state: Arrays, after: Arrays) -> Message:
        scores = pick(trellis.arrivals(site, predicted), after, 1)
        is_open = site.inside[None] & (numbers(scores, 0) != state[None]) & (scores > -jnp.inf)
        # The path may have won a tie while behind by a rounding error.
        return where(is_open, -minimum(scores - pick(scores, state, 0)[None], 0), jnp.inf)

    sites = trellis.blocks.split(path)
    losses = trellis.map(loss, trellis.predicted, sites, trellis.following(sites))
    losses = trellis.blocks.join(losses)
    length, states = losses.shape
    tried = where(taken.parent == rank, taken.site, length)
    losses = losses.at[tried, taken.state].set(jnp.inf, mode="drop")
    losses = where(jnp.arange(length)[:, None] < taken.site[rank], losses, jnp.inf)
    site, state = jnp.divmod(losses.argmin().astype(jnp.int32), states)
    return _Detour(rank.astype(jnp.int32), site, state, taken.loss[rank] + losses.min())


@per_sequence
def k_best(
    chain: Chain, *, scans: Scans, k: int
) -> tuple[tuple[Int[Array, "k N"], Float[Array, " k"]], Bool[Array, ""]]:
    trellis, (length,), states = (
        Trellis(chain, largest, scans),
        chain.shape,
        chain.num_states,
    )
    # These run the forward pass now, so that the loop shares it.
    ok, hint = trellis.ok, hints(trellis)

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
    paths = where(exists[:, None] & trellis.blocks.join(trellis.sites.inside)[None], paths, MISSING)
    return (paths, where(exists, trellis.log_total - taken.loss, -jnp.inf)), ok
