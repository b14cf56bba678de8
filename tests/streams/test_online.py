"""Questions on a stream: on time, within the rate, and worth asking."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles

MODEL = bs.BinarySymmetricHMM(q=0.047, eps=0.1)


def simulate(length, q=0.047, eps=0.1):
    flips, noise = np.random.default_rng(0).random((2, length))
    states = np.cumsum(flips < q) % 2
    return states, states ^ (noise < eps)


class Oracle:
    """Answers from `states`, and notes each question."""

    def __init__(self, states):
        self.states, self.sites = states, []

    def __call__(self, site):
        self.sites.append(site)
        return self.states[site]

    @property
    def labels(self):
        labels = np.full(len(self.states), bs.MISSING)
        labels[self.sites] = self.states[self.sites]
        return labels


def run(selector, obs, chunk):
    parts = [selector.push(obs[i : i + chunk]) for i in range(0, len(obs), chunk)]
    return np.concatenate([*parts, selector.finish()])


def test_selector_keeps_to_the_rate_and_removes_errors():
    states, obs = simulate(15000)
    oracle = Oracle(states)
    selector = bs.OnlineSelector(MODEL, oracle, rate=0.008)
    path = run(selector, obs, 60)
    assert 0.9 * 120 <= selector.asked == len(set(oracle.sites)) <= 120
    terms = oracles.log_terms(MODEL, obs, oracle.labels)
    assert_allclose(oracles.score(terms, path), oracles.best_score(terms), rtol=0, atol=1e-3)
    # A random label removes about 0.05 errors.
    removed = (run(bs.StreamingViterbi(MODEL), obs, 60) != states).sum() - (path != states).sum()
    assert removed > 0.6 * selector.asked


@pytest.mark.parametrize("delay", [0, 1, 9])
def test_questions_are_on_time_however_the_stream_is_cut(delay):
    states, obs = simulate(300, eps=0.2)
    oracle, whole, parts = Oracle(states), Oracle(states), []
    selector = bs.OnlineSelector(MODEL, oracle, rate=0.1, delay=delay)
    for now in range(300):
        earlier = len(oracle.sites)
        parts.append(selector.push(obs[now : now + 1]))
        assert all(delay // 2 <= now - site <= delay for site in oracle.sites[earlier:])
        assert selector.asked <= np.ceil(0.1 * (now + 1))
        assert selector.pending == now + 1 - sum(map(len, parts))
    path = np.concatenate([*parts, selector.finish()])
    assert_array_equal(run(bs.OnlineSelector(MODEL, whole, rate=0.1, delay=delay), obs, 60), path)
    assert whole.sites == oracle.sites
    assert len(oracle.sites) > 20


def test_labelled_sites_are_not_asked_and_unknown_ones_only_once():
    states, obs = simulate(60, eps=0.2)
    labels, asked = np.where(np.arange(60) % 3, bs.MISSING, states), []
    selector = bs.OnlineSelector(MODEL, asked.append, rate=1, delay=8)
    path = np.concatenate([selector.push(obs, labels), selector.finish()])
    assert len(asked) == len(set(asked)) > 20
    assert (labels[asked] == bs.MISSING).all()
    assert_array_equal(path[::3], states[::3])


def test_an_interrupted_chunk_costs_no_answer_twice():
    states, obs = simulate(60, eps=0.2)
    calm, flaky, failures = Oracle(states), Oracle(states), [KeyboardInterrupt]

    def interrupted(site):
        if len(flaky.sites) == 3 and failures:
            raise failures.pop()
        return flaky(site)

    selector = bs.OnlineSelector(MODEL, interrupted, rate=0.2, delay=4)
    with pytest.raises(KeyboardInterrupt):
        selector.push(obs)
    expected = run(bs.OnlineSelector(MODEL, calm, rate=0.2, delay=4), obs, 60)
    assert_array_equal(run(selector, obs, 60), expected)
    assert flaky.sites == calm.sites


@pytest.mark.parametrize(
    ("oracle", "options", "message"),
    [
        ([0], {"rate": 1.5}, "from 0 to 1"),
        ([0], {"rate": 1, "delay": -1}, "delay is -1"),
        ([[0]], {"rate": 1}, "oracle must be"),
        ([], {"rate": 1}, "too few for site"),
        (lambda site: 2, {"rate": 1}, "answer for site . is 2"),
        (lambda site: [0, 1], {"rate": 1}, "give one state"),
    ],
)
def test_refusals(oracle, options, message):
    with pytest.raises(ValueError, match=message):
        run(bs.OnlineSelector(MODEL, oracle, **options), [0, 1], 2)


def test_impossible_data_and_answers_are_not_taken():
    selector = bs.OnlineSelector(bs.BinarySymmetricHMM(0.0, 0.0), [0] * 9, rate=1)
    with pytest.raises(ValueError, match="site 2 of the stream is impossible"):
        selector.push([0, 0, 1])
    assert run(selector, [1, 1], 2).tolist() == [1, 1]

    moves, sees = np.full((3, 3), 1 / 3), [[1, 0], [1, 0], [0, 1]]
    answers = [1, 2]
    selector = bs.OnlineSelector(
        bs.CategoricalHMM(moves[0], moves, sees), lambda site: answers.pop(), rate=1, delay=0
    )
    with pytest.raises(ValueError, match="site 0 is 2, which the model rules out"):
        selector.push([0])
    assert run(selector, [0], 1).tolist() == [1]


RIVALS = [bs.BinarySymmetricHMM(0.047, eps) for eps in (0.1, 0.9, 0.12, 0.88)]


def test_committee_asks_only_in_disputes_and_learns_the_posterior():
    """No observation tells eps from 1 - eps. Labels do."""
    states, obs = simulate(200)
    runs = []
    for chunk in 200, 7:
        oracle = Oracle(states)
        learner = bs.QueryByCommittee(jax.random.key(0), bs.Committee(RIVALS), oracle)
        labels = np.concatenate([learner.push(obs[i : i + chunk]) for i in range(0, 200, chunk)])
        assert_array_equal(labels, oracle.labels)
        runs.append(oracle.sites)
    assert runs[0] == runs[1]
    assert 0 < learner.asked == len(runs[0]) < 20
    evidence = [oracles.forward_backward(oracles.log_terms(m, obs, labels))[2] for m in RIVALS]
    assert_allclose(learner.weights, np.exp(evidence - np.logaddexp.reduce(evidence)), atol=1e-4)
    assert learner.weights[::2].sum() > 0.99


@pytest.mark.parametrize(("voters", "chance"), [(2, 3 / 8), (3, 9 / 16)])
def test_voters_are_drawn_afresh_for_each_site(voters, chance):
    """One member in four always dissents, and no answer ever shows who is right."""
    committee = bs.Committee([bs.BinarySymmetricHMM(0.5, eps) for eps in (0.1, 0.1, 0.1, 0.9)])
    learner = bs.QueryByCommittee(jax.random.key(1), committee, lambda site: None, voters=voters)
    assert (learner.push(simulate(600)[1]) == bs.MISSING).all()
    assert oracles.fits_law([learner.asked, 600 - learner.asked], [chance, 1 - chance])


def test_a_member_that_the_data_rule_out_is_dropped():
    members = [bs.BinarySymmetricHMM(q, 0.0) for q in (0.0, 0.1, 0.0, 0.0)]
    learner = bs.QueryByCommittee(jax.random.key(0), bs.Committee(members), [])
    assert learner.push([0, 1, 1], labels=[None, 1, None]).tolist() == [bs.MISSING, 1, bs.MISSING]
    assert learner.weights.tolist() == [0, 1, 0, 0]
    with pytest.raises(ValueError, match="site 4 of the stream is impossible"):
        learner.push([0, 0], labels=[0, 1])
