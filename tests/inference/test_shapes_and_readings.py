"""Data as they come: columns, gap markers, lost digits, and transitions for each sequence."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles
from tests.tiers import quick_among

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
MODEL = bs.GaussianHMM(*CHAIN, [0, 1], [0.6, 0.6])
OBS = RNG.normal(np.arange(120).reshape(3, 40) // 10 % 2, 0.6)


def test_a_last_axis_of_one_is_a_column():
    labels = np.where(np.arange(40) == 3, 1, bs.MISSING)
    assert_array_equal(bs.viterbi(MODEL, OBS[..., None]), bs.viterbi(MODEL, OBS))
    found = bs.viterbi(MODEL, pd.DataFrame(OBS[0]), labels=labels[:, None])
    assert_array_equal(found, bs.viterbi(MODEL, OBS[0], labels=labels))
    with pytest.raises(ValueError, match="table of 3 columns"):
        bs.viterbi(MODEL, pd.DataFrame(OBS.T))


@pytest.mark.parametrize("call", [bs.log_likelihood, jax.jit(bs.log_likelihood)])
def test_missing_among_measurements_is_a_gap(call):
    marked, gaps = (np.where(OBS > 1, gap, OBS) for gap in (bs.MISSING, np.nan))
    assert_allclose(call(MODEL, marked), call(MODEL, gaps))
    assert_allclose(call(bs.LogLikelihoodHMM(*CHAIN), np.full((1, 2), -128.0)), -128)


def test_readings_that_float32_has_flattened_are_not_decoded():
    far, obs = bs.GaussianHMM(*CHAIN, [1e9, 1e9 + 1], [0.6, 0.6]), OBS + 1e9
    assert_array_equal(bs.viterbi(far, obs), bs.viterbi(MODEL, OBS))
    for call in lambda x: bs.viterbi(far, jnp.asarray(x)), jax.jit(lambda x: bs.viterbi(far, x)):
        with pytest.raises(ValueError, match="float32, whose precision"):
            call(obs)
    assert (jax.jit(bs.viterbi)(far, obs) == bs.MISSING).all()
    near = bs.GaussianHMM(*CHAIN, [1e4, 1e4 + 1], [0.6, 0.6])
    assert_array_equal(bs.viterbi(near, jnp.asarray(OBS + 1e4)), bs.viterbi(MODEL, OBS))


BONDS = oracles.distributions(RNG, (3, 39, 2, 2))
OWN = bs.GaussianHMM(CHAIN[0], BONDS, [0, 1], [0.6, 0.6])
FUNCTIONS = {
    "smooth": bs.smooth,
    "viterbi": bs.viterbi,
    "log_joint": lambda model, obs: bs.log_joint(model, obs, (obs > 0.5).astype(int)),
    "residuals": bs.residuals,
    "path_entropy": bs.path_entropy,
    "log_map_count": bs.log_map_count,
    "k_best": lambda model, obs: bs.k_best(model, obs, 2),
    "select": lambda model, obs: bs.select(model, obs, 2),
    "plan": lambda model, obs: bs.plan(model, obs, 2).removed,
}


@pytest.mark.parametrize("name", quick_among(FUNCTIONS, "smooth", "viterbi", "log_joint"))
def test_each_sequence_may_have_transitions_of_its_own(name):
    together = FUNCTIONS[name](OWN, OBS)
    alone = FUNCTIONS[name](OWN.with_parameters(transition=OWN.transition[2]), OBS[2])
    for found, expected in zip(*map(jax.tree.leaves, (together, alone)), strict=True):
        assert_allclose(found[2], expected, rtol=1e-4, atol=1e-5)


def test_such_a_model_samples_its_batch_and_refuses_any_other():
    flips = np.broadcast_to(np.array([np.eye(2), 1 - np.eye(2)])[:, None], (2, 9, 2, 2))
    model = bs.CategoricalHMM([1, 0], flips, np.eye(2))
    assert_array_equal(bs.sample(KEY, model, 10)[0], [[0] * 10, [0, 1] * 5])
    with pytest.raises(ValueError, match=r"obs\[1, 1\] is impossible"):
        bs.smooth(model, np.zeros((2, 10), int))
    for call in (
        lambda: bs.smooth(OWN, OBS[0]),
        lambda: bs.sample(KEY, OWN, 40, 2),
        lambda: bs.fit_em(OWN, OBS),
    ):
        with pytest.raises(ValueError, match="each sequence"):
            call()


@pytest.mark.slow
def test_its_emissions_can_be_fitted():
    fit = bs.fit_em(OWN, OBS, fixed="transition")
    assert_array_equal(fit.model.transition, OWN.transition)
    assert bs.log_likelihood(fit.model, OBS).sum() > bs.log_likelihood(OWN, OBS).sum()
