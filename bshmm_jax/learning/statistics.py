"""The E-step: all that a posterior, or one path, says about the parameters."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from bshmm_jax import kernels
from bshmm_jax.emissions.scales import UNSCALED, scales_of
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Symbols
from bshmm_jax.learning.parameters import Free, family_names
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.data import Data, is_gap, sites_shape


class Guide(NamedTuple):
    scales: Any = UNSCALED
    prior: Any = None
    held: tuple[str, ...] = ()


class Statistics(NamedTuple):
    """Expected counts over a whole batch.

    Attributes:
        transition: one matrix, or one for each bond if the model has one for each.
        obs, weights: observations, and how often each state emitted each. Symbols on one channel
            are listed once each. Anything else is the sequences, end to end.
    """

    log_likelihood: Float[Array, ""]
    initial: Float[Array, " K"]
    transition: Float[Array, "*bonds K K"]
    obs: Shaped[Array, "n ..."]
    weights: Float[Array, "n K"]

    def by_symbol(self, model: BinarySymmetricHMM) -> Float[Array, "*sites 2 2"]:
        """How often each state of the binary model showed each symbol."""
        if not model.h.ndim:
            return self.weights.T
        seen = self.obs[:, None, None] == jnp.arange(2, dtype=self.obs.dtype)[None, None]
        return jnp.where(seen, self.weights[..., None], 0).reshape(-1, len(model.h), 2, 2).sum(0)


def end_to_end(values: Any, batch_rank: int, apart: bool, gap: float) -> Shaped[Array, "n ..."]:
    """The sequences of a batch as one; if they are to stay `apart`, with a gap after each."""
    if apart:
        widths = [(0, int(axis == batch_rank)) for axis in range(values.ndim)]
        values = jnp.pad(values, widths, constant_values=gap)
    return jnp.reshape(values, (-1, *values.shape[batch_rank + 1 :]))


def expected_statistics(
    model: Any, data: Data, schedule: Schedule
) -> tuple[Statistics, Bool[Array, "*batch"]]:
    """With a path for labels, these are the counts along it, and log p(obs, path)."""
    chain = model.weigh_chain(*data).in_logarithms()
    counts, ok = kernels.expected_counts(chain, schedule)
    value, initial, transition, by_state = (x.sum(range(ok.ndim)) for x in counts)
    if isinstance(chain.evidence, Symbols):
        obs, weights = jnp.arange(by_state.shape[1], dtype=jnp.int32), by_state.T
    else:
        apart = bool(ok.ndim and model.num_symbols is None and model.emission_family().memory)
        obs = end_to_end(data.obs, ok.ndim, apart, jnp.nan)
        weights = end_to_end(counts.evidence, ok.ndim, apart, 0)
    return Statistics(value, initial, transition, obs, weights), ok


def total_log_likelihood(
    model: Model, data: Data, schedule: Schedule
) -> tuple[Float[Array, ""], Bool[Array, "*batch"]]:
    """log p(obs, labels) of the whole batch. No learner moves a zero, so it has no slope."""
    values, ok = kernels.log_likelihood(model.weigh_chain(*data).in_logarithms(), schedule)
    return values.sum(), ok


def observed_sites(model: Model, data: Data) -> Int[Array, ""]:
    """How many sites have an observation or a label."""
    seen = ~is_gap(data.obs).reshape(*sites_shape(model, data.obs), -1).all(-1)
    return jnp.sum(seen if data.labels is None else seen | (data.labels >= 0))


def guide_of(model: Model, data: Data, prior: Any, free: Free) -> Guide:
    scales = (
        scales_of(data.obs.reshape(-1, *model.site_shape))
        if model.num_symbols is None
        else UNSCALED
    )
    return Guide(scales, prior, tuple(v for k, v in family_names(model).items() if k not in free))
