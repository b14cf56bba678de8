"""Densities in float32 against SciPy's in float64, from tiny parameters to huge ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bshmm_jax as bs
from bshmm_jax import emissions as e

QUANTILES = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 0.9999])[:, None]
STATES = np.arange(600) // 50 % 2


def grid(*axes):
    """Each combination is a state. The values are those that float32 holds."""
    return np.float32(list(itertools.product(*axes))).T.astype(float)


def poisson():
    (rate,) = grid([1e-6, 0.3, 5, 40, 1e3, 1e5, 1e7, 1e9])
    return e.Poisson(rate), stats.poisson(rate)


def negative_binomial():
    mean, n = grid([0.01, 5, 1e3, 1e5, 1e8], [0.05, 3, 50, 1e3, 1e5, 1e8])
    return e.NegativeBinomial(mean, n), stats.nbinom(n, n / (n + mean))


def gamma():
    mean, ratio = grid([1e-3, 1, 101_300], [2, 1, 0.3, 0.05, 1e-2, 1e-4])
    std = np.float32(mean * ratio).astype(float)
    return e.Gamma(mean, std), stats.gamma((mean / std) ** 2, scale=std**2 / mean)


def student_t():
    scale, df = grid([1e-4, 30], [0.7, 3, 30, 1e3, 1e5, 1e7])
    return e.StudentT(0 * df, scale, df), stats.t(df, scale=scale)


def von_mises():
    (concentration,) = grid([1e-3, 1, 50, 1e4, 1e6, 1e8])
    return e.VonMises(0 * concentration, concentration), stats.vonmises(concentration)


@pytest.mark.parametrize("case", [poisson, negative_binomial, gamma, student_t, von_mises])
def test_densities_and_distribution_functions_keep_their_digits(case):
    family, law = case()
    near = stats.norm(scale=np.minimum(law.args[0] ** -0.5, 0.6)) if case is von_mises else law
    x = np.float32(np.maximum(near.ppf(QUANTILES), 1e-30 if case is gamma else -np.inf))

    def at_own_state(method):
        own = jax.jit(method)(jnp.ravel(x)).reshape(*x.shape, -1)
        return np.diagonal(own, axis1=1, axis2=2)

    density = law.logpmf if family.discrete else law.logpdf
    assert_allclose(
        at_own_state(family.log_density), density(x.astype(float)), atol=1e-4, rtol=1e-5
    )
    assert_allclose(at_own_state(family.cdf), law.cdf(x.astype(float)), atol=2e-3)


def test_a_multinomial_of_millions_keeps_its_digits():
    p = np.array([[0.5, 0.25, 0.25, 0], [0.5, 0.25 + 2**-12, 0.25 - 2**-12, 0]])
    obs = np.random.default_rng(0).multinomial(10**7, p[0], 5).astype(float)
    exact = special.gammaln(1e7 + 1) + (
        special.xlogy(obs[:, None], p) - special.gammaln(obs[:, None] + 1)
    ).sum(-1)
    assert_allclose(e.Multinomial(p).log_density(jnp.asarray(obs)), exact, atol=2e-3)


@pytest.mark.parametrize("rate", [3.0, 1e9])
def test_poisson_draws_have_their_mean_and_variance(rate):
    drawn = e.Poisson([rate]).draw(jax.random.key(0), jnp.zeros(20_000, int))
    z = (np.asarray(drawn, float) - rate) / rate**0.5
    assert_allclose([z.mean(), z.var()], [0, 1], atol=0.04)


def narrow_counts(rng):
    return rng.poisson(1e5 + 1000 * STATES), e.NegativeBinomial


def huge_counts(rng):
    return rng.negative_binomial(10, 10 / (10 + 1e8 + 2e8 * STATES)), e.NegativeBinomial


def large_rates(rng):
    return rng.poisson(1e7 + 8000 * STATES), e.Poisson


def air_pressure(rng):
    return rng.normal(101_300 + 30 * STATES, 10), e.Gamma


def steady_headings(rng):
    return rng.normal(1 + 3e-3 * STATES, 1e-3), e.VonMises


def small_difference(rng):
    common = 1000 * rng.normal(size=(600, 1))
    return common + rng.normal(size=(600, 2)) + STATES[:, None] * [0, 5], e.MultivariateGaussian


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [narrow_counts, huge_counts, large_rates, air_pressure, steady_headings, small_difference],
)
def test_no_cap_or_floor_hides_the_states_from_a_fit(case):
    obs, family = case(np.random.default_rng(0))
    fit = bs.fit(jax.random.key(0), family, obs)
    wrong = np.mean(bs.viterbi(fit.model, obs) != STATES)
    assert fit.converged
    assert min(wrong, 1 - wrong) < 0.03


def test_a_difference_too_small_for_a_float32_covariance_is_refused():
    rng = np.random.default_rng(0)
    obs = 1e4 * rng.normal(size=(600, 1)) + rng.normal(size=(600, 2))
    with pytest.raises(ValueError, match=r"channels \[0, 1\] of obs are so nearly collinear"):
        bs.fit(jax.random.key(0), e.MultivariateGaussian, obs)
