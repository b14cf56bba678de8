"""The k best paths, against enumeration and a list Viterbi decoder."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles


def best_scores(terms, k):
    """The k best scores, by keeping the k best into every state at every site."""
    initial, transition, evidence = terms
    lists = np.pad((initial + evidence[0])[:, None], ((0, 0), (0, k - 1)), constant_values=-np.inf)
    for step, seen in zip(transition, evidence[1:], strict=True):
        arrivals = (step.T[:, :, None] + lists[None]).reshape(len(seen), -1)
        lists = -np.sort(-arrivals)[:, :k] + seen[:, None]
    return -np.sort(-lists.ravel())[:k]


@pytest.mark.parametrize(
    ("states", "schedule"), [(1, "blocked"), (2, "sequential"), (3, "blocked"), (4, "sequential")]
)
def test_against_enumeration(states, schedule):
    k, counts = 40, set()
    for ranked, exact in oracles.mixed_cases(states).run(bs.k_best, k=k, schedule=schedule):
        expected = -np.sort(-exact.scores[exact.scores > -np.inf])[:k]
        found = len(expected)
        paths = ranked.paths[:found, : exact.length]
        assert ranked.found == found == len(np.unique(paths, axis=0))
        assert_allclose(oracles.score(exact.terms, paths), expected, atol=2e-5)
        assert_allclose(ranked.log_joints[:found], expected, atol=2e-5)
        assert (np.diff(ranked.log_joints[:found]) <= 0).all()
        assert (ranked.log_joints[found:] == -np.inf).all()
        assert (ranked.paths[found:] == bs.MISSING).all()
        assert (ranked.paths[:, exact.length :] == bs.MISSING).all()
        counts.add(found)
    assert states == 1 or min(counts) < k == max(counts)


def test_long_chain_with_varying_transitions():
    rng = np.random.default_rng(0)
    transitions = oracles.distributions(rng, (2999, 3, 3))
    model = bs.GaussianHMM([0.2, 0.3, 0.5], transitions, [0, 1, 2], [1, 1, 1])
    obs = rng.normal(1, 1.3, 3000).astype(np.float32)
    paths, log_joints = bs.k_best(model, obs, 30)
    terms = oracles.log_terms(model, obs)
    assert len(np.unique(paths, axis=0)) == 30
    assert_allclose(oracles.score(terms, paths), best_scores(terms, 30), rtol=0, atol=2e-5)
    assert_allclose(log_joints, best_scores(terms, 30), rtol=2e-6)


def test_lists_every_tied_path_of_a_binary_chain_first():
    model = bs.BinarySymmetricHMM(q=0.05, eps=0.02)
    obs = np.array([0, 0, 1, 0, 1, 0, 1, 1, 1, 0, 1, 0, 0])
    exact = oracles.Enumeration(model, obs)
    paths, log_joints = jax.jit(lambda model: bs.k_best(model, obs, 7))(model)
    assert_array_equal(np.unique(paths[:6], axis=0), exact.map_paths)
    assert_array_equal(paths[0], bs.viterbi(model, obs))
    assert_allclose(log_joints, -np.sort(-exact.scores)[:7], rtol=1e-6)


def test_impossible_data_is_an_error_or_has_no_paths():
    model, obs = bs.BinarySymmetricHMM(q=0.0, eps=0.0), np.array([0, 1])
    with pytest.raises(ValueError, match=r"obs\[1\] is impossible"):
        bs.k_best(model, obs, 5)
    ranked = jax.jit(lambda obs: bs.k_best(model, obs, 5))(obs)
    assert ranked.found == 0
    assert (ranked.paths == bs.MISSING).all()


@pytest.mark.parametrize("k", [0, -1, 2.5, True, None])
def test_bad_k(k):
    with pytest.raises(ValueError, match="whole number, 1 or more"):
        bs.k_best(bs.BinarySymmetricHMM(0.1, 0.1), [0, 1], k)
