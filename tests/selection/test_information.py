"""Committee scores and the worth of missing features, against enumeration and fine grids."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy, norm

import bshmm_jax as bs
from tests import oracles


def information(joint):
    """Between the rows and the columns of a joint distribution."""
    return entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.ravel())


@pytest.fixture(scope="module")
def ragged():
    rng = np.random.default_rng(0)
    members = [oracles.random_categorical(rng, 3) for _ in range(7)]
    obs, labels = oracles.stack([oracles.random_sequence(rng, members[0], 6) for _ in range(4)])
    return members, obs, labels, np.array([6, 4, 1, 6])


def test_scores_against_enumeration(ragged):
    members, obs, labels, lengths = ragged
    gains, votes = (
        np.asarray(score(bs.Committee(members), obs, labels=labels, lengths=lengths))
        for score in (bs.information_gain, bs.vote_entropy)
    )
    for i, n in enumerate(lengths):
        sites = np.stack(
            [oracles.Enumeration(m, obs[i, :n], labels[i, :n]).marginals for m in members], 1
        )
        assert_allclose(gains[i, :n], [information(p / len(members)) for p in sites], atol=1e-6)
        assert_allclose(votes[i, :n], [entropy(np.bincount(p.argmax(1))) for p in sites], atol=1e-6)
    settled = (labels >= 0) | (np.arange(6) >= lengths[:, None])
    assert not gains[settled].any()
    assert not votes[settled].any()


def test_shared_doubt_is_no_disagreement(ragged):
    members, obs, labels, lengths = ragged
    clones = bs.Committee(members[:1] * 7)
    for score in bs.information_gain, bs.vote_entropy:
        assert not score(clones, obs, labels=labels, lengths=lengths).any()


def test_refusals(ragged):
    members, obs, labels, lengths = ragged
    committee, bad = bs.Committee(members), obs.copy()
    bad[0, 2] = 9
    for score in bs.information_gain, bs.vote_entropy:
        with pytest.raises(TypeError, match="takes a Committee"):
            score(members[0], obs)
        with pytest.raises(ValueError, match=r"obs\[0, 2\] is 9"):
            score(committee, bad, labels=labels, lengths=lengths)
    with pytest.raises(TypeError, match="LogLikelihoodHMM does not say"):
        bs.feature_gain(bs.LogLikelihoodHMM([1.0], [[1.0]]), [[0.0]])


@pytest.mark.slow
def test_traced_bad_data_scores_nan():
    committee = bs.Committee([bs.BinarySymmetricHMM(q, 0.1) for q in (0.1, 0.2)])

    def scores(obs):
        excerpt = bs.best_excerpt(committee, obs, cost=0.1).score
        by_site = bs.information_gain, bs.vote_entropy, bs.feature_gain
        return excerpt, *(score(committee, obs) for score in by_site)

    for good, bad in jax.jit(jax.vmap(scores))(np.array([[0, bs.MISSING], [0, 5]])):
        assert np.isfinite(good).all()
        assert np.isnan(bad).all()


def completions(model, obs, index, labels=None):
    """P(path, value measured at `index` | data), by filling the gap with each value in turn."""
    scores = []
    for value in range(model.num_symbols):
        filled = obs.copy()
        filled[index] = value
        scores.append(oracles.Enumeration(model, filled, labels).scores)
    return np.exp(np.transpose(scores) - oracles.Enumeration(model, obs, labels).log_likelihood)


def two_channels(rng):
    shapes = (3,), (3, 3)
    emission = oracles.distributions(rng, (3, 2, 4), zeros=0.3)
    emission = 0.7 * emission + 0.3 * np.eye(4)[0]
    return bs.CategoricalHMM(*(oracles.distributions(rng, shape) for shape in shapes), emission)


def varying_binary(rng):
    return bs.BinarySymmetricHMM.per_site(rng.uniform(0, 0.4, 4), rng.uniform(0, 0.4, 5))


@pytest.mark.parametrize("make", [two_channels, varying_binary])
def test_feature_gain_against_enumeration(make):
    rng = np.random.default_rng(1)
    members = [make(rng) for _ in range(3)]
    obs = np.where(rng.random((2, 5, *members[0].site_shape)) < 0.5, bs.MISSING, 0)
    labels = np.where(np.arange(5) == 1, [[1], [bs.MISSING]], bs.MISSING)
    on_path, on_member = np.zeros((2, *obs.shape))
    for i, *index in np.argwhere(obs < 0):
        joints = [completions(m, obs[i], tuple(index), labels[i]) for m in members]
        on_path[i, *index] = information(joints[0])
        on_member[i, *index] = information(np.sum(joints, 1) / 3)
    assert min(on_path.max(), on_member.max()) > 0.01
    assert_allclose(bs.feature_gain(members[0], obs, labels=labels), on_path, atol=1e-6)
    assert_allclose(
        bs.feature_gain(bs.Committee(members), obs, labels=labels), on_member, atol=1e-6
    )


def test_normal_channels_against_a_fine_grid():
    rng = np.random.default_rng(2)
    shape = 3, 24
    members = [
        bs.GaussianHMM(
            oracles.distributions(rng, (3,)),
            oracles.distributions(rng, (3, 3)),
            rng.normal(0, 2, shape),
            np.exp(rng.uniform(-2, 1, shape) * rng.uniform(0, 2, shape[1])),
        )
        for _ in range(2)
    ]
    obs, grid = np.full((2, 24), np.nan), np.linspace(-50, 50, 40001)
    obs[0, 0] = 0.3
    on_path, on_member = (
        np.asarray(bs.feature_gain(model, obs, lengths=1))
        for model in (members[0], bs.Committee(members))
    )
    shares = [oracles.Enumeration(m, obs[:1]).marginals[0, :, None] for m in members]
    for d in range(1, 24):
        joints = [
            p * norm.pdf(grid, np.asarray(m.mean)[:, d, None], np.asarray(m.std)[:, d, None]) / 400
            for m, p in zip(members, shares, strict=True)
        ]
        assert_allclose(on_path[0, d], information(joints[0]), atol=1e-4)
        assert_allclose(on_member[0, d], information(np.sum(joints, 1) / 2), atol=1e-4)
    assert on_path[0, 0] == 0
    assert not on_path[1].any()
