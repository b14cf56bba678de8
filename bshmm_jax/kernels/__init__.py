"""The seam: one function for each operation on chains, whatever runs it.

`schedules.py` picks the back end, and `derivatives.py` has the rules for derivatives. An operation
on a `Chain` returns its result and `ok`, which is false for each bad sequence. Such a sequence gets
NaN, a MISSING path and a log-likelihood of -inf, and spoils no other. Past a length, paths are
MISSING and numbers 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Int8, PyTree, UInt32

from bshmm_jax._arrays import is_traced, vary_like
from bshmm_jax.kernels import derivatives, schedules
from bshmm_jax.kernels.chain import AnyArray, Chain, Counts, Forward, Gains, Posterior
from bshmm_jax.kernels.gain_table import GainTable, TrueStates
from bshmm_jax.kernels.scan import (
    best_paths,
    detours,
    gains,
    planning,
    posterior,
    pricing,
    ranking,
    sampling,
    streams,
)
from bshmm_jax.kernels.schedules import Schedule as Schedule
from bshmm_jax.kernels.schedules import checked_schedule as checked_schedule

Ok = Bool[Array, "..."]
Path = Int[AnyArray, "*batch N"]
Seeds = UInt32[AnyArray, "*batch 2"]


_identity = jax.jit(lambda x: x)


def is_compiling(arrays: PyTree) -> bool:
    """Whether results of these arrays would be unknown. In a jit, even a constant's are."""
    return is_traced(arrays) or is_traced(_identity(False))


def _run(
    operation: Callable[..., PyTree],
    schedule: Schedule,
    *operands: PyTree,
    differentiable: bool = False,
    **options: Any,
) -> PyTree:
    """`options` are static."""
    return _compiled((operation, schedule, differentiable, tuple(options.items())), operands)


@partial(jax.jit, static_argnums=0)
def _compiled(settings: tuple, operands: tuple) -> PyTree:
    operation, schedule, differentiable, options = settings
    for chain in operands:
        if isinstance(chain, Chain):
            chain.check_shapes()
    operands = vary_like(operands, operands)
    if differentiable:
        return derivatives.differentiable(operation, schedule, operands, dict(options))
    return schedules.run(operation, schedule, lax.stop_gradient(operands), dict(options))


def viterbi(chain: Chain, prefer: Path | None, schedule: Schedule) -> tuple[Path, Ok]:
    """A best path. From the last site back, a tie goes to the site's hint if that state is in it.

    Otherwise it goes to the lowest state. The hint is `prefer`, in `index_dtype(K)`; a value out of
    range makes its sequence bad. With two states, where that is MISSING the hint is the state last
    seen up to the site, or else the first to be seen, or else 0. A site sees the state that its
    evidence and label favour (at the first site, with the initial weights), or in a `whole` chain
    its label or else its symbol. Scores are relative to the best path so far.
    """
    return _run(best_paths.viterbi, schedule, chain, prefer)


def draw_best_path(chain: Chain, seeds: Seeds, schedule: Schedule) -> tuple[Path, Ok]:
    """A best path, drawn uniformly: each tie goes by the numbers of best paths behind it."""
    return _run(best_paths.draw_best_path, schedule, chain, seeds)


