"""Families with inputs or memory: EM steps against statsmodels, and fits from scratch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hmmlearn.hmm import MultinomialHMM
from numpy.testing import assert_allclose
from scipy import optimize

import bshmm_jax as bs
from bshmm_jax import emissions as e
from tests.emissions.families import CHAIN, EXAMPLES

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def sm():
    return pytest.importorskip("statsmodels.api")


def sampled(family, length=400):
    return [np.asarray(x) for x in bs.sample(KEY, bs.EmissionHMM(*CHAIN, family), length)]


def updated(family, obs, weights, steps):
    step = jax.jit(lambda family: family.m_step(jnp.asarray(obs), jnp.asarray(weights)))
    for _ in range(steps):
        family = step(family)
    return family


def test_the_m_step_of_a_regression_is_weighted_least_squares(sm):
    family, weights = EXAMPLES["regression"].family(), np.random.default_rng(0).random((400, 2))
    obs = np.float32(sampled(family)[1] + [0, 2000, 0]).astype(float)
    found = updated(family, obs, weights, 2)
    exact = sm.WLS(obs[:, 0], sm.add_constant(obs[:, 1:]), weights[:, 1]).fit()
    assert_allclose([found.intercept[1], *found.weights[1]], exact.params, rtol=1e-3)
    assert_allclose(found.std[1] ** 2, exact.ssr / weights[:, 1].sum(), rtol=1e-3)


def test_the_m_step_of_a_vector_autoregression_is_statsmodels_fit(sm):
    obs = sampled(EXAMPLES["vector-autoregressive"].family())[1]
    start = e.VectorAutoregressive([[0, 0]], np.zeros((1, 2, 2, 2)), [np.eye(2)])
    found, exact = updated(start, obs, np.ones((400, 1)), 1), sm.tsa.VAR(obs.astype(float)).fit(2)
    assert_allclose(found.coefficients[0], exact.coefs, atol=1e-4)
    assert_allclose(found.intercept[0], exact.intercept, atol=1e-4)
    assert_allclose(found.covariance[0], exact.sigma_u_mle, atol=1e-4)


def test_m_steps_of_a_logistic_regression_reach_statsmodels_fit(sm):
    slopes = np.random.default_rng(0).normal(size=(2, 3, 2))
    obs = sampled(e.LogisticRegression(slopes, np.zeros((2, 3))))[1].astype(float)
    found = updated(
        e.LogisticRegression(np.zeros((1, 3, 2)), [[0, 0, 0]]), obs, np.ones((400, 1)), 8
    )
    exact = sm.MNLogit(obs[:, 0], sm.add_constant(obs[:, 1:])).fit(disp=False).params
    assert_allclose(np.vstack([found.intercept[0], found.weights[0].T])[:, 1:], exact, atol=2e-3)


def test_m_steps_of_zero_inflated_counts_reach_statsmodels_fit(sm):
    obs = sampled(e.ZeroInflated(e.Poisson([2, 2]), [0.3, 0.3]))[1].astype(float)
    found = updated(e.ZeroInflated(e.Poisson([1]), [0.5]), obs, np.ones((400, 1)), 100)
    odds, rate = np.exp(sm.ZeroInflatedPoisson(obs, np.ones((400, 1))).fit(disp=False).params)
    assert_allclose([found.zero[0], found.emission.rate[0]], [odds / (1 + odds), rate], rtol=1e-3)


def test_a_step_of_multinomial_em_is_hmmlearns():
    model = EXAMPLES["multinomial"].model()
    obs = sampled(model.emission)[1].astype(int)
    peer = MultinomialHMM(2, n_trials=5, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_ = map(np.array, CHAIN)
    peer.emissionprob_ = np.asarray(model.emission.probabilities, float)
    found = bs.fit_em(model, obs, max_steps=1, tol=0).model
    assert_allclose(found.emission.probabilities, peer.fit(obs).emissionprob_, atol=1e-5)
    assert_allclose(found.transition, peer.transmat_, atol=1e-5)


def rotations():
    turns = [[[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]] for a in (0.3, -0.3)]
    return e.VectorAutoregressive(np.zeros((2, 2)), 0.97 * np.array(turns), [0.1 * np.eye(2)] * 2)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        (e.Regression, lambda: e.Regression([[1, 0.5], [-1, 0.5]], [0, 0], [1, 1])),
        (e.VectorAutoregressive, rotations),
        (
            e.LogisticRegression,
            lambda: e.LogisticRegression([[[0], [3], [-3]], [[0], [-3], [3]]], np.zeros((2, 3))),
        ),
        (e.ZeroInflated.of(e.Gamma), lambda: e.ZeroInflated(e.Gamma([1, 6], [1, 2]), [0.4, 0.05])),
    ],
    ids=["regression", "rotation", "three choices", "steps with rests"],
)
def test_a_fit_from_scratch_decodes_within_a_point_of_the_truth(kind, family):
    states, obs = sampled(family(), 4000)
    best = np.mean(bs.viterbi(bs.EmissionHMM(*CHAIN, family()), obs) != states)
    wrong = np.mean(bs.viterbi(bs.fit(KEY, kind, obs).model, obs) != states)
    assert min(wrong, 1 - wrong) < best + 0.01


def test_statsmodels_switching_regression_of_absolute_returns_is_reproduced(sm):
    """Weekly absolute returns of the S&P 500 on their last value, as in statsmodels' examples."""
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import areturns

    obs = np.column_stack([areturns[1:], areturns[:-1]])
    stay, intercept, slope = (
        [0.7530865, 1 - 0.6825357],
        [0.7641424, 1.972771],
        [0.0790744, 0.527953],
    )
    published = np.r_[stay, intercept, slope, 0.5895792, 1.605333]

    @jax.jit
    @jax.value_and_grad
    def loss(x):
        """The published chain starts in its stationary law, which EM does not impose."""
        leave = 1 - x[:2]
        transition = jnp.array([[x[0], leave[0]], [leave[1], x[1]]])
        family = e.Regression(x[4:6, None], x[2:4], x[6:])
        return -bs.log_likelihood(
            bs.EmissionHMM(leave[::-1] / leave.sum(), transition, family), obs
        )

    model = bs.fit(KEY, e.Regression, obs).model
    start = np.r_[np.diag(model.transition), model.emission.means().T.ravel(), model.emission.std]
    bounds = [(0.01, 0.99)] * 2 + [(None, None)] * 4 + [(0.1, None)] * 2
    found = optimize.minimize(
        lambda x: jax.tree.map(np.float64, loss(x)), start, jac=True, bounds=bounds, tol=1e-12
    )
    assert_allclose([found.fun, loss(published)[0]], 745.7977, atol=2e-3)
    # The maximum is flat: a tenth of a standard error costs 0.005 nats, near float32's rounding.
    errors = sm.tsa.MarkovRegression(obs[:, 0], 2, exog=obs[:, 1], switching_variance=True)
    errors = errors.smooth(np.r_[stay[0], 1 - stay[1], intercept, slope, published[6:] ** 2]).bse
    errors[6:] /= 2 * published[6:]
    assert (abs(found.x - published) < errors / 10).all()
