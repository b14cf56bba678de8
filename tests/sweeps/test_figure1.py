import itertools

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from bshmm_jax import plots, sweeps
from bshmm_jax.cli import main
from bshmm_jax.studies._sites import random_sites

# 10^8 sites simulated by an independent program, or exact; their own errors are far below ours.
REFERENCE = {
    "domain_fraction": [[0.0046827, 0.00022828], [0.0200663, 0.00390002]],
    "gain": [[0.913996, 0.815989], [0.8527, 0.9179]],
    "error": [[0.006332, 0.006318, 0.004829], [0.029013, 0.028677, 0.023326]],
    "budget": [0.001607817, 0.005857],
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("figure1")
    options = ["--eps", "0.02,0.1", "--length", "20000", "--realizations", "128"]
    assert main(["figure1", *options, "--out", str(out)]) == 0
    assert (out / "figure1.png").read_bytes().startswith(b"\x89PNG")
    return sweeps.read_result(out / "figure1.nc")


@pytest.mark.parametrize("name", REFERENCE)
def test_figure1_agrees_with_the_reference(result, name):
    part = result.sel(size=[3, 5], spin=["up", "down"], strategy=["map", "random", "active"])
    assert (abs(part[name] - REFERENCE[name]) < 4 * part[f"{name}_se"]).all()
    assert (part[f"{name}_se"] < 0.1 * part[name]).all()


def test_labels_help_in_the_order_that_the_paper_finds(result):
    errors = result["error"].sel(strategy=["map", "random", "active"])
    assert (errors.diff("strategy") < 0).all()
    assert result["error"].sel(eps=0.1).idxmin("strategy") == "gain"


def test_the_figure_shows_the_numbers(result):
    domains, gains, errors = plots.sweep_result(result).axes
    drawn = [
        [bars.lines[0].get_ydata() for bars in ax.containers] for ax in (domains, gains, errors)
    ]
    np.testing.assert_allclose(np.array(drawn[0], float)[:2], 100 * result["domain_fraction"].T[:2])
    np.testing.assert_allclose(np.array(drawn[1], float), result["gain"].T)
    np.testing.assert_allclose(np.array(drawn[2], float), 100 * result["error"].T)


def test_random_sites_are_as_many_as_asked_and_every_subset_is_as_likely():
    keys = jax.random.split(jax.random.key(0, impl="philox4x32"), (40, 100))
    draw = jax.jit(jax.vmap(random_sites, (0, None, 0)), static_argnums=1)
    budgets = np.array([*range(97), 299, 300, 302])
    drawn = np.sum(np.asarray(draw(keys[0], 300, budgets)), axis=1)
    np.testing.assert_array_equal(drawn, np.minimum(budgets, 300))

    masks = np.concatenate([draw(row, 300, np.full(100, 2)) for row in keys])
    sites = np.nonzero(masks)[1].reshape(-1, 2)
    pairs = list(itertools.combinations(range(300), 2))
    cells = [np.bincount((np.array(x) // 50) @ [6, 1], minlength=36) for x in (sites, pairs)]
    seen, expected = (cell[cells[1] > 0] for cell in cells)
    assert chisquare(seen, expected * 4000 / len(pairs)).pvalue > 1e-3
