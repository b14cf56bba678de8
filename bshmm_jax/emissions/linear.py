"""What the families share whose mean is linear in inputs, or in earlier sites."""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax.emissions.base import Emission

einsum = partial(jnp.einsum, precision="highest")


def whole_rows(rows: Float[Array, "N C"]) -> tuple[Float[Array, "N C"], Bool[Array, "N 1"]]:
    """The rows, with zeros in place of those that have a gap; and which have none."""
    whole = jnp.isfinite(rows).all(-1, keepdims=True)
    return jnp.where(whole, rows, 0), whole


def damped_solve(
    curvature: Float[Array, "P P"], slope: Float[Array, "P ..."], least: Float[Array, " P"]
) -> Float[Array, "P ..."]:
    """A Newton step that stays finite where inputs repeat each other or are constant.

    The damping shortens a step, and so does not move the point at which steps end.
    """
    damping = 1e-6 * jnp.diagonal(curvature) + least
    return jnp.linalg.solve(curvature + jnp.diag(jnp.where(damping > 0, damping, 1)), slope)


def _least_squares(
    inputs: Float[Array, "P N"], misses: Float[Array, "D N"], weights: Float[Array, " N"]
) -> tuple[Float[Array, " D"], Float[Array, "D P"], Float[Array, "D D"]]:
    """The sites are last, since a CPU is slow along a short last axis."""
    shares = (weights / weights.sum())[None]
    centre, bias = (shares * inputs).sum(1), (shares * misses).sum(1)
    x, y = inputs - centre[:, None], misses - bias[:, None]
    scatter, slope = einsum("in,jn->ij", shares * x, x), einsum("in,dn->id", shares * x, y)
    step = damped_solve(scatter, slope, 1e-12 * centre**2).T
    left = y - einsum("dp,pn->dn", step, x)
    return bias - einsum("dp,p->d", step, centre), step, einsum("in,jn->ij", shares * left, left)


def least_squares(
    inputs: Float[Array, "N P"], misses: Float[Array, "N K D"], weights: Float[Array, "N K"]
) -> tuple[Float[Array, "K D"], Float[Array, "K D P"], Float[Array, "K D D"]]:
    """The changes of intercept and slopes that best explain the misses, and the covariance left.

    Fitting what the present parameters miss keeps the digits that a fit from nothing would lose.
    """
    return jax.vmap(_least_squares, (None, 0, 0))(inputs.T, jnp.moveaxis(misses, 0, -1), weights.T)


class WithInputs(Emission):
    """A site is its response followed by its P inputs. A gap in any of them is the site's gap."""

    weights: Float[Array, "K *M P"]
    intercept: Float[Array, "K *M"]

    joins_channels: ClassVar[bool] = True
    reads_gaps: ClassVar[bool] = True

    @property
    def num_states(self) -> int:
        return self.weights.shape[0]

    @property
    def num_inputs(self) -> int:
        return self.weights.shape[-1]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return (1 + self.num_inputs,)

    def _linear(self, inputs: Float[Array, "N P"]) -> Float[Array, "N K *M"]:
        return self.intercept[None] + einsum("k...p,np->nk...", self.weights, inputs)

    def _drawn_inputs(self, key: PRNGKeyArray, length: int) -> Float[Array, "N P"]:
        return jax.random.normal(key, (length, self.num_inputs), self.weights.dtype)

    def _of_response(self, values: Float[Array, "N K"]) -> Float[Array, "N K D"]:
        """With NaN for each input, of which the model says nothing."""
        return jnp.pad(
            values[..., None], [(0, 0), (0, 0), (0, self.num_inputs)], constant_values=jnp.nan
        )
