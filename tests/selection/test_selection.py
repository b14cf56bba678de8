"""`select`: its guarantees, each strategy's scores against enumeration, and what it achieves."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from bshmm_jax import kernels
from bshmm_jax.cli.options import Strategy
from bshmm_jax.selection.strategies import STRATEGIES
from tests import oracles
from tests.selection.test_gains import eq5

MODEL = bs.BinarySymmetricHMM(0.05, 0.2)
OBS = np.array([[0, 0, 1, 0, 1, 1, 1, 0, 0], [1, 0, 1, 0, 1, 0, 0, 0, 1]])
FOUR_DIGITS = {"rtol": 2e-4, "atol": 1e-5}


def test_best_sites_are_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    values = [-np.inf, -2, -1e-30, -0.0, 0.0, 1e-30, 1, 1.0000001, 3e38, np.inf, np.nan]
    scores = np.vstack([rng.choice(values, (300, 40)), rng.normal(size=(100, 40))]).astype("f4")
    scores[0] = np.nan
    budgets = rng.integers(0, 41, len(scores))
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    expected = (ranks < budgets[:, None]) & ~np.isnan(scores)
    assert_array_equal(kernels.best_sites(scores, budgets.astype(np.int32), "auto"), expected)


def paths_ruled_out(exact):
    through = np.where(exact.one_hot, exact.scores[:, None, None], -np.inf)
    counts = (through >= through.max(0) - 1e-5).sum(0)
    return 1 - (exact.marginals * counts).sum(-1) / len(exact.map_paths)


def sitewise_errors_removed(exact):
    joint = np.einsum("p,pir,pjs->irjs", exact.weights, exact.one_hot, exact.one_hot)
    return 2 * (joint.max(-1).sum(1) - exact.marginals.max(-1)).sum(-1)


EXACT_SCORES = {
    "entropy": lambda e: -(e.marginals * oracles.log(e.marginals + 1e-300)).sum(-1),
    "margin": lambda e: 1 / (1 + np.sort(e.losses)[:, 1]),
    "uniqueness": paths_ruled_out,
    "marginal_gain": sitewise_errors_removed,
}


@pytest.mark.parametrize("strategy", EXACT_SCORES)
def test_scores_and_guarantees(strategy):
    cases, rng = oracles.positive_cases(2), np.random.default_rng(1)
    budgets, excluded = rng.integers(0, 10, len(cases.obs)), rng.random(cases.obs.shape) < 0.2

    def run(model, obs, budget, exclude, **options):
        return bs.select(
            model, obs, budget, exclude=exclude, strategy=strategy, spread=False, **options
        )

    for i, (chosen, exact) in enumerate(cases.run(run, budgets, excluded)):
        eligible = (np.arange(9) < exact.length) & (cases.labels[i] < 0) & ~excluded[i]
        expected = np.pad(EXACT_SCORES[strategy](exact), (0, 9 - exact.length))
        assert_allclose(chosen.score, np.where(eligible, expected, 0), **FOUR_DIGITS)
        assert chosen.mask.sum() == min(budgets[i], eligible.sum())
        assert not (chosen.mask & ~eligible).any()
        passed = chosen.score[eligible & ~chosen.mask].max(initial=-np.inf)
        assert (chosen.score[chosen.mask] >= passed).all()


def link(exact, i, j):
    """The RV coefficient of two sites' indicators."""
    centred = exact.one_hot - exact.marginals

    def norm(a, b):
        return (np.einsum("p,pr,ps->rs", exact.weights, centred[:, a], centred[:, b]) ** 2).sum()

    return (
        norm(i, j) / np.sqrt(norm(i, i) * norm(j, j)) if min(norm(i, i), norm(j, j)) > 1e-20 else 0
    )


