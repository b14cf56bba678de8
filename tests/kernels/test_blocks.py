"""The scans in blocks, as an accelerator runs them, beside what a CPU runs by default."""

import jax
import numpy as np
import pytest

from bshmm_jax import kernels
from bshmm_jax.kernels import random
from tests.kernels.chains import Case, random_chain
from tests.tiers import quick_among


def seeds(chain):
    return random.seeds(jax.random.key(0), chain.shape[:-1])


def gains(chain, schedule):
    path = kernels.viterbi(chain, None, "auto")[0]
    return kernels.label_gains(chain, chain, path, schedule)[0][:2]


def stretch(chain, schedule):
    terms = np.random.default_rng(0).normal(size=(2, *chain.shape)).astype(np.float32)
    return kernels.best_stretch(*terms, schedule)


def states(chain, schedule):
    tables = chain.initial.probability, chain.transition.probability
    return kernels.draw_states(seeds(chain), *tables, chain.shape[-1], schedule)


OPERATIONS = {
    "viterbi": lambda chain, schedule: kernels.viterbi(chain, None, schedule),
    "smooth": kernels.smooth,
    "counts": lambda chain, schedule: kernels.expected_counts(chain, schedule, slopes=True),
    "ties": lambda chain, schedule: kernels.draw_best_path(chain, seeds(chain), schedule),
    "draw": lambda chain, schedule: kernels.draw_path(chain, seeds(chain), schedule),
    "k best": lambda chain, schedule: kernels.k_best(chain, 2, schedule)[0][1],
    "count": kernels.log_best_paths,
    "left": kernels.best_paths_left,
    "losses": kernels.losses,
    "entropy": kernels.path_entropy,
    "logs": kernels.log_marginals,
    "gains": gains,
    "stretch": stretch,
    "states": states,
}
WHOLE = Case("whole", 2, (3,), 1001, "labels ragged gaps")
OWN = Case("symbols", 2, (2,), 300, "own zeros labels ragged gaps")
CASES = [
    *((name, WHOLE) for name in ("viterbi", "ties", "count", "left", "k best", "gains", "stretch")),
    *((name, OWN) for name in ("smooth", "counts", "draw", "losses", "entropy", "logs", "states")),
    ("viterbi", Case("normal", 3, (2,), 517, "varying zeros labels")),
    ("smooth", Case("words", 3, (), 300, "zeros labels gaps")),
    ("smooth", Case("dense", 6, (2,), 300, "zeros ragged")),
    ("gains", Case("symbols", 5, (), 200, "labels")),
]


@pytest.mark.parametrize(
    "job", quick_among(CASES, CASES[0], CASES[7]), ids=lambda x: f"{x[0]}-{x[1]}"
)
def test_blocks_agree_with_a_single_pass(job):
    name, case = job
    found, expected = (OPERATIONS[name](random_chain(case), s) for s in ("blocked", "auto"))
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-4 if name == "gains" else 1e-5, rtol=2e-5)
