import functools
import re

import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax import ising

from . import oracles

SHAPE = (8, 20_003)
SHAPES = (3, 5, 9, "---+-")


def chain(word, state):
    """Observations with the bonds `word`, and the path that has the spins `state`."""
    obs = oracles.symbols_with_bonds(word)
    return obs, obs ^ np.array([spin == "d" for spin in state])


def text(obs, path):
    """The bonds, with a full stop at each gap, and the spins."""
    gap = obs == bs.MISSING
    word = np.where(gap[:-1] | gap[1:], ".", np.where(obs[:-1] == obs[1:], "+", "-"))
    return "".join(word), "".join(np.where(obs == path, "u", "d"))


@functools.cache
def hard_chains():
    """Runs of every length in every ground state, a third of them spoilt, with gaps and padding."""
    rng = np.random.default_rng(0)
    obs, path = np.zeros((2, *SHAPE), np.int8)
    for row in range(SHAPE[0]):
        word, state = "", ""
        while len(word) < SHAPE[1]:
            n, plus = rng.choice([3, rng.integers(1, 32)]), rng.integers(1, 3)
            kink = 2 * rng.integers((n + 1) // 2)
            word += "-" * n + "+" * plus
            state += ("ud" * n)[: kink + 1] + ("ud" * n)[: n - kink] + "u" * (plus - 1)
        obs[row], path[row] = (values[: SHAPE[1]] for values in chain(word + "+", state + "uu"))
    path ^= rng.random(SHAPE) < 0.02
    obs[rng.random(SHAPE) < 0.005] = bs.MISSING
    return obs, path, rng.integers(SHAPE[1] // 2, SHAPE[1], SHAPE[0])


def frustrated_runs(obs, path, lengths):
    """Row, first site, bonds and ground state of each odd run that is in a ground state."""
    for row, length in enumerate(lengths):
        word, state = text(obs[row, :length], path[row, :length])
        for run in re.finditer(r"(?<=\+)-(--)+(?=\+)", word):
            if ground := re.fullmatch(r"((?:ud)*)uu(du)*", state[run.start() : run.end() + 1]):
                yield row, run.start(), len(run[0]), len(ground[1]) // 2


@pytest.mark.parametrize("wall", [1, 2])
def test_counts_against_a_text_search(wall):
    obs, path, lengths = hard_chains()
    found = ising.count_domains(obs, SHAPES, wall=wall, lengths=lengths)
    for row, length in enumerate(lengths):
        word, _ = text(obs[row, :length], path[row, :length])
        for shape, count in zip(SHAPES, np.asarray(found)[row], strict=True):
            walled = "+" * wall + (shape if isinstance(shape, str) else "-" * shape) + "+" * wall
            assert count == len(re.findall(f"(?={re.escape(walled)})", word))
    assert np.all(np.sum(found, axis=0) > 0)


def test_three_domains_against_a_text_search():
    obs, path, lengths = hard_chains()
    up, down = np.zeros((2, *SHAPE), bool)
    for row, start, n, state in frustrated_runs(obs, path, lengths):
        if n == 3:
            up[row, start + 1 + state] = down[row, start + 2 - state] = True
    np.testing.assert_array_equal(ising.three_domains(obs, path, lengths=lengths), [up, down])


@pytest.mark.parametrize("h", [2.0, 1.5, 1.1])
def test_the_scheme_against_a_text_search(h):
    obs, path, lengths = hard_chains()
    expected, seen = np.zeros(SHAPE), set()
    gains = functools.cache(lambda n: oracles.odd_run_gains(n, 1.5, h))
    for row, start, n, state in frustrated_runs(obs, path, lengths):
        if n <= 25:
            by_site = gains(n)[state]
            expected[row, start + np.argmax(by_site > by_site.max() - 1e-9)] = by_site.max()
            seen.add((n, state))
    assert len(seen) == 90
    model = bs.BinarySymmetricHMM.from_ising(1.5, h)
    found = ising.supervising_gain(model, obs, path, lengths=lengths)
    np.testing.assert_allclose(found, expected, rtol=2e-5)


def test_a_label_cuts_a_run_and_is_a_wall_only_if_it_is_up():
    obs, path = np.zeros((2, *SHAPE), np.int8)
    obs[:, 29:37], path[:, 29:37] = chain("+-----+", "uuududuu")
    labels = np.full(SHAPE, bs.MISSING, np.int8)
    for row, site in enumerate(range(31, 35)):
        labels[row, site] = path[row, site]
    model = bs.BinarySymmetricHMM.from_ising(1.5, 2.0)
    lengths = np.full(SHAPE[0], 37)
    gain = np.asarray(ising.supervising_gain(model, obs, path, labels=labels, lengths=lengths))[:5]
    # One label leaves a 3-domain (eq 30). The last row has none, and is a 5-domain (eq 38).
    assert np.argwhere(gain).tolist() == [[2, 31], [4, 33]]
    np.testing.assert_allclose(gain[gain > 0], [0.911647, 1.747371], atol=2e-6)


@pytest.mark.parametrize("eps", [0.02, 0.1])
def test_counts_agree_with_the_densities(eps):
    rng = np.random.default_rng(4)
    states = np.cumsum(rng.random(SHAPE) < 1 / (1 + np.exp(3)), axis=1) % 2
    obs = (states ^ (rng.random(SHAPE) < eps)).astype(np.int8)
    counts = np.asarray(ising.count_domains(obs, SHAPES, lengths=[SHAPE[1]] * SHAPE[0])).sum(axis=0)
    density = ising.domain_density(SHAPES, 1.5, oracles.half_log_odds(eps))
    expected = np.asarray(density) * obs.size
    assert np.all(abs(counts - expected) < 4 * np.sqrt(expected) + 1)
