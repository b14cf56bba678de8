"""From users' symbols and models to the spins and couplings that the kernels take."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int8, PyTree, Shaped

from bshmm_jax import _arrays
from bshmm_jax._arrays import checked_lengths, per_site, real_sites
from bshmm_jax._spins import spins_of
from bshmm_jax.ising._arguments import require_positive
from bshmm_jax.models.binary import BinarySymmetricHMM


class Spins(NamedTuple):
    """Arguments as spins, and the sequences in which a traced one has a bad value."""

    arrays: list[Int8[Array, "... N"]]
    bad: Bool[Array, "..."] | None

    def marked(self, results: PyTree) -> PyTree:
        """`results`, but NaN, MISSING or false for a bad sequence."""
        if (bad := self.bad) is None:
            return results

        def mark(values: Array) -> Array:
            blank = {"f": jnp.nan, "i": _arrays.MISSING, "b": False}[values.dtype.kind]
            return jnp.where(jnp.expand_dims(bad, range(bad.ndim, values.ndim)), blank, values)

        return jax.tree.map(mark, results)


def as_spins(obs: ArrayLike, *, lengths: ArrayLike | None, **states: ArrayLike | None) -> Spins:
    """`obs`, then each of `states`, as spins: 0 at gaps and padding, and for absent labels."""
    symbols, lengths = _arrays.as_sequences(obs, "obs", lengths)
    shape = symbols.shape
    if not shape or 0 in shape:
        raise ValueError(f"obs has shape {shape}; a sequence needs an axis of at least one site")
    ends, flags = checked_lengths(lengths, shape), []

    def convert(name: str, values: Any) -> Array:
        if values is None and name == "labels":
            return jnp.zeros(shape, jnp.int8)
        if values is None:
            raise ValueError(f"{name} is None; pass a path, such as bs.viterbi(model, obs)")
        given = per_site(values, name, shape, ends)
        spins, bad, any_bad = _spins(_arrays.encode(given, 2), ends)
        if _arrays.is_traced(any_bad):
            flags.append(any_bad)
        elif np.asarray(any_bad).any():
            index = _arrays.first_index(bad)
            value = given[index].item()
            rule = _arrays.code_rule(value, 2, "symbol" if name == "obs" else "state")
            raise _arrays.BadValueError(name, index, value, rule)
        return spins

    arrays = [convert(name, values) for name, values in {"obs": symbols, **states}.items()]
    return Spins(arrays, jnp.stack(flags).any(0) if flags else None)


def binary_model(model: Any) -> BinarySymmetricHMM:
    if not isinstance(model, BinarySymmetricHMM):
        raise ValueError(
            f"the Ising analysis needs a BinarySymmetricHMM, not a {type(model).__name__}"
        )
    return model


def model_couplings(model: Any) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """J and h of a binary symmetric model that is in one regime throughout."""
    J, h = binary_model(model).J, model.h
    if J.ndim or h.ndim:
        raise ValueError(
            "walls and domains need one q and one eps for the whole chain: use map_margin and "
            "overlap_gain if they vary along it, or jax.vmap for many models"
        )
    require_positive(J=J, h=h, finite=False)
    return J, h


@jax.jit
def _spins(
    values: Shaped[Array, "... N"], lengths: Array | None
) -> tuple[Int8[Array, "... N"], Bool[Array, "... N"], Bool[Array, "..."]]:
    """The spins, the values that are no symbols, and the sequences with any outside padding."""
    codes = jnp.where(real_sites(lengths, values.shape), values, _arrays.MISSING)
    bad = ~_arrays.is_code(codes, 2)
    return spins_of(codes), jnp.asarray(bad), jnp.any(bad, -1)
