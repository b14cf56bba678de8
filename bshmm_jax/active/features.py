"""What it would tell to measure a symbol or channel that is missing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from bshmm_jax.active.information import divergence, mutual_information
from bshmm_jax.kernels import Schedule
from bshmm_jax.inference.data import Data, encoded, given, narrowed, outline, real_sites
from bshmm_jax.inference.smoothing import posterior_job
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.general import CategoricalHMM, GaussianHMM

# Each normal density cuts the line at these many standard deviations from its mean.
_CUTS = np.linspace(-6, 6, 9)
_NODES_A_PIECE = 5
_NUMBERS_AT_ONCE = 2**20


def _normal_outcomes(mean: Float[Array, " n"], std: Float[Array, " n"]) -> Float[Array, "n M"]:
    """Each density's mass at the nodes of one Gauss-Legendre rule that resolves all of them.

    A rule for each density alone would step over a narrow one that lies inside a wide one.
    """
    cuts = jnp.sort((mean[:, None] + std[:, None] * _CUTS[None].astype(mean.dtype)).ravel())
    left, width = cuts[None, :-1, None], jnp.diff(cuts)[None, :, None]
    nodes, weights = (
        x.astype(mean.dtype)[None, None] for x in np.polynomial.legendre.leggauss(_NODES_A_PIECE)
    )
    z = (left - mean[:, None, None] + width * (nodes + 1) / 2) / std[:, None, None]
    mass = (jnp.exp(-(z**2) / 2) * width * weights).reshape(len(mean), -1)
    return mass / mass.sum(-1, keepdims=True)


def _outcomes(members: Any) -> Float[Array, "members #N K D M"]:
    """The law of a measurement on each channel, given the member and the state."""
    if isinstance(members, BinarySymmetricHMM):
        return members.emission.reshape(len(members.h), -1, 2, 1, 2)
    size, states = members.initial.shape
    if isinstance(members, CategoricalHMM):
        return members.emission.reshape(size, 1, states, -1, members.num_symbols)
    mean, std = (x.reshape(size * states, -1) for x in (members.mean, members.std))
    mass = jax.vmap(_normal_outcomes, 1, 1)(mean, std)
    return mass.reshape(size, 1, states, *mass.shape[1:])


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
            return mutual_information(predicted)
        return (shares[0, :, None] * divergence(laws[0], predicted).sum(-1)).sum(0)

    shares = marginals.reshape(members, -1, states).swapaxes(0, 1)
    sites = jnp.arange(len(shares), dtype=jnp.int32) % shape[-1], shares
    gains = lax.map(at_site, sites, batch_size=max(1, _NUMBERS_AT_ONCE // outcomes[:, 0].size))

    obs = encoded(outline(model), data).obs
    missing = jnp.isnan(obs) if jnp.issubdtype(obs.dtype, jnp.floating) else obs < 0
    wanted = missing.reshape(gains.shape) & real_sites(data.lengths, tuple(shape)).reshape(-1, 1)
    return jnp.where(wanted | jnp.isnan(gains), gains, 0).reshape(obs.shape)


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
    like = outline(model)
    if not isinstance(like, BinarySymmetricHMM | CategoricalHMM | GaussianHMM):
        raise TypeError(
            f"feature_gain must know what a measurement could show, and {type(like).__name__} "
            "does not say; use a BinarySymmetricHMM, a CategoricalHMM or a GaussianHMM"
        )
    posterior = posterior_job(model, obs, labels, lengths, schedule, causal=False)
    return _gains(model, narrowed(like, given(like, obs, None, lengths)), posterior.marginals)
