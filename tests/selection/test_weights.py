"""A committee's weights: Bayes's rule, and that everything which takes a committee heeds them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles

LIKELY, RIVAL = bs.BinarySymmetricHMM(0.05, 0.2), bs.BinarySymmetricHMM(0.4, 0.1)
RULED_OUT = bs.BinarySymmetricHMM(0.0, 0.0)
OBS = np.array([0, 0, 1, 0, bs.MISSING, 1, 1])


def streamed(committee, obs):
    stream = bs.StreamingFilter(committee)
    return stream.push(obs), stream.log_likelihood


FUNCTIONS = [
    bs.smooth,
    bs.log_likelihood,
    bs.pair_marginals,
    bs.information_gain,
    bs.vote_entropy,
    bs.feature_gain,
    lambda committee, obs: bs.best_excerpt(committee, obs, length=2),
    lambda committee, obs: bs.select(committee, obs, 2),
    lambda committee, obs: bs.overlap_gain(LIKELY, obs, truth=committee),
    lambda committee, obs: bs.errors_removed(LIKELY, obs, obs == 1, truth=committee),
    streamed,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_weight_counts_like_copies_of_the_member(function):
    weighted = function(bs.Committee([RULED_OUT, LIKELY, RIVAL], [0, 2, 1]), OBS)
    copies = function(bs.Committee([LIKELY, LIKELY, RIVAL]), OBS)
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 1e-6, equal_nan=False), weighted, copies)


def test_given_is_bayes_rule_over_the_whole_batch():
    members, prior = [RULED_OUT, LIKELY, RIVAL], np.array([0.5, 0.3, 0.2])
    obs, labels = np.stack([OBS, OBS[::-1]]), np.full((2, 7), bs.MISSING)
    labels[1, 2], lengths = 1, np.array([7, 4])
    rows = [(obs[i, :n], labels[i, :n]) for i, n in enumerate(lengths)]
    logs = [sum(oracles.Enumeration(m, *row).log_likelihood for row in rows) for m in members[1:]]
    exact = prior * [0, *np.exp(logs)]

    def given(committee):
        return committee.given(obs, labels=labels, lengths=lengths).weights

    for run in given, jax.jit(given):
        assert_allclose(run(bs.Committee(members, prior)), exact / exact.sum(), 1e-5)


def test_chains_restart_from_members_in_proportion_to_their_weights():
    committee = bs.Committee([RULED_OUT, LIKELY, RIVAL], [0, 3, 1])
    assert_allclose(committee.resampled(4).q, [0.05, 0.05, 0.05, 0.4], 1e-5)


def test_refusals():
    for weights, message in (
        ([1], "one for each of 2"),
        ([1, -1], r"\[1\] is -1"),
        ([0, 0], "all 0"),
    ):
        with pytest.raises(ValueError, match=message):
            bs.Committee([LIKELY, RIVAL], weights)
    with pytest.raises(ValueError, match=r"obs\[2\] is impossible"):
        bs.Committee([LIKELY, RULED_OUT, RIVAL], [0, 1, 0]).given(OBS)
    with pytest.raises(ValueError, match=r"obs\[0\] is 2"):
        bs.Committee([RULED_OUT, LIKELY, RIVAL]).given([2, *OBS[1:]])
