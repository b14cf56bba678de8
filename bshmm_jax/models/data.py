"""A batch of sequences: from users' arguments to the arrays that kernels read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Shaped

from bshmm_jax._arrays import (
    MISSING,
    AnyArray,
    as_sequences,
    checked_lengths,
    encode,
    is_traced,
    namespace,
    per_site,
    real_sites,
)
from bshmm_jax.models.base import HMM, Model


class Data(NamedTuple):
    obs: Shaped[AnyArray, "..."]
    labels: Int[AnyArray, "*batch N"] | None = None
    lengths: Int[AnyArray, "*batch"] | None = None


def sites_shape(model: Model, obs: Any) -> tuple[int, ...]:
    """(*batch, N)"""
    return obs.shape[: obs.ndim - len(model.site_shape)]


def _without_column(obs: AnyArray, is_table: bool) -> AnyArray:
    """For a model without channels, a last axis of one is a column, not sequences of one site."""
    if obs.ndim > 1 and obs.shape[-1] == 1 < obs.shape[-2]:
        return obs[..., 0]
    if is_table and obs.ndim == 2 and obs.shape[0] > obs.shape[1]:
        raise ValueError(
            f"obs is a table of {obs.shape[1]} columns, but the model has no channels; pass "
            "one column, obs.T.to_numpy() for a sequence in each column, obs.to_numpy() for one in "
            "each row, or a model with channels"
        )
    return obs


def given(model: Model, obs: Any, labels: Any, lengths: Any) -> Data:
    """The arguments as arrays of matching shapes, with their values as the user gave them."""
    model.check_unbatched()
    is_table = hasattr(obs, "columns")
    (obs, lengths), site = as_sequences(obs, "obs", lengths), model.site_shape
    if not site and np.shape(lengths) != obs.shape[:-1]:
        obs = _without_column(obs, is_table)
    if obs.ndim <= len(site) or obs.shape[obs.ndim - len(site) :] != site:
        wanted = ", ".join(["...", "sites", *map(str, site)])
        raise ValueError(f"obs has shape {obs.shape}; this model needs ({wanted})")
    shape = sites_shape(model, obs)
    if 0 in shape:
        raise ValueError(f"obs is empty (shape {obs.shape}); a sequence needs at least one site")
    if (fixed := model.fixed_length or shape[-1]) != shape[-1]:
        raise ValueError(
            f"obs has {shape[-1]} sites, but the model has {fixed - 1} transitions where "
            f"{shape[-1] - 1} are needed; for shorter sequences, pad them and pass lengths="
        )
    if model.fixed_batch not in ((), shape[:-1]):
        raise ValueError(
            f"obs is a batch of shape {shape[:-1]}, but the model has transitions for each "
            f"sequence of a batch of shape {model.fixed_batch}"
        )
    lengths = checked_lengths(lengths, shape)
    return Data(obs, per_site(labels, "labels", shape, lengths), lengths)


def encoded_states(states: Any, count: int, lengths: Any) -> Any:
    """Labels or a path in the kernels' type, and MISSING past each length."""
    return (
        None if states is None else _padded(encode(states, count), lengths, states.shape, MISSING)
    )


def _padded(values: Any, lengths: Any, shape: tuple[int, ...], gap: float) -> Any:
    if lengths is None:
        return values
    inside = real_sites(lengths, shape).reshape(*shape, *[1] * (values.ndim - len(shape)))
    return namespace(values, inside).where(inside, values, values.dtype.type(gap))


def _with_gaps(readings: Any) -> Any:
    """With NaN for MISSING. Readings that are known to have none are not copied."""
    if readings.dtype.kind in "ub":
        return readings
    on_host = isinstance(readings, np.ndarray) or (
        not is_traced(readings) and all(device.platform == "cpu" for device in readings.devices())
    )
    if on_host and np.fmin.reduce(np.asarray(readings), None) > MISSING:
        return readings
    xp, values = (np, np.asarray(readings)) if on_host else (jnp, readings)
    return xp.where(values == MISSING, np.nan, values)


def _unless_blurred(model: HMM, readings: Any, centred: Any) -> Any:
    """Refuses floats that lie further apart than the noise; if traced, as infinite readings."""
    # A model that went through jit is not centred, and has lost the digits itself.
    dtype = readings.dtype if centred else model.dtype
    if dtype.kind != "f" or dtype == np.float64 or not (centred or is_traced(model)):
        return readings
    blurred = model.emission_family().is_blurred_by(dtype)
    if is_traced(blurred):
        return jnp.where(blurred, np.inf, readings)
    if blurred:
        raise ValueError(
            f"obs is {dtype}, whose precision is coarser than the noise of readings this far from "
            "zero; pass a NumPy array in float64 outside jit, or subtract a level from the "
            "readings and the model first"
        )
    return readings


def encoded(model: Model, data: Data, origin: np.ndarray) -> Data:
    """`data` in the kernels' types, with nothing but gaps past each sequence's length."""
    obs, symbols, shape = data.obs, model.num_symbols, sites_shape(model, data.obs)
    if symbols is not None:
        obs = _padded(encode(obs, symbols), data.lengths, shape, MISSING)
    else:
        if isinstance(model, HMM) and not model.emission_family().names_states:
            obs = _unless_blurred(model, _with_gaps(obs), origin.any())
        if origin.any():
            obs = obs if isinstance(obs, jax.core.Tracer) else np.asarray(obs, np.float64)
            obs = obs - np.broadcast_to(origin, (*[1] * len(shape), *model.site_shape))
        with np.errstate(over="ignore"):
            obs = obs if obs.dtype == model.dtype else obs.astype(model.dtype)
        obs = _padded(obs, data.lengths, shape, np.nan)
    return Data(obs, encoded_states(data.labels, model.num_states, data.lengths), data.lengths)


def is_gap(obs: Shaped[AnyArray, "*shape"]) -> Bool[AnyArray, "*shape"]:
    """Which encoded observations are absent."""
    return obs != obs if obs.dtype.kind == "f" else obs < 0
