import jax
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax.learning.outliers import outliers

STATES = np.arange(1000) // 40 % 2
SIGNAL = STATES + 0.25 * np.random.default_rng(0).standard_normal(1000)


def found(places, values, signal=SIGNAL, **options):
    obs = signal.astype(float)
    obs[places] = values
    return np.flatnonzero(outliers(obs[:, None], **options)).tolist()


@pytest.mark.parametrize(
    ("places", "values"),
    [([50], 30), ([0, 500, 501, 999], [-40, 25, 1e4, 1e9]), ([*range(100, 400)], -9999)],
    ids=["spike", "several sizes", "a long dropout"],
)
@pytest.mark.parametrize("signal", [SIGNAL, SIGNAL + np.arange(1000) % 2, 4200 + SIGNAL])
def test_wild_readings_are_found_and_no_others(places, values, signal):
    assert found(places, values, signal) == places


@pytest.mark.parametrize(
    ("places", "values", "signal"),
    [
        ([*range(100, 108), 700], 50, SIGNAL),
        (slice(None, None, 20), 50, SIGNAL),
        ([300], 5, np.zeros(1000)),
        (slice(0, 800), 0, 400 + 30 * SIGNAL),
        (slice(None, None, 2), np.nan, SIGNAL),
    ],
    ids=["a rare level", "a frequent pulse", "one event", "mostly zero", "gaps"],
)
def test_what_may_be_a_state_is_kept(places, values, signal):
    assert found(places, values, signal) == []


def test_spikes_that_are_labelled_as_a_state_of_their_own_are_kept():
    labels = np.where(np.arange(1000) == 50, 2, STATES)
    assert found([50, 600], 30, labels=labels, states=3) == []
    assert found([50, 600], 30, labels=STATES, states=2) == [50, 600]


def test_traced_readings_give_the_same_outliers():
    obs = np.stack([SIGNAL, SIGNAL[::-1]], -1).reshape(4, 250, 2).astype(np.float32)
    obs[1, 7, 0], obs[3, 9, 1] = -999.9, 30
    assert np.argwhere(jax.jit(outliers)(obs)).tolist() == [[1, 7, 0], [3, 9, 1]]


def test_a_fill_value_takes_a_state_of_a_fit_only_on_request():
    obs = np.where(np.arange(1000) % 90 == 50, -9999, SIGNAL)
    with pytest.warns(bs.FitWarning, match=r"set aside 11 .*obs\[50\] = -9999"):
        model = bs.fit(jax.random.key(0), bs.GaussianHMM, obs).model
    np.testing.assert_allclose(model.mean, [0, 1], atol=0.03)
    assert bs.fit(jax.random.key(0), bs.GaussianHMM, obs, keep_outliers=True).model.mean[0] < -9000
