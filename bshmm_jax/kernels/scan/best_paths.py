"""Viterbi, with its ties: pick a best path, draw one, count them."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from bshmm_jax._arrays import MISSING, index_dtype, is_code
from bshmm_jax.kernels import random
from bshmm_jax.kernels.chain import Chain, Symbols
from bshmm_jax.kernels.scan.blocks import Blocks, Recursion, Scans, after, before
from bshmm_jax.kernels.scan.trellis import (
    Matrix,
    Message,
    Messages,
    Site,
    Trellis,
    largest,
    log_sum,
    normalised,
    products,
)
from bshmm_jax.kernels.separate import Arrays, exp, unstack, where, zeros_like
from bshmm_jax.kernels.states import draw, pick, tied, toward

Ok = Bool[Array, "*batch"]
Path = Int[Array, "*batch N"]
States = Int[Arrays, "L lanes"]
Pointers = Int[Arrays, "K lanes"]

# Counts whose logarithms are this close are equal, however they were added up.
_SAME_COUNT = 1e-5


def follow(blocks: Blocks, pointers_of: Callable[[PyTree], Arrays]) -> Recursion:
    """A state that picks the next from each site's table."""
    return Recursion(
        pointers_of,
        lambda table, state: pick(table, state, 0),
        lambda first, second: pick(second[:, None], first, 0),
        np.arange(blocks.states, dtype=index_dtype(blocks.states))[:, None],
    )


def pointers(trellis: Trellis, choose: Callable[..., Arrays]) -> Callable[..., Pointers]:
    """A site's back-pointers, given `predicted`, as `choose` picks them from its `arrivals`."""
    dtype = index_dtype(trellis.chain.num_states)
    return lambda site, predicted, *x: choose(trellis.arrivals(site, predicted), *x).astype(dtype)


def trace_back(blocks: Blocks, tables: Arrays) -> States:
    """Follows the back-pointers from the last site to the first."""
    last = np.zeros(1, tables.dtype)
    return blocks.sweep(follow(blocks, lambda table: table), last, tables, True, after)[1]


def _latest(blocks: Blocks, seen: States) -> States:
    """At each site the latest of two states to be seen, or else the first to be seen, or else 0."""

    def newer(old: Arrays, new: Arrays) -> Arrays:
        return where(new < 0, old, new)

    # A site's position and its state, in one number that grows along the chain.
    marks = where(seen < 0, 2 * blocks.shape[-1], 2 * blocks.positions + seen)
    first = blocks.spread(blocks.gather(marks.min(0)).min(0) % 2).astype(jnp.int8)
    rule = Recursion(lambda x: x, lambda new, old: newer(old, new), newer, np.full(1, -1, np.int8))
    return blocks.sweep(rule, first, seen, emit=after)[1]


def hints(trellis: Trellis, prefer: States | None = None) -> States | None:
    """Where each site's tie goes: to `prefer`, or with two states to the latest that was seen."""
    chain, sites, blocks = trellis.chain, trellis.sites, trellis.blocks
    if chain.num_states != 2:
        return prefer
    if chain.whole and isinstance(chain.evidence, Symbols):
        seen = sites.evidence
        seen = seen if sites.label is None else where(sites.label < 0, seen, sites.label)
    else:
        evidence = trellis.map(lambda site: unstack(trellis.evidence(site)))
        start = (where(blocks.positions == 0, log, 0) for log in chain.initial.log)
        zero, one = map(jnp.add, evidence, start)
        seen = where(one > zero, 1, where(one < zero, 0, MISSING))
    seen = where(sites.inside & (seen >= 0), seen, MISSING).astype(jnp.int8)
    hint = _latest(blocks, seen)
    return hint if prefer is None else where(prefer == MISSING, hint, prefer)


def _nearest(trellis: Trellis) -> Callable[..., Pointers]:
    tolerance = trellis.chain.tolerance
    return pointers(trellis, lambda ways, hint: toward(tied(ways, tolerance, 0), hint, 0))


