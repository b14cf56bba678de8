"""What it would tell to measure a symbol or channel that is missing."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import real_sites
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.data import Data, is_gap
from bshmm_jax.selection.information import divergence, mutual_information

_NUMBERS_AT_ONCE = 2**20


def _outcomes(members: Any) -> Float[Array, "members #N K D M"]:
    """The law of a measurement on each channel, given the member and the state."""
    if isinstance(members, BinarySymmetricHMM):
        return members.emission.reshape(len(members.h), -1, 2, 1, 2)
    family = members.emission_family()
    return family.outcomes(family)[:, None]


@jax.jit
def _gains(model: Model | Committee, data: Data, marginals: Array) -> Float[Array, "..."]:
    if isinstance(model, Committee):
        outcomes = _outcomes(model.members)
    else:
        outcomes, marginals = _outcomes(jax.tree.map(lambda x: x[None], model)), marginals[None]
    members, *shape, states = marginals.shape

    def at_site(site: tuple[Array, Float[Array, "members K"]]) -> Float[Array, " D"]:
        position, shares = site
        laws = outcomes[:, 0] if outcomes.shape[1] == 1 else outcomes[:, position]
        predicted = jnp.einsum("ck,ckdm->cdm", shares, laws, precision="highest")
        if isinstance(model, Committee):
            return mutual_information(model, predicted)
        return (shares[0, :, None] * divergence(laws[0], predicted).sum(-1)).sum(0)

    shares = marginals.reshape(members, -1, states).swapaxes(0, 1)
    sites = jnp.arange(len(shares), dtype=jnp.int32) % shape[-1], shares
    gains = lax.map(at_site, sites, batch_size=max(1, _NUMBERS_AT_ONCE // outcomes[:, 0].size))

    inside = real_sites(data.lengths, tuple(shape)).reshape(-1, 1)
    wanted = is_gap(data.obs).reshape(gains.shape) & inside
    return jnp.where(wanted | jnp.isnan(gains), gains, 0).reshape(data.obs.shape)


def feature_gain(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "..."]:
    """What measuring each missing observation would tell, in nats; 0 where there is one already.

    For one model it is the mutual information with the whole path, which is that with the site's
    own state. For a committee it is the mutual information with the member (Anderson & Moore, "Any
    Missing Feature is Fair Game"). The result has the shape of `obs`: each channel has its score.

    It is exact for symbols. A normal channel is integrated numerically, to 1e-4 nats, at a cost of
    O((members K)²) a site.

    >>> import bshmm_jax as bs
    >>> gain = bs.feature_gain(bs.BinarySymmetricHMM(0.05, 0.1), [0, None, 0, 0, None, 1, 1])
    >>> [round(nats, 2) for nats in gain.tolist()]
    [0.0, 0.04, 0.0, 0.0, 0.37, 0.0, 0.0]
    """
    problem = Problem.of(model, obs, labels, lengths, schedule)
    if isinstance(like := problem.like, HMM) and not hasattr(like.emission_family(), "outcomes"):
        raise TypeError(
            f"feature_gain must know what a measurement could show, and this {type(like).__name__} "
            "does not say; use symbols or independent normal channels"
        )
    return _gains(problem.model, problem.data, problem.on_posterior(kernels.smooth).marginals)
