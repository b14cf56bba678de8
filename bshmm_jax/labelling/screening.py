"""Readings of a table that do not belong: they become gaps, or the table is refused."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.files.sequences import Sequences
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import counted, listed, quoted
from bshmm_jax.learning.outliers import outliers
from bshmm_jax.models.base import HMM
from bshmm_jax.models.stack import Stack

_DRAWS = 1000
# Nats below the least likely of a state's own draws: for a Gaussian, about 5 and 8 deviations.
_UNLIKE, _UNEXPLAINED = 8.0, 25.0
_NARROWER, _ROWS_TO_SHOW_A_RANGE = 20, 50

Obs = Float[np.ndarray, "rows D"]


def _in_order(
    obs: Obs, sequences: Sequences, labels: np.ndarray | None = None, states: int = 0
) -> Bool[np.ndarray, "rows D"]:
    order, wild = sequences.order, np.empty(obs.shape, bool)
    wild[order] = outliers(obs[order], None if labels is None else labels[order], states)
    return wild


def without_outliers(
    table: Table,
    columns: Sequence[str],
    obs: Obs,
    sequences: Sequences,
    measured: Sequence[bool],
    labels: Int[np.ndarray, " rows"] | None = None,
) -> tuple[Obs, list[str]]:
    """`obs` with gaps for the outliers of its `measured` channels, and a note on them."""
    if not any(measured):
        return obs, []
    states = 0 if labels is None else int(labels.max()) + 1
    wild = _in_order(obs, sequences, labels, states) & np.array(measured)[None]
    if not wild.any():
        return obs, []
    row, channel = np.argwhere(wild)[0]
    note = (
        f"set aside {counted(int(wild.sum()), 'reading')} far from all others, first "
        f"{quoted(table.column(columns[channel]).iloc[row])} in row {table.cells.index[row]}, "
        f"column {quoted(columns[channel])}; if such readings are real, give --keep-outliers"
    )
    return np.where(wild, np.nan, obs), [note]


def _law_of_readings(model: Any) -> Emission | None:
    """The family that says which real readings a model, or one of a stack, expects."""
    for member in getattr(model, "members", [model]):
        if isinstance(member, HMM) and member.num_symbols is None:
            family = member.emission_family()
            family = family.emission if isinstance(family, Tempered) else family
            if family.defines("draw"):
                return family
    return None


@jax.jit
def _surprise(
    family: Emission, states: Int[Array, " K"], obs: Float[Array, "B N ..."]
) -> tuple[Float[Array, "B N"], Float[Array, "..."]]:
    """How far each site lies below what the nearest state draws, and the narrowest state's step."""

    def own(state: Array) -> tuple[Array, Array]:
        draws = family.draw(jax.random.key(0), jnp.full(_DRAWS, state)).astype(obs.dtype)
        step = jnp.abs(jnp.diff(draws, axis=0)).mean(0)
        return jnp.nanmin(family.log_evidence(draws)[family.memory :, state]), step

    least, steps = jax.vmap(own)(states)
    return (least[None, None] - jax.vmap(family.log_evidence)(obs)).min(-1), steps.min(0)


def without_unexplained(
    table: Table, columns: Sequence[str], obs: Obs, sequences: Sequences, model: Any
) -> tuple[Obs, list[str]]:
    """`obs` with gaps in the rows that no state of `model` explains, and a note on them.

    Raises:
        ValueError: Most rows are such, or all are far narrower than any state.
    """
    seen = ~np.isnan(obs).all(1) if obs.dtype.kind == "f" else np.zeros(0, bool)
    if not seen.any() or (family := _law_of_readings(model)) is None:
        return obs, []
    origin, surprise = family.origin(), np.zeros(len(obs), np.float32)
    centred = obs.reshape(len(obs), *family.site_shape) - origin
    for batch in sequences.batches():
        at_sites, step = _surprise(
            family.shifted(-origin), jnp.arange(model.num_states), batch.gather(centred)
        )
        batch.scatter(at_sites, surprise)
    surprise /= np.sqrt(len(columns))
    remedy = "check the units, or fit the model again; --keep-outliers decodes them as they are"
    if (unlike := seen & (surprise > _UNLIKE)).sum() > seen.sum() / 2:
        raise ValueError(
            f"{table.path}: {unlike.sum() / seen.sum():.0%} of the readings of "
            f"{listed(columns, 4)} are far from every state of the model, first in row "
            f"{table.cells.index[unlike][0]}; {remedy}"
        )
    extent = np.fmax.reduce(obs) - np.fmin.reduce(obs)
    is_narrow = (extent > 0) & (_NARROWER * extent < np.ravel(step))
    # A regression draws inputs of its own scale, and so shows nothing of the data's.
    if is_narrow.all() and not family.num_inputs and seen.sum() >= _ROWS_TO_SHOW_A_RANGE:
        raise ValueError(
            f"{table.path}: the range of {listed(columns, 4)} is far narrower than any state of "
            f"the model; {remedy}"
        )
    if isinstance(model, Stack):  # its other members may explain what this one does not
        return obs, []
    unexplained = seen & (surprise > _UNEXPLAINED)
    if np.isnan(surprise).any():  # a value that the family does not take, such as -9999 as a count
        unexplained |= np.isnan(surprise) & _in_order(obs, sequences).any(1)
    if not unexplained.any():
        return obs, []
    note = (
        f"set aside {counted(int(unexplained.sum()), 'row')} that no state explains, first row "
        f"{table.cells.index[unexplained][0]}"
    )
    return np.where(unexplained[:, None], np.nan, obs), [note]
