import itertools

import jax
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax import ising

from . import oracles

SITES = 10
CHAINS = 512


def symbols(spins):
    return np.where(spins == 0, bs.MISSING, spins > 0).astype(np.int8)


def model_with(ratio):
    return bs.BinarySymmetricHMM.from_ising(1.0, 2 / ratio)


def clean_chains():
    y = oracles.all_spins(SITES)[:CHAINS].copy()
    return y, np.zeros_like(y), np.full(CHAINS, SITES)


def messy_chains():
    rng = np.random.default_rng(1)
    y = clean_chains()[0] * (rng.random((CHAINS, SITES)) > 0.2)
    labels = rng.choice([-1, 0, 1], y.shape, p=[0.04, 0.92, 0.04])
    return y, labels, np.minimum(rng.integers(1, 2 * SITES, CHAINS), SITES)


def find(ratio, y, labels, lengths):
    model = model_with(ratio)
    found = ising.find_domains(model, symbols(y), labels=symbols(labels), lengths=lengths)
    return jax.tree.map(np.asarray, found)


@pytest.mark.parametrize("chains", [clean_chains, messy_chains])
@pytest.mark.parametrize("ratio", [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5.5])
def test_map_paths_are_a_product_over_domains_between_fixed_walls(ratio, chains):
    y, labels, lengths = chains()
    found = find(ratio, y, labels, lengths)
    for chain, length in enumerate(lengths):
        seen, known = y[chain, :length], labels[chain, :length]
        wall, number, size, frustrated = (field[chain, :length] for field in found)
        paths = oracles.map_paths(seen, 1.0, 2 / ratio, known)
        assert np.array_equal(frustrated, np.ptp(paths, axis=0) > 0)

        evidence = np.where(known == 0, seen, known)
        assert np.all(paths[:, wall] == paths[0, wall])
        assert np.all(paths[0, wall] * evidence[wall] >= 0)
        assert np.all(wall[known != 0])
        assert np.all(wall == (number < 0))

        product = 1
        for domain in range(number.max() + 1):
            inside = number == domain
            product *= len(set(map(bytes, paths[:, inside].astype(np.int8))))
            assert np.all(size[inside] == np.sum(inside[:-1] | inside[1:]))
        assert product == len(paths)

    padding = np.arange(SITES) >= lengths[:, None]
    assert not np.any(padding & (found.wall | found.frustrated | (found.number >= 0)))


@pytest.mark.parametrize(
    ("ratio", "inner", "outer"), [(0.5, 1, 1), (1, 2, 1), (1.5, 2, 1), (2, 3, 2), (3.5, 4, 2)]
)
def test_walls_are_the_runs_that_are_long_enough(ratio, inner, outer):
    y, labels, lengths = clean_chains()
    for seen, wall in zip(y, find(ratio, y, labels, lengths).wall, strict=True):
        runs = [len(list(run)) for _, run in itertools.groupby(seen)]
        needed = np.full(len(runs), inner)
        needed[[0, -1]] = outer
        assert np.array_equal(wall, np.repeat(runs >= needed, runs))


def test_the_domain_of_eq_25_is_two_in_regime_2_and_one_in_regime_3():
    y, labels, lengths = clean_chains()
    y[0] = 2 * oracles.symbols_with_bonds("++---+-++") - 1
    second, third = find(1.5, y, labels, lengths), find(2.5, y, labels, lengths)
    assert second.size[0].tolist() == [0, 0, 0, 3, 3, 0, 0, 0, 0, 0]
    assert third.size[0].tolist() == [0, 0, 0, 5, 5, 5, 5, 0, 0, 0]
    assert second.frustrated[0].sum() == 2
    assert not third.frustrated[0].any()


def test_histograms_count_each_domain_once():
    found = find(2.5, *messy_chains())
    expected = np.zeros((2, CHAINS, 7), int)
    for chain, number in enumerate(found.number):
        for domain in range(number.max() + 1):
            size = min(found.size[chain, number == domain][0], 6)
            expected[:, chain, size] += [1, found.frustrated[chain, number == domain].any()]
    assert expected[1, :, 6].any()
    np.testing.assert_array_equal(ising.domain_sizes(found, 6), expected)


def test_a_long_chain_under_vmap_over_regimes():
    obs = (np.random.default_rng(2).random(3000) < 0.3).astype(np.int8)
    obs[1000:1400] = np.arange(400) % 2
    runs = np.array([len(list(run)) for _, run in itertools.groupby(obs)])
    walls = jax.jit(jax.vmap(lambda ratio: ising.find_domains(model_with(ratio), obs).wall))(
        np.array([1.5, 2.5, 5.5])
    )
    for wall, m in zip(walls, [2, 3, 6], strict=True):
        np.testing.assert_array_equal(wall[10:-10], np.repeat(runs >= m, runs)[10:-10])


def test_gauge_and_energy():
    y, _, lengths = messy_chains()
    x = np.random.default_rng(3).choice([-1, 1], y.shape)
    obs, path, model = symbols(y), symbols(x), model_with(2.5)
    y = y * (np.arange(SITES) < lengths[:, None])
    np.testing.assert_array_equal(ising.bonds(obs, lengths=lengths), y[:, :-1] * y[:, 1:])
    np.testing.assert_array_equal(ising.gauge_spins(obs, path, lengths=lengths), x * y)

    constant = np.log(2) + (lengths - 1) * np.log(2 * np.cosh(1.0))
    constant += np.count_nonzero(y, axis=1) * np.log(2 * np.cosh(0.8))
    np.testing.assert_allclose(
        ising.energy(model, obs, path, lengths=lengths) + constant,
        -bs.log_joint(model, obs, path, lengths=lengths),
        rtol=1e-5,
    )


def test_energy_with_couplings_that_vary_along_the_chain():
    q, eps = np.array([0.1, 0.2, 0.3]), np.array([0.05, 0.1, 0.2, 0.4])
    found = ising.energy(bs.BinarySymmetricHMM.per_site(q, eps), [0, 0, 1, 0], [0, 1, 1, 1])
    expected = oracles.half_log_odds(q) @ [1, -1, -1] + oracles.half_log_odds(eps) @ [-1, 1, -1, 1]
    assert found == pytest.approx(expected, rel=1e-5)


def test_padding_may_hold_anything():
    assert ising.bonds([0, 1, 1, -1], lengths=3).tolist() == [-1, 1, 0]
