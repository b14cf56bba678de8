"""Forecasts against the enumeration of the coming paths."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from bshmm_jax import emissions as e

CHAIN = [0.5, 0.5], np.array([[0.9, 0.1], [0.3, 0.7]])
RNG = np.random.default_rng(0)


def enumerated(model, obs, steps, next_mean):
    """`next_mean(step, state, sites so far)` is linear, so means may stand for the sites."""
    now = np.asarray(bs.filter(model, obs).marginals[-1])
    states, mean = np.zeros((steps, 2)), 0
    for path in itertools.product((0, 1), repeat=steps + 1):
        chance, sites = now[path[0]] * CHAIN[1][path[:-1], path[1:]].prod(), list(obs)
        for step, state in enumerate(path[1:]):
            sites.append(next_mean(step, state, sites))
        states += chance * np.eye(2)[list(path[1:])]
        mean += chance * np.array(sites[-steps:])
    return states, mean


def test_an_autoregression_is_forecast_exactly_from_each_sequences_own_end():
    level, lags = RNG.normal(size=(2, 2)), 0.4 * RNG.normal(size=(2, 2, 2, 2))
    model = bs.EmissionHMM(*CHAIN, e.VectorAutoregressive(level, lags, [np.eye(2)] * 2))
    obs = RNG.normal(size=(2, 6, 2))
    found = bs.forecast(model, obs, 5, lengths=[6, 4])
    states, mean = enumerated(
        model, obs[1, :4], 5, lambda _, k, x: level[k] + lags[k, 0] @ x[-1] + lags[k, 1] @ x[-2]
    )
    assert_allclose(found.states[1], states, atol=1e-5)
    assert_allclose(found.mean[1], mean, atol=1e-5)


def test_a_regression_far_from_zero_is_forecast_from_its_coming_inputs():
    weights, level = np.array([[1.0], [-2.0]]), np.array([5000, 5003])
    model = bs.EmissionHMM(*CHAIN, e.Regression(weights, level, [1, 1]))
    obs, inputs = np.array([[5001, 1], [5002, 0.5]]), np.array([[1.0], [0.0], [-3.0]])
    _, mean = enumerated(model, obs, 3, lambda t, k, _: level[k] + weights[k] @ inputs[t])
    assert_allclose(bs.forecast(model, obs, 3, inputs=inputs).mean, mean, atol=2e-3)
    with pytest.raises(ValueError, match=r"coming inputs, of shape \(3, 1\)"):
        bs.forecast(model, obs, 3)


def test_a_far_forecast_is_the_stationary_law_under_jit_too():
    model = bs.CategoricalHMM(*CHAIN, [[0.9, 0.1], [0.2, 0.8]])
    found = jax.jit(bs.forecast, static_argnums=2)(model, np.array([0, 1, 1]), 1000)
    assert_allclose(found.states[-1], [0.75, 0.25], atol=1e-6)
    assert_allclose(found.mean[-1], 0.75 * 0.1 + 0.25 * 0.8, atol=1e-6)


def test_the_binary_model_has_a_mean_and_a_classifier_has_none():
    assert_allclose(
        bs.forecast(bs.BinarySymmetricHMM(0.1, 0.2), [0], 1, labels=[1]).mean, [0.74], atol=1e-6
    )
    assert bs.forecast(bs.LogLikelihoodHMM(*CHAIN), [[0.0, -1.0]], 1).mean is None


@pytest.mark.parametrize(
    ("transition", "options", "cause"),
    [([CHAIN[1]], {}, "vary along the chain"), (CHAIN[1], {"inputs": [[1]]}, "takes no inputs")],
)
def test_what_cannot_be_heeded_is_refused(transition, options, cause):
    with pytest.raises(ValueError, match=cause):
        bs.forecast(bs.GaussianHMM(CHAIN[0], transition, [0, 1], [1, 1]), [0, 1], 1, **options)
