"""Standard errors against coverage, a float64 Hessian and closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import bshmm_jax as bs
from tests.learning.cases import (
    BINARY,
    CATEGORICAL,
    GAUSSIAN,
    binary_log_likelihood,
    simulate,
    some,
)

# Blocks take longer to compile.
SEQUENTIAL = {"schedule": "sequential"}


@pytest.fixture(scope="module")
def realisations():
    def analyse(obs):
        fit = bs.fit_em(bs.BinarySymmetricHMM(0.2, 0.2), obs, max_steps=100, **SEQUENTIAL)
        regimes = bs.regime_probability(fit.model, obs, [2, 3, 4], **SEQUENTIAL)
        return fit, bs.standard_errors(fit.model, obs, **SEQUENTIAL), regimes

    obs = simulate(BINARY, (1000, 1500), seed=1)[1]
    obs[-1, 0] = 2
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.P("rows")
    sharded = jax.shard_map(jax.vmap(analyse), mesh=mesh, in_specs=rows, out_specs=rows)
    return obs, *jax.device_get(jax.jit(sharded)(obs))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["J", "h"])
def test_intervals_cover_the_truth(realisations, name):
    _, fits, errors, _ = realisations
    assert fits.converged[:-1].all()
    covered = abs(getattr(fits.model, name) - getattr(BINARY, name)) < 1.96 * errors[name]
    assert 0.93 <= covered.mean() <= 0.97


@pytest.mark.slow
def test_traced_bad_data_spoil_their_own_result_alone(realisations):
    _, fits, errors, regimes = realisations
    assert np.isnan([fits.model.J[-1], errors["J"][-1], *regimes[-1]]).all()
    assert np.isfinite([fits.model.J[:-1], errors["J"][:-1]]).all()
    assert not fits.converged[-1]
    assert np.all(fits.log_likelihoods[-1] == -np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("row", range(3))
def test_errors_and_regimes_follow_from_the_hessian(realisations, row):
    obs, fits, errors, regimes = realisations
    centre, step = np.array([fits.model.J[row], fits.model.h[row]], float), 1e-2
    couplings = np.meshgrid(*(centre[:, None] + step * np.arange(-2, 3)), indexing="ij")
    q, eps = 1 / (1 + np.exp(2 * np.array(couplings)))
    values = binary_log_likelihood(q, eps, obs[row], obs[row] * np.nan)
    hessian = np.array([np.gradient(slope, step) for slope in np.gradient(values, step)])
    covariance = np.linalg.inv(-hessian[..., 2, 2])
    expected = np.sqrt(np.diag(covariance))
    assert_allclose([errors["J"][row], errors["h"][row]], expected, rtol=2e-3)
    assert_allclose(errors["q"][row], 2 * q[2, 2] * (1 - q[2, 2]) * expected[0], rtol=2e-3)
    J, h = np.random.default_rng(0).multivariate_normal(centre, covariance, 100_000).T
    assert_allclose(regimes[row], [np.mean(np.ceil(2 * J / h) == m) for m in (2, 3, 4)], atol=0.01)


def test_labelled_data_give_the_textbook_errors_and_an_unvisited_state_none():
    states, obs = simulate(GAUSSIAN, (200,))
    obs, pairs = obs[:, 0], np.zeros((2, 2))
    np.add.at(pairs, (states[:-1], states[1:]), 1)
    leaving, sites = pairs.sum(1, keepdims=True), np.bincount(states)
    transition = np.block([[pairs / leaving, np.zeros((2, 1))], [np.full(3, 1 / 3)]])
    mean, std = ([f(obs[states == k]) for k in (0, 1)] for f in (np.mean, np.std))
    model = bs.GaussianHMM([0.5, 0.5, 0], transition, [*mean, 0], [*std, 1])
    with pytest.warns(bs.FitWarning, match="no peak here in mean, std, transition"):
        errors = bs.standard_errors(model, obs, labels=states, fixed="initial", **SEQUENTIAL)
    binomial = np.sqrt(transition * (1 - transition))[:2] / np.sqrt(leaving)
    assert_allclose(errors["transition"], [*binomial, [np.inf] * 3], rtol=1e-3)
    assert_allclose(errors["mean"], [*(std / np.sqrt(sites)), np.inf], rtol=1e-3)
    assert_allclose(errors["std"], [*(std / np.sqrt(2 * sites)), np.inf], rtol=1e-3)
    assert not errors["initial"].any()


@pytest.mark.slow
def test_a_ragged_blocked_batch_with_a_zero_and_a_tiny_probability():
    def model_of(stay, first, second):
        emission = [[first, 1 - first, 0], [1e-30, second, 1 - second]]
        return bs.CategoricalHMM(
            [0.5, 0.5], [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]], emission
        )

    centre, lengths = np.array([0.9, 0.8, 0.4, 0.6]), [150, 97]
    model = model_of(centre[:2], *centre[2:])
    obs = some(simulate(model, (2, 150))[1], 0.9)

    def log_likelihood(x):
        transition = np.array([[x[0], 1 - x[0]], [1 - x[1], x[1]]])
        emission = np.array([[x[2], 1 - x[2], 0, 1], [1e-30, x[3], 1 - x[3], 1]])
        total = 0.0
        for row, length in zip(np.nan_to_num(obs, nan=3).astype(int), lengths, strict=True):
            weights = np.full(2, 0.5) * emission[:, row[0]]
            for symbol in row[1:length]:
                weights = weights @ transition * emission[:, symbol]
            total += np.log(weights.sum())
        return total

    def at(logits):
        return log_likelihood(expit(logit(centre) + logits))

    steps = 1e-3 * np.eye(4)
    hessian = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
    expected = centre * (1 - centre) * np.sqrt(np.diag(np.linalg.inv(np.divide(hessian, -4e-6))))
    errors = bs.standard_errors(model, obs, lengths=lengths, fixed="initial", schedule="blocked")
    found = [*np.diag(errors["transition"]), *np.diag(errors["emission"])]
    assert_allclose(found, expected, rtol=1e-3)
    assert errors["emission"][0, 2] == 0


def test_requests_without_an_answer_are_refused():
    with pytest.raises(ValueError, match="has a regime"):
        bs.regime_probability(CATEGORICAL, [0, 1])
    with pytest.raises(ValueError, match="regimes are whole numbers"):
        bs.regime_probability(BINARY, [0, 1], 0)
    with pytest.raises(ValueError, match="at most 2000"):
        bs.standard_errors(bs.BinarySymmetricHMM.per_site(np.full(2999, 0.1), 0.1), np.zeros(3000))
