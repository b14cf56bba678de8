"""The recursions as `lax.scan`s: the reference, the accelerators' path, and all derivatives.

Each operation takes one sequence, and is documented in the seam, which maps it over a batch.
"""

from bshmm_jax.kernels.scan.best_paths import (
    best_paths_left,
    draw_best_path,
    log_best_paths,
    losses,
    viterbi,
)
from bshmm_jax.kernels.scan.gains import label_gains, links
from bshmm_jax.kernels.scan.k_best import k_best
from bshmm_jax.kernels.scan.posterior import (
    expected_counts,
    filter,
    log_likelihood,
    pair_marginals,
    smooth,
)
from bshmm_jax.kernels.scan.ranking import best_sites, best_stretch, discounted
from bshmm_jax.kernels.scan.sampling import draw_flips, draw_path, draw_states
from bshmm_jax.kernels.scan.streams import back_pointers, lagged_marginals, survivors
from bshmm_jax.kernels.scan.sweep import Scans

__all__ = [
    "Scans",
    "back_pointers",
    "best_paths_left",
    "best_sites",
    "best_stretch",
    "discounted",
    "draw_best_path",
    "draw_flips",
    "draw_path",
    "draw_states",
    "expected_counts",
    "filter",
    "k_best",
    "label_gains",
    "lagged_marginals",
    "links",
    "log_best_paths",
    "log_likelihood",
    "losses",
    "pair_marginals",
    "smooth",
    "survivors",
    "viterbi",
]