def viterbi(chain: Chain, prefer: Path | None, *, scans: Scans) -> tuple[Path, Ok]:
    trellis = Trellis(chain, largest, scans._replace(always_separate=True))
    blocks, wanted = trellis.blocks, None if prefer is None else trellis.blocks.split(prefer)
    tables, ok = trellis.walk(_nearest(trellis), hints(trellis, wanted))
    if wanted is not None:
        ok &= blocks.gather((is_code(wanted, chain.num_states) | ~trellis.sites.inside).all(0)).all(
            0
        )
    return trellis.result(trace_back(blocks, tables), ok=ok), ok


def _best_only(scores: Float[Arrays, "..."], tolerance: float) -> Float[Arrays, "..."]:
    """The logarithm of 1 for the best scores along the first axis, and of 0 for the others."""
    return where(tied(scores, tolerance, 0), zeros_like(scores), -jnp.inf)


def _log_counts(trellis: Trellis, reverse: bool = False) -> Messages:
    """The number of best ways to each state from one end, up to a factor for each site."""
    chain, ways = trellis.chain, trellis.departures if reverse else trellis.arrivals
    rule = products(log_sum, lambda site: _best_only(ways(*site), chain.tolerance), chain)
    sites = trellis.sites, trellis.ahead if reverse else trellis.predicted
    ones = np.zeros((chain.num_states, 1), chain.dtype)
    return trellis.blocks.sweep(rule, ones, sites, reverse, after if reverse else before)[1]


def draw_best_path(
    chain: Chain, seeds: UInt32[Array, "*batch 2"], *, scans: Scans
) -> tuple[Path, Ok]:
    trellis = Trellis(chain, largest, scans)

    def choose(ways: Matrix, counts: Message, bits: Arrays) -> Pointers:
        logs = normalised(_best_only(ways, chain.tolerance) + counts[:, None])
        return draw(where(logs > -_SAME_COUNT, 1, exp(logs)), bits[None], 0)

    bits = trellis.blocks.split(random.bits(seeds, chain.shape[-1]))
    tables = trellis.map(pointers(trellis, choose), trellis.predicted, _log_counts(trellis), bits)
    return trellis.result(trace_back(trellis.blocks, tables)), trellis.ok


def log_best_paths(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch"], Ok]:
    """Minus the log-probability that `draw_best_path` gives one path. Untied sites add 0."""
    trellis = Trellis(chain, largest, scans)
    path = trace_back(trellis.blocks, trellis.map(_nearest(trellis), trellis.predicted, None))

    def term(
        site: Site, predicted: Message, counts: Message, state: Arrays, onward: Arrays
    ) -> Arrays:
        ways = pick(trellis.arrivals(site, predicted), onward, 1)
        logs = _best_only(ways, chain.tolerance) + (counts - pick(counts, state, 0)[None])
        return where(site.inside, log_sum(logs), 0)

    arrays = trellis.predicted, _log_counts(trellis), path, trellis.following(path)
    value = trellis.blocks.sum(term, trellis.sites, *arrays)
    return where(trellis.ok, value, jnp.nan), trellis.ok


def _through(predicted: Message, remaining: Message) -> Message:
    """The score of the best path through each state, less a constant."""
    return normalised(predicted) + normalised(remaining)


def losses(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch N K"], Ok]:
    trellis = Trellis(chain, largest, scans)

    def loss(predicted: Message, remaining: Message) -> Message:
        scores = _through(predicted, remaining)
        return where(tied(scores, chain.tolerance, 0), 0, -normalised(scores))

    found = trellis.blocks.map(loss, trellis.predicted, trellis.remaining)
    return trellis.result(found, jnp.inf), trellis.ok


def best_paths_left(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "*batch N K"], Ok]:
    trellis = Trellis(chain, largest, scans)

    def left(predicted: Message, remaining: Message, *sides: Message) -> Message:
        scores, counts = _through(predicted, remaining), sides[0] + sides[1]
        now = log_sum(counts + _best_only(scores, chain.tolerance))
        return where(scores > -jnp.inf, exp(counts - now[None]), 0)

    counts = _log_counts(trellis), _log_counts(trellis, reverse=True)
    found = trellis.blocks.map(left, trellis.predicted, trellis.remaining, *counts)
    return trellis.result(found), trellis.ok
