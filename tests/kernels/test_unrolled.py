"""The scans as an accelerator runs them, run here beside the sequential ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bshmm_jax.kernels.scan import best_paths, gains, posterior, ranking, sampling
from bshmm_jax.kernels.scan.sweep import Scans
from tests.kernels.chains import Case, random_chain

SEED = jnp.array([3, 4], np.uint32)
OPERATIONS = {
    "viterbi": lambda chain, scans: best_paths.viterbi(chain, None, scans=scans),
    "smooth": lambda chain, scans: posterior.smooth(chain, scans=scans),
    "counts": lambda chain, scans: posterior.expected_counts(chain, scans=scans, slopes=False),
    "ties": lambda chain, scans: best_paths.draw_best_path(chain, SEED, scans=scans),
    "draw": lambda chain, scans: sampling.draw_path(chain, SEED, scans=scans),
    "gains": lambda chain, scans: gains.label_gains(
        chain, chain, best_paths.viterbi(chain, None, scans=Scans())[0], scans=scans
    )[0][:2],
    "stretch": lambda chain, scans: ranking.best_stretch(
        *jnp.asarray(np.random.default_rng(0).normal(size=(2, 700))), scans=scans
    ),
}
WHOLE = Case("whole", 2, (), 1001, "labels ragged gaps")
CASES = [
    ("viterbi", WHOLE),
    *(pytest.param(name, WHOLE, marks=pytest.mark.slow) for name in list(OPERATIONS)[1:]),
    pytest.param(
        "viterbi", Case("normal", 4, (), 517, "varying zeros labels"), marks=pytest.mark.slow
    ),
    pytest.param(
        "smooth", Case("words", 3, (), 300, "varying zeros labels gaps"), marks=pytest.mark.slow
    ),
]


@pytest.mark.parametrize(("name", "case"), CASES, ids=str)
def test_unrolled_blocks_agree_with_a_sequential_scan(name, case):
    run, chain = jax.jit(OPERATIONS[name], static_argnums=1), random_chain(case)
    unrolled = Scans.of("auto", case.states, on_cpu=False, derivative=False)
    assert unrolled.unrolled
    for found, expected in zip(
        *(jax.tree.leaves(run(chain, how)) for how in (unrolled, Scans())), strict=True
    ):
        np.testing.assert_allclose(
            found, expected, atol=1e-4 if name == "gains" else 1e-5, rtol=1e-5
        )
