"""Lattices against the enumeration of tiny images, the chain, and Onsager's solution."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from bshmm_jax import lattice

KEY, SHAPE = jax.random.key(0), (3, 4)
IMAGES = np.array(list(itertools.product((0, 1), repeat=12))).reshape(-1, *SHAPE)
COUPLINGS = [(0.42, 0.55), (0.5, 0.5), (0.25, 1.0), (-0.4, 0.4), (0.3, -0.6), (0.0, 0.3)]


def agreement(images):
    s = 2.0 * np.asarray(images) - 1
    return (s[..., 1:, :] * s[..., :-1, :]).sum((-2, -1)) + (s[..., 1:] * s[..., :-1]).sum((-2, -1))


def log_weights(J, h, obs, labels):
    field = np.where(obs < 0, 0, 2 * obs - 1) * (2 * IMAGES - 1)
    allowed = ((labels < 0) | (labels == IMAGES)).all((1, 2))
    return np.where(allowed, J * agreement(IMAGES) + h * field.sum((1, 2)), -np.inf)


def cases():
    rng = np.random.default_rng(0)
    obs = np.where(rng.random((8, *SHAPE)) < 0.1, bs.MISSING, rng.integers(0, 2, (8, *SHAPE)))
    labels = np.where(rng.random(obs.shape) < 0.2, rng.integers(0, 2, obs.shape), bs.MISSING)
    labels[:4] = bs.MISSING
    return obs, labels


@pytest.mark.parametrize(("J", "h"), COUPLINGS)
def test_decoding_and_frustration_agree_with_enumeration(J, h):
    model, (obs, labels) = lattice.IsingLattice(J, h), cases()
    found = (
        lattice.decode(model, obs, labels=labels),
        lattice.frustration(model, obs, labels=labels),
    )
    for image, frustrated, *data in zip(*map(np.asarray, found), obs, labels, strict=True):
        weights = log_weights(J, h, *data)
        best = IMAGES[weights > weights.max() - 1e-6]
        assert (best == image).all((1, 2)).any()
        assert_array_equal(frustrated, np.ptp(best, 0) > 0)


@pytest.mark.parametrize(
    ("J", "h"), [COUPLINGS[0], COUPLINGS[3], (2.0, 0.2), (-1.5, 0.4), (1.0, 1.5)]
)
def test_marginals_agree_with_enumeration(J, h):
    obs, labels = cases()
    found = lattice.marginals(KEY, lattice.IsingLattice(J, h), obs, labels=labels)
    for marginals, *data in zip(found, obs, labels, strict=True):
        weights = np.exp(log_weights(J, h, *data))
        assert_allclose(
            marginals,
            np.tensordot(weights / weights.sum(), IMAGES, 1),
            atol=0.025 if abs(J) < 1 else 0.04,
        )


def test_one_row_is_the_chain():
    chain, model = bs.BinarySymmetricHMM.from_ising(1.0, 0.8), lattice.IsingLattice(1.0, 0.8)
    _, obs = bs.sample(KEY, chain, 200)
    decoded = lattice.decode(model, obs[None])[0]
    assert_allclose(
        bs.log_joint(chain, obs, decoded),
        bs.log_joint(chain, obs, bs.viterbi(chain, obs)),
        rtol=1e-6,
    )
    assert_array_equal(lattice.frustration(model, obs[None])[0], bs.frustration(chain, obs).sites)
    assert_allclose(
        lattice.marginals(KEY, model, obs[None])[0],
        bs.smooth(chain, obs).marginals[:, 1],
        atol=0.04,
    )


@pytest.mark.parametrize(
    ("obs", "cause"),
    [
        ([[0, 2]], r"obs\[0, 1\] is 2"),
        ([[0, 0.5]], "is 0.5"),
        ([0, 1], "height, width"),
        (np.broadcast_to(0, (3000, 3000)), "the limit is"),
    ],
)
def test_bad_images_are_refused(obs, cause):
    with pytest.raises(ValueError, match=cause):
        lattice.decode(lattice.IsingLattice(0.4, 0.5), obs)


def test_chains_that_disagree_are_refused():
    obs, _ = cases()
    with pytest.raises(ValueError, match=r"chains disagree.*raise sweeps"):
        lattice.marginals(KEY, lattice.IsingLattice(2.0, 0.01), obs, sweeps=1)


def test_a_fit_of_pure_noise_is_refused():
    with pytest.raises(ValueError, match="cannot tell J from the noise"):
        lattice.fit(KEY, np.random.default_rng(0).integers(0, 2, (20, 20)))


@pytest.mark.slow
def test_the_sampler_mixes_at_the_critical_coupling():
    critical = lattice.IsingLattice(np.log(1 + 2**0.5) / 2, 0.5)
    tiny, _ = lattice.sample(KEY, critical, (4000, *SHAPE))
    weights = np.exp(float(critical.J) * agreement(IMAGES))
    assert_allclose(
        agreement(tiny).mean(), np.average(agreement(IMAGES), weights=weights), atol=0.3
    )
    # Local updates would need thousands of sweeps to forget their start at this size.
    usual, long = (
        2.0 * lattice.sample(jax.random.key(n), critical, (150, 48, 48), sweeps=n)[0] - 1
        for n in (60, 300)
    )
    orders = [np.asarray(spins.mean((1, 2))) for spins in (usual, long)]
    assert abs(orders[0].mean()) < 0.12
    assert_allclose(*(np.abs(order).mean() for order in orders), atol=0.07)


@pytest.mark.slow
def test_fit_recovers_the_couplings_from_noisy_images():
    truth = lattice.IsingLattice(0.38, 0.8)
    fitted = lattice.fit(KEY, lattice.sample(jax.random.key(1), truth, (8, 48, 48))[1])
    assert_allclose([fitted.J, fitted.eps], [truth.J, truth.eps], atol=0.02)


@pytest.mark.slow
def test_gain_removes_more_errors_than_entropy_and_as_many_as_it_expects():
    model = lattice.IsingLattice(0.42, bs.ising.coupling(0.25))
    states, obs = lattice.sample(KEY, model, (100, 48, 48))
    first, removed = lattice.decode(model, obs), {}
    for strategy in "gain", "entropy":
        chosen = lattice.select(model, obs, 23, key=jax.random.key(1), strategy=strategy)
        after = lattice.decode(model, obs, labels=bs.reveal(states, chosen.mask), prefer=first)
        removed[strategy] = float((first != states).sum() - (after != states).sum())
        assert (chosen.mask.sum((1, 2)) == 23).all()
        assert_allclose(chosen.removed.sum(), removed[strategy], rtol=0.2)
    assert removed["gain"] >= 1.4 * removed["entropy"]


def test_decoding_on_every_thread_at_once_does_not_hang():
    program = """
import jax, bshmm_jax as bs
model = bs.lattice.IsingLattice(0.4, 0.5)
obs = jax.random.bernoulli(jax.random.key(0), 0.5, (2, 2, 256, 256))
assert (jax.pmap(lambda x: bs.lattice.decode(model, x))(obs) == bs.lattice.decode(model, obs)).all()
"""
    crowded = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PJRT_NPROC": "2"}
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | crowded, check=True, timeout=200
    )
