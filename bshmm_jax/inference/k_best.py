"""The k most probable paths.

Read from its last site back, a path follows Viterbi's back-pointers but for a few *detours*, each
of which loses a known amount. Every path but the best is thus one other path, its parent, with one
more detour before all of the parent's. So the next best path is always the cheapest untried detour
of a path already found, and one forward pass serves for all of them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.chain.schedule import Plan, Schedule, vary_like
from bshmm_jax.chain.semirings import Max, Weights
from bshmm_jax.chain.states import pick
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.inference.best_paths import default_hint, float_tolerance, tied, toward, trace_back
from bshmm_jax.inference.chains import chain_of, layout_of
from bshmm_jax.inference.counts import whole_number
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.inference.likelihood import path_terms
from bshmm_jax.models.base import Model


class RankedPaths(NamedTuple):
    """Distinct paths, best first, and log p(obs, path) of each.

    If fewer than k paths are possible, the rest are MISSING throughout, with a `log_joint` of -inf.
    """

    paths: Int[Array, "*batch k N"]
    log_joints: Float[Array, "*batch k"]

    @property
    def found(self) -> Int[Array, "*batch"]:
        """How many of the k paths exist."""
        return (self.log_joints > -jnp.inf).sum(-1)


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

    paths: Int[Array, "batch k N"]
    taken: _Detour
    offers: _Detour


def _follow(trellis: Trellis, hint: Array | None, parent: Array, detour: _Detour) -> Array:
    """(batch, N): the path that `detour` makes of `parent`."""
    layout = trellis.layout
    tolerance = float_tolerance(detour.loss.dtype)
    position, site = jnp.arange(layout.length)[None], detour.site[:, None]
    turned = jnp.where(position == site, detour.state[:, None].astype(parent.dtype), parent)
    fixed = layout.pack(jnp.where(position < site, MISSING, turned), MISSING)

    def choose(weights: Weights, aid: tuple[Array | None, Array]) -> Array:
        hint, fixed = aid[0], aid[1][None, None]
        return jnp.where(fixed < 0, toward(tied(weights.log(), tolerance), hint), fixed)

    return layout.unpack(trace_back(trellis, choose, (hint, fixed)), MISSING)


def _detour_losses(trellis: Trellis, path: Int[Array, "batch N"]) -> Float[Array, "batch N K"]:
    """What is lost by each other state at a site, given the rest of `path` after that site."""
    layout = trellis.layout
    state = layout.pack(path)[:, None]
    onward = pick(trellis.transition_out.log(), layout.following(state)[:, None], -2)[:, :, 0]
    scores = trellis.forward.log() + jnp.where(layout.ends[:, None], 0, onward)
    # The path may have won a tie while behind by a rounding error.
    losses = jnp.maximum(pick(scores, state, -2) - scores, 0)
    is_other = jnp.arange(scores.shape[1])[None, :, None] != state
    return layout.unpack(jnp.where(is_other & (scores > -jnp.inf), losses, jnp.inf), jnp.inf)


def _cheapest(losses: Float[Array, "N K"], rank: Int[Array, ""], taken: _Detour) -> _Detour:
    """The best untried detour of one sequence's path of that rank."""
    length, states = losses.shape
    tried = jnp.where(taken.parent == rank, taken.site, length)
    losses = losses.at[tried, taken.state].set(jnp.inf, mode="drop")
    losses = jnp.where(jnp.arange(length)[:, None] < taken.site[rank], losses, jnp.inf)
    site, state = jnp.divmod(losses.argmin().astype(jnp.int32), states)
    return _Detour(rank, site, state, taken.loss[rank] + losses.min())


@jax.custom_jvp
def _with_derivative(ranked: RankedPaths, model: Model, data: Data) -> RankedPaths:
    """`ranked`, whose `log_joints` change with the model as those of its fixed paths do."""
    return ranked


