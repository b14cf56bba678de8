"""Each study at a tiny size. Compiling is the cost, so they name few strategies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax import ising, plots, sweeps


def run(study, realizations, grid, **settings):
    return sweeps.run_study(
        study, grid=grid, settings=settings, realizations=realizations, progress=False
    )


def assert_near(result, name, expected):
    assert (abs(result[name] - expected) <= 4 * result[f"{name}_se"]).all()


def drawn_points(ax):
    return np.array([bars.lines[0].get_ydata() for bars in ax.containers], float)


def test_phase_diagram_follows_the_exact_curves():
    J, eps = 1.0, np.array([0.01, 0.1, 0.15])  # regimes 1, 2 and 3
    result = run("phase_diagram", 32, {"q": 1 / (1 + np.exp(2 * J)), "eps": eps}, length=2000)
    cut, h = result.isel(q=0), ising.coupling(eps)
    assert_near(cut, "error", ising.map_error(J, h))
    assert_near(cut, "entropy", ising.map_entropy(J, h))
    # In regime 2 the inner sites of every odd run of three or more minus bonds are frustrated.
    sizes = np.arange(3, 25, 2)
    frustrated = (sizes - 1) @ ising.domain_density(sizes.tolist(), J, h[1])
    assert_near(cut.isel(eps=1), "frustrated", float(frustrated))
    assert cut["frustrated"][0] == cut["best_gain"][0] == 0
    assert cut["best_gain"][1] > max(ising.three_domain_gains(J, h[1]))

    error_map, *_, error_cut = plots.sweep_result(result).axes[:5]
    np.testing.assert_allclose(error_map.collections[0].get_array(), 100 * result["error"])
    np.testing.assert_allclose(drawn_points(error_cut), 100 * result["error"])


def test_strategies_beat_random_labels():
    settings = {"states": [2], "budgets": [0.005], "length": 2000}
    result = run("strategies", 32, {"eps": 0.1}, strategies=["random", "entropy"], **settings)
    random, entropy = result["error"].values.ravel()
    assert 0 < entropy < random < result["passive_error"].item()


@pytest.mark.slow
def test_strategies_beat_random_labels_for_two_states_and_for_three():
    names = ["random", "domains", "spread_entropy"]
    settings = {"states": [2, 3], "strategies": names, "budgets": [0, 0.005, 1], "length": 2000}
    result = run("strategies", 32, {"eps": 0.1}, **settings)
    point = result.isel(eps=0)
    applies = [[True, True, True], [True, False, True]]
    for name in "error", "removed", "behind_first":
        np.testing.assert_array_equal(point[name].notnull().any("budget"), applies)
    for budget, removed in (0, 0), (1, 1):
        np.testing.assert_array_equal(point["removed"].sel(budget=budget).values[applies], removed)
    some = point.sel(budget=0.005)
    np.testing.assert_allclose(some["error"], (1 - some["removed"]) * some["passive_error"])
    np.testing.assert_allclose(some["behind_first"], some["removed"][:, 0] - some["removed"])
    assert (some["behind_first"] < -5 * some["behind_first_se"]).sum() == 3

    two, three = plots.sweep_result(result).axes
    np.testing.assert_allclose(drawn_points(two), 100 * point["error"][0])
    np.testing.assert_allclose(drawn_points(three), 100 * point["error"][1, [0, 2]])


def test_strategies_that_all_need_two_states_are_refused_for_more():
    with pytest.raises(ValueError, match=r"settings\.strategies all need two states"):
        run("strategies", 1, {}, states=[2, 3], strategies=["domains"])


@pytest.mark.slow
def test_robustness_follows_the_exact_error_and_no_strategy_beats_the_best_batch():
    grid = {"J_assumed": 1.5, "h_assumed": [0.7, 1.16, 1.7]}
    result = run(
        "robustness", 16, grid, strategies=["committee", "optimal", "domains"], length=1000
    )
    cut = result.isel(J_assumed=0)
    assert_near(cut, "passive_error", ising.map_error(1.5, grid["h_assumed"], truth=(1.5, 1.16)))
    assert (cut["regret"] > -1e-6).all()
    np.testing.assert_allclose(cut["regret"].sel(h_assumed=1.16, strategy="optimal"), 0, atol=1e-6)
    committee, optimal, domains = cut["regret"].sel(h_assumed=0.7)
    assert committee < optimal < domains

    errors, regrets = plots.sweep_result(result).subfigs
    np.testing.assert_allclose(drawn_points(errors.axes[1])[1:], 100 * cut["error"].T)
    maps = [ax.collections[0] for ax in regrets.axes[:3]]
    np.testing.assert_allclose([each.get_array()[0] for each in maps], 100 * cut["regret"].T)
    assert len({each.get_clim() for each in maps}) == 1


@pytest.mark.slow
def test_mismatch_labels_as_label_in_rounds_does_and_refits_as_em_does():
    settings = {"kinds": ["none", "bursts"], "strategies": ["entropy"], "rounds": [1, 3]}
    result = run("mismatch", 4, {}, budget=0.02, length=1000, **settings)
    model = bs.BinarySymmetricHMM(0.05, 0.1)

    def by_hand(key):
        states, obs = bs.mismatch.bursts(jax.random.split(key)[0], model, 1000)
        first = bs.viterbi(model, obs, prefer=obs)
        labels = bs.label_in_rounds(model, obs, states, 20, 3, strategy="entropy")
        refitted = bs.fit_em(model, obs, max_steps=30).model
        paths = (
            bs.viterbi(model, obs, labels=labels, prefer=first),
            bs.viterbi(refitted, obs, prefer=obs),
        )
        return {"error": jnp.stack([bs.error_rate(path, states) for path in paths])}

    labelled, refitted = bs.sweep(by_hand, {}, 4, progress=False)["error"].values
    bursts = result.sel(kind="bursts", strategy="entropy").isel(eps=0)
    assert bursts["error"].sel(refit="no", rounds=3) == pytest.approx(labelled, abs=1e-3)
    assert bursts["passive_error"].sel(refit="yes") == pytest.approx(refitted, abs=1e-6)
    np.testing.assert_allclose(
        1 + bursts["added_by_rounds"], bursts["removed"] / bursts["removed"].sel(rounds=1)
    )
    drawn = drawn_points(plots.sweep_result(result).axes[1])
    np.testing.assert_allclose(drawn.ravel(), 100 * bursts["error"].values.ravel())


@pytest.mark.slow
def test_learning_improves_with_data():
    settings = {"sizes": [50, 1000], "learners": ["em"], "strategy": "entropy", "length": 1000}
    result = run("learning", 16, {}, max_steps=30, **settings)
    few, many = result["squared_error"].isel(q=0, eps=0, learner=0)
    assert (few > 3 * many).all()
    q = plots.sweep_result(result).axes[0]
    np.testing.assert_allclose(drawn_points(q), np.sqrt([[few[0], many[0]]]))


@pytest.mark.slow
def test_learning_nears_the_cramer_rao_bound_except_by_viterbi_training():
    result = run("learning", 32, {}, sizes=[100, 2000], strategy="entropy", length=2000)
    point = result.isel(q=0, eps=0)
    most = point.sel(size=2000)
    efficiency = most["cramer_rao"] / most["squared_error"]
    np.testing.assert_allclose(efficiency.sel(learner="em"), 1, atol=0.5)
    assert efficiency.sel(learner="viterbi", parameter="q") < 0.5
    np.testing.assert_allclose(*most["estimate"].sel(learner=["em", "optax"]), rtol=2e-3)
    # With the states in view, the bound would be that of a coin.
    assert (most["cramer_rao"] > np.array([0.05 * 0.95, 0.1 * 0.9]) / 2000).all()
    few, many = point["regret"].sel(learner="em")
    assert few > 3 * abs(many)

    q, _, regret = plots.sweep_result(result).axes
    np.testing.assert_allclose(drawn_points(q), np.sqrt(point["squared_error"][..., 0].T))
    np.testing.assert_allclose(drawn_points(regret), 100 * point["regret"].T)


@pytest.mark.slow
def test_no_strategy_beats_the_optimum():
    result = run("optimum", 16, {"eps": 0.2}, budgets=[0.05], length=5000)
    share = result["share_of_optimum"].squeeze()
    assert 1 > share.sel(strategy="gain") > share.sel(strategy="random") > 0
    assert plots.sweep_result(result).axes


@pytest.mark.slow
def test_a_model_file_is_swept_over_lengths_and_strategies(tmp_path):
    model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], bs.emissions.Poisson([2, 4]))
    bs.files.write_model(bs.files.NamedModel(model, ["a", "b"], ["n"]), path := tmp_path / "m.json")
    grid = {"budget": [0.02, 1], "length": [300, 600], "strategy": ["gain", "random"]}
    result = run("any_model", 16, grid, model=str(path))
    assert (result["error"].sel(budget=1) == 0).all()
    gain, random = result["removed"].sel(budget=0.02).transpose("strategy", ...)
    assert (gain > 2 * random).all()
    assert plots.sweep_result(result).axes


@pytest.mark.slow
def test_a_chosen_pixel_removes_more_errors_than_a_random_one():
    result = run("lattice", 8, {"eps": 0.25, "J": 0.42}, side=16, strategies=["gain", "random"])
    gain, random = result["removed_a_label"].mean("assumed").squeeze()
    assert gain > random
    assert plots.sweep_result(result).axes
