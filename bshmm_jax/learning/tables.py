"""A chain's probabilities as tables of distributions, so that one rule learns them all.

A coupling of the binary symmetric model is the table (agree, disagree).
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.emissions import dirichlet
from bshmm_jax.learning.parameters import Free, constraint_of, family_names
from bshmm_jax.learning.statistics import Guide, Statistics
from bshmm_jax.models.base import CHAIN, Model
from bshmm_jax.models.binary import BinarySymmetricHMM

Tables = dict[str, Float[Array, "... outcomes"]]

_LIFT = 1e-6


def tables_of(model: Model, free: Free) -> Tables:
    if isinstance(model, BinarySymmetricHMM):
        return {
            name: jax.nn.sigmoid(jnp.stack([2 * vars(model)[name], -2 * vars(model)[name]], -1))
            for name in free
        }
    return {name: vars(model)[name] for name in CHAIN if name in free}


def with_tables(model: Model, tables: Tables) -> Model:
    if isinstance(model, BinarySymmetricHMM):
        tables = {name: (jnp.log(p[..., 0]) - jnp.log(p[..., 1])) / 2 for name, p in tables.items()}
    return model.with_parameters(**tables)


def _agreement(x: Float[Array, "... 2 2"]) -> Float[Array, "... 2"]:
    return jnp.stack([x[..., 0, 0] + x[..., 1, 1], x[..., 0, 1] + x[..., 1, 0]], -1)


def counts_of(model: Model, free: Free, statistics: Statistics) -> Tables:
    if isinstance(model, BinarySymmetricHMM):
        matrices = {"J": statistics.transition, "h": statistics.by_symbol(model)}
        return {name: _agreement(matrices[name]) for name in free}
    return {name: getattr(statistics, name) for name in CHAIN if name in free}


def concentrations_of(model: Model, free: Free, prior: Any) -> Tables:
    """A checked `Prior`, in the shape of the model's tables."""
    if isinstance(model, BinarySymmetricHMM):
        return {
            name: _agreement(prior.transition if name == "J" else prior.emission) / 2
            for name in free
        }
    return {name: getattr(prior, name) for name in CHAIN if name in free}


def log_prior(model: Any, free: Free, guide: Guide) -> Any:
    """The log-density that the guide's prior gives to the free parameters, up to a constant."""
    if guide.prior is None:
        return 0.0
    concentrations = concentrations_of(model, free, guide.prior)
    value = sum(
        dirichlet.log_density(p, concentrations[name]) for name, p in tables_of(model, free).items()
    )
    return value + (model.emission_family().log_prior(*guide) if family_names(model) else 0.0)


def lifted(model: Model, free: Free, prior: Any, above: float) -> Model:
    """A start without the zeros that an earlier fit left where a concentration is `above` that.

    A new label could otherwise be impossible under the start, and so never be learned from.
    """
    if prior is None:
        return model
    tables, alpha, old = (
        tables_of(model, free),
        concentrations_of(model, free, prior),
        model.parameters_by_name(),
    )
    for name in family_names(model):
        if name in free and constraint_of(model, name) == "simplex" and prior.emission is not None:
            tables[name], alpha[name] = old[name], prior.emission
    raised = {name: (p == 0) & (alpha[name] > above) for name, p in tables.items()}
    rows = {
        name: dirichlet.normalised(jnp.where(raised[name], _LIFT, p), p)
        for name, p in tables.items()
    }
    new = with_tables(model, rows).parameters_by_name()
    return model.with_parameters(
        **{name: jnp.where(raised[name].any(), new[name], old[name]) for name in tables}
    )
