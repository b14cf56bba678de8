"""Answers that others have published: R/qtl's, and the textbooks'."""

import json

import jax
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs


def test_rqtl_on_a_backcross(shared_data):
    calls, markers, totals = (
        pd.read_csv(shared_data / "hyper" / f"chr4_{name}.csv")
        for name in ("genotypes", "map", "loglik")
    )
    obs, marginals, paths = (
        calls[column].to_numpy().reshape(250, -1)
        for column in ("observed", "rqtl_p1", "rqtl_viterbi")
    )
    model = bs.BinarySymmetricHMM.per_site(markers["q_to_next"][:-1], 0.01)
    posterior = bs.smooth(model, obs)
    assert_allclose(posterior.marginals[..., 1], marginals, atol=1e-5)
    assert_allclose(posterior.log_likelihood, totals["rqtl_loglik"], atol=1e-4)
    assert_array_equal(bs.viterbi(model, obs), paths)


def test_small_textbook_cases_in_float64(shared_data):
    answers = {
        "filtered_p0": lambda *problem: bs.filter(*problem).marginals[:, 0],
        "smoothed_p0": lambda *problem: bs.smooth(*problem).marginals[:, 0],
        "loglik": lambda *problem: bs.smooth(*problem).log_likelihood,
        "viterbi": bs.viterbi,
        "viterbi_probability": lambda *problem: np.exp(
            bs.log_joint(*problem, bs.viterbi(*problem))
        ),
    }
    checked = 0
    for case in json.loads((shared_data / "textbook" / "small_cases.json").read_text()).values():
        with jax.enable_x64(True):
            model = bs.CategoricalHMM(case["start"], case["transition"], case["emission"])
            for name in answers.keys() & case.keys():
                found = answers[name](model, case["observations"])
                assert_allclose(found, case[name], atol=case["tolerance"], rtol=0)
                checked += 1
    assert checked == 9


def test_the_dishonest_casino(shared_data):
    table = pd.read_csv(shared_data / "textbook" / "durbin_casino.csv")
    dice = [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    model = bs.CategoricalHMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], dice)
    assert_array_equal(bs.viterbi(model, table["roll"] - 1), table["published_viterbi"])
