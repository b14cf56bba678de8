"""Every function against enumeration, with zeros, ties, gaps, labels and lengths mixed."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles

pytestmark = pytest.mark.parametrize(
    ("kind", "states", "schedule"),
    [
        (oracles.positive_cases, 2, "blocked"),
        (oracles.mixed_cases, 3, "sequential"),
        pytest.param(oracles.mixed_cases, 3, "blocked", marks=pytest.mark.slow),
        pytest.param(oracles.mixed_cases, 1, "sequential", marks=pytest.mark.slow),
        pytest.param(oracles.positive_cases, 1, "sequential", marks=pytest.mark.slow),
        pytest.param(oracles.mixed_cases, 2, "blocked", marks=pytest.mark.slow),
        pytest.param(oracles.positive_cases, 3, "blocked", marks=pytest.mark.slow),
        pytest.param(oracles.positive_cases, 4, "auto", marks=pytest.mark.slow),
        pytest.param(oracles.mixed_cases, 4, "auto", marks=pytest.mark.slow),
    ],
)


@functools.cache
def built(kind, states):
    return kind(states)


@pytest.fixture
def cases(kind, states):
    return built(kind, states)


def test_smooth(cases, schedule):
    for posterior, exact in cases.run(bs.smooth, schedule=schedule):
        assert_allclose(posterior.marginals[: exact.length], exact.marginals, atol=2e-6)
        assert not posterior.marginals[exact.length :].any()
        assert_allclose(posterior.log_likelihood, exact.log_likelihood, rtol=2e-6, atol=2e-6)


def test_filter(cases, schedule):
    for posterior, exact in cases.run(bs.filter, schedule=schedule):
        with np.errstate(invalid="ignore"):
            expected = oracles.forward_backward(exact.terms)[1]
        assert_allclose(posterior.marginals[: exact.length], expected, atol=2e-6)


def test_pair_marginals_and_entropy(cases, schedule):
    for pairs, exact in cases.run(bs.pair_marginals, schedule=schedule):
        assert_allclose(pairs[: exact.length - 1], exact.pair_marginals, atol=2e-6)
        assert not pairs[exact.length - 1 :].any()
    for entropy, exact in cases.run(bs.path_entropy, schedule=schedule):
        assert_allclose(entropy, exact.entropy, atol=1e-5)


def test_viterbi_and_its_count(cases, states, schedule):
    for path, exact in cases.run(bs.viterbi, schedule=schedule):
        assert exact.is_map(path[: exact.length])
        assert (path[exact.length :] == bs.MISSING).all()
    for log_count, exact in cases.run(bs.log_map_count, schedule=schedule):
        assert_allclose(np.exp(log_count), len(exact.map_paths), rtol=1e-5)
    assert states == 1 or any(len(exact.map_paths) > 2 for exact in cases.exact)


def test_margins_and_frustration(cases, schedule):
    for margin, exact in cases.run(bs.map_margin, schedule=schedule):
        expected = np.sort(np.pad(exact.losses, ((0, 0), (0, 1)), constant_values=np.inf))[:, 1]
        assert_allclose(margin[: exact.length], expected, atol=1e-5)
        assert ((margin[: exact.length] == 0) == (expected < 1e-5)).all()
        assert (margin[exact.length :] == np.inf).all()
    for near, exact in cases.run(bs.frustration, within=0.5, schedule=schedule):
        close = exact.one_hot[exact.scores >= exact.scores.max() - 0.5].any(0)
        assert (near.states[: exact.length] == close).all()
        assert (np.flatnonzero(near.sites) == np.flatnonzero(close.sum(-1) > 1)).all()


def test_scores_of_any_path(cases, states, schedule):
    paths = np.random.default_rng(0).integers(states, size=cases.obs.shape)
    joints = cases.run(bs.log_joint, paths, schedule=schedule)
    overlaps = cases.run(bs.expected_overlap, paths, schedule=schedule)
    for path, (joint, exact), (overlap, _) in zip(paths, joints, overlaps, strict=True):
        path = path[: exact.length]
        assert_allclose(joint, oracles.score(exact.terms, path), rtol=2e-6, atol=1e-6)
        assert_allclose(
            overlap, exact.weights @ (2 * (exact.paths == path).mean(-1) - 1), atol=2e-6
        )


def test_draws_have_the_right_law(cases, states, schedule):
    draws = 2000

    def many(model, obs, **options):
        def one(key):
            best = bs.viterbi(model, obs, key=key, **options)
            return best, bs.sample_posterior(key, model, obs, **options)

        return jax.vmap(one)(jax.random.split(jax.random.key(0), draws))

    for (best, sampled), exact in cases.run(many, schedule=schedule):
        uniform = (exact.scores >= exact.scores.max() - 1e-5) / len(exact.map_paths)
        for paths, law in (best, uniform), (sampled, exact.weights):
            numbers = np.ravel_multi_index(paths[:, : exact.length].T, [states] * exact.length)
            assert oracles.fits_law(np.bincount(numbers, minlength=len(law)), law)
