"""The forward-backward algorithm, for one sequence."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bshmm_jax.kernels.chain import Chain, Counts, Posterior, Symbols, Weights
from bshmm_jax.kernels.evidence import count_symbols
from bshmm_jax.kernels.scan.semirings import Dual, Scaled, Semiring
from bshmm_jax.kernels.scan.sweep import Scans
from bshmm_jax.kernels.scan.trellis import Site, Trellis

Ok = Bool[Array, ""]


def sum_product(chain: Chain, scans: Scans) -> Trellis:
    return Trellis(chain, Dual if scans.dual else Scaled, scans)


def marginals(trellis: Trellis) -> Float[Array, "N K"]:
    return trellis.map(
        lambda site, forward, ahead: (forward * trellis.backward(site, ahead)).shares(),
        trellis.forward,
        trellis.ahead,
    )


def _pair(
    trellis: Trellis, site: Site, forward: Semiring, ahead: Semiring, *, slopes: bool
) -> Array:
    ends = forward[:, None] * ahead[None]
    total = (ends * trellis.transition(site)).sum().sum()
    weights = site.transition or trellis.chain.transition
    used = trellis.transition(site, _unless_zero(weights) if slopes else weights)
    return jnp.where(site.goes_on, (ends * used).over(total), 0)


def pairs(trellis: Trellis, slopes: bool = False) -> Float[Array, "N K K"]:
    """The posterior of each site's state and the next; 0 from the last site on."""
    return trellis.map(partial(_pair, trellis, slopes=slopes), trellis.forward, trellis.ahead)


def log_likelihood(chain: Chain, *, scans: Scans) -> tuple[Float[Array, ""], Ok]:
    trellis = sum_product(chain, scans)
    return trellis.log_total, trellis.ok


def filter(chain: Chain, *, scans: Scans) -> tuple[Posterior, Ok]:
    trellis = sum_product(chain, scans)
    return Posterior(trellis.cleared(trellis.forward.shares()), trellis.log_total), trellis.ok


def smooth(chain: Chain, *, scans: Scans) -> tuple[Posterior, Ok]:
    trellis = sum_product(chain, scans)
    return Posterior(trellis.cleared(marginals(trellis)), trellis.log_total), trellis.ok


def pair_marginals(chain: Chain, *, scans: Scans) -> tuple[Float[Array, "bonds K K"], Ok]:
    trellis = sum_product(chain, scans)
    return trellis.cleared(pairs(trellis))[:-1], trellis.ok


def _unless_zero(weights: Weights) -> Weights:
    """With 1 for each 0, so that what would be a count is the derivative in the weight."""
    return Weights(jnp.where(weights.log == -jnp.inf, 0, weights.log))


def expected_counts(chain: Chain, *, scans: Scans, slopes: bool) -> tuple[Counts, Ok]:
    trellis = sum_product(chain, scans)

    def of_site(site: Site, predicted: Semiring, ahead: Semiring) -> Float[Array, " K"]:
        others = predicted * trellis.backward(site, ahead)
        used = trellis.evidence(site, _unless_zero(trellis.unlabelled(site)) if slopes else None)
        total = (others * trellis.evidence(site)).sum()
        return jnp.where(site.inside, (others * used).over(total), 0)

    evidence = trellis.map(of_site, trellis.predicted, trellis.ahead)
    if isinstance(chain.evidence, Symbols):
        evidence = count_symbols(evidence, chain.evidence.obs, chain.evidence.table.log.shape[1])
    if chain.transition.log.ndim == 3:
        transition = pairs(trellis, slopes)[:-1]
    else:
        transition = trellis.total(
            partial(_pair, trellis, slopes=slopes), trellis.forward, trellis.ahead
        )
    first = trellis.site(0)
    rest = trellis.evidence(first) * trellis.backward(first, trellis.ahead[0])
    used = trellis.semiring.of(_unless_zero(chain.initial) if slopes else chain.initial)
    initial = (used * rest).over((trellis.predicted[0] * rest).sum())
    largest = jnp.finfo(chain.dtype).max
    counts = (
        jnp.where(trellis.ok, jnp.minimum(x, largest), 0) for x in (initial, transition, evidence)
    )
    return Counts(trellis.log_total, *counts), trellis.ok
