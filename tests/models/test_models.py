"""Constructors, sampling, and the ways in which users hand over data."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles

CHAIN = [0.3, 0.7], [[0.9, 0.1], [0.4, 0.6]]
MODEL = bs.BinarySymmetricHMM(0.1, 0.2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bs.BinarySymmetricHMM(1.2, 0.1), "q is 1.2; a probability"),
        (lambda: bs.BinarySymmetricHMM(0.1, np.nan), "eps is nan"),
        (lambda: bs.BinarySymmetricHMM([0.1, 0.2], 0.1), "jax.vmap.*per_site"),
        (lambda: bs.BinarySymmetricHMM.from_ising(np.nan, 1), "J is nan"),
        (lambda: bs.BinarySymmetricHMM.per_site([0.1, 0.2], [0.1, 0.1]), "N sites need"),
        (lambda: bs.CategoricalHMM(*CHAIN, [[1.0]]), "2 states need"),
        (lambda: bs.GaussianHMM(*CHAIN, [0, 1], [1, 0]), r"std\[1\] is 0"),
        (lambda: bs.Committee([MODEL, bs.LogLikelihoodHMM(*CHAIN)]), "same class"),
        (lambda: bs.ising.coupling(1.2), "p is 1.2"),
        (lambda: bs.sample(jax.random.key(0), MODEL, 0), "length is 0"),
        (lambda: bs.sample(jax.random.key(0), bs.LogLikelihoodHMM(*CHAIN), 3), "cannot be sampled"),
        (lambda: bs.viterbi(MODEL, [[0, 1], [0]], lengths=[2, 2]), r"have lengths \[2, 1\]"),
        (lambda: bs.viterbi(MODEL, ["yes", "no"]), "must hold numbers"),
        (lambda: bs.viterbi(MODEL, [0, 1], schedule="fast"), "schedule is 'fast'"),
        (lambda: bs.viterbi(MODEL, [[0, 1]], lengths=[3]), r"lengths\[0\] is 3"),
        (lambda: bs.viterbi(MODEL, [0, pd.NA]), "mark gaps with None"),
        (lambda: bs.viterbi(bs.GaussianHMM(*CHAIN, [0, 1], [1, 1]), [0, 1e20]), "a fill value"),
        (lambda: bs.error_rate(np.array([0, 2**32 + 1]), [0, 1], lengths=2), r"path\[1\] is"),
        (lambda: bs.from_spins([1, 2]), r"spins\[1\] is 2"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("value", [2, -1, 256, 257, 2**32, 2**32 + 1, 0.5, 1 + 1e-12, np.inf])
def test_no_cast_turns_a_bad_symbol_into_a_good_one(value):
    with pytest.raises(ValueError, match=r"obs\[1\] is"):
        bs.viterbi(MODEL, np.array([0, value, 1]))


def test_gaps_in_every_spelling():
    expected = bs.viterbi(MODEL, [1, bs.MISSING, 0])
    for obs in (
        [1, None, 0],
        np.array([1, np.nan, 0]),
        np.ma.masked_equal([1, -999, 0], -999),
        pd.Series([1, pd.NA, 0], dtype="Int64"),
        pd.Series([True, pd.NA, False], dtype="boolean"),
        bs.from_spins([1, 0, -1]),
    ):
        assert_array_equal(bs.viterbi(MODEL, obs), expected)


def test_models_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        MODEL.J = 1


@pytest.mark.parametrize(
    "model",
    [
        bs.BinarySymmetricHMM(0.7, 0.2),
        bs.BinarySymmetricHMM.per_site([0.1, 0.0], [0.3, 0.0, 0.9]),
        bs.CategoricalHMM(CHAIN[0], [CHAIN[1], [[0, 1], [0.5, 0.5]]], [[1, 0], [0.3, 0.7]]),
    ],
    ids=["binary", "per site", "categorical"],
)
def test_samples_have_the_joint_law(model):
    states, obs = bs.sample(jax.random.key(0), model, 3, 20_000)
    numbers = np.ravel_multi_index(np.hstack([obs, states]).T, [2] * 6)
    law = [np.exp(oracles.Enumeration(model, seen).scores) for seen in np.ndindex(2, 2, 2)]
    assert oracles.fits_law(np.bincount(numbers, minlength=64), law)


def test_gaussian_samples_have_their_state_s_moments():
    model = bs.GaussianHMM(*CHAIN, mean=[[0, 5], [3, -1]], std=[[1, 2], [0.5, 3]])
    states, obs = map(np.asarray, bs.sample(jax.random.key(0), model, 50_000))
    for k in range(2):
        assert_allclose(obs[states == k].mean(0), model.mean[k], atol=0.1)
        assert_allclose(obs[states == k].std(0), model.std[k], rtol=0.03)


def test_error_rate_skips_gaps_and_padding_and_trusts_labels():
    path, states = [[0, 0, 1, 1], [1, 1, 0, 0]], [[1, None, 1, 0], [0, 1, 1, 1]]
    assert_allclose(bs.error_rate(path, states, lengths=[4, 2]), [2 / 3, 1 / 2])
    labels = bs.reveal(states, np.arange(8).reshape(2, 4) == 0)
    assert_allclose(bs.overlap(path, states, labels=labels), [1 / 3, -1 / 2], rtol=1e-6)
