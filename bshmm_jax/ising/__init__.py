"""The binary symmetric HMM as an Ising chain, after Allahverdyan & Galstyan (arXiv:1411.0630).

Functions of data take symbols 0 and 1, like the rest of the package. Functions of theory take the
couplings `J` and `h`, which broadcast. Equation and section numbers are the paper's.
"""

from bshmm_jax.ising.domains import Domains, DomainSizes, domain_sizes, find_domains
from bshmm_jax.ising.frozen_walls import (
    UpDown,
    frozen_wall_gains,
    frozen_wall_marginals,
    three_domain_gains,
)
from bshmm_jax.ising.gauge import bonds, energy, gauge_spins
from bshmm_jax.ising.ground import ground_states
from bshmm_jax.ising.infinite_chain import map_entropy, map_error
from bshmm_jax.ising.patterns import count_domains, domain_density
from bshmm_jax.ising.regimes import critical_noise
from bshmm_jax.ising.scheme import supervising_gain, three_domains
from bshmm_jax.models.couplings import coupling, flip_probability, on_boundary, regime

__all__ = [
    "DomainSizes",
    "Domains",
    "UpDown",
    "bonds",
    "count_domains",
    "coupling",
    "critical_noise",
    "domain_density",
    "domain_sizes",
    "energy",
    "find_domains",
    "flip_probability",
    "frozen_wall_gains",
    "frozen_wall_marginals",
    "gauge_spins",
    "ground_states",
    "map_entropy",
    "map_error",
    "on_boundary",
    "regime",
    "supervising_gain",
    "three_domain_gains",
    "three_domains",
]
