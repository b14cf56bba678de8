"""Data that break the binary model in kind: labels in one batch or in rounds, refitted or not."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray
from msgspec import Meta

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.selection.strategies import STRATEGIES
from bshmm_jax.studies._labelling import ONE_MODEL, chosen
from bshmm_jax.studies._sites import count
from bshmm_jax.studies.study import BELOW_HALF, Axis, Length, Share, integer, number, one_of

EM_STEPS = 30  # at most, before each round


def kernel(
    key: PRNGKeyArray,
    eps: Annotated[Axis, BELOW_HALF],
    q: Annotated[float, BELOW_HALF],
    kinds: Sequence[Annotated[str, one_of("none", *bs.mismatch.__all__)]],
    burst_length: Length,
    asymmetry: Annotated[float, Meta(ge=-1, le=1, description="a number from -1 to 1")],
    amplitude: Share,
    variation: Annotated[float, number(0, 10)],
    strategies: Sequence[Annotated[str, one_of(*ONE_MODEL)]],
    rounds: Sequence[Annotated[int, integer(1, 1000)]],
    budget: Share,
    length: Length,
) -> dict[str, Ratio]:
    """One chain of each kind. EM refits before each round, and before the last decoding."""
    chain_key, site_key = jax.random.split(key)
    given, total = bs.BinarySymmetricHMM(q, eps), round(budget * length)
    sources = {
        "none": partial(bs.mismatch.asymmetric, asymmetry=0),
        "bursts": partial(bs.mismatch.bursts, burst_length=burst_length),
        "asymmetric": partial(bs.mismatch.asymmetric, asymmetry=asymmetry),
        "drift": partial(bs.mismatch.drift, amplitude=amplitude),
        "dwell": partial(bs.mismatch.dwell, variation=variation),
    }
    chains = jnp.array([sources[kind](chain_key, given, length) for kind in kinds])
    is_planned = jnp.array([STRATEGIES[name].planned for name in strategies])
    nothing = jnp.zeros(length, bool)

    def ask(planned: bool, strategy: Array, *question: Any) -> Bool[Array, " N"]:
        """The quick strategies share a branch, so that their smoothing is compiled once."""
        masks = [
            chosen(name, *question) if STRATEGIES[name].planned == planned else nothing
            for name in strategies
        ]
        return jnp.stack(masks)[strategy]

    ways = partial(ask, False), partial(ask, True), lambda *_: nothing

    def errors(case: Int[Array, " 4"]) -> tuple[Array, Array]:
        (states, obs), refit, turns, strategy = chains[case[0]], *case[1:]

        def one_round(turn: Array, known: tuple) -> tuple:
            model, labels, path, passive = known
            refitted = partial(bs.fit_em, obs=obs, labels=labels, max_steps=EM_STEPS)
            model = lax.cond(refit == 1, lambda m: refitted(m).model, lambda m: m, model)
            path = bs.viterbi(model, obs, labels=labels, prefer=path)
            question = jax.random.fold_in(site_key, turn), (total + turns - 1 - turn) // turns
            way = jnp.where(turn < turns, is_planned[strategy], 2)  # the last turn only decodes
            asked = lax.switch(way, ways, strategy, *question, model, obs, path, labels)
            passive = jnp.where(turn == 0, count(path != states), passive)
            return model, bs.reveal(states, asked, labels), path, passive

        start = given, jnp.full_like(states, bs.MISSING), obs, jnp.int32(0)
        *_, path, passive = lax.fori_loop(0, turns + 1, one_round, start)
        return passive, count(path != states)

    # One case after another, so that each strategy, EM and the decoder are compiled once.
    axes = range(len(kinds)), (0, 1), rounds, range(len(strategies))
    cases = jnp.array(list(itertools.product(*axes)), jnp.int32)
    passive, left = (each.reshape(*map(len, axes)) for each in lax.map(errors, cases))
    removed = passive - left
    return {
        "passive_error": Ratio(passive[:, :, 0, 0], length),
        "error": Ratio(left, length),
        "removed": Ratio(removed, passive),
        "behind_first": Ratio(left - left[..., :1], passive),
        "added_by_rounds": Ratio(removed - removed[:, :, :1], removed[:, :, :1]),
        "saved_by_refitting": Ratio(left[:, 0] - left[:, 1], left[:, 0]),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The paired differences are from the first strategy, and from the first number of rounds."""
    kind, refit = {"kind": settings["kinds"]}, {"refit": ["no", "yes"]}
    labelling = {"rounds": settings["rounds"], "strategy": settings["strategies"]}
    cases = dict.fromkeys(
        ["error", "removed", "behind_first", "added_by_rounds"], kind | refit | labelling
    )
    return cases | {"passive_error": kind | refit, "saved_by_refitting": kind | labelling}
