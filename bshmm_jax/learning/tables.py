"""A model's probabilities as tables of distributions, so that one rule learns them all.

A coupling of the binary symmetric model is the table (agree, disagree).
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.learning.problem import Free, replaced
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, GaussianHMM

Tables = dict[str, Float[Array, "... outcomes"]]

CHAIN = ("initial", "transition")
_FAMILIES = BinarySymmetricHMM, CategoricalHMM, GaussianHMM
_LIFT = 1e-6


def family(model: Model) -> type[Model] | None:
    """The built-in class whose emissions `model` has, unless a subclass has changed them."""
    for kind in _FAMILIES:
        if type(model).evidence_factor is kind.evidence_factor and model.fields == kind.fields:
            return kind
    return None


def require_counts_suffice(model: Model, free: Free, function: str) -> None:
    own = tuple(name for name in free if name not in CHAIN)
    if own and family(model) is None:
        raise ValueError(
            f"{function} has no update for {', '.join(own)} of {type(model).__name__}; learn "
            f"every parameter with bs.fit_gradient, or the chain alone with fixed={own}"
        )


def table_names(model: Model, free: Free) -> Free:
    if isinstance(model, BinarySymmetricHMM):
        return free
    names = (*CHAIN, "emission") if isinstance(model, CategoricalHMM) else CHAIN
    return tuple(name for name in names if name in free)


def tables_of(model: Model, free: Free) -> Tables:
    tables = {name: getattr(model, name) for name in table_names(model, free)}
    if isinstance(model, BinarySymmetricHMM):
        return {name: jax.nn.sigmoid(jnp.stack([2 * c, -2 * c], -1)) for name, c in tables.items()}
    return tables


def with_tables(model: Model, tables: Tables) -> Model:
    if isinstance(model, BinarySymmetricHMM):
        tables = {name: (jnp.log(p[..., 0]) - jnp.log(p[..., 1])) / 2 for name, p in tables.items()}
    return replaced(model, tables)


def _agreement(x: Float[Array, "... 2 2"]) -> Float[Array, "... 2"]:
    return jnp.stack([x[..., 0, 0] + x[..., 1, 1], x[..., 0, 1] + x[..., 1, 0]], -1)


def counts_of(model: Model, free: Free, counts: Any) -> Tables:
    """`Statistics`, in the shape of the model's tables."""
    if isinstance(model, BinarySymmetricHMM):
        matrices = {"J": counts.transition, "h": counts.emission}
        return {name: _agreement(matrices[name]) for name in free}
    return {name: getattr(counts, name) for name in table_names(model, free)}


def concentrations_of(model: Model, free: Free, prior: Any) -> Tables:
    """A checked `Prior`, in the shape of the model's tables."""
    tied = 2 if isinstance(model, BinarySymmetricHMM) else 1
    return {name: x / tied for name, x in counts_of(model, free, prior).items()}


def normalised(weights: Float[Array, "... M"], otherwise: Float[Array, "... M"]) -> Array:
    """Rows that sum to 1; a row with no weight keeps its old values."""
    total = weights.sum(-1, keepdims=True)
    return jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), otherwise)


def lifted(model: Model, free: Free, prior: Any, above: float) -> Model:
    """A start without the zeros that an earlier fit left where a concentration is `above` that.

    A new label could otherwise be impossible under the start, and so never be learned from.
    """
    tables, alpha = tables_of(model, free), concentrations_of(model, free, prior)
    raised = {name: (p == 0) & (alpha[name] > above) for name, p in tables.items()}
    new = with_tables(
        model,
        {name: normalised(jnp.where(raised[name], _LIFT, p), p) for name, p in tables.items()},
    )
    return replaced(
        model,
        {
            name: jnp.where(raised[name].any(), vars(new)[name], vars(model)[name])
            for name in tables
        },
    )
