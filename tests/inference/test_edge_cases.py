"""Kinds of input on which HMM libraries fail, with answers from exact rational enumeration."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "edge_cases.json").read_text())
ANSWERED = {case["name"]: case for case in CASES if "expected" in case}
REFUSED = {case["name"]: case for case in CASES if "expected_error" in case}
SCHEDULES = ["auto", pytest.param("blocked", marks=pytest.mark.slow)]


def problem(case):
    options = {"labels": case.get("labels"), "lengths": case.get("length")}
    if "likelihood" in case:
        model = bs.LogLikelihoodHMM(case["initial"], case["transition"])
        with np.errstate(invalid="ignore"):
            return model, oracles.log(case["likelihood"]), options
    model = bs.CategoricalHMM(case["initial"], case["transition"], case["emission"])
    return model, case["observations"], options


def padded(obs, options):
    """The same problem at one of two lengths, so that the cases share compiled programs."""
    padding = (0, (14 if len(obs) <= 14 else 112) - len(obs))
    labels = np.array(options["labels"] or [None] * len(obs), float)
    return np.pad(np.array(obs, float), padding), {
        "labels": np.pad(labels, padding),
        "lengths": len(obs),
    }


def check_posterior_and_path(model, obs, options, expected):
    length = len(expected["marginals"])
    posterior = bs.smooth(model, obs, **options)
    assert_allclose(posterior.log_likelihood, expected["log_likelihood"], rtol=2e-6)
    assert_allclose(posterior.marginals[:length], expected["marginals"], atol=1e-5)
    assert bs.viterbi(model, obs, **options)[:length].tolist() in expected["map_paths"]


def check_counts(model, obs, options, expected):
    count = np.exp(bs.log_map_count(model, obs, **options))
    assert_allclose(count, expected["n_map_paths"], rtol=1e-5)
    counts = bs.pair_marginals(model, obs, **options).sum(0)
    assert_allclose(counts, expected["transition_counts"], rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", ANSWERED)
@pytest.mark.parametrize(
    "check", [check_posterior_and_path, pytest.param(check_counts, marks=pytest.mark.slow)]
)
def test_answer(check, name, schedule):
    case = ANSWERED[name]
    model, obs, options = problem(case)
    if np.shape(case.get("emission")) == (2, 2):
        obs, options = padded(obs, options)
    options["schedule"] = schedule
    check(model, obs, options, case["expected"])
    if "q" in case:
        check(bs.BinarySymmetricHMM(case["q"], case["eps"]), obs, options, case["expected"])


@jax.jit(static_argnums=2)
@jax.grad
def gradient_in_q_and_eps(probabilities, obs, schedule):
    transition, emission = (jnp.array([[1 - p, p], [p, 1 - p]]) for p in probabilities)
    model = bs.CategoricalHMM([0.5, 0.5], transition, emission)
    return bs.log_likelihood(model, obs, schedule=schedule)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", [n for n, c in ANSWERED.items() if "gradient" in c["expected"]])
def test_gradient(name, schedule):
    case = ANSWERED[name]
    probabilities = np.array([case["q"], case["eps"]], float)
    gradient = gradient_in_q_and_eps(probabilities, np.array(case["observations"], float), schedule)
    expected = case["expected"]["gradient"]
    assert_allclose(gradient, [expected["q"], expected["eps"]], rtol=2e-5, atol=1e-5)


MESSAGES = {
    "impossible_sequence": r"obs\[2\] is impossible",
    "contradictory_labels": r"labels\[3\] is \d, which contradicts",
    "plus_minus_coding": r"obs\[0\] is -1.*0 to 1.*bs.from_spins.*bs.MISSING",
    "symbol_too_large": r"obs\[3\] is 2.*0 to 1",
    "empty": "obs is empty",
    "nan_likelihood": r"obs\[1, 0\] is nan",
    "transition_transposed": r"transition\[0\] sums to 1.1.*transpose",
    "emission_row_sum": r"emission\[0\] sums to 1.1",
    "initial_sum": "initial sums to 2",
    "negative_transition": r"transition\[0, 1\] is -0.1",
    "time_varying_too_short": "6 sites.*2 transition.*5 are needed",
    "label_out_of_range": r"labels\[1\] is 2.*0 to 1",
    "labels_wrong_length": r"labels has shape \(2,\).*\(6,\)",
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("function", [bs.smooth, bs.viterbi])
@pytest.mark.parametrize("name", REFUSED)
def test_error(name, function, schedule):
    with pytest.raises(ValueError, match=MESSAGES[name]):  # noqa: PT012
        model, obs, options = problem(REFUSED[name])
        function(model, obs, **options, schedule=schedule)
