"""The labelling loop on a real sensor, and with a model that it has to learn."""

import jax
import numpy as np
import pandas as pd
import pytest

import bshmm_jax as bs


def room_model(order=(0, 1), jitter=1.0):
    leave, motion = jitter * np.array([0.00233, 0.01157]), np.array([0.00085, 0.6649])
    transition = np.array([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])
    emission = np.stack([1 - motion, motion], -1)
    return bs.CategoricalHMM([0.5, 0.5], transition[np.ix_(order, order)], emission[list(order)])


@pytest.fixture(scope="module")
def room(shared_data):
    table = pd.read_csv(shared_data / "room" / "room_pir.csv")
    table["site"] = table.groupby("sequence").cumcount()
    obs, states = (
        table.pivot(index="sequence", columns="site", values=name) for name in ("pir_any", "state")
    )
    return {"obs": obs.to_numpy(), "states": states.to_numpy(), "lengths": obs.count(axis=1)}


@pytest.mark.slow
def test_fifty_labels_in_five_rounds_correct_the_room(room):
    curve = bs.LabellingLoop(room_model(), **room).run(room["states"], 50, 5).curve
    assert curve[0].error == pytest.approx(0.0140, abs=5e-5)
    assert curve[-1].labels == 50
    assert curve[-1].error <= 0.0025


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("jitter", [0.1, 10])
def test_refitting_names_the_states_in_the_first_round_and_keeps_them(room, order, jitter):
    loop = bs.LabellingLoop(room_model(order, jitter), **room, learn=True)
    first, *later = (point.error for point in loop.run(room["states"], 50, 5).curve)
    assert (first > 0.9) == (order == (1, 0))
    assert max(later) < 0.02
    assert later[-1] < 0.005


@pytest.mark.slow
def test_a_committee_comes_to_the_posterior_that_fallible_answers_give():
    """With nothing observed, one answer at each first site teaches only the initial law."""
    start = bs.CategoricalHMM([0.5, 0.5], np.eye(2), [[1.0], [1.0]])
    committee = bs.Committee([start] * 200)
    answers, mistakes = np.array([[1]] * 9 + [[0]] * 3), 0.2
    loop = bs.LabellingLoop(
        committee,
        np.zeros((12, 1), int),
        lengths=np.ones(12, int),
        mistakes=mistakes,
        learn=True,
        fixed=("transition", "emission"),
        sweeps=1,
        key=jax.random.key(1),
    )
    for _ in range(15):
        loop.tell(np.nonzero(answers >= 0), answers.ravel())
    p = np.linspace(0, 1, 2001)
    says_one = mistakes + (1 - 2 * mistakes) * p
    density = says_one**9 * (1 - says_one) ** 3
    mean = np.average(p, weights=density)
    std = np.average((p - mean) ** 2, weights=density) ** 0.5
    drawn = np.asarray(loop.model.members.initial[:, 1])
    assert drawn.mean() == pytest.approx(mean, abs=3.5 * std / 200**0.5)
    assert drawn.std() == pytest.approx(std, rel=0.2)
    np.testing.assert_array_equal(loop.decoded, np.asarray(loop.marginals).argmax(-1))


def test_a_function_given_as_learn_makes_each_rounds_model():
    def learn(model, obs, labels):
        return bs.BinarySymmetricHMM(0.01 + 0.01 * (labels >= 0).sum(), 0.1)

    obs = np.arange(40) // 10 % 2
    loop = bs.LabellingLoop(bs.BinarySymmetricHMM(0.3, 0.3), obs, learn=learn).run(obs, 4, 2)
    np.testing.assert_allclose([loop.model.q, loop.model.eps], [0.05, 0.1], rtol=1e-5)
