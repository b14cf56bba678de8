"""A chain's probabilities as tables of distributions, so that one rule learns them all.

A coupling of the binary symmetric model is the table (agree, disagree).
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.emissions import dirichlet
from bshmm_jax.learning.parameters import Free, constraint_of, family_names
from bshmm_jax.models.base import CHAIN, Model
from bshmm_jax.models.binary import BinarySymmetricHMM

Tables = dict[str, Float[Array, "... outcomes"]]

_LIFT = 1e-6


def tables_of(model: Model, free: Free) -> Tables:
    values = model.parameters_by_name()
    if isinstance(model, BinarySymmetricHMM):
        return {k: jax.nn.sigmoid(2 * jnp.stack([values[k], -values[k]], -1)) for k in free}
    return {name: values[name] for name in CHAIN if name in free}


def with_tables(model: Model, tables: Tables) -> Any:
    if isinstance(model, BinarySymmetricHMM):
        tables = {name: (jnp.log(p[..., 0]) - jnp.log(p[..., 1])) / 2 for name, p in tables.items()}
    return model.with_parameters(**tables)


def _agreement(x: Float[Array, "... 2 2"]) -> Float[Array, "... 2"]:
    return jnp.stack([x[..., 0, 0] + x[..., 1, 1], x[..., 0, 1] + x[..., 1, 0]], -1)


def counts_of(model: Model, free: Free, statistics: Any) -> Tables:
    """The E-step's `Statistics`, in the shape of the model's tables."""
    if not isinstance(model, BinarySymmetricHMM):
        return {name: getattr(statistics, name) for name in CHAIN if name in free}
    by_symbol = statistics.weights.T
    if model.h.ndim:
        seen = statistics.obs[:, None, None] == jnp.arange(2)[None, None]
        by_symbol = (seen * statistics.weights[..., None]).reshape(-1, len(model.h), 2, 2).sum(0)
    return {k: _agreement({"J": statistics.transition, "h": by_symbol}[k]) for k in free}


def concentrations_of(model: Model, free: Free, prior: Any) -> Tables:
    """A checked `Prior`, in the shape of the model's tables."""
    if not isinstance(model, BinarySymmetricHMM):
        return {name: getattr(prior, name) for name in CHAIN if name in free}
    return {k: _agreement({"J": prior.transition, "h": prior.emission}[k]) / 2 for k in free}


def lifted(model: Model, free: Free, prior: Any, above: float) -> Model:
    """A start without the zeros that an earlier fit left where a concentration is `above` that.

    A new label could otherwise be impossible under the start, and so never be learned from.
    """
    if prior is None:
        return model
    tables, alpha = tables_of(model, free), concentrations_of(model, free, prior)
    old = model.parameters_by_name()
    for name in family_names(model):
        if name in free and constraint_of(model, name) == "simplex" and prior.emission is not None:
            tables[name], alpha[name] = old[name], prior.emission
    raised = {name: (p == 0) & (alpha[name] > above) for name, p in tables.items()}
    rows = {k: dirichlet.normalised(jnp.where(raised[k], _LIFT, p), p) for k, p in tables.items()}
    new = with_tables(model, rows).parameters_by_name()
    return model.with_parameters(**{k: jnp.where(raised[k].any(), new[k], old[k]) for k in tables})
