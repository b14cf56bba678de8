"""The E-step: all that a posterior, or one path, says about the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bshmm_jax.chain.schedule import Layout, Plan
from bshmm_jax.chain.semirings import Linear
from bshmm_jax.chain.trellis import Pairs, Trellis
from bshmm_jax.inference.chains import chain_of, layout_of, on_posterior, one_of
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job
from bshmm_jax.inference.likelihood import path_terms
from bshmm_jax.learning.tallies import Term, tally
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, GaussianHMM, look_up

# Up to this many symbols, comparing each site with every symbol is faster than scattering.
_COMPARE_LIMIT = 16


class Statistics(NamedTuple):
    """Expected counts. A kernel gives them for each sequence, on a leading axis.

    Attributes:
        transition: one matrix, or one for each bond if the model has one for each.
        emission: counts of symbols by state, (K, *D, M), or (N, 2, 2) if eps varies; or for a
            Gaussian, (3, K, *D): the sums of 1, z and z², where z = (obs - mean) / std.
    """

    log_likelihood: Float[Array, "*batch"]
    initial: Float[Array, "*batch K"]
    transition: Float[Array, "*batch K K"]
    emission: Float[Array, "..."] | None


def _beside(weights: Float[Array, "K lanes"], term: Array) -> Array:
    """A site's state probabilities, with the rank of a `term` that has the states first."""
    return weights.reshape(len(weights), *[1] * (term.ndim - 2), -1)


def _symbols(count: int, weights: Array, symbol: Array) -> Float[Array, "K *D M lanes"]:
    seen = jax.nn.one_hot(symbol, count, dtype=bool, axis=symbol.ndim - 1)[None]
    return jnp.where(seen, _beside(weights, seen), 0)


def _moments(mean: Array, std: Array, weights: Array, obs: Array) -> Float[Array, "3 K *D lanes"]:
    # About the present mean and in its units, so that float32 keeps a small spread far from 0.
    z = (obs[None] - mean) / std
    weights = _beside(weights, z)
    powers = jnp.stack(jnp.broadcast_arrays(weights, weights * z, weights * z * z))
    return jnp.where(((weights > 0) & ~jnp.isnan(z))[None], powers, 0)


def _site_term(model: Any, layout: Layout) -> Term | None:
    """What a site adds to the emission's statistics, if that is a few numbers."""
    if isinstance(model, GaussianHMM):
        return partial(_moments, layout.per_lane(model.mean), layout.per_lane(model.std))
    if isinstance(model, BinarySymmetricHMM):
        return partial(_symbols, 2) if model.h.ndim == 1 else None
    if isinstance(model, CategoricalHMM) and model.num_symbols <= _COMPARE_LIMIT:
        return partial(_symbols, model.num_symbols)
    return None


def _scattered_counts(
    marginals: Float[Array, "B N K"], obs: Int[Array, "B N *D"], symbols: int
) -> Float[Array, "B K *D M"]:
    def count(weights: Array, channel: Array) -> Float[Array, "K M"]:
        table = jnp.zeros((symbols + 1, weights.shape[-1]), weights.dtype)
        return jax.vjp(lambda table: look_up(table, channel), table)[1](weights)[0][:-1].T

    return jax.vmap(count if obs.ndim == 2 else jax.vmap(count, (None, 1), 1))(marginals, obs)


def _emission(model: Any, obs: Array, layout: Layout, marginals: Array) -> Array | None:
    if term := _site_term(model, layout):
        sites = marginals, layout.pack(obs)
        return layout.accumulate(lambda site: term(*site), sites, layout.sites)
    if isinstance(model, BinarySymmetricHMM):
        seen = obs[:, :, None, None] == jnp.arange(2, dtype=obs.dtype)[None, None, None]
        return jnp.where(seen, layout.unpack(marginals)[..., None], 0)
    if isinstance(model, CategoricalHMM):
        return _scattered_counts(layout.unpack(marginals), obs, model.num_symbols)
    return None


def _counts(
    model: Model, obs: Array, layout: Layout, marginals: Float[Array, "steps K lanes"], pairs: Pairs
) -> tuple[Array, Array, Array | None]:
    if one_of(model).fixed_length is None:
        transition = layout.accumulate(Pairs.marginals, pairs, layout.bonds)
    else:
        transition = layout.unpack(pairs.marginals())[:, 1:]
    return layout.first(marginals).T, transition, _emission(model, obs, layout, marginals)


@job()
def expected_statistics(model: Model, data: Data, plan: Plan) -> Outcome:
    """The counts that the posterior expects, with log p(obs, labels)."""

    def reduce(trellis: Trellis) -> Statistics:
        layout = trellis.layout
        if (term := _site_term(model, layout)) and one_of(model).fixed_length is None:
            return Statistics(trellis.log_total, *tally(trellis, term, layout.pack(data.obs)))
        counts = _counts(model, data.obs, layout, trellis.marginals, trellis.pairs)
        return Statistics(trellis.log_total, *counts)

    return on_posterior(reduce, model, data, plan)


@job()
def path_statistics(model: Model, data: Data, plan: Plan) -> Outcome:
    """The counts along `data.path`, with log p(obs, path)."""
    assert data.path is not None
    layout, like = layout_of(model, data, plan), one_of(model)
    path = layout.pack(data.path).astype(jnp.int32)
    states = jax.nn.one_hot(path, like.num_states, dtype=like.dtype, axis=1)
    anywhere = Linear(jnp.ones((1, 1, 1, 1), like.dtype))
    pairs = Pairs(Linear(layout.previous(states)), anywhere, Linear(states))
    log_joint = path_terms(chain_of(model, data), data).sum(-1)
    counts = _counts(model, data.obs, layout, states, pairs)
    return Statistics(log_joint, *counts), data.path[:, 0] >= 0
