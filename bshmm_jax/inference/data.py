"""A batch of sequences: from users' arguments to the arrays that kernels read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree, Shaped, UInt32

from bshmm_jax._arrays import (
    MISSING,
    as_array,
    encode,
    first_index,
    is_code,
    is_traced,
    narrow,
    subscript,
)
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee


class Data(NamedTuple):
    """Sequences and what belongs to each. Every array starts with the batch's axes.

    Attributes:
        path: a path to score, or to stay close to.
        seeds: each sequence's own random key.
        extra: whatever else a kernel needs of each sequence. It is passed on unchecked.
    """

    obs: Shaped[Array, "..."]
    labels: Int[Array, "*batch N"] | None = None
    lengths: Int[Array, "*batch"] | None = None
    path: Int[Array, "*batch N"] | None = None
    seeds: UInt32[Array, "*batch 2"] | None = None
    extra: PyTree = None


def outline(model: Any) -> Model:
    """A model that answers questions about shapes: itself, or one like a committee's members."""
    if isinstance(model, Committee):
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), model.members)
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be one such as bs.BinarySymmetricHMM(q, eps), not {type(model).__name__}"
        )
    return model


def sites_shape(model: Model, obs: Any) -> tuple[int, ...]:
    """(*batch, N)"""
    return obs.shape[: obs.ndim - len(model.site_shape)]


def per_site(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    """An optional argument that has one value for each site."""
    if values is None:
        return None
    array = as_array(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but obs has sites of shape {shape}")
    return array


def given(
    model: Model, obs: Any, labels: Any, lengths: Any, path: Any = None, path_name: str = "path"
) -> Data:
    """The arguments as arrays of matching shapes, with their values as the user gave them."""
    model.check_unbatched()
    obs = as_array(obs, "obs")
    site = model.site_shape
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
    labels, path = per_site(labels, "labels", shape), per_site(path, path_name, shape)
    return Data(obs, labels, checked_lengths(lengths, shape), path)


def checked_lengths(lengths: Any, shape: tuple[int, ...]) -> Any:
    """One length for each sequence of a batch whose sites have `shape`."""
    if lengths is None:
        return None
    lengths = as_array(lengths, "lengths")
    if lengths.shape != shape[:-1]:
        raise ValueError(
            f"lengths has shape {lengths.shape}, but the batch has shape {shape[:-1]}; "
            "give sequences as rows, padded to one length"
        )
    if is_traced(lengths):
        return lengths.astype(jnp.int32)
    values = np.asarray(lengths)
    bad = ~((values >= 1) & (values <= shape[-1]) & (values == np.rint(values)))
    if bad.any():
        index = first_index(bad)
        raise ValueError(
            f"{subscript('lengths', index)} is {values[index]}; a length is a whole number "
            f"from 1 to {shape[-1]}, and no sequence may be empty"
        )
    return values.astype(np.int32)


def narrowed(model: Model, data: Data) -> Data:
    """`data` in types that pass into a compiled function with no bad value turning good."""
    labels, path = jax.tree.map(narrow, (data.labels, data.path))
    obs = data.obs if model.num_symbols is None else jax.tree.map(narrow, data.obs)
    return data._replace(obs=obs, labels=labels, path=path)


def encoded(model: Model, data: Data) -> Data:
    """`data` in the kernels' types, with nothing but gaps past each sequence's length."""
    symbols, states = model.num_symbols, model.num_states
    obs = data.obs.astype(model.dtype) if symbols is None else encode(data.obs, symbols)
    labels, path = jax.tree.map(lambda x: encode(x, states), (data.labels, data.path))
    if data.lengths is not None:
        inside = real_sites(data.lengths, sites_shape(model, obs))
        observed = inside.reshape(*inside.shape, *[1] * len(model.site_shape))
        obs = jnp.where(observed, obs, jnp.nan if symbols is None else MISSING)
        labels, path = jax.tree.map(lambda x: jnp.where(inside, x, MISSING), (labels, path))
    return data._replace(obs=obs, labels=labels, path=path)


def real_sites(
    lengths: Int[Array, "*batch"] | None, shape: tuple[int, ...]
) -> Bool[Array, "*batch N"]:
    """Which sites are no padding."""
    if lengths is None:
        return jnp.ones(shape, bool)
    return jax.lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1) < lengths[..., None]


def valid(model: Model, data: Data) -> Bool[Array, " batch"]:
    """Which sequences of a flat, encoded batch hold no bad value."""

    def all_codes(codes: Array, count: int) -> Bool[Array, " batch"]:
        codes = codes.reshape(len(codes), -1)
        if codes.dtype == jnp.int8 and count <= 2:
            # MISSING is 0 in its low seven bits, and -127 is the only other code that is 0 or 1.
            return jnp.where(codes == MISSING + 1, 2, codes & 127).max(-1) < count
        return (~is_code(codes, count)).astype(jnp.int8).max(-1) == 0

    if model.num_symbols is None:
        good = model.accepts(data.obs).reshape(len(data.obs), -1).all(-1)
    else:
        good = all_codes(data.obs, model.num_symbols)
    for states in jax.tree.leaves((data.labels, data.path)):
        good &= all_codes(states, model.num_states)
    if data.lengths is not None:
        good &= (data.lengths >= 1) & (data.lengths <= data.obs.shape[1])
    return good
