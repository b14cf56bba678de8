from functools import partial

import jax
import numpy as np
import pytest

from bshmm_jax import ising

from . import oracles, tables

# The whole of regime 2, on one grid so that each domain compiles once. The tables' point is first.
_J, _RATIO = np.meshgrid([0.5, 0.75, 1, 1.5, 2, 3], np.linspace(1.02, 1.98, 25))
J = np.append(1.5, _J)
H = np.append(2.0, _J * _RATIO)
A, B = np.exp(2 * H), np.exp(4 * J)
Z3 = A**2 + B * (2 * A + 1)
Z4 = A**3 + A * B**2 + B * (3 * A**2 + 2 * A + 1)
Z5 = A**4 + B * np.polyval([4, 3, 2, 1], A) + B**2 * (3 * A**2 + 2 * A)
Z7 = (
    A**6
    + B * np.polyval([6, 5, 4, 3, 2, 1], A)
    + B**2 * np.polyval([10, 12, 9, 4, 0], A)
    + B**3 * np.polyval([4, 3, 0, 0], A)
)
EQ_30 = 2 * B * (A - 1) / Z3
EQ_34 = 2 * A * (B - A) / Z3
EQ_38 = 2 * B * (A**3 + 3 * A**2 * B - 2 * A**2 + A * B - 2 * A - 1) / Z5
EQ_39 = 2 * A * B * (A - 1) * (A + B) / Z5
EQ_50 = 2 * (B / A - 1) / (2 + A + B / A)
INNER_5 = 2 * B * (A - 1) * (A**2 + A * B + A + 1) / Z5
BEST_7 = (2 * B / Z7) * (
    A**5
    + (5 * B - 2) * A**4
    + (6 * B**2 - B - 3) * A**3
    + (4 * B**2 - B - 5) * A**2
    + (B - 4) * A
    - 1
)
MIDDLE_4 = 4 * B * (A**2 - 1) / Z4


def gains(bonds, **options):
    return np.asarray(ising.frozen_wall_gains(bonds, J, H, **options))


def down(bonds):
    return np.asarray(ising.frozen_wall_marginals(bonds, J, H))


