"""Derivatives, against automatic differentiation of the sum over all paths in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import bshmm_jax as bs

OBS, LABELS = np.array([0, 1, bs.MISSING, 1, 0]), np.array([bs.MISSING] * 3 + [1, bs.MISSING])
PATHS = np.array(list(itertools.product(range(2), repeat=5)))
WITH_ZEROS = [1.0, 0.0], [[0.7, 0.3], [0.0, 1.0]], [[1.0, 0.0], [0.4, 0.6]]
POSITIVE = [0.6, 0.4], [[0.7, 0.3], [0.1, 0.9]], [[0.8, 0.2], [0.4, 0.6]]


def product(factors):
    """`prod` has no second derivative at a zero."""
    return factors[:, 0] if factors.shape[1] == 1 else factors[:, 0] * product(factors[:, 1:])


def path_weights(model, likelihoods):
    bonds, sites = model.transition[PATHS[:, :-1], PATHS[:, 1:]], likelihoods[np.arange(5), PATHS]
    return model.initial[PATHS[:, 0]] * product(bonds) * product(sites) * (PATHS[:, 3] == 1)


def symbol_weights(model):
    return path_weights(model, jnp.where(OBS[:, None] < 0, 1, model.emission.T[np.maximum(OBS, 0)]))


def check(derivative, function, reference, point):
    flat, unravel = ravel_pytree(point)
    found = jax.jit(derivative(lambda x: function(unravel(x))))(flat)
    with jax.enable_x64(True):
        flat, unravel = ravel_pytree(jax.tree.map(lambda x: np.asarray(x, float), point))
        expected = np.asarray(jax.jit(derivative(lambda x: reference(unravel(x))))(flat))
    assert abs(expected).max() > 0.1
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("derivative", "schedule"),
    [(jax.grad, "blocked"), pytest.param(jax.hessian, "auto", marks=pytest.mark.slow)],
)
def test_log_likelihood_at_zero_probabilities(derivative, schedule):
    check(
        derivative,
        lambda model: bs.log_likelihood(model, OBS, labels=LABELS, schedule=schedule),
        lambda model: jnp.log(symbol_weights(model).sum()),
        bs.CategoricalHMM(*WITH_ZEROS),
    )


def marginals(model):
    return bs.smooth(model, OBS, labels=LABELS).marginals[:, 1]


def enumerated_marginals(model):
    return symbol_weights(model) @ PATHS / symbol_weights(model).sum()


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [WITH_ZEROS, POSITIVE], ids=["zeros", "positive"])
def test_marginals(parameters):
    check(jax.jacrev, marginals, enumerated_marginals, bs.CategoricalHMM(*parameters))


@pytest.mark.slow
def test_marginals_of_models_with_and_without_zeros_at_once():
    models = bs.CategoricalHMM(*WITH_ZEROS), bs.CategoricalHMM(*POSITIVE)
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *models)
    check(jax.jacrev, jax.vmap(marginals), jax.vmap(enumerated_marginals), stacked)


@pytest.mark.slow
def test_hessian_in_the_couplings():
    check(
        jax.hessian,
        lambda model: bs.log_likelihood(model, OBS, labels=LABELS),
        lambda model: jnp.log(symbol_weights(model).sum()),
        bs.BinarySymmetricHMM(0.2, 0.1),
    )


def test_scores_of_the_best_paths():
    def margin(model):
        scores = jnp.log(jnp.maximum(symbol_weights(model), 1e-300))
        return abs(scores[PATHS[:, 0] == 0].max() - scores[PATHS[:, 0] == 1].max())

    check(
        jax.jacrev,
        lambda model: jnp.append(
            bs.k_best(model, OBS, 2, labels=LABELS).log_joints,
            bs.map_margin(model, OBS, labels=LABELS)[0],
        ),
        lambda model: jnp.append(jnp.log(jnp.sort(symbol_weights(model))[:-3:-1]), margin(model)),
        bs.CategoricalHMM([0.55, 0.45], *POSITIVE[1:]),  # no tie, where a margin has a kink
    )


@pytest.mark.slow
def test_marginal_gain_across_two_gaps():
    # Either label gains the covariance of the two spins, which is 1 - 2q.
    slope = jax.jacfwd(lambda q: bs.marginal_gain(bs.BinarySymmetricHMM(q, 0.2), [None, None]))(0.1)
    assert_allclose(slope, -2, rtol=1e-4)


def test_gradient_in_a_network_s_output():
    scores = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    scores[1, 0] = -np.inf
    check(
        jax.grad,
        lambda point: bs.log_likelihood(*point, labels=LABELS),
        lambda point: jnp.log(path_weights(point[0], jnp.exp(point[1])).sum()),
        (bs.LogLikelihoodHMM(*POSITIVE[:2]), scores),
    )


def test_gaussian_gradient_across_a_gap():
    obs = np.array([0.3, 1.9, np.nan, 2.2, -0.5])

    def reference(model):
        density = jax.scipy.stats.norm.pdf(
            np.nan_to_num(obs)[:, None], model.mean[None], model.std[None]
        )
        return jnp.log(path_weights(model, jnp.where(np.isnan(obs)[:, None], 1, density)).sum())

    model = bs.GaussianHMM(*POSITIVE[:2], mean=[0, 2], std=[1, 0.5])
    check(jax.grad, lambda model: bs.log_likelihood(model, obs, labels=LABELS), reference, model)
