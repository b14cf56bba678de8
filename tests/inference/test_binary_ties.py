"""The binary symmetric model's MAP paths, on every short chain and in every kind of regime."""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles

LENGTH = 10
INSIDE = [(1.5, 3 / ratio) for ratio in (0.6, 1.5, 2.5, 3.5)]
BOUNDARIES = [(1.5, 3 / ratio) for ratio in (1, 2, 3, 4)]
# The last that fits a byte, the first that does not, and the degenerate ones.
UNUSUAL = [
    (1.05, 0.1),
    (1.075, 0.1),
    (-1.5, 2),
    (1.5, -2),
    (0, 1),
    (1, 0),
    (np.inf, 1),
    (1, np.inf),
]
SCHEDULES = ["sequential", "blocked"]
PATHS = np.array(list(itertools.product((0, 1), repeat=LENGTH)))


@functools.cache
def every_chain():
    """All chains of up to 10 sites; then all again, with random gaps and a label or none."""
    lengths = np.concatenate([[n] * 2**n for n in range(1, LENGTH + 1)])
    obs = np.concatenate([PATHS[:: 2 ** (LENGTH - n)] for n in range(1, LENGTH + 1)])
    rng = np.random.default_rng(0)
    gaps = rng.random(obs.shape) < 0.25
    labels = np.where(rng.random(obs.shape) < 0.15, rng.integers(2, size=obs.shape), bs.MISSING)
    obs = np.concatenate([obs, np.where(gaps, bs.MISSING, obs)])
    return obs, np.concatenate([np.full_like(labels, bs.MISSING), labels]), np.tile(lengths, 2)


@functools.cache
def map_sets(J, h):
    """(chain, path): whether the path, filled up with zeros, is a MAP path of the chain."""
    obs, labels, lengths = every_chain()
    inside = np.arange(LENGTH) < lengths[:, None]

    def disagreements(codes):
        return (
            1.0 * (inside & (codes == 0)) @ PATHS.T + 1.0 * (inside & (codes == 1)) @ (1 - PATHS).T
        )

    flips = 1.0 * inside[:, 1:] @ np.diff(PATHS).T ** 2
    energy = min(J, 1e4) * flips + min(h, 1e4) * disagreements(obs)
    energy += 1e6 * (disagreements(labels) + 1.0 * ~inside @ PATHS.T)
    lowest = energy.min(-1, keepdims=True)
    return (energy < lowest + 1e-6) & (lowest < 1e3)


def numbers(paths):
    return np.maximum(paths, 0) @ 2 ** np.arange(LENGTH)[::-1]


@functools.partial(jax.jit, static_argnames=("function", "schedule"))
def traced(function, model, obs, labels, lengths, schedule, **options):
    """Impossible chains then give blanks and do not raise."""
    return function(model, obs, labels=labels, lengths=lengths, schedule=schedule, **options)


@pytest.mark.parametrize(("J", "h"), INSIDE + BOUNDARIES + UNUSUAL)
def test_path_is_map_and_count_is_exact(J, h):
    model, is_map = bs.BinarySymmetricHMM.from_ising(J, h), map_sets(J, h)
    possible = is_map.any(-1)
    paths = [np.asarray(traced(bs.viterbi, model, *every_chain(), s)) for s in SCHEDULES]
    assert_array_equal(*paths)
    assert is_map[np.arange(len(is_map)), numbers(paths[0])][possible].all()
    assert (paths[0][~possible] == bs.MISSING).all()
    for schedule in SCHEDULES:
        counts = np.exp(traced(bs.log_map_count, model, *every_chain(), schedule))
        assert_allclose(counts[possible], is_map.sum(-1)[possible], rtol=1e-5)


@pytest.mark.parametrize(("J", "h"), INSIDE + BOUNDARIES + UNUSUAL)
def test_swapping_the_symbols_swaps_the_path(J, h):
    model = bs.BinarySymmetricHMM.from_ising(J, h)
    obs, labels, lengths = every_chain()
    seen = (((obs >= 0) | (labels >= 0)) & (np.arange(LENGTH) < lengths[:, None])).any(-1)

    def swap(codes):
        return np.where(codes < 0, codes, 1 - codes)

    path = np.asarray(traced(bs.viterbi, model, obs, labels, lengths, "blocked"))
    swapped = traced(bs.viterbi, model, swap(obs), swap(labels), lengths, "blocked")
    assert_array_equal(swap(path)[seen], swapped[seen])


@pytest.mark.parametrize(("J", "h"), INSIDE + BOUNDARIES)
def test_bytes_and_floats_break_ties_alike(J, h):
    model = bs.BinarySymmetricHMM.from_ising(J, h)
    general = bs.BinarySymmetricHMM.unchecked(J=np.full(LENGTH - 1, model.J), h=model.h)
    prefer = np.random.default_rng(1).choice([0, 1, bs.MISSING], every_chain()[0].shape)
    for options in {}, {"prefer": prefer}:
        assert_array_equal(
            traced(bs.viterbi, model, *every_chain(), "blocked", **options),
            traced(bs.viterbi, general, *every_chain(), "sequential", **options),
        )


@pytest.mark.parametrize(("J", "h"), INSIDE + BOUNDARIES)
def test_prefer_gives_the_nearest_path_after_one_label(J, h):
    model = bs.BinarySymmetricHMM.from_ising(J, h)
    obs, labels, lengths = every_chain()
    rng = np.random.default_rng(2)
    old = PATHS[(map_sets(J, h) * rng.random(map_sets(J, h).shape)).argmax(-1)]
    inside = np.arange(LENGTH) < lengths[:, None]
    same = traced(bs.viterbi, model, obs, labels, lengths, "blocked", prefer=old)
    assert_array_equal(same[inside], old[inside])

    asked = (np.arange(LENGTH) == rng.integers(lengths)[:, None]) & (labels < 0)
    labels = np.where(asked, 1 - old, labels)
    new = np.asarray(traced(bs.viterbi, model, obs, labels, lengths, "blocked", prefer=old))
    for i in rng.choice(len(obs), 60):
        n = lengths[i]
        exact = oracles.Enumeration(model, obs[i, :n], labels[i, :n])
        assert exact.is_map(new[i, :n])
        assert (new[i, :n] != old[i, :n]).sum() == (exact.map_paths != old[i, :n]).sum(-1).min()


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("J", "h"), INSIDE[1:] + BOUNDARIES + UNUSUAL[2:6])
def test_draws_are_uniform(J, h, schedule):
    model, is_map, draws = bs.BinarySymmetricHMM.from_ising(J, h), map_sets(J, h), 3000
    most_tied = np.argsort(-is_map.sum(-1).reshape(2, -1))[:, :5] + [[0], [len(is_map) // 2]]
    chains = [np.repeat(x[most_tied.ravel()], draws, 0) for x in every_chain()]
    paths = traced(bs.viterbi, model, *chains, schedule, key=jax.random.key(0))
    for drawn, allowed in zip(
        numbers(paths).reshape(-1, draws), is_map[most_tied.ravel()], strict=True
    ):
        assert oracles.fits_law(np.bincount(drawn, minlength=len(PATHS)), allowed / allowed.sum())


def test_equal_q_and_eps_lie_on_a_boundary():
    # One flip costs as much as one mismatch, so the last symbol can go either way.
    for p in 0.01, 0.1, 0.3, 0.45:
        assert_allclose(bs.log_map_count(bs.BinarySymmetricHMM(p, p), [0, 0, 1]), np.log(2))
