"""The labelling loop on one tiny shape, so that the tests share what they compile."""

import logging

import jax
import numpy as np
import pytest

import bshmm_jax as bs
from tests import oracles

MODEL = bs.CategoricalHMM([0.6, 0.4], [[0.85, 0.15], [0.25, 0.75]], [[0.8, 0.2], [0.35, 0.65]])
OBS = np.array([[0, 0, 1, 0, 1, 1, 0, 1], [1, 0, 0, 1, 1, 0, 9, 9]])
STATES = np.array([[0, 0, 1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0, 9, 9]])
LENGTHS = np.array([8, 6])
REAL = np.arange(8) < LENGTHS[:, None]


def loop_of(model=MODEL, obs=OBS, **options):
    return bs.LabellingLoop(model, obs, **{"lengths": LENGTHS, "states": STATES} | options)


def enumerated(labels):
    return [oracles.Enumeration(MODEL, OBS[i, :n], labels[i, :n]) for i, n in enumerate(LENGTHS)]


def expected_errors(each):
    return each.weights @ (each.paths != each.map_paths[0]).sum(-1)


def worths(labels):
    """The errors that one more label is expected to remove, by trying each answer at each site."""
    worth = np.zeros(OBS.shape)
    for i, site in zip(*np.nonzero(REAL & (labels < 0)), strict=True):
        now = enumerated(labels)[i]
        worth[i, site] = expected_errors(now)
        for state in 0, 1:
            told = labels.copy()
            told[i, site] = state
            worth[i, site] -= now.marginals[site, state] * expected_errors(enumerated(told)[i])
    return worth


@pytest.mark.parametrize("cost", [1.0, np.linspace(4, 0.5, 16).reshape(2, 8)], ids=["even", "own"])
def test_each_round_asks_the_best_site_and_reports_what_enumeration_does(cost):
    loop, labels, spent = loop_of(cost=cost), np.full(OBS.shape, bs.MISSING), 0
    for count in 1, 2, 3:
        value, sites = worths(labels) / cost, loop.ask()
        assert value[sites].item() == pytest.approx(value.max(), rel=1e-3)
        assert loop.ask(min_worth=0.99 * value.max()) == sites
        assert loop.ask(min_worth=1.01 * value.max())[0].size == 0

        loop.tell(sites, STATES[sites])
        labels[sites] = STATES[sites]
        spent += np.broadcast_to(cost, OBS.shape)[sites].item()
        truth = enumerated(labels)
        path = np.concatenate([each.map_paths[0] for each in truth])
        expected = sum(map(expected_errors, truth))
        np.testing.assert_array_equal(loop.decoded[REAL], path)
        np.testing.assert_array_equal(loop.labels, labels)
        assert loop.expected_errors == pytest.approx(expected, rel=1e-5)
        point = count, spent, (path != STATES[REAL]).mean(), expected / 14
        assert loop.curve[-1] == pytest.approx(point, rel=1e-5)


def test_a_run_shares_its_budget_among_rounds_and_stops_when_labels_are_not_worth_it():
    assert [point.labels for point in loop_of().run(STATES, 7, 3).curve] == [0, 3, 5, 7]
    assert loop_of().run(STATES, 99, 2).curve[-1] == (14, 14, 0, 0)
    loop = loop_of().run(STATES, 14, 14, min_worth=0.45)
    assert 0 < loop.curve[-1].labels < 14
    assert worths(np.asarray(loop.labels)).max() < 0.45


def test_no_site_is_asked_twice_and_dont_know_leaves_no_label():
    asked = []

    def oracle(sequence, site):
        asked.append((sequence, site))
        return None if site % 2 else STATES[sequence, site]

    known = np.where(np.arange(16).reshape(2, 8) == 1, 0, np.nan)
    loop = loop_of(labels=known, exclude=np.arange(8) == 4, states=None).run(oracle, 99, 9)
    assert sorted(asked) == [(0, t) for t in (0, 2, 3, 5, 6, 7)] + [(1, t) for t in (0, 1, 2, 3, 5)]
    assert np.argwhere(loop.labels >= 0).tolist() == [
        [0, 0],
        [0, 1],
        [0, 2],
        [0, 6],
        [1, 0],
        [1, 2],
    ]
    assert loop.curve[-1].labels == 11
    assert np.isnan(loop.curve[-1].error)


def test_later_rounds_and_other_parameters_compile_nothing(caplog):
    loop_of().run(STATES, 2, 2)
    other = bs.CategoricalHMM(MODEL.initial, MODEL.emission, MODEL.transition)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        loop_of(other).run(lambda *site: STATES[site], 11, 4, min_worth=0)
        assert not caplog.records
        jax.jit(lambda: 0)()
        assert caplog.records


def test_an_interrupted_oracle_loses_no_answer():
    replies = iter([1, 0])

    def oracle(sequence, site):
        if (reply := next(replies, None)) is None:
            raise KeyboardInterrupt
        return reply

    loop = loop_of()
    sites = loop.ask(5)
    with pytest.raises(KeyboardInterrupt):
        loop.run(oracle, 5)
    assert np.asarray(loop.labels)[sites].tolist() == [1, 0, *[bs.MISSING] * 3]


