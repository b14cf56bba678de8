"""Data from the couplings (J, h), decoded and labelled by someone who assumes others."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

import bshmm_jax as bs
from bshmm_jax._ratio import Ratio
from bshmm_jax.studies._labelling import ONE_MODEL, WINDOW, chosen
from bshmm_jax.studies.study import COUPLING, Axis, Length, Share, number, one_of

# A committee tries so many values of each coupling, and plans with the likeliest few pairs.
VALUES, MEMBERS = 5, 3

Belief = tuple[Float[Array, "members 2"], Float[Array, " members"]]


def _committee(couplings: Float[Array, "members 2"], weights: Any = None) -> bs.Committee:
    return bs.Committee(jax.vmap(bs.BinarySymmetricHMM.from_ising)(*couplings.T), weights)


def _certain(couplings: Float[Array, " 2"]) -> Belief:
    return jnp.tile(couplings, (MEMBERS, 1)), jnp.ones(MEMBERS)


def _doubtful(couplings: Float[Array, " 2"], doubt: float, obs: Array) -> Belief:
    """What the data leave possible, among couplings within a factor `doubt` of these."""
    factors = np.geomspace(1 / doubt, doubt, VALUES)
    pairs = couplings[None] * np.stack(np.meshgrid(factors, factors), -1).reshape(-1, 2)
    weights, likeliest = jax.lax.top_k(_committee(pairs).given(obs).weights, MEMBERS)
    return pairs[likeliest], weights


def kernel(
    key: PRNGKeyArray,
    J_assumed: Annotated[Axis, COUPLING],
    h_assumed: Annotated[Axis, COUPLING],
    J: Annotated[float, COUPLING],
    h: Annotated[float, COUPLING],
    strategies: Sequence[Annotated[str, one_of("committee", *ONE_MODEL)]],
    doubt: Annotated[float, number(1, 100)],
    budget: Share,
    length: Length,
) -> dict[str, Ratio]:
    """One chain, which the assumed model always decodes.

    Errors are exact expectations under the truth, given the observations. A strategy's regret is
    what it leaves beyond the best batch for that decoder, which only the truth could tell.
    """
    chain_key, tie_key, site_key = jax.random.split(key, 3)
    true, assumed = jnp.array([J, h]), jnp.stack([J_assumed, h_assumed])
    truth, model = (bs.BinarySymmetricHMM.from_ising(*couplings) for couplings in (true, assumed))
    _, obs = bs.sample(chain_key, truth, length)
    path, labels = bs.viterbi(model, obs, key=tie_key), jnp.int32(round(budget * length))

    def planned(belief: Belief) -> Bool[Array, " N"]:
        return bs.plan(model, obs, labels, truth=_committee(*belief), path=path, window=WINDOW).mask

    # All plans have one form, so that the planner is compiled once.
    beliefs = {"best": _certain(true), "optimal": _certain(assumed)}
    beliefs["committee"] = _doubtful(assumed, doubt, obs)
    beliefs = {name: beliefs[name] for name in ("best", *strategies) if name in beliefs}
    plans = jax.vmap(planned)(jax.tree.map(lambda *x: jnp.stack(x), *beliefs.values()))
    by_name = dict(zip(beliefs, plans, strict=True))
    masks = [
        by_name[name] if name in by_name else chosen(name, site_key, labels, model, obs, path)
        for name in ("best", *strategies)
    ]
    worth = partial(bs.errors_removed, model, obs, truth=truth, path=path)
    removed = jax.vmap(worth)(jnp.stack(masks))
    marginals = bs.smooth(truth, obs).marginals
    passive = jnp.where(path == 0, marginals[:, 1], marginals[:, 0]).sum()
    return {
        "passive_error": Ratio(passive, length),
        "error": Ratio(passive - removed[1:], length),
        "regret": Ratio(removed[0] - removed[1:], length),
        "share_of_best": Ratio(removed[1:], removed[0]),
    }


def dims(settings: Mapping[str, Any]) -> dict[str, Any]:
    strategies = {"strategy": settings["strategies"]}
    return dict.fromkeys(["error", "regret", "share_of_best"], strategies)