@pytest.mark.parametrize(
    ("ties", "table"), [("nearest", tables.NEAREST_GAINS), ("uniform", tables.UNIFORM_GAINS)]
)
def test_gain_tables(ties, table):
    for state, *expected in map(str.split, table.strip().splitlines()):
        n = len(state) - 1
        row = [oracles.arrows(z) for z in ising.ground_states(n)].index(state)
        assert state.index("uu") == 2 * row
        found = gains(n, ties=ties)[0]
        np.testing.assert_allclose(found[row], [0, *map(float, expected), 0], atol=1e-5)
        np.testing.assert_allclose(found, found[::-1, ::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("bonds", "state", "site", "formula", "value"),
    [
        (3, 0, 1, EQ_30, 0.911647),
        (3, 0, 2, EQ_34, 0.802976),
        (5, 0, 3, EQ_38, 1.747371),
        (5, 1, 2, INNER_5, 0.619909),
        (7, 0, 3, BEST_7, 2.436741),
        (4, 0, 2, MIDDLE_4, 0.378612),
        ("-+-", 0, 1, EQ_50, 0.199698),
    ],
)
def test_closed_forms(bonds, state, site, formula, value):
    assert formula[0] == pytest.approx(value, abs=1e-6)
    np.testing.assert_allclose(gains(bonds)[:, state, site], formula, atol=5e-6)


def test_a_second_query_is_eq_39_jointly_and_eq_30_once_the_first_is_confirmed():
    second = gains(5, known={3: 1})
    np.testing.assert_allclose(second[:, 0, 1], EQ_30, atol=5e-6)
    np.testing.assert_allclose(second.max(axis=(1, 2)) * (1 - down(5)[:, 3]), EQ_39, atol=5e-6)
    assert EQ_39[0] == pytest.approx(0.618534, abs=1e-6)


def test_three_domain_gains_follow_the_table_into_regime_3():
    eps, eq_30, eq_34 = np.resize(oracles.rows(tables.THREE_DOMAIN_GAINS), (2000, 3)).T
    found = ising.three_domain_gains(1.5, oracles.half_log_odds(eps))
    np.testing.assert_allclose([found.up, found.down], [eq_30, eq_34], atol=2e-6)


def test_the_order_of_the_best_queries_in_regime_2():
    best = [gains(n).max(axis=(1, 2)) for n in (11, 9, 7, 5, 3)]
    assert np.all(np.diff([*best, gains(3)[:, 0, 2], gains("-+-")[:, 0, 1]], axis=0) < 0)
    assert np.all(gains(5)[:, 1].max(axis=1) < EQ_30)
    assert np.all(gains(7)[:, 1].max(axis=1) < EQ_38)


@pytest.mark.parametrize(("n", "sites"), [(5, [3]), (7, [3, 5]), (9, [5, 5]), (11, [5, 7, 7])])
def test_the_best_site_is_the_same_throughout_regime_2(n, sites):
    assert np.all(gains(n)[:, : len(sites)].argmax(axis=-1) == sites)


def test_even_domains_have_gains_at_their_up_spins_only():
    assert np.all(gains(4)[:, 0, [1, 3]] == 0)
    assert gains(6)[0].max() == pytest.approx(0.606341, abs=2e-6)


@pytest.mark.parametrize(
    ("bonds", "site", "rival", "ratio"),
    [(4, 2, "-+-", 1.250), (4, 2, "down", 1.602), (4, 2, "up", 1.837), (6, 2, "up", 1.618)],
)
def test_where_an_even_domain_overtakes_other_queries(bonds, site, rival, ratio):
    h = 1.5 * np.linspace(ratio - 0.001, ratio + 0.001, len(H))
    word, asked = {"up": (3, 1), "down": (3, 2), "-+-": ("-+-", 1)}[rival]
    even, other = (np.asarray(ising.frozen_wall_gains(n, 1.5, h)) for n in (bonds, word))
    assert (even[:, 0, site] > other[:, 0, asked])[[0, -1]].tolist() == [False, True]


def test_a_poor_query_can_lose():
    at_one_and_a_half = np.flatnonzero(J == 1.5)
    loses = gains(5)[at_one_and_a_half, 1, 1] < 0
    np.testing.assert_array_equal(loses, H[at_one_and_a_half] / 1.5 > 1.840)


def test_the_outer_spins_of_a_five_domain_are_the_most_uncertain():
    np.testing.assert_allclose(down(5)[0, :3], [0, 0.603386, 0.321520], atol=1e-6)
    assert np.all(abs(down(5)[:, 1] - 0.5) < abs(down(5)[:, 2] - 0.5))


@pytest.mark.parametrize(
    ("J", "ratio"), [(0.75, 1.192), (1, 1.341), (1.5, 1.538), (2, 1.651), (3, 1.767)]
)
def test_where_the_middle_of_a_seven_domain_stops_being_the_most_uncertain(J, ratio):
    h = J * np.linspace(ratio - 0.001, ratio + 0.001, len(H))
    doubt = -abs(np.asarray(ising.frozen_wall_marginals(7, J, h))[[0, -1], :4] - 0.5)
    assert doubt.argmax(axis=1).tolist() == [3, 1]


@pytest.mark.parametrize("ties", ["nearest", "uniform"])
@pytest.mark.parametrize("regime", [1, 2, 3, 4])
def test_every_word_of_six_bonds_against_enumeration(regime, ties):
    J, h = 0.9, 1.8 / (regime - 0.3)
    for index, spins in enumerate(oracles.all_spins(6)):
        word = "".join("+" if spin > 0 else "-" for spin in spins)
        known = [None, {2: -1}, {4: 1}][(index + regime) % 3]
        states, expected = oracles.frozen_gains(word, J, h, ties, known)
        np.testing.assert_array_equal(ising.ground_states(word, regime=regime, known=known), states)
        found = ising.frozen_wall_gains(word, J, h, ties=ties, regime=regime, known=known)
        np.testing.assert_allclose(found, expected, atol=5e-6, err_msg=word)


def test_super_spin_domains():
    (eq_25,) = ising.ground_states("++---+-++", regime=3)
    assert oracles.arrows(eq_25) == "uuududduuu"
    assert len(ising.ground_states("++---+-+---++", regime=3)) == 4


def test_long_domains():
    assert [len(ising.ground_states(n)) for n in (1, 100, 101, 1001)] == [1, 1, 51, 501]
    expected = oracles.odd_run_gains(41, 1.5, 2.0)
    np.testing.assert_allclose(ising.frozen_wall_gains(41, 1.5, 2.0), expected, atol=2e-5)


def test_gradients_match_differences_of_the_enumeration():
    def enumerated(J, h):
        return oracles.frozen_gains("-----", J, h)[1]

    step = 1e-6
    by_J, by_h = jax.jit(jax.jacrev(ising.frozen_wall_gains, (1, 2)), static_argnums=0)(5, 1.5, 2.0)
    here = enumerated(1.5, 2)
    np.testing.assert_allclose(by_J, (enumerated(1.5 + step, 2) - here) / step, atol=2e-5)
    np.testing.assert_allclose(by_h, (enumerated(1.5, 2 + step) - here) / step, atol=2e-5)


def test_strong_couplings_do_not_overflow():
    found = ising.frozen_wall_gains(5, 100 * J, 100 * H)
    np.testing.assert_allclose(found[0, 0], [0, 4 / 3, 4 / 3, 2, 2, 0], atol=1e-4)


def test_the_ground_states_are_those_of_the_couplings():
    gains = partial(ising.frozen_wall_gains, "---+-", 1.5)
    np.testing.assert_array_equal(gains(1.2), gains(1.2, regime=3))
    assert gains(1.2).shape != gains(1.2, regime=2).shape
    with pytest.raises(ValueError, match="regimes 2 and 3"):
        gains(np.array([1.2, 2.0]))
    traced = jax.jit(gains)(np.array([1.2, 2.0]))
    assert np.isnan(traced[0]).all()
    np.testing.assert_allclose(traced[1], gains(2.0), atol=1e-6)
