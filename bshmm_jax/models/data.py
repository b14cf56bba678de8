"""A batch of sequences: from users' arguments to the arrays that kernels read."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, Shaped

from bshmm_jax._arrays import (
    MISSING,
    AnyArray,
    as_sequences,
    checked_lengths,
    encode,
    namespace,
    per_site,
    real_sites,
)
from bshmm_jax.models.base import Model


class Data(NamedTuple):
    obs: Shaped[AnyArray, "..."]
    labels: Int[AnyArray, "*batch N"] | None = None
    lengths: Int[AnyArray, "*batch"] | None = None


def sites_shape(model: Model, obs: Any) -> tuple[int, ...]:
    """(*batch, N)"""
    return obs.shape[: obs.ndim - len(model.site_shape)]


def given(model: Model, obs: Any, labels: Any, lengths: Any) -> Data:
    """The arguments as arrays of matching shapes, with their values as the user gave them."""
    model.check_unbatched()
    is_table = hasattr(obs, "columns")
    (obs, lengths), site = as_sequences(obs, "obs", lengths), model.site_shape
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
    if (
        len(shape) == 2
        and not site
        and (shape[1] == 1 < shape[0] or (is_table and shape[0] > shape[1]))
    ):
        warnings.warn(
            f"obs has shape {shape}, which is read as {shape[0]} sequences of length {shape[1]}; "
            "for one column, pass np.ravel(obs); for one sequence in each column, obs.T; and for "
            "channels, a model that has them",
            stacklevel=4,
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


def encoded(model: Model, data: Data, origin: np.ndarray) -> Data:
    """`data` in the kernels' types, with nothing but gaps past each sequence's length."""
    obs, symbols, shape = data.obs, model.num_symbols, sites_shape(model, data.obs)
    if symbols is not None:
        obs = _padded(encode(obs, symbols), data.lengths, shape, MISSING)
    else:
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
