"""Viterbi for one sequence, with its ties: pick a best path, draw one, count them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from bshmm_jax._arrays import MISSING, index_dtype, is_code
from bshmm_jax.kernels import random
from bshmm_jax.kernels.chain import Chain, Symbols, Weights
from bshmm_jax.kernels.scan.semirings import Max, Scaled, Semiring
from bshmm_jax.kernels.scan.sweep import Recursion, Scans, sweep
from bshmm_jax.kernels.scan.trellis import Site, Trellis, products
from bshmm_jax.kernels.states import draw, fold, pick, tied, toward

Ok = Bool[Array, ""]
Path = Int[Array, " N"]

# Up to this cost of a flip, a whole chain draws a tie by comparing 24 bits with one ratio.
_SMALL_FLIP_COST = 42


def follow(pointers_of: Callable[[PyTree], Int[Array, " K"]]) -> Recursion:
    """A state that picks the next from each site's table."""
    return Recursion(pointers_of, pick, lambda first, second: pick(second[None], first))


def arrivals(trellis: Trellis, site: Site, forward: Semiring) -> Semiring:
    """(K, K): for each state of the next site, the weight of coming from each of this site's."""
    return forward[None] * trellis.transition(site).transposed()


def trace_back(trellis: Trellis, choose: Callable[..., Int[Array, " K"]], *arrays: PyTree) -> Path:
    """Walks from the last site to the first.

    Args:
        choose: from a site's `arrivals` and its part of `arrays`, to its back-pointers.
    """
    dtype = index_dtype(trellis.chain.num_states)

    def pointers(site: Site, forward: Semiring, *parts: PyTree) -> Int[Array, " K"]:
        return choose(arrivals(trellis, site, forward), *parts).astype(dtype)

    tables = trellis.map(pointers, trellis.forward, *arrays)
    start = jnp.zeros((), dtype)
    return pick(tables, sweep(follow(lambda x: x), start, tables, trellis.scans, reverse=True))


def hints(trellis: Trellis, prefer: Path | None = None) -> Path:
    """Where each site's tie goes: to `prefer`, or with two states to the latest that was seen."""
    chain, inside = trellis.chain, trellis.sites.inside
    if chain.num_states != 2:
        return jnp.full(chain.shape, MISSING) if prefer is None else prefer
    if chain.whole and isinstance(chain.evidence, Symbols):
        seen = jnp.asarray(chain.evidence.obs)
        seen = seen if chain.labels is None else jnp.where(chain.labels < 0, seen, chain.labels)
    else:
        log = trellis.map(lambda site: trellis.evidence(site).log())
        log += jnp.where(jnp.arange(len(log))[:, None] == 0, chain.initial.log[None], 0)
        seen = jnp.where(log[:, 1] > log[:, 0], 1, jnp.where(log[:, 1] < log[:, 0], 0, MISSING))
    # A site's position and its state, in one number that grows along the chain.
    marks = jnp.where(inside & (seen >= 0), 2 * jnp.arange(len(seen), dtype=jnp.int32) + seen, -1)
    latest, first = lax.cummax(marks), jnp.where(marks < 0, 2 * len(seen), marks).min()
    hint = (jnp.where(latest < 0, first, latest) % 2).astype(jnp.int8)
    return hint if prefer is None else jnp.where(prefer == MISSING, hint, prefer)


def nearest(trellis: Trellis, hint: Path) -> Path:
    tolerance = trellis.chain.tolerance
    return trace_back(trellis, lambda ways, hint: toward(tied(ways.log(), tolerance), hint), hint)


def viterbi(chain: Chain, prefer: Path | None, *, scans: Scans) -> tuple[Path, Ok]:
    trellis = Trellis(chain, Max, scans)
    ok = trellis.ok
    if prefer is not None:
        ok &= (is_code(prefer, chain.num_states) | ~trellis.sites.inside).all()
    return trellis.cleared(nearest(trellis, hints(trellis, prefer)), ok=ok), ok


def _best_only(scores: Semiring, tolerance: float) -> Scaled:
    """1 for the best scores along the last axis, and 0 for the others."""
    log = scores.log()
    return Scaled.of(Weights(jnp.where(tied(log, tolerance), jnp.zeros_like(log), -jnp.inf)))


