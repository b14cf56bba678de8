import numpy as np
import pytest

from bshmm_jax import plots, sweeps

pytestmark = pytest.mark.slow

LENGTH = 60
TINY = {"length": LENGTH, "members": 2, "sweeps": 1, "first_sweeps": 1, "questions": 2}


@pytest.fixture(scope="module")
def result():
    settings = TINY | {"excerpt": LENGTH, "strategies": ["information_gain", "excerpt"]}
    return sweeps.run_study("light_switch", settings=settings, realizations=8, progress=False)


def test_strategies_start_alike_and_the_excess_is_their_difference(result):
    for name in "error", "fresh_error", "parameter_error":
        assert result[name].isel(questions=0).min() > 0
        assert not result[f"{name}_excess_se"].isel(questions=0).any()
        difference = result[name] - result[name].sel(strategy="information_gain", drop=True)
        np.testing.assert_allclose(result[f"{name}_excess"], difference, atol=1e-6)


def test_labels_reach_the_labelled_sequence_and_not_the_fresh_one(result):
    assert result["error"].sel(strategy="excerpt", questions=1) == 0
    assert result["error"].sel(strategy="information_gain", questions=1) > 0
    assert result["fresh_error"].min() > 0


def test_the_figure_shows_the_numbers(result):
    expected = 100 * result["error"], 100 * result["fresh_error"], result["parameter_error"]
    for ax, values in zip(plots.sweep_result(result).axes, expected, strict=True):
        np.testing.assert_allclose([line.get_ydata() for line in ax.lines], values)


def test_an_excerpt_longer_than_the_sequence_is_refused():
    with pytest.raises(ValueError, match=r"settings\.excerpt must be at most"):
        sweeps.run_study("light_switch", settings=TINY | {"excerpt": LENGTH + 1})
