"""Plans against every subset of the sites of tiny chains."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from bshmm_jax.kernels import native
from bshmm_jax.selection import best_batch
from tests import oracles

SITES = 7
SCHEDULES = ["auto", pytest.param("blocked", marks=pytest.mark.slow)]


def model_of(states, rng):
    if states == "binary":
        return bs.BinarySymmetricHMM(0.08, 0.25)
    stay = 0.6 * np.eye(states) + 0.4 * rng.dirichlet(np.ones(states), states)
    return bs.CategoricalHMM(
        rng.dirichlet(np.ones(states)), stay, rng.dirichlet(np.ones(3), states)
    )


def removed_by_each_subset(model, obs, labels, decoder, truth=None):
    exact, sites = oracles.Enumeration(model, obs, labels), np.arange(len(obs))
    truth = bs.Committee([model]) if truth is None else truth
    chances = np.asarray(truth.weights) @ [
        oracles.Enumeration(member, obs, labels).weights for member in truth
    ]
    now = np.asarray(bs.viterbi(model, obs, labels=labels))
    # From the last site back, a tie goes to the present path, and else to the lowest state.
    order = np.lexsort([*np.where(exact.paths == now, -1, exact.paths).T, -exact.scores.round(5)])
    order = order[exact.weights[order] > 0]
    paths, believed, chances = exact.paths[order], exact.weights[order], chances[order]

    def errors(subset):
        _, first, group = np.unique(paths[:, subset] @ 3 ** np.arange(len(subset)), True, True)
        mass = np.zeros((len(first), len(obs), model.num_states))
        np.add.at(mass, (group[:, None], sites, paths), believed[:, None])
        decoded = paths[first] if decoder == "map" else mass.argmax(-1)
        return chances @ (paths != decoded[group]).sum(1)

    free = np.flatnonzero(labels < 0)
    subsets = (s for size in range(len(free) + 1) for s in itertools.combinations(free, size))
    return {subset: errors([]) - errors(list(subset)) for subset in subsets}


def case(states, seed):
    rng = np.random.default_rng(seed)
    model = model_of(states, rng)
    obs, labels = rng.integers(0, 2, SITES), np.full(SITES, bs.MISSING)
    obs[rng.integers(SITES)], labels[rng.integers(SITES)] = bs.MISSING, [bs.MISSING, 1][seed % 2]
    return model, obs, labels


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("decoder", ["map", "sitewise"])
@pytest.mark.parametrize("states", ["binary", 3])
def test_a_plan_is_the_best_of_all_subsets(states, decoder, schedule):
    for seed in range(4):
        model, obs, labels = case(states, seed)
        truth, budgets = removed_by_each_subset(model, obs, labels, decoder), np.arange(SITES)
        copies = {"labels": np.tile(labels, (SITES, 1)), "decoder": decoder, "schedule": schedule}
        plans = jax.device_get(bs.plan(model, np.tile(obs, (SITES, 1)), budgets, **copies))
        for budget, mask, removed, bound in zip(budgets, *plans[:3], strict=True):
            assert mask.sum() == budget
            assert_allclose(removed, truth[tuple(np.flatnonzero(mask))], atol=2e-5)
            assert_allclose(
                removed, max(v for s, v in truth.items() if len(s) == budget), atol=2e-5
            )
            assert_allclose(bound, max(v for s, v in truth.items() if len(s) <= budget), atol=2e-4)


def test_the_search_that_carries_the_budget_is_exact_by_itself(monkeypatch):
    monkeypatch.setattr(best_batch, "_by_price", lambda *arguments: (None, True))
    test_a_plan_is_the_best_of_all_subsets(3, "map", "auto")


@pytest.mark.parametrize(
    ("states", "decoder"),
    [("binary", "map"), *(pytest.param(3, d, marks=pytest.mark.slow) for d in ("map", "sitewise"))],
)
def test_under_another_truth_every_mask_is_exact_and_none_beats_the_plan(states, decoder):
    for seed in range(2):
        model, obs, labels = case(states, seed)
        rivals = [bs.BinarySymmetricHMM(0.3, 0.1), bs.BinarySymmetricHMM(0.02, 0.4)]
        if states != "binary":
            rivals = [case(states, seed + other)[0] for other in (5, 6)]
        truth = bs.Committee(rivals, [0.3, 0.7])
        exact = removed_by_each_subset(model, obs, labels, decoder, truth)
        # Every subset: a site that has its label already adds nothing.
        masks = np.array(list(itertools.product([False, True], repeat=SITES)))
        copies = np.tile(obs, (len(masks), 1))
        known = {"labels": np.tile(labels, (len(masks), 1)), "truth": truth, "decoder": decoder}
        removed = bs.errors_removed(model, copies, masks, **known)
        assert_allclose(
            removed, [exact[tuple(*np.nonzero(m & (labels < 0)))] for m in masks], 0, 2e-5
        )

        budgets = np.arange(len(masks)) % SITES
        plans = bs.plan(model, copies, budgets, **known)
        best = np.array([max(v for s, v in exact.items() if len(s) == n) for n in range(SITES)])
        assert_allclose(plans.removed, best[budgets], atol=2e-5)
        assert_allclose(plans.removed, bs.errors_removed(model, copies, plans.mask, **known), 1e-6)


@pytest.mark.slow
def test_the_derivative_of_the_errors_removed_in_the_truth():
    model, obs, labels = case("binary", 1)
    mask = (np.arange(SITES) % 3 == 1) & (labels < 0)

    def removed(q):
        truth = bs.BinarySymmetricHMM(q, 0.2)
        return bs.errors_removed(model, obs, mask, truth=truth, labels=labels)

    def exactly(q):
        truth = bs.Committee([bs.BinarySymmetricHMM(q, 0.2)])
        return removed_by_each_subset(model, obs, labels, "map", truth)[tuple(*mask.nonzero())]

    assert_allclose(jax.grad(removed)(0.3), (exactly(0.301) - exactly(0.299)) / 0.002, 1e-3)


def test_select_expects_its_gains_under_the_truth():
    model, obs, labels = case("binary", 0)
    rivals = [bs.BinarySymmetricHMM(0.3, 0.1), bs.BinarySymmetricHMM(0.02, 0.4)]
    for truth, weights in (rivals[0], [1, 0]), (bs.Committee(rivals, [1, 3]), [1, 3]):
        exact = removed_by_each_subset(model, obs, labels, "map", bs.Committee(rivals, weights))
        alone = np.array([exact[site,] for site in range(SITES)])
        chosen = bs.select(model, obs, 1, truth=truth, spread=False)
        assert_allclose(chosen.score / 2, alone, atol=1e-4)
    chosen = bs.select(model, obs, 1, truth=truth, strategy="optimal")
    assert_allclose(chosen.score.sum() / 2, alone.max(), atol=2e-5)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("decoder", ["map", pytest.param("sitewise", marks=pytest.mark.slow)])
def test_by_price_and_in_a_narrow_window_the_gain_is_exact_and_the_bound_true(
    decoder, schedule, monkeypatch
):
    monkeypatch.setattr(best_batch, "_EXACT_VALUES", 0)
    for seed, window in itertools.product(range(3), (1, 7)):
        model, obs, labels = case("binary", seed)
        truth = removed_by_each_subset(model, obs, labels, decoder)
        for budget in range(SITES):
            best = bs.plan(
                model, obs, budget, labels=labels, decoder=decoder, window=window, schedule=schedule
            )
            assert best.mask.sum() == budget
            assert_allclose(best.removed, truth[tuple(np.flatnonzero(best.mask))], atol=2e-5)
            assert best.bound >= max(v for s, v in truth.items() if len(s) <= budget) - 2e-5


@pytest.mark.slow
def test_costs_exclusions_and_a_pooled_ragged_batch():
    (model, first, _), (_, second, _) = case("binary", 0), case("binary", 2)
    obs, none = [first, second[:4]], np.full(SITES, bs.MISSING)
    truths = [removed_by_each_subset(model, row, none[: len(row)], "map") for row in obs]
    exclude = np.arange(SITES) == 2
    for cost, budget in itertools.product(
        [[1, 2.5, 1, 3, 1, 0.5, 2], np.sqrt(np.arange(2, 9))], (0, 2.6, 6)
    ):
        cost = np.array(cost)
        allowed = {
            pair: truths[0][pair[0]] + truths[1][pair[1]]
            for pair in itertools.product(*truths)
            if 2 not in sum(pair, ()) and cost[list(sum(pair, ()))].sum() <= budget
        }
        best = bs.plan(model, obs, budget, cost=cost, exclude=exclude, pooled=True)
        assert_allclose(
            best.removed, allowed[tuple(tuple(np.flatnonzero(row)) for row in best.mask)], atol=2e-5
        )
        assert best.bound >= max(allowed.values()) - 2e-5
        if cost[0] == 1:
            assert_allclose(best.removed, max(allowed.values()), atol=2e-5)


@pytest.mark.slow
@pytest.mark.skipif(bool(native.absence()), reason=str(native.absence()))
@pytest.mark.parametrize("decoder", ["map", "sitewise"])
@pytest.mark.parametrize(
    "model",
    [bs.BinarySymmetricHMM(0.05, 0.2), pytest.param(bs.light_switch(), marks=pytest.mark.slow)],
    ids=["binary", "four"],
)
def test_the_back_ends_agree_on_longer_chains_and_under_jit(model, decoder, monkeypatch):
    monkeypatch.setattr(best_batch, "_EXACT_VALUES", 0)
    _, obs = bs.sample(jax.random.key(0), model, 300, 2)
    options = {"decoder": decoder, "lengths": np.array([300, 171]), "window": 24}
    ours = jax.jit(lambda obs, budget: bs.plan(model, obs, budget, **options))(obs, 12)
    oracle = bs.plan(model, obs, 12, schedule="blocked", **options)
    assert_allclose(ours.removed, oracle.removed, rtol=2e-2)
    assert_allclose(ours.bound, oracle.bound, rtol=2e-2)


@pytest.mark.slow
@pytest.mark.skipif(bool(native.absence()), reason=str(native.absence()))
@pytest.mark.parametrize(
    ("eps", "share", "least"),
    [
        (0.1, 0.0077, 0.279),
        (0.2, 0.0169, 0.358),
        (0.2, 0.05, 0.588),
        (0.2, 0.1, 0.725),
        (0.3, 0.05, 0.563),
    ],
)
def test_the_errors_really_removed_at_scale(eps, share, least):
    model = bs.BinarySymmetricHMM.from_ising(1.5, bs.ising.coupling(eps))
    states, obs = bs.sample(jax.random.key(0), model, 100_000, 40)
    path, best = bs.viterbi(model, obs), bs.plan(model, obs, round(share * obs.size), pooled=True)
    after = bs.viterbi(model, obs, labels=bs.reveal(states, best.mask), prefer=path)
    errors = int((path != states).sum())
    removed = 1 - int((after != states).sum()) / errors
    print(
        f"{removed:.2%} removed, {best.removed / errors:.2%} expected, "
        f"bound {best.bound / best.removed:.5f}"
    )
    assert best.mask.sum() == round(share * obs.size)
    assert removed >= least
    assert abs(removed - best.removed / errors) < 0.01
    assert best.removed >= 0.999 * best.bound


def test_refusals():
    model, obs, _ = case("binary", 0)
    with pytest.raises(ValueError, match="decoder is 'best'"):
        bs.plan(model, obs, 1, decoder="best")
    with pytest.raises(ValueError, match="pass window="):
        jax.eval_shape(lambda obs: bs.plan(model, obs, 1), obs)
    with pytest.raises(ValueError, match="pass window="):
        jax.eval_shape(lambda obs: bs.select(model, obs, 1, strategy="optimal"), obs)
    with pytest.raises(ValueError, match="that model rules out"):
        bs.errors_removed(bs.BinarySymmetricHMM(0, 0.2), obs, obs == 0, truth=model)
    with pytest.raises(ValueError, match="total cost"):
        bs.plan(model, obs, -1, cost=2.0)
