"""The change of variables that turns the model into an Ising chain with random bonds."""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from bshmm_jax._arrays import is_traced
from bshmm_jax.ising._inputs import as_spins, binary_model
from bshmm_jax.models.binary import BinarySymmetricHMM


def bonds(obs: ArrayLike, *, lengths: ArrayLike | None = None) -> Int8[Array, "... N-1"]:
    """The bonds tau of eq 12: +1 between equal symbols, -1 between unequal ones, 0 at a gap.

    >>> from bshmm_jax import ising
    >>> ising.bonds([0, 0, 1, 0]).tolist()
    [1, -1, -1]
    """
    (y,), _ = spins = as_spins(obs=obs, lengths=lengths)
    return spins.marked(y[..., :-1] * y[..., 1:])


def gauge_spins(
    obs: ArrayLike, path: ArrayLike, *, lengths: ArrayLike | None = None
) -> Int8[Array, "... N"]:
    """The spins z of eq 12: +1 (up) where `path` equals `obs`, -1 (down) where not, 0 at a gap.

    >>> from bshmm_jax import ising
    >>> ising.gauge_spins([0, 0, 1, 0], path=[0, 0, 0, 0]).tolist()
    [1, 1, -1, 1]
    """
    (y, x), _ = spins = as_spins(obs=obs, path=path, lengths=lengths)
    return spins.marked(x * y)


def energy(
    model: BinarySymmetricHMM, obs: ArrayLike, path: ArrayLike, *, lengths: ArrayLike | None = None
) -> Float[Array, "..."]:
    """The energy H = -J sum(x[k] x[k + 1]) - h sum(x[k] y[k]) of `path` (eqs 11 and 13).

    It is `-log_joint` less a constant, so the MAP paths are its ground states. A gap in `obs` has
    no field. `model` may have a J and an h for each site.

    >>> from bshmm_jax import BinarySymmetricHMM, ising
    >>> model = BinarySymmetricHMM.from_ising(1.5, 2.0)
    >>> float(ising.energy(model, [0, 0, 1, 0], path=[0, 0, 0, 0]))
    -8.5
    """
    model = binary_model(model)
    if not is_traced(model) and (np.isinf(model.J).any() or np.isinf(model.h).any()):
        raise ValueError("with a q or an eps of 0 or 1 the energy is infinite: use log_joint")
    (y, x), _ = spins = as_spins(obs=obs, path=path, lengths=lengths)
    coupled = _weighted_sum(model.J, x[..., :-1] * x[..., 1:])
    return spins.marked(-coupled - _weighted_sum(model.h, x * y))


def _weighted_sum(weight: Array, signs: Int8[Array, "... N"]) -> Float[Array, "..."]:
    if weight.ndim == 0:
        return weight * signs.sum(axis=-1, dtype=jnp.int32)
    if weight.shape != signs.shape[-1:]:
        raise ValueError(
            f"the model has {len(weight)} values of a parameter where obs needs "
            f"{signs.shape[-1]}: build it for the length of obs"
        )
    return jnp.sum(jnp.broadcast_to(weight, signs.shape) * signs, axis=-1)
