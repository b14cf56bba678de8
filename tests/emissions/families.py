"""A member of each family, with SciPy's log-density and what `fit` needs to find it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import bshmm_jax as bs
from bshmm_jax import emissions as e

CHAIN = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
COVARIANCES = [[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 0.5]]]

TURNS = 0.9 * np.array([[[0.8, -0.6], [0.6, 0.8]], [[0.8, 0.6], [-0.6, 0.8]]])
SLOPES = np.array([[2, 0.5], [-2, 1]])
SHARES = np.array([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]])


class Example(NamedTuple):
    """`density(obs)` is (N, K). `source` draws the data, where the family itself cannot."""

    family: Callable[[], e.Emission]
    density: Callable[[np.ndarray], np.ndarray]
    fit: Any = None
    options: dict = {}  # noqa: RUF012
    source: Any = None

    def model(self):
        return bs.EmissionHMM(*CHAIN, self.family())


def _autoregressive(x):
    past = np.stack([np.roll(x, 1), np.roll(x, 2)], 1) @ np.array([[0.5, 0.2], [-0.4, 0.1]]).T
    return np.where(
        np.arange(len(x))[:, None] < 2,
        0,
        stats.norm.logpdf(x[:, None], past + np.array([0, 3]), [1, 0.5]),
    )


def _rotation(x):
    means = np.roll(x, 1, 0) @ TURNS.mT + np.array([[0, 0], [0.5, 0]])[:, None]
    log = [
        stats.multivariate_normal.logpdf(x - m, cov=c)
        for m, c in zip(means, COVARIANCES, strict=True)
    ]
    return np.where(np.arange(len(x))[:, None] < 1, 0, np.stack(log, 1))


def _zero_inflated(x):
    own = np.array([0.9, 0.6]) * stats.poisson.pmf(x[:, None], [2, 12])
    return np.log(own + (x[:, None] == 0) * [0.1, 0.4])


def _mixture(x):
    terms = stats.norm.logpdf(x[:, None, None], [[-3, 0], [4, 8]], [[0.5, 1], [1, 1]])
    return special.logsumexp(terms, -1, b=[[0.3, 0.7], [0.5, 0.5]])


def _probabilities(x):
    return special.softmax(stats.norm.logpdf(np.asarray(x)[..., None], [0, 3], [1, 2]), -1)


def _gaussian():
    return e.Gaussian([0, 3], [1, 2])


EXAMPLES = {
    "gaussian": Example(_gaussian, lambda x: stats.norm.logpdf(x[:, None], [0, 3], [1, 2])),
    "shared-gaussian": Example(
        lambda: e.SharedGaussian([[0, 1], [3, -1]], [1, 2]),
        lambda x: stats.norm.logpdf(x[:, None], [[0, 1], [3, -1]], [1, 2]).sum(-1),
        options={"channels": True},
    ),
    "multivariate-gaussian": Example(
        lambda: e.MultivariateGaussian([[0, 0], [3, 1]], COVARIANCES),
        lambda x: np.stack(
            [
                stats.multivariate_normal.logpdf(x, *p)
                for p in zip([[0, 0], [3, 1]], COVARIANCES, strict=True)
            ],
            1,
        ),
    ),
    "gaussian-mixture": Example(
        lambda: e.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[-3, 0], [4, 8]], [[0.5, 1], [1, 1]]),
        _mixture,
    ),
    "student-t": Example(
        lambda: e.StudentT([0, 4], [1, 0.5], [3, 5]),
        lambda x: stats.t.logpdf(x[:, None], [3, 5], [0, 4], [1, 0.5]),
    ),
    "gamma": Example(
        lambda: e.Gamma([1, 6], [1, 2]),
        lambda x: stats.gamma.logpdf(x[:, None], [1, 9], scale=[1, 2 / 3]),
    ),
    "von-mises": Example(
        lambda: e.VonMises([-1, 2], [2, 40]),
        lambda x: stats.vonmises.logpdf(x[:, None], [2, 40], [-1, 2]),
    ),
    "poisson": Example(
        lambda: e.Poisson([1, 8]), lambda x: stats.poisson.logpmf(x[:, None], [1, 8])
    ),
    "negative-binomial": Example(
        lambda: e.NegativeBinomial([2, 20], [2, 5]),
        lambda x: stats.nbinom.logpmf(x[:, None], [2, 5], [0.5, 0.2]),
    ),
    "categorical": Example(
        lambda: e.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
        lambda x: np.log([[0.7, 0.1], [0.2, 0.3], [0.1, 0.6]])[x.astype(int)],
    ),
    "autoregressive": Example(
        lambda: e.Autoregressive([0, 3], [[0.5, 0.2], [-0.4, 0.1]], [1, 0.5]),
        _autoregressive,
        options={"lags": 2},
    ),
    "vector-autoregressive": Example(
        lambda: e.VectorAutoregressive([[0, 0], [0.5, 0]], TURNS[:, None], COVARIANCES), _rotation
    ),
    "regression": Example(
        lambda: e.Regression(SLOPES, [0, 0.5], [1, 0.5]),
        lambda x: stats.norm.logpdf(x[:, :1], x[:, 1:] @ SLOPES.T + [0, 0.5], [1, 0.5]),
    ),
    "logistic-regression": Example(
        lambda: e.LogisticRegression(SLOPES, [-1, 1]),
        lambda x: stats.bernoulli.logpmf(x[:, :1], special.expit(x[:, 1:] @ SLOPES.T + [-1, 1])),
    ),
    "multinomial": Example(
        lambda: e.Multinomial(SHARES[::-1], trials=5),
        lambda x: stats.multinomial.logpmf(x[:, None], 5, SHARES[::-1]),
    ),
    "zero-inflated": Example(
        lambda: e.ZeroInflated(e.Poisson([2, 12]), [0.1, 0.4]), _zero_inflated
    ),
    "channels": Example(
        lambda: e.Channels(e.Gamma([1, 6], [1, 2]), e.Categorical([[0.8, 0.2], [0.3, 0.7]])),
        lambda x: (
            EXAMPLES["gamma"].density(x[:, 0])
            + np.log([[0.8, 0.3], [0.2, 0.7]])[x[:, 1].astype(int)]
        ),
        fit=(e.Gamma, e.Categorical),
    ),
    "classifier": Example(
        lambda: e.Classifier([0.6, 0.4]), lambda x: np.log(x / [0.6, 0.4]), source=_probabilities
    ),
    "tempered": Example(
        lambda: e.Tempered(_gaussian(), 0.5),
        lambda x: EXAMPLES["gaussian"].density(x) / 2,
        source=np.asarray,
    ),
}