def test_an_impossible_answer_changes_nothing_and_costs_no_other_answer():
    loop = loop_of(bs.CategoricalHMM([1, 0], MODEL.transition, MODEL.emission))
    with pytest.raises(ValueError, match=r"labels\[1, 0\]"):
        loop.tell(([0, 1], [3, 0]), [1, 1])
    assert len(loop.curve) == 1
    assert (loop.labels < 0).all()
    with pytest.raises(ValueError, match=r"labels\[1, 0\]"):
        loop.run(STATES, 14)
    assert np.argwhere(REAL & (loop.labels < 0)).tolist() == [[1, 0]]


def test_answers_that_may_be_wrong_are_weighed_as_bayes_would():
    loop = loop_of(mistakes=0.3)
    loop.tell(([0, 0, 1], [2, 5, 5]), [1, 0, None])
    prior = oracles.Enumeration(MODEL, OBS[0])
    weights = prior.weights * np.where(prior.paths[:, [2, 5]] == [1, 0], 0.7, 0.3).prod(-1)
    marginals = np.einsum("p,pnk->nk", weights / weights.sum(), prior.one_hot)
    np.testing.assert_allclose(loop.marginals[0], marginals, atol=1e-5)
    np.testing.assert_array_equal(loop.decoded[0], prior.paths[weights.argmax()])
    assert loop.decoded[0, [2, 5]].tolist() != [1, 0]  # the observations overrule an answer
    unheard = oracles.Enumeration(MODEL, OBS[1, :6]).marginals
    np.testing.assert_allclose(loop.marginals[1, :6], unheard, atol=1e-5)


@pytest.mark.parametrize("cost", [1.0, np.geomspace(9, 1, 8)], ids=["even", "own"])
def test_an_excerpt_is_the_open_stretch_with_the_most_entropy_for_its_cost(cost):
    labels = np.where(np.arange(16).reshape(2, 8) == 4, 1, bs.MISSING)
    prices, value = np.broadcast_to(cost, 8), {}
    for i, each in enumerate(enumerated(labels)):
        for start in range(LENGTHS[i] - 2):
            if (labels[i, (span := slice(start, start + 3))] < 0).all():
                law = np.bincount(each.paths[:, span] @ [4, 2, 1], each.weights)
                value[i, start] = -(law @ np.log(law)) / prices[span].sum()
    i, start = max(value, key=value.get)
    loop = loop_of(strategy="excerpt", labels=labels, cost=cost)
    sites = loop.ask(3, min_worth=0.99 * value[i, start])
    assert np.transpose(sites).tolist() == [[i, start + step] for step in range(3)]
    assert loop.ask(3, min_worth=1.01 * value[i, start])[0].size == 0


def test_an_excerpt_shrinks_to_the_longest_open_stretch():
    loop = loop_of(strategy="excerpt", exclude=np.arange(8) % 4 == 3)
    assert np.diff(loop.ask(6)[1]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: loop_of(strategy="best"), "strategy is 'best'.*excerpt"),
        (lambda: loop_of(strategy="information_gain"), "needs a Committee"),
        (lambda: loop_of(mistakes=0.5), "mistakes is 0.5.*blind guess"),
        (lambda: loop_of(fixed="emission"), "learn=True"),
        (lambda: loop_of(learn=True, prior=bs.Prior(stay=-1)), "prior.stay is -1"),
        (lambda: loop_of(learn=True, sweeps=5), "sweeps is for a Committee"),
        (lambda: loop_of(strategy="optimal", cost=2), "counts labels"),
        (lambda: loop_of(cost=0), "cost is 0"),
        (lambda: loop_of(obs=OBS - 1), r"obs\[0, 0\] is -1"),
        (lambda: loop_of(states=STATES + 1), r"states\[0, 2\] is 2"),
        (lambda: loop_of().ask(-1), "budget is -1"),
        (lambda: loop_of().ask(min_worth=np.nan), "min_worth is nan"),
        (lambda: loop_of().run(STATES, 5, 0), "rounds is 0"),
        (lambda: loop_of().run(STATES[0], 5), r"oracle has shape \(8,\)"),
        (lambda: loop_of().run(lambda *_: -1, 1), r"oracle\(\d, \d\) is -1.*from_spins"),
        (lambda: loop_of().tell([3], [0]), "a tuple of 2"),
        (lambda: loop_of().tell((1, 6), 0), r"site\[1, 6\] is outside"),
        (lambda: loop_of().tell((0, -1), 0), r"site\[0, -1\] is outside"),
        (lambda: loop_of().tell(([0, 0], [1, 1]), [0, 1]), "more than once"),
        (lambda: loop_of().tell((0, 1), [0, 1]), "there are 1 sites"),
        (lambda: loop_of().tell((0, 1), 0.5), r"answers\[0\] is 0.5"),
    ],
)
def test_a_bad_argument_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
