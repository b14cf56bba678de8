"""Noisy binary images: the paper's model on a square lattice with free boundaries."""

from bshmm_jax.lattice.decoding import decode, frustration
from bshmm_jax.lattice.learning import fit
from bshmm_jax.lattice.model import IsingLattice
from bshmm_jax.lattice.posterior import marginals
from bshmm_jax.lattice.prior import sample
from bshmm_jax.lattice.selection import Selection, select

__all__ = [
    "IsingLattice",
    "Selection",
    "decode",
    "fit",
    "frustration",
    "marginals",
    "sample",
    "select",
]
