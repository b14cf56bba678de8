"""Data as people hold them, and fits that find the real states."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from bshmm_jax.kernels import native

KEY, N = jax.random.key(0), 500
CHAIN = [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]]
RNG = np.random.default_rng(5)
STATES, NOISE = np.cumsum(RNG.random(N) < 0.05) % 2, RNG.standard_normal(N)
SIGNAL = STATES + 0.3 * NOISE
# Major earthquakes a year, 1900 to 2006 (Zucchini, MacDonald & Langrock, table 1.1).
EARTHQUAKES = """
13 14 8 10 16 26 32 27 18 32 36 24 22 23 22 18 25 21 21 14 8 11 14 23 18 17 19 20 22 19 13 26 13 14
22 24 21 22 26 21 23 24 27 41 31 27 35 26 28 36 39 21 17 22 17 19 15 34 10 15 22 18 15 20 15 22 19
16 30 27 29 23 20 16 21 21 25 16 18 15 18 14 10 15 8 15 6 11 8 7 18 16 13 12 13 20 15 16 12 18 15
16 13 15 16 11 11
"""


def gaussian(offset=0.0, unit=1.0):
    return bs.GaussianHMM(*CHAIN, offset + unit * np.arange(2), [0.3 * unit] * 2)


@pytest.mark.parametrize(
    ("states", "published"), [(2, 341.879), pytest.param(3, 328.528, marks=pytest.mark.slow)]
)
def test_the_published_fits_to_earthquakes(states, published):
    fit = bs.fit(KEY, bs.emissions.Poisson, list(map(int, EARTHQUAKES.split())), states=states)
    assert_allclose(-fit.log_likelihoods[-1], published, atol=2e-3)


@pytest.mark.parametrize("dtype", [np.int64, ">f8", ">i8", np.uint64, object])
def test_readings_keep_their_values_in_any_type(dtype):
    obs = np.rint(1e12 + 1000 * SIGNAL)
    assert_array_equal(
        bs.viterbi(gaussian(1e12, 1000), obs.astype(dtype)),
        bs.viterbi(gaussian(), (obs - 1e12) / 1000),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["Gaussian", "SharedGaussian", "StudentT", "GaussianMixture", "Autoregressive"]
)
def test_a_fit_does_not_depend_on_offset_or_unit(family, tmp_path):
    def marginals(obs):
        model = bs.fit(KEY, getattr(bs.emissions, family), obs).model
        bs.files.write_model(bs.files.NamedModel(model, ["a", "b"], ["x"]), tmp_path / "m.json")
        return bs.smooth(bs.files.read_model(tmp_path / "m.json").model, obs).marginals

    for obs in SIGNAL + 1e9, SIGNAL * 1e-6, SIGNAL * 1e8 - 3e13:
        assert np.abs(marginals(obs) - marginals(SIGNAL)).mean() < 2e-3


@pytest.mark.slow
def test_an_offset_survives_streams_committees_and_the_loop():
    far, obs = gaussian(1e9), SIGNAL + 1e9
    assert_allclose(
        bs.StreamingFilter(far).push(obs), bs.filter(gaussian(), SIGNAL).marginals, atol=1e-5
    )
    committee = bs.sample_committee(KEY, far, obs, 3, labels=STATES, sweeps=4)
    assert_allclose(committee.members.mean - 1e9, [[0, 1]] * 3, atol=0.1)
    assert (bs.smooth(committee, obs).marginals.argmax(1) != STATES).mean() < 0.02
    loop = bs.LabellingLoop(far, obs, learn=True, mistakes=0.05, states=STATES).run(STATES, 8, 2)
    assert loop.curve[-1].error < 0.02


def test_fit_finds_alternating_and_rare_states():
    alternating = bs.fit(KEY, bs.GaussianHMM, np.arange(N) % 2 + 0.5 * NOISE).model
    assert np.trace(alternating.transition) < 0.1
    rare = bs.fit(
        KEY, bs.GaussianHMM, NOISE + 80 * (np.arange(N) // 5 == 30), prior=bs.Prior()
    ).model
    assert abs(rare.mean[1] - 80) < 1.5
    assert rare.std[1] < 2


@pytest.mark.slow
def test_a_constant_channel_is_reported_and_decides_nothing():
    obs = np.stack([np.full(N, 0.01), SIGNAL], -1)
    with pytest.warns(bs.FitWarning, match="channel 0 is constant"):
        model = bs.fit(KEY, bs.GaussianHMM, obs, channels=True).model
    assert (bs.viterbi(model, obs * [100, 1]) != STATES).mean() < 0.02


@pytest.mark.slow
def test_six_levels_of_an_ion_channel_without_labels(shared_data):
    table = pd.read_csv(shared_data / "field" / "ion5.csv")
    model = bs.fit(KEY, bs.emissions.SharedGaussian, table["current"], states=6).model
    assert (
        bs.error_rate(bs.smooth(model, table["current"]).marginals.argmax(1), table["open"])
        <= 0.024
    )


def test_warnings_and_refusals():
    with pytest.raises(ValueError, match="magnitude"):
        bs.fit(KEY, bs.GaussianHMM, 1e20 * SIGNAL)
    varying = bs.GaussianHMM(CHAIN[0], np.tile(CHAIN[1], (9, 1, 1)), [0, 1], [0.3, 0.3])
    with pytest.warns(bs.FitWarning, match="varies along the chain"):
        bs.fit_em(varying, SIGNAL[:10], fixed=["mean", "std"])


def test_a_list_of_sequences_stands_for_lengths():
    model, rows, truth = gaussian(), [SIGNAL[:30], SIGNAL[30:42]], [STATES[:30], STATES[30:42]]
    padded, lengths = np.stack([SIGNAL[:30], SIGNAL[30:60]]), [30, 12]
    paths = bs.viterbi(model, rows)
    assert_array_equal(paths, bs.viterbi(model, padded, lengths=lengths))
    assert_array_equal(bs.error_rate(bs.viterbi(model, rows, labels=truth), truth), [0, 0])
    assert (
        bs.select(
            model, rows, 2, exclude=[row > 0 for row in rows], cost=[1 + row**2 for row in rows]
        ).mask.sum()
        == 4
    )
    assert bs.LabellingLoop(model, rows, states=truth).run(truth, 42).curve[-1].error == 0
    with pytest.raises(ValueError, match="labels have lengths"):
        bs.viterbi(model, rows, labels=truth[::-1])


def test_bic_counts_no_structural_zero():
    model = bs.GaussianHMM([1, 0], [[0.9, 0.1], [0, 1]], [0, 1], [1, 1])
    assert_allclose(
        (bs.bic(model, SIGNAL) + 2 * bs.log_likelihood(model, SIGNAL)) / np.log(N), 5, atol=0.01
    )


@pytest.mark.parametrize("point", [(0.0, 0.2), (1.0, 0.2), (0.1, 0.0), (0.1, 1.0)])
def test_the_binary_model_has_a_slope_at_the_edges(point):
    def likelihood(q, eps):  # of the symbols 0, 1
        return ((1 - q) * 2 * eps * (1 - eps) + q * (eps**2 + (1 - eps) ** 2)) / 2

    found = jax.grad(
        lambda q, eps: bs.log_likelihood(bs.BinarySymmetricHMM(q, eps), [0, 1]), (0, 1)
    )(*point)
    assert_allclose(
        found, np.divide(jax.grad(likelihood, (0, 1))(*point), likelihood(*point)), rtol=1e-5
    )


@pytest.mark.parametrize("schedule", ["auto", "sequential", "blocked"])
def test_marginals_do_not_drift_when_data_contradict_zero_transitions(schedule):
    """The state never changes. Thousands of nats speak against state 1, and then as many for it."""
    emission = np.float32([[0.7, 0.2, 0.1], [0.15, 0.3, 0.55]])
    obs = np.repeat([0, 2], [5000, 4518])
    odds = np.log(emission[1] / emission[0].astype(float))[obs].cumsum()
    model = bs.CategoricalHMM([0.5, 0.5], np.eye(2), emission)
    marginals = bs.smooth(model, obs, schedule=schedule).marginals
    is_native = schedule == "auto" and not native.absence()
    atol = 1e-5 if is_native else -odds.min() * (1e-6 if schedule == "blocked" else 1e-7)
    assert_allclose(marginals[:, 1], 1 / (1 + np.exp(-odds[-1])), atol=atol)


@pytest.mark.parametrize("outlier", [-1e4, -1e10, -1e30])
def test_a_wild_reading_spoils_no_pass_over_a_chain_with_zeros(outlier):
    """Only state 0 is possible at the wild reading, so it says nothing about the other sites."""
    model = bs.LogLikelihoodHMM([1.0, 0.0], [[0.9, 0.1], [0.0, 1.0]])
    tame = np.random.default_rng(0).normal(size=(40, 2))
    wild = np.vstack([[outlier, 0], tame[1:]])
    found, expected = (bs.smooth(model, x, schedule="sequential").marginals for x in (wild, tame))
    assert_allclose(found, expected, atol=1e-5)


class Counts(bs.emissions.Emission):
    rate: jax.Array

    def log_density(self, obs):
        earlier = jax.numpy.append(0, obs[:-1])
        return jax.scipy.stats.poisson.logpmf(obs[:, None], self.rate[None] + earlier[:, None] / 2)

    def draw(self, key, states):
        return jax.random.poisson(key, self.rate[states])


def test_a_family_may_draw_counts_and_look_back_in_a_stream():
    model = bs.EmissionHMM(*CHAIN, Counts([1.0, 8.0]))
    states, obs = map(np.asarray, bs.sample(KEY, model, 1000))
    assert_allclose([obs[states == k].mean() for k in (0, 1)], [1, 8], rtol=0.15)
    stream = bs.StreamingFilter(model)
    streamed = np.concatenate([stream.push(chunk) for chunk in obs[:60].reshape(-1, 3)])
    assert_allclose(streamed, bs.filter(model, obs[:60]).marginals, atol=1e-5)