def _counts(trellis: Trellis, reverse: bool = False) -> Scaled:
    """(N, K): the number of best ways to each state from one end, up to a factor for each site.

    In reverse, that is to each state of the next site.
    """

    def steps(inputs: tuple[Site, Semiring]) -> Semiring:
        site, message = inputs
        ways = trellis.transition(site) * message[None] if reverse else arrivals(trellis, *inputs)
        return _best_only(ways, trellis.chain.tolerance).transposed()

    ones = Scaled.of(Weights(jnp.zeros(trellis.chain.num_states, trellis.chain.dtype)))
    sites = trellis.sites, trellis.ahead if reverse else trellis.forward
    return sweep(products(steps), ones, sites, trellis.scans, reverse)


def draw_best_path(chain: Chain, seed: UInt32[Array, " 2"], *, scans: Scans) -> tuple[Path, Ok]:
    trellis = Trellis(chain, Max, scans)
    bits, small = random.bits(seed, chain.shape[0]), jnp.bool_(False)
    if chain.whole and isinstance(chain.evidence, Symbols):
        flip, mismatch = -chain.transition.log[0, 1], -chain.evidence.table.log[0, 1]
        small = (flip > 0) & (flip <= _SMALL_FLIP_COST) & (mismatch == 4)
        bits = jnp.where(small & ~trellis.sites.goes_on, random.bits(~seed, 1)[0], bits)

    def choose(ways: Semiring, counts: Scaled, bits: Array) -> Int[Array, " K"]:
        odds = (_best_only(ways, chain.tolerance) * counts[None]).shares()
        is_one = (bits >> 8).astype(odds.dtype) * 2.0**-24 < odds[:, -1]
        return jnp.where(small, is_one, draw(odds, bits))

    return trellis.cleared(trace_back(trellis, choose, _counts(trellis), bits)), trellis.ok


def log_best_paths(chain: Chain, *, scans: Scans) -> tuple[Float[Array, ""], Ok]:
    """Minus the log-probability that `draw_best_path` gives one path. Untied sites add 0."""
    trellis = Trellis(chain, Max, scans)
    path = nearest(trellis, jnp.full(chain.shape, MISSING))

    def term(site: Site, forward: Max, counts: Scaled, state: Array, after: Array) -> Array:
        best = tied(pick(arrivals(trellis, site, forward).log().T, after), chain.tolerance)
        logs = jnp.where(best, counts.log() - pick(counts.log(), state), -jnp.inf)
        top = fold(jnp.maximum, logs)
        return jnp.where(site.inside, top + jnp.log(fold(jnp.add, jnp.exp(logs - top))), 0)

    after = jnp.append(path[1:], path.dtype.type(0))
    value = trellis.map(term, trellis.forward, _counts(trellis), path, after).sum()
    return jnp.where(trellis.ok, value, jnp.nan), trellis.ok


def _through(trellis: Trellis) -> Float[Array, "N K"]:
    """The score of the best path through each state, less a constant for each site."""
    return (trellis.forward * trellis.map(trellis.backward, trellis.ahead)).log()


def losses(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "N K"], Ok]:
    trellis = Trellis(chain, Max, scans)
    scores = _through(trellis)
    loss = jnp.where(tied(scores, chain.tolerance), 0, fold(jnp.maximum, scores)[:, None] - scores)
    return trellis.cleared(loss, jnp.inf), trellis.ok


def best_paths_left(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "N K"], Ok]:
    trellis = Trellis(chain, Max, scans)

    def onward(site: Site, ahead: Semiring, counts: Scaled) -> Scaled:
        ways = trellis.transition(site) * ahead[None]
        return (_best_only(ways, chain.tolerance) * counts[None]).sum()

    counts = _counts(trellis) * trellis.map(onward, trellis.ahead, _counts(trellis, reverse=True))
    now = (counts * _best_only(Max(_through(trellis)), chain.tolerance)).sum()
    return trellis.cleared(counts.over(now[:, None])), trellis.ok
