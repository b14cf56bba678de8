"""Models and data that the tests share, in few shapes, since each shape compiles anew."""

import jax
import numpy as np

import bshmm_jax as bs

KEY = jax.random.key(0)
SHAPE = 16, 200
LENGTHS = np.linspace(100, SHAPE[1], SHAPE[0]).astype(int)
INSIDE = np.arange(SHAPE[1]) < LENGTHS[:, None]
STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]

BINARY = bs.BinarySymmetricHMM(0.05, 0.1)
CATEGORICAL = bs.CategoricalHMM(*STICKY, [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
GAUSSIAN = bs.GaussianHMM(*STICKY, [[0, 1], [3, -1]], [[1, 2], [0.5, 1]])


class OwnPoisson(bs.emissions.Emission):
    rate: jax.Array

    def log_density(self, obs):
        return jax.scipy.stats.poisson.logpmf(obs[:, None], self.rate[None, :])


def own_poisson(rate):
    return bs.EmissionHMM(*STICKY, OwnPoisson(rate))


def simulate(model, shape=SHAPE, seed=0):
    """States and observations, drawn with NumPy."""
    rng = np.random.default_rng(seed)

    def draw(p):
        return (rng.random((*p.shape[:-1], 1)) > p.cumsum(-1)[..., :-1]).sum(-1)

    states, transition = np.empty(shape, int), np.asarray(model.transition)
    states[..., 0] = draw(
        np.broadcast_to(np.asarray(model.initial), (*shape[:-1], len(transition)))
    )
    for t in range(1, shape[-1]):
        states[..., t] = draw(transition[states[..., t - 1]])
    if isinstance(model, bs.GaussianHMM):
        return states, rng.normal(np.asarray(model.mean)[states], np.asarray(model.std)[states])
    return states, draw(np.asarray(model.emission)[states])


def some(values, share, seed=0):
    """About that share of the values, and gaps for the rest."""
    kept = np.random.default_rng(seed).random(values.shape) < share
    return np.where(kept, values, np.nan)


def assert_same(model, other, atol):
    for name in model.fields:
        np.testing.assert_allclose(
            getattr(model, name), getattr(other, name), atol=atol, rtol=0, err_msg=name
        )


def binary_log_likelihood(q, eps, obs, labels):
    """The forward algorithm in float64, on arrays of q and eps, for one sequence."""
    one, total = 0.5, 0.0
    for symbol, label in zip(obs, labels, strict=True):
        weights = [
            p * (1 - eps if symbol == k else eps if symbol >= 0 else 1) * (label != 1 - k)
            for k, p in enumerate([1 - one, one])
        ]
        total = total + np.log(sum(weights))
        one = q + (1 - 2 * q) * weights[1] / sum(weights)
    return total