@pytest.mark.parametrize("states", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_gain_is_cut_by_the_closest_better_site(states):
    cases = oracles.positive_cases(states)

    def run(model, obs, **options):
        plain = bs.select(model, obs, 1, spread=False, **options).score
        return bs.viterbi(model, obs, **options), plain, bs.select(model, obs, 1, **options).score

    for (path, plain, spread), exact in cases.run(run):
        sites = np.arange(exact.length)
        gain = eq5(exact, path[sites], exact) + 2 * (1 - exact.marginals[sites, path[sites]])
        assert_allclose(plain[sites], gain, **FOUR_DIGITS)
        bonds = [link(exact, t - 1, t) for t in sites[1:]]
        for t in sites[plain[sites] > 0]:
            better = [s for s in sites if (plain[s], -s) > (plain[t], -t)]
            closest = max((np.prod(bonds[min(s, t) : max(s, t)]) for s in better), default=0)
            assert_allclose(spread[t], plain[t] * (1 - closest) ** 4, rtol=0.01, atol=1e-5)


def test_own_scores_with_costs_and_a_pooled_budget():
    def own(model, obs, lengths):
        return np.arange(18.0).reshape(2, 9) - 20

    options = {"strategy": own, "lengths": [9, 6]}
    chosen = bs.select(MODEL, OBS, 7, pooled=True, **options)
    assert [x.tolist() for x in chosen.sites()] == [[1] * 6 + [0], [5, 4, 3, 2, 1, 0, 8]]
    assert repr(chosen) == "Selection(7 of 18 sites, total score -63)"
    cost = np.where(np.arange(9) == 3, 0.1, 1)
    chosen = bs.select(MODEL, OBS, [1, 2], strategy=lambda model, obs: obs + 1, cost=cost)
    assert [x.tolist() for x in chosen.sites()] == [[0, 1, 1], [3, 3, 0]]


def test_random_sites_are_uniform_among_the_eligible():
    obs, exclude = np.zeros((3000, 9), int), np.arange(9) == 4
    chosen = bs.select(MODEL, obs, 1, strategy="random", key=jax.random.key(0), exclude=exclude)
    assert oracles.fits_law(chosen.mask.sum(0), ~exclude / 8)


def test_domains_is_the_paper_s_scheme():
    chosen = bs.select(
        bs.BinarySymmetricHMM(0.05, 0.02),
        [0, 0, 1, 0, 1, 1],
        1,
        strategy="domains",
        path=[0, 0, 0, 0, 1, 1],
    )
    assert chosen.sites()[0].tolist() == [3]


def test_domains_chooses_nothing_in_a_bad_sequence_under_jit():
    model = bs.BinarySymmetricHMM(0.05, 0.02)
    choose = jax.jit(lambda obs: bs.select(model, obs, 1, strategy="domains").mask)
    assert choose(np.array([[0, 0, 1, 0, 1, 1], [0, 0, 5, 0, 1, 1]])).sum(-1).tolist() == [1, 0]


def test_a_committee_s_scores():
    committee = bs.Committee([MODEL, bs.BinarySymmetricHMM(0.4, 0.05)])
    for measure in bs.information_gain, bs.vote_entropy:
        chosen = bs.select(committee, OBS, 2, strategy=measure.__name__, spread=False)
        assert_allclose(chosen.score, measure(committee, OBS), **FOUR_DIGITS)
    members = [1 / (1 + bs.map_margin(committee[i], OBS)) for i in range(2)]
    chosen = bs.select(committee, OBS, 2, strategy="margin")
    assert_allclose(chosen.score, np.mean(members, 0), **FOUR_DIGITS)


@pytest.mark.slow
def test_the_default_beats_the_paper_s_scheme_and_predicts_its_result():
    for eps, share, floor in (0.1, 0.0077, 0.280), (0.2, 0.0169, 0.352):
        model = bs.BinarySymmetricHMM.from_ising(1.5, bs.ising.coupling(eps))
        states, obs = bs.sample(jax.random.key(0), model, 10**5, 100)
        path, chosen = bs.viterbi(model, obs), bs.select(model, obs, int(share * 10**5))
        after = bs.viterbi(model, obs, labels=bs.reveal(states, chosen.mask), prefer=path)
        before, left = (np.sum(np.asarray(p) != np.asarray(states)) for p in (path, after))
        assert 1 - left / before > floor
        assert_allclose(np.sum(chosen.score, where=chosen.mask) / 2, before - left, rtol=0.1)


@pytest.mark.slow
def test_fifty_labels_on_the_room_data(shared_data):
    table = pd.read_csv(shared_data / "room" / "room_pir.csv")
    rows = table.assign(site=table.groupby("sequence").cumcount()).set_index(["sequence", "site"])
    obs, states = (rows[column].unstack().to_numpy() for column in ("pir_any", "state"))
    leave, motion = np.array([0.00233, 0.01157]), np.array([0.00085, 0.6649])
    model = bs.CategoricalHMM(
        [0.5, 0.5], [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]], np.c_[1 - motion, motion]
    )
    lengths, none = table.groupby("sequence").size(), np.full(obs.shape, bs.MISSING, np.int8)
    for rounds, most in (1, 0.006), (5, 0.0025):
        labels = none
        for _ in range(rounds):
            chosen = bs.select(
                model, obs, 50 // rounds, pooled=True, labels=labels, lengths=lengths
            )
            labels = bs.reveal(states, chosen.mask, labels).astype(np.int8)
        path = bs.viterbi(model, obs, labels=labels, lengths=lengths)
        assert np.sum((path != states) & (states >= 0)) / len(table) <= most


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": -1}, "budget is -1"),
        ({"budget": 10}, "from 0 to the 9 sites of a sequence"),
        ({"budget": 19, "pooled": True}, "the 18 sites of the batch"),
        ({"budget": [1, 0.5]}, r"budget\[1\] is 0.5"),
        ({"budget": [1, 1], "pooled": True}, "must be one number"),
        ({"strategy": "gian"}, "'gian'; choose from gain, "),
        ({"strategy": "random"}, "needs a key"),
        ({"strategy": lambda model, obs: obs[0]}, r"score has shape \(9,\)"),
        ({"strategy": lambda model, obs: obs * np.nan}, r"score\[0, 0\] is NaN"),
        ({"path": 1 - OBS}, "path is not a MAP path"),
        ({"path": 1 - OBS, "strategy": "entropy"}, "path is not a MAP path"),
        ({"exclude": [2, 3]}, r"exclude has shape \(2,\)"),
        ({"exclude": np.arange(9)}, "a mask, not a list"),
        ({"cost": 0}, "cost is 0"),
        ({"window": 8}, "takes no window"),
        ({"strategy": "entropy", "truth": MODEL}, "takes no truth"),
        ({"strategy": "optimal", "spread": True}, "takes no spread"),
        ({"strategy": "vote_entropy"}, "needs a Committee"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        bs.select(MODEL, OBS, **{"budget": 1, **arguments})


def test_the_commands_offer_every_strategy_for_one_model():
    """They spell the names out, so that `--help` need not import JAX."""
    offered = [name for name, s in STRATEGIES.items() if not (s.needs_committee or s.consecutive)]
    assert list(Strategy) == offered


def test_labels_that_the_papers_scheme_leaves_over_go_to_the_walls():
    model = bs.BinarySymmetricHMM(0.05, 0.1)
    obs = np.repeat([0, 1, 0, 1], 50)  # no domain is frustrated
    (sites,) = bs.select(model, obs, 6, strategy="domains").sites()
    assert sorted(sites) == [49, 50, 99, 100, 149, 150]
