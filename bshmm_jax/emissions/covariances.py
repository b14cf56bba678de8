"""How nearly singular a fitted covariance may be, in the floats that hold it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax.emissions.constraints import at_least
from bshmm_jax.emissions.scales import sample_of, scales_of

Covariance = Float[Array, "*states D D"]


def _least_eigenvalue(channels: int) -> float:
    """Of a correlation matrix that rounding leaves positive definite."""
    return 2 * channels * float(jnp.finfo(jnp.result_type(float)).eps)


def covariance_at_least(value: Covariance, floor: Any, grain: Any) -> Covariance:
    """Widened, where it must be, to the `floor` of each channel and the `grain` across them."""
    eye = jnp.broadcast_to(jnp.eye(channels := value.shape[-1]), value.shape)
    variance = jnp.diagonal(value, 0, -2, -1)
    raised = at_least(variance, jnp.square(floor))
    value = (value + value.mT) / 2 + eye * (raised - variance)[..., None]
    least = at_least(jnp.sqrt(_least_eigenvalue(channels) * raised), grain)[..., None]
    sizes, axes = jnp.linalg.eigh(value / least / least.mT)
    missing = least * axes * jnp.sqrt(jnp.maximum(1 - sizes, 0))[..., None, :]
    return value + jnp.matmul(missing, missing.mT, precision="highest")


def check_separable(readings: Float[np.ndarray, "sites D"]) -> None:
    """Refuses channels whose difference is real, and yet too small for a covariance to hold."""
    rows = sample_of(readings[np.isfinite(readings).all(1)]).astype(float)
    rows = rows[np.isfinite(rows).all(1)]
    if len(rows) <= 2 * rows.shape[1] or not (std := rows.std(0)).all():
        return
    sizes, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(rows.T)))
    rounding = np.maximum(scales_of(rows).grain, np.finfo(np.float32).eps * np.abs(rows).max(0))
    rounding /= std
    lost = (sizes < _least_eigenvalue(len(std))) & (sizes > 9 * rounding**2 @ axes**2)
    if lost.any():
        channels = np.flatnonzero(abs(axes[:, lost.argmax()]) > 0.1).tolist()
        raise ValueError(
            f"the channels {channels} of obs are so nearly collinear that a covariance in "
            f"{jnp.result_type(float)} would lose what tells them apart; replace one by its "
            "difference from the others, or set jax_enable_x64"
        )
