"""Rounds as one pure function, against the same steps taken by hand."""

import jax
import numpy as np
from numpy.testing import assert_array_equal

import bshmm_jax as bs

MODEL = bs.BinarySymmetricHMM(0.1, 0.25)


def test_rounds_are_selections_that_know_the_earlier_answers():
    states, obs = bs.sample(jax.random.key(0), MODEL, 200, 2)
    first = bs.viterbi(MODEL, obs)
    labels = np.full(obs.shape, bs.MISSING, np.int8)
    for budget in 4, 3, 3:
        path = bs.viterbi(MODEL, obs, labels=labels, prefer=first)
        labels = bs.reveal(
            states, bs.select(MODEL, obs, budget, labels=labels, path=path).mask, labels
        )

    def run(obs, states, budget):
        return bs.label_in_rounds(MODEL, obs, states, budget, 3)

    assert_array_equal(run(obs, states, 10), labels)
    assert_array_equal(jax.jit(jax.vmap(run))(obs, states, np.array([10, 10])), labels)

    # A site with no answer uses up its question, and is not asked about again.
    unknown = np.where(bs.select(MODEL, obs, 4).mask, bs.MISSING, states)
    assert (run(obs, unknown, 10) >= 0).sum(-1).tolist() == [6, 6]