def log_likelihood(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch"], Ok]:
    """The logarithm of the total weight of all paths."""
    value, ok = _run(posterior.log_likelihood, schedule, chain)
    return derivatives.with_slopes(value, chain, schedule), ok


def smooth(chain: Chain, schedule: Schedule) -> tuple[Posterior, Ok]:
    """Each site's posterior, given all of its sequence."""
    (marginals, value), ok = _run(posterior.smooth, schedule, chain, differentiable=True)
    return Posterior(marginals, derivatives.with_slopes(value, chain, schedule)), ok


def filter(chain: Chain, schedule: Schedule) -> tuple[Posterior, Ok]:
    """Each site's posterior, given its sequence up to it."""
    (marginals, value), ok = _run(posterior.filter, schedule, chain, differentiable=True)
    return Posterior(marginals, derivatives.with_slopes(value, chain, schedule)), ok


def log_marginals(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch N K"], Ok]:
    """The logarithms of `smooth`'s marginals, however small those are."""
    return _run(posterior.log_marginals, schedule, chain, differentiable=True)


def pair_marginals(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch bonds K K"], Ok]:
    """The posterior of the two states of each bond."""
    return _run(posterior.pair_marginals, schedule, chain, differentiable=True)


def path_entropy(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch"], Ok]:
    """The entropy of the posterior over whole paths."""
    return _run(posterior.path_entropy, schedule, chain, differentiable=True)


def expected_counts(chain: Chain, schedule: Schedule, *, slopes: bool = False) -> tuple[Counts, Ok]:
    """The E-step. A count is the derivative of the log-likelihood in a weight's logarithm.

    With `slopes`, a weight of zero gets the derivative in the weight itself, in place of its count
    of 0, and at most the largest float; the evidence is then not `Normal`. A bad sequence counts 0.
    """
    return _run(posterior.expected_counts, schedule, chain, differentiable=True, slopes=slopes)


def draw_path(chain: Chain, seeds: Seeds, schedule: Schedule) -> tuple[Path, Ok]:
    """A path from the posterior."""
    return _run(sampling.draw_path, schedule, chain, seeds)


def label_gains(scores: Chain, chain: Chain, path: Path, schedule: Schedule) -> tuple[Gains, Ok]:
    """What labels are worth when `scores` decode, `path` is their best and `chain` is true."""
    return _run(gains.label_gains, schedule, scores, chain, path, differentiable=True)


def sitewise_gains(chain: Chain, tol: Float[ArrayLike, ""], schedule: Schedule) -> tuple[Array, Ok]:
    """The overlap that a label adds at the other sites, if each is decoded by its marginal."""
    return _run(gains.sitewise_gains, schedule, chain, tol, differentiable=True)


def links(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch N"], Ok]:
    """The share of the posterior's variance at each site that the site before explains."""
    return _run(gains.links, schedule, chain)


def discounted(
    score: Float[AnyArray, "*batch N"], link: Float[AnyArray, "*batch N"], schedule: Schedule
) -> Float[Array, "*batch N"]:
    """Each positive score, less what the closest better site will have told already."""
    return _run(ranking.discounted, schedule, score, link)


def best_sites(
    score: Float[AnyArray, "*batch N"], budget: Int[AnyArray, "*batch"], schedule: Schedule
) -> Bool[Array, "*batch N"]:
    """Each row's `budget` highest scores that are not NaN; of equal ones, the earliest."""
    return _run(ranking.best_sites, schedule, score, budget)


def horizons(
    scores: Chain, path: Path | None, truth: TrueStates, window: int, schedule: Schedule
) -> tuple[Array, Array]:
    """For planning: each site's horizon, as far as `window` can tell, and its leftward gain."""
    operands = scores, path, truth
    return _run(planning.horizons, schedule, *operands, differentiable=True, window=window)


def onward_gains(
    scores: Chain,
    path: Path | None,
    truth: TrueStates,
    leftward: Array,
    spans: Array,
    offsets: Array | None,
    window: int,
    size: int,
    schedule: Schedule,
) -> Float[Array, "*batch size"]:
    """A `GainTable`'s entries. With no `offsets`, each site's gain given the next with a span."""
    operands, options = (
        (scores, path, truth, leftward, spans, offsets),
        {"window": window, "size": size},
    )
    return _run(planning.onward_gains, schedule, *operands, differentiable=True, **options)


def priced_batch(
    worth: Float[Array, "*batch N"],
    table: GainTable,
    slack: Array | None,
    window: int,
    schedule: Schedule,
) -> tuple[Bool[Array, "*batch N"], Float[Array, "*batch"]]:
    """The labels with the greatest sum of `worth` and onward gains, and that sum."""
    return _run(pricing.priced_batch, schedule, worth, table, slack, window=window)


def draw_flips(
    seeds: Seeds, threshold: UInt32[AnyArray, " #N"], length: int, schedule: Schedule, *, walk: bool
) -> Int8[Array, "*batch N"]:
    """Whether each site's random word is below its threshold; or as a `walk`, the parity so far."""
    return _run(sampling.draw_flips, schedule, seeds, threshold, length=length, walk=walk)


def draw_states(
    seeds: Seeds,
    initial: Float[AnyArray, " K"],
    transition: Float[AnyArray, "*bonds K K"],
    length: int,
    schedule: Schedule,
) -> Path:
    """Paths of the Markov chain with these probabilities."""
    return _run(sampling.draw_states, schedule, seeds, initial, transition, length=length)


def log_best_paths(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch"], Ok]:
    """The logarithm of the number of best paths."""
    return _run(best_paths.log_best_paths, schedule, chain)


def losses(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch N K"], Ok]:
    """How far the best path through each state falls short: 0 for a tie, inf past the length."""
    return _run(best_paths.losses, schedule, chain, differentiable=True)


def best_paths_left(chain: Chain, schedule: Schedule) -> tuple[Float[Array, "*batch N K"], Ok]:
    """The number of best paths once a site is known to be in a state, over the number now."""
    return _run(best_paths.best_paths_left, schedule, chain)


def k_best(chain: Chain, k: int, schedule: Schedule) -> tuple[tuple[Array, Array], Ok]:
    """The `k` best paths, (*batch, k, N), and their scores; MISSING and -inf past the last."""
    return _run(detours.k_best, schedule, chain, k=k)


def best_stretch(
    first: Float[AnyArray, "*batch N"], onward: Float[AnyArray, "*batch N"], schedule: Schedule
) -> tuple[Array, Array, Array]:
    """The a, b and value of the greatest first[a] + onward[a + 1] + ... + onward[b - 1]."""
    return _run(ranking.best_stretch, schedule, first, onward)


def lagged_marginals(chain: Chain, lag: int, schedule: Schedule) -> tuple[Forward, Array]:
    """The forward pass, and each site's posterior given `lag` more sites, or all that there are."""
    return _run(streams.lagged_marginals, schedule, chain, lag=lag)


def back_pointers(chain: Chain, schedule: Schedule) -> tuple[Forward, Int[Array, "*batch N K"]]:
    """Viterbi's forward pass. Ties go to the state that was ahead, so that paths merge early."""
    return _run(streams.back_pointers, schedule, chain)


def survivors(
    tables: Int[AnyArray, "N K"], length: Any, ends: Int[AnyArray, " K"], schedule: Schedule
) -> tuple[Int[Array, " K"], Int[Array, "N K"]]:
    """The paths back from `ends`: their states before the first site, and at each site."""
    return _run(streams.survivors, schedule, ends, tables, length)
