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


@pytest.mark.parametrize(
    ("derivative", "schedule"),
    [
        (jax.jacrev, "auto"),
        pytest.param(jax.jacfwd, "auto", marks=pytest.mark.slow),
        pytest.param(jax.jacrev, "sequential", marks=pytest.mark.slow),
        pytest.param(jax.jacfwd, "sequential", marks=pytest.mark.slow),
    ],
)
def test_posteriors_at_zero_probabilities(derivative, schedule):
    def found(model):
        options = {"labels": LABELS, "schedule": schedule}
        parts = (
            bs.smooth(model, OBS, **options).marginals[:, 1],
            bs.log_marginals(model, OBS, **options)[1:, 1],
            bs.pair_marginals(model, OBS, **options)[:, 1, 0],
            bs.filter(model, OBS, **options).marginals[-1:, 1],
        )
        return jnp.concatenate(parts)

    def expected(model):
        law, p = symbol_weights(model) / symbol_weights(model).sum(), enumerated_marginals(model)
        return jnp.concatenate([p, jnp.log(p[1:]), law @ (PATHS[:, :-1] > PATHS[:, 1:]), p[-1:]])

    check(derivative, found, expected, bs.CategoricalHMM(*WITH_ZEROS))


@pytest.mark.slow
def test_hessian_of_marginals():
    check(jax.hessian, marginals, enumerated_marginals, bs.CategoricalHMM(*POSITIVE))


@pytest.mark.parametrize("schedule", ["auto", pytest.param("blocked", marks=pytest.mark.slow)])
def test_a_loss_on_long_ragged_chains_with_transitions_of_their_own(schedule):
    rng, lengths, sites = np.random.default_rng(0), np.array([300, 171, 1]), 300
    shapes = (3,), (3, sites - 1, 3, 3), (3, sites, 3)
    point, weights = [rng.normal(size=x).astype(np.float32) for x in shapes], rng.random(shapes[2])

    def loss(point):
        model = bs.LogLikelihoodHMM(*map(jax.nn.softmax, point[:2]))
        logs = bs.log_marginals(model, point[2], lengths=lengths, schedule=schedule)
        return (weights * logs).sum()

    def textbook(initial, bonds, evidence, weights):
        def step(message, matrix):
            return (jax.nn.logsumexp(message[:, None] + matrix, 0),) * 2

        steps = evidence[:-1, :, None] + bonds
        forward = jnp.concatenate([initial[None], jax.lax.scan(step, initial, steps)[1]])
        backward = jax.lax.scan(step, evidence[-1], steps.mT, reverse=True)[1]
        logs = jax.nn.log_softmax(forward + jnp.concatenate([backward, evidence[-1:]]))
        return (weights * logs).sum()

    def reference(point):
        inside = np.arange(sites)[None, :, None] < lengths[:, None, None]
        rest = jax.nn.log_softmax(point[1]), point[2] * inside, weights * inside
        return jax.vmap(textbook, (None, 0, 0, 0))(point[0], *rest).sum()

    check(jax.grad, loss, reference, point)


def test_log_marginals_stay_finite_where_marginals_underflow():
    """Left to right, with a bad sequence beside it that must not spoil the gradient."""
    model = bs.CategoricalHMM([1, 0], [[0.9, 0.1], [0, 1]], [[0.9, 0.1], [0.1, 0.9]])
    obs = np.array([[1] * 500, [7] * 500], np.int8)

    def last(model, obs):
        return bs.log_marginals(model, obs)[0, -1, 0]

    value, gradient = jax.jit(jax.value_and_grad(last))(model, obs)
    # Staying weighs 0.09 a site, and having left 0.9: a geometric series over when it left.
    assert_allclose(value, 499 * np.log(0.1) + np.log(9), rtol=1e-5)
    assert_allclose(gradient.transition[0, 0], (499 - 1 / 9) / 0.9, rtol=1e-4)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradient))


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


@pytest.mark.slow
def test_a_gradient_of_marginals_under_shard_map():
    def loss(model, obs):
        return bs.smooth(model, obs).marginals[..., 1].sum(-1)

    mesh, whole, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.P(), jax.P("rows")
    sharded = jax.shard_map(loss, mesh=mesh, in_specs=(whole, rows), out_specs=rows)
    model, obs = bs.CategoricalHMM(*WITH_ZEROS), OBS[None].astype(np.int8)
    found, expected = (
        ravel_pytree(jax.jit(jax.grad(lambda x, f=f: f(x, obs).sum()))(model))[0]
        for f in (sharded, loss)
    )
    assert abs(expected).max() > 0.1
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
