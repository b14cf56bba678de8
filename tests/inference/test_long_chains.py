"""Faults that tiny chains cannot show: tiles, blocks, narrow integers and float32's drift."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles

RNG = np.random.default_rng(0)
STICKY = [[0.9, 0.07, 0.03], [0.05, 0.9, 0.05], [0.02, 0.08, 0.9]]
THREE = [0.5, 0.3, 0.2], STICKY, [[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]]
LENGTH = 3001
MODELS = {
    "binary": lambda: bs.BinarySymmetricHMM(0.05, 0.2),
    "per site": lambda: bs.BinarySymmetricHMM.per_site(
        RNG.uniform(0.01, 0.2, LENGTH - 1), RNG.uniform(0.05, 0.4, LENGTH)
    ),
    "channels": lambda: bs.CategoricalHMM(*THREE[:2], oracles.distributions(RNG, (3, 2, 12))),
    "gaussian": lambda: bs.GaussianHMM([1, 0], [[0.9, 0.1], [0.2, 0.8]], [0, 2], [1, 0.5]),
    "many states": lambda: oracles.random_categorical(RNG, 20, symbols=30, zeros=0.2),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_ragged_batch_agrees_with_numpy(name):
    model, rng = MODELS[name](), np.random.default_rng(1)
    states, obs = map(np.asarray, bs.sample(jax.random.key(0), model, LENGTH, 23))
    obs = np.where(rng.random(obs.shape) < 0.1, np.nan, obs)
    labels = np.where(rng.random(states.shape) < 0.01, states, bs.MISSING)
    lengths = np.append([1, 2, LENGTH], rng.integers(1, LENGTH, 20))
    posterior = jax.device_get(bs.smooth(model, obs, labels=labels, lengths=lengths))
    paths = np.asarray(bs.viterbi(model, obs, labels=labels, lengths=lengths))
    for i in 0, 1, 2, 11, 22:
        n = lengths[i]
        initial, transition, evidence = oracles.log_terms(model, obs[i], labels[i])
        terms = initial, transition[: n - 1], evidence[:n]
        marginals, _, log_likelihood = oracles.forward_backward(terms)
        assert_allclose(posterior.marginals[i, :n], marginals, atol=1e-5)
        assert_allclose(posterior.log_likelihood[i], log_likelihood, rtol=2e-6, atol=1e-6)
        assert_allclose(oracles.score(terms, paths[i, :n]), oracles.best_score(terms), atol=1e-3)
        assert not posterior.marginals[i, n:].any()
        assert (paths[i, n:] == bs.MISSING).all()


@pytest.mark.slow
def test_every_schedule_gives_the_same_sample_and_paths():
    model, key = bs.BinarySymmetricHMM(0.05, 0.2), jax.random.key(2)
    results = []
    for schedule in "sequential", "blocked", "auto":
        states, obs = bs.sample(key, model, 20_011, 3, schedule=schedule)
        paths = [bs.viterbi(model, obs, key=k, schedule=schedule) for k in (None, key)]
        results.append(np.stack([states, obs, *paths]))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    scores = oracles.score(terms := oracles.log_terms(model, obs[0]), results[0][2:, 0])
    assert_allclose(scores, oracles.best_score(terms), atol=1e-6)


# A kind of model, the parameters that make the data, and others well away from them.
BINARY = bs.BinarySymmetricHMM, (0.05, 0.1), (0.1, 0.2)
LOOSER = np.sqrt(STICKY) / np.sqrt(STICKY).sum(1)[:, None]
TERNARY = bs.CategoricalHMM, THREE, (THREE[0], LOOSER, THREE[2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "made_by", "assumed", "length", "schedule"),
    [
        pytest.param(*BINARY, 100_000, "auto", id="binary"),
        pytest.param(*BINARY, 10**7, "auto", id="binary, 10^7"),
        pytest.param(*BINARY, 10**6, "blocked", id="binary, 10^6, in blocks"),
        pytest.param(*TERNARY, 10**7, "auto", id="three states, 10^7"),
    ],
)
def test_float32_agrees_with_float64(kind, made_by, assumed, length, schedule):
    _, obs = bs.sample(jax.random.key(3), kind(*made_by), length)
    obs, model = np.asarray(obs), kind(*assumed)

    def answers(model, **how):
        gradient = jax.tree.leaves(jax.grad(bs.log_likelihood)(model, obs, **how))
        path, posterior = bs.viterbi(model, obs, **how), bs.smooth(model, obs, **how)
        return jax.device_get((path, *posterior, gradient))

    path, marginals, log_likelihood, gradient = answers(model, schedule=schedule)
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: x.astype(float), model)
        exact = answers(wide)
        tables = np.log(wide.initial), np.log(wide.transition), np.log(wide.emission)

    def score(path):
        return (
            tables[0][path[0]] + tables[1][path[:-1], path[1:]].sum() + tables[2][path, obs].sum()
        )

    assert exact[1].dtype == np.float64
    assert score(path) > score(exact[0]) - 1e-2
    assert abs(marginals - exact[1]).max() < 1e-5
    assert_allclose(log_likelihood, exact[2], rtol=1e-6)
    for found, expected in zip(gradient, exact[3], strict=True):
        assert_allclose(found, expected, rtol=1e-3)
