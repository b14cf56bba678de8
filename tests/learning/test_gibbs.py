"""Committees against posteriors computed on a grid and by enumeration."""

import itertools

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import gammaln

import bshmm_jax as bs
from tests.learning.cases import (
    BINARY,
    KEY,
    binary_log_likelihood,
    simulate,
    some,
)

SIZE = 600
SETTINGS = {"sweeps": 50}


def assert_follows(draws, grid, mass):
    """A Kolmogorov-Smirnov test against masses at the centres of a grid's cells."""
    cumulative = (mass.cumsum() - mass / 2) / mass.sum()
    assert (
        scipy.stats.kstest(np.asarray(draws), lambda x: np.interp(x, grid, cumulative)).pvalue
        > 1e-3
    )


def test_the_binary_posterior_is_that_of_a_grid():
    states, obs = simulate(bs.BinarySymmetricHMM(0.1, 0.2), (60,))
    obs, labels = some(obs, 0.9), some(states, 0.1, seed=1)
    grid = (np.arange(400) + 0.5) / 400
    q, eps = np.meshgrid(grid, grid[:200], indexing="ij")
    mass = np.exp(binary_log_likelihood(q, eps, obs, labels)) * scipy.stats.beta.pdf(q, 1, 11)
    starts = jax.vmap(bs.BinarySymmetricHMM, (None, 0))
    alike = bs.Committee(starts(0.05, np.full(SIZE, 0.1)))
    committee = bs.sample_committee(KEY, alike, obs, SIZE, labels=labels, **SETTINGS)
    assert_follows(committee.members.q, grid, mass.sum(1))
    assert_follows(committee.members.eps, grid[:200], mass.sum(0))

    with pytest.raises(ValueError, match=r"obs\[0\] is 2"):
        bs.sample_committee(KEY, alike, np.full(60, 2.0), SIZE, labels=labels, **SETTINGS)
    # Half of these chains are held below eps = 1/2, and half above.
    divided = starts(0.1, np.resize([0.1, 0.9], SIZE))
    assert bs.committee_rhat(KEY, committee, obs, labels=states * 1.0, **SETTINGS) < 1.05
    with pytest.warns(bs.FitWarning, match="R-hat"):
        bs.sample_committee(KEY, bs.Committee(divided), obs, SIZE, labels=states * 1.0, **SETTINGS)


@pytest.mark.slow
def test_a_general_posterior_is_that_of_enumeration_from_a_start_with_zeros():
    obs, labels = np.array([0, 0, 1, 1, 1, 0]), np.array([np.nan, 2, *[np.nan] * 4])
    alphas = np.array([1, 2, 3.0]), 0.5 + 3 * np.eye(3), np.array([[2, 1], [1, 1], [0.5, 1]])
    weights, means = [], []
    for path in map(np.array, itertools.product(range(3), [2], *[range(3)] * 4)):
        after = [alpha.copy() for alpha in alphas]
        for alpha, index in zip(after, (path[0], (path[:-1], path[1:]), (path, obs)), strict=True):
            np.add.at(alpha, index, 1)
        weights.append(np.exp(sum(gammaln(a).sum() - gammaln(a.sum(-1)).sum() for a in after)))
        means.append(np.concatenate([(a / a.sum(-1, keepdims=True)).ravel() for a in after]))
    start = bs.CategoricalHMM([1, 0, 0], np.eye(3), [[0.5, 0.5]] * 3)
    prior = bs.Prior(alphas[0], 0.5, 3, alphas[2])
    committee = bs.sample_committee(KEY, start, obs, SIZE, labels=labels, prior=prior, **SETTINGS)
    draws = np.hstack([x.reshape(SIZE, -1) for x in jax.tree.leaves(committee.members)])
    assert np.all(abs(draws.mean(0) - np.average(means, 0, weights)) < 4 * draws.std(0) / SIZE**0.5)


@pytest.mark.slow
def test_gaussian_members_take_both_namings_until_a_label_decides():
    states = np.repeat([0, 1], 20)
    obs = np.random.default_rng(0).normal(100 * states, 1)
    start = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [0, 100], [1, 1])
    prior = bs.Prior(stay=10, emission=3, mean=50, mean_std=30, std=2)

    def members(labels):
        options = {"labels": labels, "prior": prior, "fixed": ("initial", "transition"), **SETTINGS}
        return bs.sample_committee(KEY, start, obs, SIZE, **options).members

    assert_allclose(np.mean(members(obs * np.nan).mean[:, 0] < 50), 0.5, atol=0.07)
    named = members(np.where(np.arange(40) == 5, 1, np.nan))
    means, stds = np.linspace(-3, 3, 300), np.linspace(0.3, 4, 300)
    mean, std = np.meshgrid(means, stds, indexing="ij")
    mass = scipy.stats.norm.pdf(obs[:20, None, None], mean, std).prod(0)
    mass *= (
        scipy.stats.norm.pdf(mean, 50, 30) * scipy.stats.invgamma.pdf(std**2, 1.5, scale=6) * std
    )
    assert_follows(named.mean[:, 1], means, mass.sum(1))
    assert_follows(named.std[:, 1], stds, mass.sum(0))


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="size is 0"):
        bs.sample_committee(KEY, BINARY, [0, 1], 0)
