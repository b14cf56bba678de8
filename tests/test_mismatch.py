import jax
import numpy as np
import pytest

import bshmm_jax as bs

Q, EPS = 0.05, 0.1
MODEL, KEY = bs.BinarySymmetricHMM(Q, EPS), jax.random.key(0)


def draw(kind, *arguments, model=MODEL):
    """The states, where they flip and where they are misread, in 2000 sequences of 400 sites."""
    states, obs = map(
        np.asarray, getattr(bs.mismatch, kind)(KEY, model, 400, *arguments, batch=2000)
    )
    assert states.dtype == obs.dtype == np.int8
    return states, states[:, 1:] != states[:, :-1], obs != states


def assert_mean(values, expected):
    means = values.reshape(len(values), -1).mean(1)
    assert means.mean() == pytest.approx(expected, abs=4 * means.std() / len(means) ** 0.5)


@pytest.mark.parametrize("kind", bs.mismatch.__all__)
def test_the_mean_rates_are_the_models_from_the_first_site_on(kind):
    states, flips, misread = draw(kind)
    for sites in slice(None), slice(5):
        assert_mean(states[:, sites], 0.5)
        assert_mean(flips[:, sites], Q)
        assert_mean(misread[:, sites], EPS)
    states, flips, misread = draw(kind, model=bs.BinarySymmetricHMM(0.0, 0.0))
    assert not flips.any()
    assert not misread.any()


@pytest.mark.parametrize("lag", [1, 4, 8])
def test_misreadings_go_together_within_a_burst(lag):
    *_, misread = draw("bursts", 8, 1.0)
    assert_mean(misread[:, lag:] & misread[:, :-lag], (1 - lag / 8) * EPS / 2 + lag / 8 * EPS**2)


def test_one_state_is_misread_more():
    states, _, misread = draw("asymmetric", -0.5)
    assert_mean(misread & (states == 0), 0.5 * EPS / 2)
    assert_mean(misread & (states == 1), 1.5 * EPS / 2)


@pytest.mark.parametrize(("lag", "cosine"), [(50, -1), (100, 1)])
def test_both_rates_swing_with_the_period(lag, cosine):
    for events, rate in zip(draw("drift", 1.0, 100)[1:], (Q, EPS), strict=True):
        assert_mean(events[:, lag:] & events[:, :-lag], rate**2 * (1 + cosine / 2))


def test_stays_are_log_normal():
    _, flips, _ = draw("dwell", 0.5)
    stays = np.array([np.diff(np.flatnonzero(row))[:5] for row in flips])
    assert_mean(stays, 1 / Q)
    assert_mean((stays - 1 / Q) ** 2, (0.5 * (1 / Q - 1)) ** 2 + 1 / 6)


def test_long_stays_on_a_long_chain_do_not_wrap_around_under_jit():
    dwell = jax.jit(lambda q: bs.mismatch.dwell(KEY, bs.BinarySymmetricHMM(q, EPS), 10**5, 0.0))
    assert np.count_nonzero(np.diff(dwell(2e-5)[0])) == 2


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bursts", {"burst_length": 2.5}, "burst_length is 2.5"),
        ("bursts", {"share": 2}, "share is 2"),
        ("asymmetric", {"asymmetry": np.nan}, "asymmetry is nan"),
        ("drift", {"period": 0}, "period is 0"),
        ("dwell", {"variation": -1}, "variation is -1"),
        ("dwell", {"length": 0}, "length is 0"),
        ("dwell", {"model": bs.BinarySymmetricHMM(0.1, 1.0)}, "model.eps is 1"),
    ],
)
def test_bad_arguments_are_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(bs.mismatch, kind)(**{"key": KEY, "model": MODEL, "length": 9} | options)
