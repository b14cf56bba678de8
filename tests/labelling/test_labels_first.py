"""The loop with no model, and its audit."""

import math

import jax
import numpy as np
import pytest
from scipy import stats

import bshmm_jax as bs
from bshmm_jax.labelling.audit import ErrorEstimate

MODEL = bs.BinarySymmetricHMM(q=0.05, eps=0.2)
MANY = 10**12, 10**12
STATES = np.arange(200) // 25 % 2
OBS = STATES ^ (np.arange(200) ** 2 % 11 < 2)


def office(seed, length=600):
    """Darkness, daylight and lamps. Only lamps mean state 1, but darkness stands out most."""
    light = np.tile(np.repeat([0, 1, 2, 1], [75, 20, 35, 20]), length // 150)
    level, spread = np.array([0, 300, 450])[light], np.array([1, 40, 30])[light]
    return (light == 2).astype(int), np.random.default_rng(seed).normal(level, spread)


def test_labels_find_the_states_that_an_unsupervised_fit_misses():
    states, obs = office(0)
    loop = bs.LabellingLoop.from_data(obs, 2, states=states)
    assert loop.curve[0].error > 0.2
    assert loop.run(states, 40, 4).curve[-1].error < 0.02
    assert loop.error_estimate.audits == 8
    assert loop.error_estimate.low <= loop.curve[-1].error <= loop.error_estimate.high

    labels = np.where(np.arange(len(obs)) % 14 == 0, states, bs.MISSING)
    labels[0] = 1  # a wrong answer
    choice = bs.choose_model(jax.random.key(0), obs, labels, 2)
    assert bs.error_rate(bs.viterbi(choice.model, obs), states) < 0.02
    losses = choice.table.set_index("candidate")["loss"]
    assert losses[choice.name] < losses["gaussian, unsupervised"]


@pytest.mark.slow
def test_a_state_that_no_label_has_shown_and_gaps_in_channels_do_no_harm(tmp_path):
    states, light = office(1)
    obs = np.stack([light, np.where(states, np.nan, np.cos(light))], -1)
    loop = bs.LabellingLoop.from_data(obs, 3, channels=True, states=states).run(states, 40, 2)
    assert loop.curve[-1].error < 0.03
    loop.save(tmp_path / "loop.npz")
    np.testing.assert_array_equal(
        bs.LabellingLoop.load(tmp_path / "loop.npz", obs).ask(9), loop.ask(9)
    )


@pytest.mark.parametrize("wrong", [2, 7, 39])
def test_the_interval_is_wilsons(wrong):
    wilson = stats.binomtest(wrong, 40).proportion_ci(0.9, "wilson")
    estimate = ErrorEstimate.of(np.arange(40) < wrong, *MANY, 0.5)
    np.testing.assert_allclose(estimate, (wrong / 40, *wilson))


def test_the_estimate_says_when_it_has_too_few_answers_or_belies_the_model():
    assert all(map(math.isnan, few := ErrorEstimate.of(np.ones(7, bool), *MANY, 0.01)))
    assert "too few" in str(few)
    assert "%" not in str(few)
    assert "overconfident" in str(ErrorEstimate.of(np.arange(40) < 10, *MANY, 0.01))
    assert "contradicts" not in str(ErrorEstimate.of(np.arange(40) < 10, *MANY, 0.25))


def test_the_audit_finds_the_error_that_a_wrong_model_denies():
    sure = bs.BinarySymmetricHMM(q=0.3, eps=0.001)
    loops = [
        bs.LabellingLoop(sure, OBS, audit=1, states=STATES, key=jax.random.key(seed)).run(
            STATES, 40
        )
        for seed in range(40)
    ]
    real = np.array([loop.curve[-1].error for loop in loops])
    estimate, low, high = np.array([loop.error_estimate for loop in loops]).T
    assert np.mean((low <= real) & (real <= high)) >= 0.85
    assert abs((estimate - real).mean()) < 3 * (estimate - real).std() / len(loops) ** 0.5
    assert all(loop.error_estimate.contradicts for loop in loops)


def test_undo_takes_back_one_round_at_a_time():
    loop = bs.LabellingLoop(MODEL, OBS, states=STATES).run(STATES, 4)
    before = loop.decoded, loop.labels, loop.marginals, loop.ask(3), loop.curve
    loop.run(STATES, 6, 2).tell([0], [1], add=True)
    assert loop.curve[-1].labels == 10
    for _ in range(3):
        loop.undo()
    after = loop.decoded, loop.labels, loop.marginals, loop.ask(3), loop.curve
    jax.tree.map(np.testing.assert_array_equal, after, before)
    loop.undo()
    with pytest.raises(ValueError, match="no round to undo"):
        loop.undo()
