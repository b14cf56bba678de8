"""The CPU's kernels, in C++. Each takes a whole batch, and is documented in the seam.

The operands of each call are in the order in which the function of its name in `src/` takes them.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Int8, UInt32

from bshmm_jax._arrays import index_dtype
from bshmm_jax.kernels.chain import (
    Chain,
    Changes,
    Counts,
    Gains,
    Normal,
    Posterior,
    Symbols,
    Weights,
)
from bshmm_jax.kernels.evidence import count_symbols
from bshmm_jax.kernels.gain_table import GainTable, TrueStates
from bshmm_jax.kernels.native.library import absence as absence
from bshmm_jax.kernels.native.library import call

Ok = Bool[Array, "..."]
Path = Int[Array, "*batch N"]
Marginals = Float[Array, "*batch N K"]
Seeds = UInt32[Array, "*batch 2"]

# A kernel keeps a table of counts for each piece of a sequence, which must stay small beside it.
_MOST_SYMBOLS_TO_COUNT = 64


def _bonds(transition: Any) -> Float[Array, "*bonds K K"]:
    return transition if transition.ndim > 2 else transition[None]


def _operands(chain: Chain) -> list[tuple[Any, int]]:
    table: Any = None
    mean = std = None
    obs: Any = None
    values: Any = None
    match chain.evidence:
        case Symbols(Weights(table, _), obs):
            pass
        case Normal():
            mean, std = (x.reshape(chain.num_states, -1) for x in chain.evidence[:2])
            values = chain.evidence.obs.reshape(*chain.shape, -1)
        case Weights(values, _):
            pass
    lengths = None if chain.lengths is None else chain.lengths[..., None]
    weights = [(chain.initial.log, 1), (_bonds(chain.transition.log), 3)]
    evidence = [(table, 2), (mean, 2), (std, 2), (obs, 1), (values, 2)]
    return [*weights, *evidence, (chain.labels, 1), (lengths, 1)]


def _decode(operation: str, chain: Chain, *others: tuple[Any, int]) -> tuple[Path, Ok]:
    result = chain.shape[-1:], index_dtype(chain.num_states)
    arguments = [*_operands(chain), *others]
    path, ok = call(operation, chain.shape[:-1], arguments, [result], chain.whole)
    return path, ok


def viterbi(chain: Chain, prefer: Path | None) -> tuple[Path, Ok]:
    return _decode("viterbi", chain, (prefer, 1))


def draw_best_path(chain: Chain, seeds: Seeds) -> tuple[Path, Ok]:
    return _decode("draw_best_path", chain, (seeds, 1))


def draw_path(chain: Chain, seeds: Seeds) -> tuple[Path, Ok]:
    return _decode("draw_path", chain, (filter(chain)[0].marginals, 2), (seeds, 1))


def _by_state(operation: str, chain: Chain, flag: bool) -> tuple[Marginals, Ok]:
    result = (chain.shape[-1], chain.num_states), chain.dtype
    values, ok = call(operation, chain.shape[:-1], _operands(chain), [result], flag)
    return values, ok


def losses(chain: Chain) -> tuple[Marginals, Ok]:
    return _by_state("losses", chain, False)


def best_paths_left(chain: Chain) -> tuple[Marginals, Ok]:
    return _by_state("best_paths_left", chain, chain.whole)


def log_best_paths(chain: Chain) -> tuple[Float[Array, "*batch"], Ok]:
    batch, result = chain.shape[:-1], ((), chain.dtype)
    value, ok = call("log_best_paths", batch, _operands(chain), [result], chain.whole)
    return value, ok


def messages(chain: Chain, *, reverse: bool) -> tuple[Marginals, Ok]:
    return _by_state("messages", chain, reverse)


def log_marginals(chain: Chain) -> tuple[Marginals, Ok]:
    return _by_state("log_marginals", chain, False)


def message_changes(
    chain: Chain, messages: Marginals, changes: Changes, *, reverse: bool, parts: int
) -> list[Array]:
    batch, site = chain.shape[:-1], messages.shape[-2:]
    bonds = changes.transition.reshape(*batch, *_bonds(chain.transition.log).shape[-3:])
    given = [(messages, 2), (changes.initial, 1), (bonds, 3), (changes.evidence, 2)]
    results = [(site, chain.dtype), (site if parts > 1 else (0, 0), chain.dtype)]
    return call("message_changes", batch, [*_operands(chain), *given], results, reverse)[:parts]


def weight_cotangents(
    chain: Chain, messages: Marginals, cotangents: list[Array], *, reverse: bool
) -> Changes:
    given = [(x, 2) for x in (messages, *cotangents, None)[:3]]
    shapes = (chain.num_states,), _bonds(chain.transition.log).shape[-3:], messages.shape[-2:]
    results = [(shape, chain.dtype) for shape in shapes]
    found = call(
        "weight_cotangents", chain.shape[:-1], [*_operands(chain), *given], results, reverse
    )
    return Changes(*map(jnp.reshape, found[:-1], chain.shapes_for_each_sequence))


def _infer(chain: Chain, *wanted: str, causal: bool = False, slopes: bool = False) -> list[Array]:
    """The log-likelihood, the `wanted` results of the forward-backward algorithm, and `ok`."""
    sites, states = chain.shape[-1], chain.num_states
    symbols = chain.evidence.table.log.shape[1] if isinstance(chain.evidence, Symbols) else 0
    shapes = {
        "marginals": (sites, states),
        "pairs": (sites - 1, states, states),
        "initial": (states,),
        "transitions": (states, states),
        "symbols": (states, symbols),
    }
    asked = [
        (),
        *(shape if name in wanted else (0,) * len(shape) for name, shape in shapes.items()),
    ]
    results = [(shape, chain.dtype) for shape in asked]
    operation = "filter" if causal else "smooth"
    value, *arrays, ok = call(operation, chain.shape[:-1], _operands(chain), results, slopes)
    return [value, *map(dict(zip(shapes, arrays, strict=True)).__getitem__, wanted), ok]


def log_likelihood(chain: Chain) -> tuple[Float[Array, "*batch"], Ok]:
    value, ok = _infer(chain)
    return value, ok


def filter(chain: Chain) -> tuple[Posterior, Ok]:
    value, marginals, ok = _infer(chain, "marginals", causal=True)
    return Posterior(marginals, value), ok


def smooth(chain: Chain) -> tuple[Posterior, Ok]:
    value, marginals, ok = _infer(chain, "marginals")
    return Posterior(marginals, value), ok


def pair_marginals(chain: Chain) -> tuple[Float[Array, "*batch bonds K K"], Ok]:
    _, pairs, ok = _infer(chain, "pairs")
    return pairs, ok


def path_entropy(chain: Chain) -> tuple[Float[Array, "*batch"], Ok]:
    _, first, pairs, ok = _infer(chain, "initial", "pairs")
    value, _ = call("path_entropy", chain.shape[:-1], [(first, 1), (pairs, 3)], [((), chain.dtype)])
    return jnp.where(ok, value, jnp.nan), ok


def expected_counts(chain: Chain, *, slopes: bool) -> tuple[Counts, Ok]:
    bonds = "pairs" if chain.transition.log.ndim > 2 else "transitions"
    symbols = chain.evidence.table.log.shape[1] if isinstance(chain.evidence, Symbols) else 0
    sites = "symbols" if 0 < symbols <= _MOST_SYMBOLS_TO_COUNT else "marginals"
    *counts, evidence, ok = _infer(chain, "initial", bonds, sites, slopes=slopes)
    if isinstance(chain.evidence, Symbols) and sites == "marginals":
        evidence = count_symbols(evidence, chain.evidence.obs, symbols)
    return Counts(*counts, evidence), ok  # type: ignore[call-arg]


def _links(pairs: Float[Array, "*batch bonds K K"]) -> Float[Array, "*batch N"]:
    result = (pairs.shape[-3] + 1,), pairs.dtype
    return call("links", pairs.shape[:-3], [(pairs, 3)], [result])[0]


def links(chain: Chain) -> tuple[Float[Array, "*batch N"], Ok]:
    pairs, ok = pair_marginals(chain)
    return _links(pairs), ok


def _judged(scores: Chain, path: Path | None, truth: TrueStates) -> list[tuple[Any, int]]:
    return [*_operands(scores), (path, 1), (truth.marginals, 2), (truth.pairs, 3)]


def label_gains(scores: Chain, chain: Chain, path: Path) -> tuple[Gains, Ok]:
    truth = TrueStates(*_infer(chain, "marginals", "pairs")[1:3])
    arguments, results = _judged(scores, path, truth), [(chain.shape[-1:], chain.dtype)] * 2
    gain, wrong, ok = call("label_gains", chain.shape[:-1], arguments, results, scores.whole)
    return Gains(gain, wrong, _links(truth.pairs)), ok


def horizons(
    scores: Chain, path: Path | None, truth: TrueStates, *, window: int
) -> tuple[Array, Array]:
    arguments = [*_judged(scores, path, truth), (jnp.int32(window), 0)]
    results = [(scores.shape[-1:], jnp.int32), (scores.shape[-1:], scores.dtype)]
    horizon, leftward, _ = call("horizons", scores.shape[:-1], arguments, results, scores.whole)
    return horizon, leftward


def onward_gains(
    scores: Chain, path: Path | None, truth: TrueStates, *sites: Any, window: int, size: int
) -> Array:
    arguments = [*_judged(scores, path, truth), *((x, 1) for x in sites)]
    result = (size,), scores.dtype
    return call("onward_gains", scores.shape[:-1], arguments, [result], scores.whole)[0]


def priced_batch(
    worth: Array, table: GainTable, slack: Array | None, *, window: int
) -> tuple[Array, Array]:
    arguments = [(x, 1) for x in (worth, table.entries, slack, table.spans, table.offsets)]
    mask, total, _ = call(
        "priced_batch", worth.shape[:-1], arguments, [(worth.shape[-1:], bool), ((), worth.dtype)]
    )
    return mask, total


def sitewise_gains(chain: Chain, tol: Float[Array, ""]) -> tuple[Float[Array, "*batch N"], Ok]:
    _, marginals, pairs, ok = _infer(chain, "marginals", "pairs")
    arguments = [(marginals, 2), (pairs, 3), (tol.astype(chain.dtype), 0)]
    return call("sitewise_gains", chain.shape[:-1], arguments, [(chain.shape[-1:], chain.dtype)])[
        0
    ], ok


def discounted(score: Float[Array, "*batch N"], link: Float[Array, "*batch N"]) -> Array:
    result = score.shape[-1:], score.dtype
    return call("discounted", score.shape[:-1], [(score, 1), (link, 1)], [result])[0]


def best_sites(score: Float[Array, "*batch N"], budget: Int[Array, "*batch"]) -> Array:
    result = score.shape[-1:], bool
    return call("best_sites", score.shape[:-1], [(score, 1), (budget, 0)], [result])[0]


def draw_flips(
    seeds: Seeds, threshold: UInt32[Array, " #N"], *, length: int, walk: bool
) -> Int8[Array, "*batch N"]:
    arguments = [(seeds, 1), (threshold, 1)]
    return call("draw_flips", seeds.shape[:-1], arguments, [((length,), jnp.int8)], walk)[0]


def draw_states(
    seeds: Seeds,
    initial: Float[Array, " K"],
    transition: Float[Array, "*bonds K K"],
    *,
    length: int,
) -> Path:
    arguments = [(initial, 1), (_bonds(transition), 3), (seeds, 1)]
    result = (length,), index_dtype(len(initial))
    return call("draw_states", seeds.shape[:-1], arguments, [result])[0]
