"""Excerpts, against a search of every interval."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy, multivariate_normal

import bshmm_jax as bs
from tests import oracles


def check(excerpt, worth, sites, length=None, atol=1e-5):
    """`excerpt` is as good as any interval, and is worth its score."""
    intervals = [(a, b) for a in range(sites) for b in range(a + 1, sites + 1)]
    scores = {i: worth(*i) for i in intervals if length in (None, i[1] - i[0])}
    best = max(scores.values(), default=-np.inf)
    start, stop, score = (np.asarray(x).item() for x in excerpt)
    assert_allclose(score, best, atol=atol)
    if best == -np.inf:
        assert start == stop == 0
    else:
        assert_allclose(scores[start, stop], best, atol=atol)


@pytest.mark.parametrize(
    ("length", "schedule"),
    [(None, "sequential"), (None, "blocked"), (1, "auto"), (2, "auto"), (7, "auto"), (25, "auto")],
)
def test_search(length, schedule):
    rng = np.random.default_rng(0)
    first, onward = rng.normal(size=(40, 25)), rng.normal(0.5, 1, size=(40, 24))
    cost = np.where(rng.random((40, 25)) < 0.04, np.inf, rng.random((40, 25)))
    lengths = np.minimum(rng.integers(1, 50, 40), 25)

    def search(first, onward, cost, n):
        return bs.search_excerpt(
            first, onward, cost=cost, length=length, lengths=n, schedule=schedule
        )

    found = jax.device_get(jax.jit(jax.vmap(search))(first, onward, cost, lengths))
    for u, c, price, n, *excerpt in zip(first, onward, cost, lengths, *found, strict=True):

        def worth(a, b, u=u, c=c, price=price):
            return u[a] + c[a : b - 1].sum() - price[a:b].sum()

        check(excerpt, worth, n, length)


def test_a_small_lead_counts_at_the_end_of_a_long_sequence():
    worth = np.full(300_000, 0.7, np.float32)
    worth[-10:-5] += 1e-4
    assert bs.search_excerpt(worth, worth[1:], length=5).start == len(worth) - 10
    start, stop, score = bs.search_excerpt(worth, worth[1:], cost=0.4)
    assert (start, stop) == (0, len(worth))
    assert_allclose(score, (worth.astype(float) - 0.4).sum(), rtol=1e-6)


def law(exact, start, stop):
    """The posterior of the states from `start` to `stop - 1`."""
    return exact.weights.reshape(exact.states**start, exact.states ** (stop - start), -1).sum(
        (0, 2)
    )


@pytest.mark.slow
def test_one_model_maximises_the_entropy_of_the_excerpt():
    cases = oracles.mixed_cases(3)
    for excerpt, exact in cases.run(bs.best_excerpt, cost=0.35):
        check(excerpt, lambda a, b, e=exact: entropy(law(e, a, b)) - 0.35 * (b - a), exact.length)


@pytest.mark.parametrize(("cost", "length"), [(0.12, None), (None, 2), (None, 4)])
def test_a_committee_maximises_a_bound_that_is_exact_for_two_sites(cost, length):
    rng = np.random.default_rng(3)
    members = [oracles.random_categorical(rng, 2) for _ in range(3)]
    obs, labels = oracles.random_sequence(rng, members[0], 9)
    exact = [oracles.Enumeration(m, obs, labels) for m in members]

    def information(a, b):
        laws = [law(e, a, b) for e in exact]
        return entropy(np.mean(laws, 0)) - entropy(laws, axis=1).mean()

    def worth(a, b):
        onward = sum(information(t, t + 2) - information(t, t + 1) for t in range(a, b - 1))
        assert information(a, a + 1) + onward >= information(a, b) - 1e-9
        return information(a, a + 1) + onward - (cost or 0) * (b - a)

    excerpt = bs.best_excerpt(bs.Committee(members), obs, labels=labels, cost=cost, length=length)
    check(excerpt, information if length == 2 else worth, 9, length)


def test_search_on_a_kalman_smoother():
    """A random walk seen through noise that varies: where would exact readings tell the most?"""
    sites, drift = 30, 0.5
    noise = np.where(
        abs(np.arange(sites) - 17) < 5, 9.0, np.random.default_rng(0).uniform(0.05, 0.5, sites)
    )
    filtered, predicted = np.zeros(sites), np.ones(sites + 1)
    for t in range(sites):
        filtered[t] = 1 / (1 / predicted[t] + 1 / noise[t])
        predicted[t + 1] = filtered[t] + drift
    smoothed, gain = filtered.copy(), filtered / predicted[1:]
    for t in reversed(range(sites - 1)):
        smoothed[t] += gain[t] ** 2 * (smoothed[t + 1] - predicted[t + 1])
    given_previous = smoothed[1:] - (gain[:-1] * smoothed[1:]) ** 2 / smoothed[:-1]
    first, onward = (np.log(2 * np.pi * np.e * v) / 2 for v in (smoothed, given_previous))

    prior = 1 + drift * np.minimum.outer(np.arange(sites), np.arange(sites))
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.diag(1 / noise))

    def worth(a, b):
        return multivariate_normal(cov=posterior[a:b, a:b]).entropy() - 0.8 * (b - a)

    excerpt = bs.search_excerpt(first, onward, cost=0.8)
    check(excerpt, worth, sites)
    assert 10 < excerpt.start < 17 < excerpt.stop < 24


@pytest.mark.parametrize(
    ("onward", "options", "message"),
    [
        ([1, 1], {}, "pass cost="),
        ([1, 1], {"length": 4}, "only 3 sites"),
        ([1, 1], {"length": 0}, "1 or more"),
        ([1, 1], {"cost": -1}, "0 or more"),
        ([1, 1], {"cost": [1, 2]}, "cost has shape"),
        ([1, 1, 1], {"cost": 1}, "N - 1"),
        ([1, None], {"cost": 1}, r"onward\[1\] is nan"),
    ],
)
def test_refusals(onward, options, message):
    with pytest.raises(ValueError, match=message):
        bs.search_excerpt([1, 1, 1], onward, **options)
