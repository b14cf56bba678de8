"""The gain of a label, against eq 5 by brute force and against the paper's tables."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles


def redecoded(exact, path, site, state):
    """The best path through a state, with ties resolved outward: toward `path`, else lowest."""
    scores = np.where(exact.paths[:, site] == state, exact.scores, -np.inf)
    left = exact.paths[scores >= scores.max() - 1e-5]
    for other in [*range(site - 1, -1, -1), *range(site + 1, exact.length)]:
        allowed = left[:, other]
        left = left[allowed == (path[other] if path[other] in allowed else allowed.min())]
    return left[0]


def eq5(exact, path, truth):
    gains = np.zeros(exact.length)
    for site, state in np.argwhere(truth.marginals > 0):
        others = np.arange(exact.length) != site
        new = redecoded(exact, path, site, state)
        change = (1 * (truth.paths == new) - (truth.paths == path))[:, others].sum(-1)
        gains[site] += 2 * (truth.weights * (truth.paths[:, site] == state)) @ change
    return gains


@pytest.mark.parametrize("kind", [oracles.mixed_cases, oracles.positive_cases])
@pytest.mark.parametrize(
    ("states", "schedule"),
    [
        (2, "auto"),
        (4, "auto"),
        *(pytest.param(k, "blocked", marks=pytest.mark.slow) for k in (2, 3)),
    ],
)
def test_gain_is_eq_5(kind, states, schedule):
    """Half the cases decode with their own model, and half with a wrong one that has many ties."""
    cases, rng = kind(states), np.random.default_rng(1)
    assumed = [
        model if i % 8 < 4 else oracles.random_categorical(rng, states, coarse=True)
        for i, model in enumerate(cases.models)
    ]
    exact = [
        oracles.Enumeration(model, obs[:n], labels[:n])
        for model, obs, labels, n in zip(
            assumed, cases.obs, cases.labels, cases.lengths, strict=True
        )
    ]
    paths = np.zeros_like(cases.obs)
    for path, enumeration in zip(paths, exact, strict=True):
        path[: enumeration.length] = rng.choice(enumeration.map_paths)

    def gain(truth, obs, model, path, **options):
        return bs.overlap_gain(model, obs, path, truth=truth, **options)

    results = cases.run(gain, oracles.stack(assumed), paths, schedule=schedule)
    for (gains, truth), enumeration, path in zip(results, exact, paths, strict=True):
        n = truth.length
        assert_allclose(gains[:n], eq5(enumeration, path[:n], truth), atol=1e-5)
        assert not gains[n:].any()


@pytest.mark.parametrize("J_over_h", [0.75, 1, 1.25, 1.5])
def test_binary_gain_is_eq_5_at_the_default_path(J_over_h):
    model = bs.BinarySymmetricHMM.from_ising(J_over_h, 1.0)
    cases = oracles.Cases(np.random.default_rng(2), [model] * 20, 9)
    for (gains, exact), (path, _) in zip(
        cases.run(bs.overlap_gain), cases.run(bs.viterbi), strict=True
    ):
        assert_allclose(gains[: exact.length], eq5(exact, path[: exact.length], exact), atol=1e-5)


def test_labelled_walls_give_the_frozen_wall_tables():
    # The 7-domain's rows of the published table, at J = 1.5 and h = 2.
    table = {
        "uudududu": [1.28862, 1.12240, 2.43674, 2.20421, 2.06992, 1.87560],
        "uduududu": [0.341102, 0.507313, 0.874138, 0.656579, 1.33812, 1.05793],
        "ududuudu": [1.05793, 1.33812, 0.656579, 0.874138, 0.507313, 0.341102],
        "udududuu": [1.87560, 2.06992, 2.20421, 2.43674, 1.12240, 1.28862],
    }
    obs = np.tile([0, 1], (4, 4))
    paths = obs ^ np.array([[spin == "d" for spin in state] for state in table])
    labels = np.where(np.arange(8) % 7 == 0, obs, bs.MISSING)
    gains = bs.overlap_gain(bs.BinarySymmetricHMM.from_ising(1.5, 2), obs, paths, labels=labels)
    assert_allclose(gains[:, 1:-1], list(table.values()), atol=1e-5)


@pytest.mark.slow
def test_float32_holds_over_a_million_sites():
    model = bs.BinarySymmetricHMM(0.05, 0.2)
    _, obs = bs.sample(jax.random.key(0), model, 10**6)
    gains = np.asarray(bs.overlap_gain(model, obs))
    with jax.enable_x64(True):
        exact = bs.overlap_gain(bs.BinarySymmetricHMM(0.05, 0.2), obs, schedule="sequential")
        assert exact.dtype == np.float64
        assert_allclose(gains, exact, atol=1e-4)


def test_a_path_that_is_not_map_is_refused():
    with pytest.raises(ValueError, match="path is not a MAP path"):
        bs.overlap_gain(bs.BinarySymmetricHMM(0.05, 0.2), [0, 0, 1, 0], [0, 0, 1, 0])


def test_a_truth_of_another_shape_is_refused():
    truth = oracles.random_categorical(np.random.default_rng(0), 3, 2)
    with pytest.raises(ValueError, match="its num_states is 3"):
        bs.overlap_gain(bs.BinarySymmetricHMM(0.05, 0.2), [0, 1], truth=truth)


@pytest.mark.parametrize("kind", [oracles.mixed_cases, oracles.positive_cases])
def test_marginal_gain(kind):
    for gains, exact in kind(2).run(bs.marginal_gain, schedule="blocked"):
        joint = np.einsum("p,pir,pjs->irjs", exact.weights, exact.one_hot, exact.one_hot)
        change = joint.max(-1).sum(1) - exact.marginals.max(-1)
        assert_allclose(gains[: exact.length], 2 * (change.sum(-1) - change.diagonal()), atol=1e-5)
        assert not gains[exact.length :].any()


def test_marginal_gain_reaches_across_a_long_gap():
    q, sites = 1e-3, np.arange(3000)
    gains = bs.marginal_gain(bs.BinarySymmetricHMM(q, 0.1), np.full(len(sites), bs.MISSING))
    r = 1 - 2 * q
    assert_allclose(gains, (2 * r - r ** (sites + 1) - r ** (sites[::-1] + 1)) / (1 - r), rtol=2e-4)
