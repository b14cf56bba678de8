import jax
import numpy as np
import pytest

from bshmm_jax import ising

from . import oracles, tables


def test_critical_noise():
    expected = [0.002472623, 0.04742587, 0.1192029, 0.1824255]
    np.testing.assert_allclose(ising.critical_noise(1.5, [1, 2, 3, 4]), expected, rtol=1e-6)


@pytest.mark.parametrize("wall", [1, 2])
def test_density_table(wall):
    table = oracles.rows(tables.DENSITIES)
    found = ising.domain_density([3, 5, 7, 9], 1.5, oracles.half_log_odds(table[:, 0]), wall=wall)
    np.testing.assert_allclose(found, table[:, 4 * wall - 3 :][:, :4], rtol=1e-5)


def test_percentages_of_spins():
    sizes = np.array([3, 5, 7, 9])
    for wall, extra, *percent in oracles.rows(tables.PERCENT_OF_SPINS):
        density = ising.domain_density(sizes, 1.5, oracles.half_log_odds(0.1), wall=int(wall))
        np.testing.assert_allclose(100 * (sizes + extra) * density, percent, rtol=1e-5)


def test_density_of_a_lone_bond_and_its_gradient():
    def minus_bond(J, h):
        return ising.domain_density(["-"], J, h, wall=0)[0]

    value, by_J = jax.jit(jax.value_and_grad(minus_bond))(0.7, 1.1)
    assert value == pytest.approx((1 - np.tanh(0.7) * np.tanh(1.1) ** 2) / 2, rel=1e-5)
    assert by_J == pytest.approx(-((np.tanh(1.1) / np.cosh(0.7)) ** 2) / 2, rel=1e-5)


def test_error_and_entropy_table():
    J, eps, m, error, entropy = oracles.rows(tables.ERROR_AND_ENTROPY).T
    h = oracles.half_log_odds(eps)
    np.testing.assert_array_equal(ising.regime(J, h), m)
    np.testing.assert_allclose(ising.map_error(J, h), error, rtol=3e-5)
    np.testing.assert_allclose(ising.map_entropy(J, h), entropy, rtol=3e-5)


def simulate(J, h, truth=None, chains=4000, length=240):
    """The mean error of the MAP paths, and the growth of their number, by counting them."""
    rng = np.random.default_rng(0)
    J0, h0 = truth or (J, h)
    x = np.where(rng.random((length, chains)) * (1 + np.exp(2 * J0)) < 1, -1, 1).cumprod(axis=0)
    y = x * np.where(rng.random(x.shape) * (1 + np.exp(2 * h0)) < 1, -1, 1)
    fields = h * np.stack([y, -y], axis=1)

    def messages(fields):
        score, count = np.zeros((2, length, 2, chains))
        count[0] = 1
        for t in range(length - 1):
            stay = score[t] + fields[t] + J
            flip = stay[::-1] - 2 * J
            score[t + 1] = np.maximum(stay, flip)
            count[t + 1] = count[t] * (stay > flip - 1e-9) + count[t, ::-1] * (flip > stay - 1e-9)
        return score, count

    (left, from_left), (right, from_right) = messages(fields), messages(fields[::-1])
    score = left + fields + right[::-1]
    paths = from_left * from_right[::-1] * (score > score[:, ::-1] - 1e-9)
    wrong = np.where(x > 0, paths[:, 1], paths[:, 0]) / paths.sum(axis=1)
    growth = np.log(from_left[-1].sum(axis=0) / from_left[40].sum(axis=0)) / (length - 41)
    return wrong[40:-40].mean(axis=0), growth


@pytest.mark.parametrize("ratio", [1, 2, 3, 3.5, 6.5])
def test_boundaries_and_higher_regimes_against_simulation(ratio):
    J, h = 0.6, 1.2 / ratio
    for exact, runs in zip((ising.map_error, ising.map_entropy), simulate(J, h), strict=True):
        assert exact(J, h) == pytest.approx(runs.mean(), abs=4 * runs.std() / len(runs) ** 0.5)


def test_errors_of_wrong_regimes():
    h = 3 / (np.array([1, 2, 3, 4, 5, 8]) - 0.5)
    expected = [8.94801, 3.19919, 2.57580, 2.96495, 3.58387, 5.86873]
    np.testing.assert_allclose(
        100 * ising.map_error(1.5, h, truth=(1.5, 1.16)), expected, atol=5e-6
    )


def test_wrong_couplings_against_simulation():
    J0, h0 = np.array([[0.4, 0.8, 1.5], [1.5, 0.4, 0.8]])
    ratios = np.array([1, 1.5, 3, 5.5])
    exact = ising.map_error(1.0, 2 / ratios[:, None], truth=(J0, h0))
    for row, column in np.ndindex(exact.shape):
        runs, _ = simulate(1.0, 2 / ratios[row], (J0[column], h0[column]), chains=2000)
        error = runs.std() / len(runs) ** 0.5
        assert exact[row, column] == pytest.approx(runs.mean(), abs=4 * error)


@pytest.mark.parametrize(
    ("truth", "message"), [(1.5, "a pair"), ((1.5, -1), "h0 must be positive")]
)
def test_a_bad_truth_is_refused(truth, message):
    with pytest.raises(ValueError, match=message):
        ising.map_error(1, 1, truth=truth)
