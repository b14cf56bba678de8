"""Baum-Welch against published iterates, hmmlearn, enumeration and counting."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hmmlearn import hmm
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles
from tests.inference.test_edge_cases import ANSWERED
from tests.learning.cases import (
    BINARY,
    CATEGORICAL,
    GAUSSIAN,
    INSIDE,
    LENGTHS,
    SHAPE,
    STICKY,
    assert_same,
    binary_log_likelihood,
    own_poisson,
    simulate,
    some,
)

ONE_STEP = {"max_steps": 1, "tol": 0}


def padded(values, length=6):
    return np.pad(np.array(values, float), (0, length - len(values)), constant_values=np.nan)


@pytest.mark.parametrize("name", [n for n, c in ANSWERED.items() if "em_step" in c["expected"]])
def test_edge_case(name):
    case = ANSWERED[name]
    model = bs.CategoricalHMM(case["initial"], case["transition"], case["emission"])
    obs, expected = case["observations"], case["expected"]
    options = {"labels": padded(case.get("labels", [])), "lengths": len(obs), **ONE_STEP}
    first = bs.fit_em(model, padded(obs), **options)
    for field in model.fields:
        assert_allclose(getattr(first.model, field), expected["em_step"][field], rtol=1e-4)
    assert_allclose(first.log_likelihoods, expected["log_likelihood"], rtol=1e-5)
    after = bs.fit_em(first.model, padded(obs), **options).log_likelihoods
    assert_allclose(after, expected["em_step"]["log_likelihood"], atol=1e-5)


def test_eisners_iterates(shared_data):
    def model_of(row):
        moves = [[row[f"{s}_to_{t}"] for t in ("C", "H", "stop")] for s in "CH"]
        emits = [[*(row[f"{s}_emit{m}"] for m in (1, 2, 3)), 0] for s in "CH"]
        return bs.CategoricalHMM(
            [row.start_C, row.start_H, 0], [*moves, [0, 0, 1]], [*emits, [0, 0, 0, 1]]
        )

    rows = [
        row for _, row in pd.read_csv(shared_data / "textbook/eisner_baum_welch.csv").iterrows()
    ]
    obs = [*pd.read_csv(shared_data / "textbook/eisner_days.csv").ice_creams - 1, 3]
    model = model_of(rows[0])
    for before, after in itertools.pairwise(rows):
        model, history, *_ = bs.fit_em(model, obs, **ONE_STEP)
        assert_allclose(history, np.log(before.likelihood), rtol=1e-6)
        for field in model.fields:
            assert_allclose(getattr(model, field), getattr(model_of(after), field), rtol=1e-4)


def peer_of(model):
    settings = {"n_components": 2, "n_iter": 10, "tol": -np.inf, "init_params": ""}
    if isinstance(model, bs.GaussianHMM):
        peer = hmm.GaussianHMM(covars_prior=0, covars_weight=1, **settings)
        peer.means_, peer.covars_ = np.array(model.mean, float), np.array(model.std, float) ** 2
    else:
        peer = hmm.CategoricalHMM(n_features=model.num_symbols, **settings)
        peer.emissionprob_ = np.array(model.emission, float)
    peer.startprob_, peer.transmat_ = (
        np.array(x, float) for x in (model.initial, model.transition)
    )
    return peer


FLAT = [0.3, 0.7], [[0.6, 0.4], [0.4, 0.6]]
WIDE = [
    bs.CategoricalHMM(*STICKY, oracles.distributions(np.random.default_rng(s), (2, 20)))
    for s in (0, 1)
]


@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (CATEGORICAL, bs.CategoricalHMM(*FLAT, [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])),
        (GAUSSIAN, bs.GaussianHMM(*FLAT, [[1, 0], [2, 0]], [[2, 2], [2, 2]])),
        WIDE,
    ],
    ids=["categorical", "gaussian", "many symbols"],
)
def test_follows_hmmlearn(truth, start):
    _, obs = simulate(truth)
    peer = peer_of(start).fit(obs[INSIDE].reshape(LENGTHS.sum(), -1), LENGTHS)
    fit = bs.fit_em(start, obs, lengths=LENGTHS, max_steps=10, tol=0)
    emission = (
        (peer.means_, np.sqrt(np.diagonal(peer.covars_, axis1=1, axis2=2)))
        if truth is GAUSSIAN
        else (peer.emissionprob_,)
    )
    assert_same(fit.model, type(start)(peer.startprob_, peer.transmat_, *emission), 1e-4)
    assert_allclose(fit.log_likelihoods, peer.monitor_.history, rtol=1e-5)


@pytest.mark.parametrize("value", [0.0, 1e6])
def test_a_gaussian_state_cannot_collapse(value):
    states, obs = simulate(GAUSSIAN)
    rounded = np.where(states[..., None] == 0, 0, obs.round()) + value
    start = bs.GaussianHMM(*STICKY, GAUSSIAN.mean + value, GAUSSIAN.std)
    fit = bs.fit_em(start, rounded, lengths=LENGTHS, max_steps=10, tol=0)
    assert_allclose(fit.model.std[0], 12**-0.5, rtol=1e-6)
    assert np.diff(fit.log_likelihoods).min() > -0.01
    constant = bs.fit_em(start, rounded * 0 + value, lengths=LENGTHS, max_steps=10, tol=0).model
    assert np.all(constant.std > 0)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(constant))


def test_a_narrow_gaussian_state_keeps_its_spread_beside_a_wide_one():
    states, obs = simulate(GAUSSIAN)
    noise = np.random.default_rng(0).normal(size=obs.shape)
    obs = np.where(states[..., None] == 0, 0.01 * noise, 500 + 100 * noise).astype(np.float32)
    start = bs.GaussianHMM(*STICKY, [[0, 0], [500, 500]], [[1, 1], [100, 100]])
    fit = bs.fit_em(start, obs, lengths=LENGTHS, max_steps=10, tol=0)
    inside = np.arange(states.shape[1]) < np.array(LENGTHS)[:, None]
    assert_allclose(fit.model.std[0], obs[inside & (states == 0)].std(0), rtol=1e-3)


@pytest.mark.slow
def test_tied_step_with_gaps_and_labels_on_a_long_blocked_chain():
    states, obs = simulate(BINARY, (3000,))
    obs, labels = some(obs, 0.8), some(states, 0.05, seed=1)
    start = bs.BinarySymmetricHMM(0.2, 0.3)
    model = bs.fit_em(start, obs, labels=labels, schedule="blocked", **ONE_STEP).model

    def step(p, direction, trials):
        # By Fisher's identity, the expected count is linear in the slope of the log-likelihood.
        q, eps = (
            x + d * np.array([1e-6, -1e-6]) for x, d in zip((0.2, 0.3), direction, strict=True)
        )
        up, down = binary_log_likelihood(q, eps, obs, labels)
        return p + p * (1 - p) * (up - down) / 2e-6 / trials

    assert_allclose(model.q, step(0.2, (1, 0), 2999), rtol=1e-5)
    assert_allclose(model.eps, step(0.3, (0, 1), (obs >= 0).sum()), rtol=1e-5)


def test_counts_do_not_drift_on_a_long_sequential_chain():
    start = bs.CategoricalHMM([0.5, 0.5], [[0.7, 0.3], [0.7, 0.3]], [[0.5, 0.5]] * 2)
    fit = bs.fit_em(start, np.arange(300_000) % 3 // 2, schedule="sequential", **ONE_STEP)
    assert_allclose(fit.model.transition, start.transition, rtol=2e-6)
    assert_allclose(fit.model.emission, [[2 / 3, 1 / 3]] * 2, rtol=1e-5)


def test_parameters_that_vary_along_the_chain():
    start = bs.BinarySymmetricHMM.per_site([0.1, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4])
    obs, lengths = np.array([[0, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]), np.array([4, 4, 2])
    inside = np.arange(4) < lengths[:, None]
    exact = [oracles.Enumeration(start, row) for row in np.where(inside, obs, np.nan)]
    flips = np.array([e.pair_marginals[:, 0, 1] + e.pair_marginals[:, 1, 0] for e in exact])
    wrong = np.array([e.marginals[range(4), 1 - row] for e, row in zip(exact, obs, strict=True)])
    model = bs.fit_em(start, obs, lengths=lengths, **ONE_STEP).model
    assert_allclose(model.q, flips.mean(0, where=inside[:, 1:]), rtol=1e-5)
    assert_allclose(model.eps, wrong.mean(0, where=inside), rtol=1e-5)


def test_viterbi_training_counts_along_the_map_path_with_a_prior():
    start = bs.CategoricalHMM(*STICKY, [[[0.8, 0.2], [0.6, 0.4]], [[0.3, 0.7], [0.1, 0.9]]])
    obs = np.array([[0, 0], [0, 1], [0, np.nan], [1, 1], [1, 1], [np.nan, 1], [1, 1]])
    exact = oracles.Enumeration(start, obs)
    assert exact.map_paths.tolist() == [[0, 0, 0, 1, 1, 1, 1]]
    prior = bs.Prior(transition=[[2, 2], [0, 2]], stay=3, emission=2)
    fit = bs.fit_em(start, obs, method="viterbi", prior=prior, fixed="initial", **ONE_STEP)
    emission = [[[4 / 5, 1 / 5], [2 / 4, 2 / 4]], [[1 / 5, 4 / 5], [1 / 6, 5 / 6]]]
    assert_same(
        fit.model, bs.CategoricalHMM(start.initial, [[6 / 8, 2 / 8], [0, 1]], emission), 1e-6
    )
    assert_allclose(fit.log_likelihoods, exact.scores.max(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["log-likelihoods", "own family"])
def test_the_chain_alone_is_fitted_for_evidence_from_elsewhere(kind):
    poisson, counts = own_poisson([1, 5]), np.array([0, 2, 7, 4, 1.0])
    model, obs = bs.LogLikelihoodHMM(*STICKY), scipy.stats.poisson.logpmf(counts[:, None], [1, 5])
    pairs = oracles.Enumeration(model, obs).pair_marginals.sum(0)
    if kind == "own family":
        fit = bs.fit_em(poisson, counts, fixed="rate", **ONE_STEP)
    else:
        fit = bs.fit_em(model, obs, **ONE_STEP)
    assert_allclose(fit.model.transition, pairs / pairs.sum(1, keepdims=True), rtol=1e-5)


def fit_binary(obs, start=(0.3, 0.3)):
    return bs.fit_em(bs.BinarySymmetricHMM(*start), obs, max_steps=100)


@pytest.mark.parametrize("seed", range(5))
def test_the_likelihood_never_falls(seed):
    fit = fit_binary(
        simulate(BINARY, seed=seed)[1], np.random.default_rng(seed).uniform(0.01, 0.35, 2)
    )
    assert fit.converged
    assert np.diff(fit.log_likelihoods).min() > -1e-3
    assert np.all(fit.log_likelihoods[fit.steps - 1 :] == fit.log_likelihoods[-1])


def test_doubtful_fits_say_so():
    noise = simulate(bs.BinarySymmetricHMM(0.05, 0.5))[1]
    with pytest.warns(bs.FitWarning) as caught:
        fit_binary(noise)
    assert ["not converged after 100 steps" in str(w.message) for w in caught] == [True, False]
    assert "not identifiable" in str(caught[1].message)
    assert {w.filename for w in caught} == {__file__}


def test_a_constant_sequence_gives_a_valid_model():
    model = fit_binary(np.zeros(SHAPE, int)).model
    assert_allclose([model.q, model.eps], 0, atol=1e-6)


def test_nothing_but_gaps_determines_nothing():
    with pytest.warns(bs.FitWarning, match="not identifiable"):
        model = fit_binary(np.full(SHAPE, bs.MISSING)).model
    assert_allclose([model.q, model.eps], 0.3, rtol=1e-5)


def test_bad_data_are_named():
    obs = simulate(BINARY)[1]
    with pytest.raises(ValueError, match=r"obs\[0, \d+\] is impossible"):
        fit_binary(obs, (0, 0))
    obs[3, 7] = -1
    with pytest.raises(ValueError, match=r"obs\[3, 7\] is -1.*from_spins"):
        fit_binary(obs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": "mean"}, "parameters of CategoricalHMM are initial, transition, emission"),
        ({"fixed": CATEGORICAL.fields}, "nothing to learn"),
        ({"fixed": {"emission": [True, False]}}, "takes only names"),
        ({"fixed": np.array([True, False])}, "takes only names"),
        ({"prior": bs.Prior(mean=3)}, "prior.mean is given, but"),
        ({"max_steps": 0}, "max_steps is 0"),
        ({"tol": -1}, "tol is -1"),
        ({"method": "hard"}, "baum_welch"),
        ({"prior": bs.Prior(emission=0.5)}, "no most probable value"),
        ({"prior": bs.Prior(stay=-1)}, "prior.stay is -1"),
        ({"prior": bs.Prior(initial=0)}, "rules out every entry"),
        ({"prior": bs.Prior(emission=[1, 1])}, r"prior.emission has shape \(2,\)"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit_em(CATEGORICAL, [0, 1], **options)


def test_an_own_family_is_sent_to_fit_gradient():
    with pytest.raises(ValueError, match=r"no update for rate of OwnPoisson.*fit_gradient"):
        bs.fit_em(own_poisson([1, 5]), [0, 1])


def test_a_prior_on_emissions_is_refused_by_a_family_that_reads_none():
    model = bs.EmissionHMM(*STICKY, bs.emissions.Poisson([1, 5]))
    with pytest.raises(ValueError, match=r"prior\.emission is given, but"):
        bs.fit_em(model, [0, 1], prior=bs.Prior(emission=2))


class Noisy(bs.emissions.Emission):
    """Large terms cancel in its density, which leaves rounding noise in the likelihood."""

    rate: jax.Array

    def log_density(self, obs):
        return jax.scipy.stats.poisson.logpmf(obs[:, None], self.rate[None])

    def update(self, obs, weights):
        return Noisy(obs @ weights / weights.sum(0))


def test_a_fit_converges_despite_rounding_noise():
    rates = np.array([30_000, 30_300])
    for seed in range(6):
        counts = np.random.default_rng(seed).poisson(rates[np.arange(600) // 30 % 2])
        fit = bs.fit_em(bs.EmissionHMM(*STICKY, Noisy([29_900, 30_500])), counts)
        assert fit.steps < 200
        assert_allclose(fit.model.emission.rate, rates, atol=50)