@_with_derivative.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[RankedPaths, RankedPaths]:
    ranked = _with_derivative(*primals)

    def log_joints(model: Model, data: Data) -> Float[Array, "batch k"]:
        def of_path(path: Int[Array, "batch N"]) -> Float[Array, " batch"]:
            return path_terms(chain_of(model, data), data._replace(path=path)).sum(-1)

        return jnp.where(ranked.log_joints > -jnp.inf, jax.vmap(of_path, 1, 1)(ranked.paths), 0)

    change = jax.jvp(log_joints, primals[1:], tangents[1:])[1]
    return ranked, tangents[0]._replace(log_joints=change)


def _finish(ranked: RankedPaths, model: Model, data: Data, plan: Plan) -> RankedPaths:
    return _with_derivative(ranked, model, data)


@job(blank=RankedPaths(None, -jnp.inf), finish=_finish)  # type: ignore[arg-type]
def _k_best(model: Model, data: Data, plan: Plan, k: int) -> Outcome:
    layout = layout_of(model, data, plan)
    trellis = Trellis.of(chain_of(model, data), layout, Max)
    # These run the forward pass now, so that the loop shares it.
    possible, best = trellis.possible, trellis.log_total
    hint, states = default_hint(model, data, trellis), len(trellis.end.log())
    rows = jnp.arange(layout.batch)

    def add_path(rank: Int[Array, ""], search: _Search) -> _Search:
        cheapest = search.offers.loss.argmin(-1)
        detour = jax.tree.map(lambda x: x[rows, cheapest], search.offers)
        parent = search.paths[rows, detour.parent]
        path = _follow(trellis, hint, parent, detour)
        taken = jax.tree.map(lambda x, new: x.at[:, rank].set(new), search.taken, detour)
        offers = search.offers
        for ranks, changed in (detour.parent, parent), (jnp.full_like(detour.parent, rank), path):
            offer = jax.vmap(_cheapest)(_detour_losses(trellis, changed), ranks, taken)
            offers = jax.tree.map(lambda x, new, at=ranks: x.at[rows, at].set(new), offers, offer)
        return _Search(search.paths.at[:, rank].set(path), taken, offers)

    # The best path is a detour beyond the last site, which loses nothing.
    zeros = jnp.zeros((layout.batch, k), jnp.int32)
    none = _Detour(zeros, zeros + layout.length, zeros, jnp.full(zeros.shape, jnp.inf, best.dtype))
    paths = jnp.full((*zeros.shape, layout.length), MISSING, index_dtype(states))
    start = _Search(paths, none, none._replace(loss=none.loss.at[:, 0].set(0)))
    all_paths = states ** min(layout.length, k.bit_length())
    paths, taken, _ = lax.fori_loop(0, min(k, all_paths), add_path, vary_like(start, (model, data)))
    exists: Bool[Array, "batch k"] = taken.loss < jnp.inf
    ranked = RankedPaths(jnp.where(exists[..., None], paths, MISSING), best[:, None] - taken.loss)
    return ranked, possible


def k_best(
    model: Model,
    obs: Any,
    k: int,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> RankedPaths:
    """The `k` most probable paths, all distinct and best first. Tied paths come in a fixed order.

    It takes O(N K² + k N K + k²) time, and no memory that grows with k but the result. Paths are
    ranked by what they lose against the best, so the order holds on chains so long that their
    `log_joints` round to the same number. The other arguments are those of `smooth`.

    >>> import bshmm_jax as bs
    >>> ranked = bs.k_best(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 0, 1], 3)
    >>> ranked.paths.tolist()
    [[0, 0, 0], [0, 0, 1], [1, 1, 1]]
    >>> int(bs.k_best(bs.BinarySymmetricHMM(q=0.0, eps=0.2), [0, 0, 1], 3).found)
    2
    """
    return _k_best(single(model, "k_best"), obs, labels, lengths, schedule, k=whole_number(k, "k"))
