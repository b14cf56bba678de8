"""Gradient fits reach Baum-Welch's optimum, and learn a family of one's own."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests.learning.cases import (
    BINARY,
    CATEGORICAL,
    GAUSSIAN,
    KEY,
    LENGTHS,
    STICKY,
    assert_same,
    own_poisson,
    simulate,
    some,
)


@pytest.mark.slow
def test_the_default_reaches_the_optimum_of_em_with_a_prior():
    states, obs = simulate(GAUSSIAN)
    start = bs.GaussianHMM(*STICKY, [[1, 0], [2, 0]], [[2, 2], [2, 2]])
    prior = bs.Prior(initial=2, stay=50, emission=30, mean=0, mean_std=0.2, std=3)
    options = {"labels": some(states, 0.02), "lengths": LENGTHS, "prior": prior}
    by_gradient, by_em = (
        fit(start, some(obs, 0.9), **options) for fit in (bs.fit_gradient, bs.fit_em)
    )
    assert_same(by_gradient.model, by_em.model, 3e-3)
    assert_allclose(by_gradient.log_likelihoods[-1], by_em.log_likelihoods[-1], atol=0.1)


@pytest.mark.slow
def test_minibatches_reach_the_optimum_of_em():
    _, obs = simulate(BINARY)
    start = bs.BinarySymmetricHMM(0.3, 0.3)
    fit = bs.fit_gradient(start, obs, batch_size=4, key=KEY)
    assert fit.converged
    assert_same(fit.model, bs.fit_em(start, obs, max_steps=100).model, 5e-3)


def test_an_own_family_with_an_own_optimizer():
    states, _ = simulate(CATEGORICAL)
    counts = np.random.default_rng(0).poisson(np.array([1.0, 5.0])[states])
    start = own_poisson([2, 3])
    options = {"fixed": ("initial", "transition"), "optimizer": optax.sgd(2.0)}
    model = bs.fit_gradient(start, counts, labels=states, **options).model
    assert_allclose(model.emission.rate, [counts[states == k].mean() for k in (0, 1)], rtol=1e-3)
    assert np.array_equal(model.transition, start.transition)
    with pytest.warns(bs.FitWarning, match="not converged.*another start or optimizer"):
        overshot = bs.fit_gradient(
            own_poisson([0.5, 0.5]), 1 * (counts == 3), labels=states, **options
        )
    assert np.all(overshot.model.emission.rate > 0)
    with pytest.raises(ValueError, match=r"labels\[0, 0\] is 2"):
        bs.fit_gradient(start, counts, labels=states * 0 + 2, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": KEY}, "batch_size="),
        ({"batch_size": 1}, "pass key="),
        ({"batch_size": 2, "key": KEY}, "has 1 sequences"),
    ],
)
def test_bad_minibatches_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit_gradient(BINARY, [0, 1], **options)
