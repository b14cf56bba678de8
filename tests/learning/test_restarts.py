"""Fits from scratch, the names of their states, and their number."""

import itertools
import operator

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from bshmm_jax.emissions.scales import scales_of
from bshmm_jax.learning import guesses
from bshmm_jax.learning.initialise import prepared
from tests import oracles
from tests.learning.cases import (
    BINARY,
    CATEGORICAL,
    GAUSSIAN,
    KEY,
    assert_same,
    simulate,
    some,
)


@pytest.mark.slow
def test_the_defaults_find_the_best_known_fit_to_the_room(shared_data):
    room = pd.read_csv(shared_data / "room/room_pir.csv")
    table = room.assign(site=room.groupby("sequence").cumcount())
    obs = table.pivot(index="sequence", columns="site", values="pir_any")
    for seed in range(2):
        fit = bs.fit(jax.random.key(seed), bs.CategoricalHMM, obs, lengths=obs.count(axis=1))
        assert_allclose(fit.log_likelihoods[-1], -1394.45, atol=0.05)
        assert_allclose(fit.model.emission[:, 1], [0.00085, 0.664], rtol=0.01)


@pytest.mark.slow
def test_a_family_for_each_channel_takes_any_number_of_states():
    families = bs.emissions.Poisson, bs.emissions.Gaussian
    truth = bs.emissions.Channels(families[0]([1, 10, 30]), families[1]([0, 3, 6], [1, 1, 1]))
    model = bs.EmissionHMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, truth)
    fit = bs.fit(KEY, families, bs.sample(KEY, model, 3000)[1], states=3)
    assert_allclose(fit.model.emission.emissions[0].means().ravel(), [1, 10, 30], rtol=0.1)


def test_gaussian_states_come_sorted_or_with_a_warning():
    obs = simulate(GAUSSIAN)[1]
    options = {"channels": True, "restarts": 3, "max_steps": 100}
    for seed in range(4):
        model = bs.fit(jax.random.key(seed), bs.GaussianHMM, obs, **options).model
        assert_allclose(model.mean, GAUSSIAN.mean, atol=0.15)
        assert_allclose(model.transition, GAUSSIAN.transition, atol=0.03)
    for featureless in np.random.default_rng(0).normal(size=obs.shape), obs * 0:
        with pytest.warns(bs.FitWarning) as caught:
            model = bs.fit(KEY, bs.GaussianHMM, featureless, **options).model
        assert "one state explains" in str(caught[0].message)
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(model))


def test_labels_name_the_states_of_a_fit():
    states, obs = simulate(CATEGORICAL)
    for seed, names in itertools.product(range(3), (states, 1 - states)):
        labels = some(names, 0.005)
        fit = bs.fit(jax.random.key(seed), bs.CategoricalHMM, obs, labels=labels, restarts=1)
        expected = np.asarray(CATEGORICAL.emission)[:: 1 if names is states else -1]
        assert_allclose(fit.model.emission, expected, atol=0.06)


def test_a_tall_narrow_array_is_read_as_the_user_says():
    obs = np.ones((600, 2))
    for options, site in [
        ({"channels": True}, (2,)),
        ({"channels": False}, ()),
        ({"lengths": [2] * 600}, ()),
    ]:
        assert prepared(bs.GaussianHMM, obs, **options)[1].model.site_shape == site


def test_guesses_and_scales_are_the_same_on_the_host_and_compiled():
    rng = np.random.default_rng(0)
    points, luck = some(rng.normal(size=(5000, 2)), 0.9).astype("f"), rng.random((4, 3), "f")

    def rough(points, luck, index):
        views = guesses.views_of(points)
        weights = guesses.guess(views, index, luck[0])
        return scales_of(points), weights, guesses.split_and_merged(views, weights, index, luck)

    for index in range(5):
        here, there = rough(points, luck, index), jax.jit(rough)(points, luck, index)
        assert_allclose(here[0], there[0], rtol=1e-3, atol=1e-6)
        for found, expected in zip(here[1:], there[1:], strict=True):
            assert isinstance(found, np.ndarray)
            assert (found != expected).mean() < 1e-3


@pytest.mark.slow
def test_each_fit_of_a_sharded_vmap_is_the_eager_one_and_can_be_used():
    truth = bs.GaussianHMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, [0, 3, 6], [1, 1, 1])
    states, obs = simulate(truth, (2, 400))
    labels = some(states, 0.02)

    def fit(obs, labels):
        return bs.fit(KEY, bs.GaussianHMM, obs, states=3, labels=labels)

    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.P("rows")
    fits = jax.jit(jax.shard_map(jax.vmap(fit), mesh=mesh, in_specs=rows, out_specs=rows))(
        obs, labels
    )
    for i in range(2):
        one = jax.tree.map(operator.itemgetter(i), fits)
        assert isinstance(one, bs.Fit)
        assert one.converged
        assert_same(one.model, fit(obs[i], labels[i]).model, 2e-3)
        assert (bs.viterbi(one.model, obs[i]) != states[i]).mean() < 0.05


def shuffled(model, order):
    initial, transition, *others = (np.asarray(x)[order] for x in jax.tree.leaves(model))
    return type(model)(initial, transition[:, order], *others)


def test_the_naming_is_the_likeliest_and_a_tie_changes_nothing():
    rng = np.random.default_rng(0)
    for _ in range(20):
        model, obs = oracles.random_categorical(rng, 3), rng.integers(0, 3, 5)
        labels = np.array([rng.integers(3), np.nan, rng.integers(3), rng.integers(3), np.nan])
        rivals = [shuffled(model, list(order)) for order in itertools.permutations(range(3))]
        best = max(oracles.Enumeration(m, obs, labels).log_likelihood for m in rivals)
        aligned = bs.align_states(model, obs, labels=labels)
        assert_allclose(oracles.Enumeration(aligned, obs, labels).log_likelihood, best, atol=1e-5)
        assert_same(bs.align_states(aligned, obs, labels=labels), aligned, 0)
        assert_same(bs.align_states(model, obs, labels=labels * np.nan), model, 0)


def test_each_member_of_a_committee_with_many_states_is_named():
    rng = np.random.default_rng(0)
    chain = (oracles.distributions(rng, shape) for shape in [(5,), (5, 5)])
    model = bs.GaussianHMM(*chain, 10 * np.arange(5), np.ones(5))
    committee = bs.Committee([shuffled(model, rng.permutation(5)) for _ in range(6)])
    labels = np.array([3, 0, 4, 1, bs.MISSING])
    for member in bs.align_states(committee, [30, 0, 40, 10, 20], labels=labels):
        assert_same(member, model, 0)


@pytest.mark.parametrize(
    ("labels", "eps"), [([None, None, None, 1, None, None], 0.1), ([1, 1, 1, 1, 0, 0], 0.9)]
)
def test_only_clear_evidence_turns_a_binary_sensor_round(labels, eps):
    model = bs.align_states(BINARY, [0, 0, 0, 0, 1, 1], labels=np.array(labels, float))
    assert_allclose([model.q, model.eps], [0.05, eps], rtol=1e-5)


def test_bic_counts_free_parameters_and_observed_sites():
    obs = [0, np.nan, 2, 1]
    value = oracles.Enumeration(CATEGORICAL, obs).log_likelihood
    assert_allclose(bs.bic(CATEGORICAL, obs), 7 * np.log(3) - 2 * value, rtol=1e-6)
    assert_allclose(
        bs.bic(CATEGORICAL, obs, fixed="emission"), 3 * np.log(3) - 2 * value, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("kind", "obs", "options", "message"),
    [
        (bs.HMM, [0, 1], {}, "use bs.fit_em or bs.fit_gradient"),
        (BINARY, [0, 1], {}, "starts for the classes"),
        (bs.BinarySymmetricHMM, [0, 1], {"states": 3}, "has 2"),
        (bs.LogLikelihoodHMM, np.zeros((4, 3)), {}, "one column a state"),
        (bs.CategoricalHMM, [0, 10**9], {}, "pass symbols="),
        (bs.CategoricalHMM, [], {}, "obs is empty"),
        (bs.GaussianHMM, [0, 1], {"restarts": 0}, "restarts is 0"),
        (bs.GaussianHMM, [0, 1], {"lags": 3}, "Gaussian has no lags"),
        (bs.GaussianHMM, [0, 1], {"symbols": 3}, "Gaussian has no symbols"),
        (bs.BinarySymmetricHMM, [0, 1], {"symbols": 3}, "2 symbols"),
        (bs.GaussianHMM, np.ones((600, 2)), {}, "2 channels at 600 sites, or 600 sequences"),
        (bs.CategoricalHMM, np.ones((3, 200, 8)), {}, "channels=True.*lengths="),
    ],
)
def test_bad_settings_are_named(kind, obs, options, message):
    with pytest.raises(ValueError, match=message):
        bs.fit(KEY, kind, obs, **options)


@pytest.mark.slow
def test_no_learner_multiplies_in_low_precision_or_adds_by_a_scatter():
    """On a GPU the first keeps 10 bits, and the second sums in any order."""
    model = bs.GaussianHMM(np.full(3, 1 / 3), np.full((3, 3), 1 / 3), np.arange(3), np.ones(3))

    def learn(obs, labels):
        return (
            bs.fit(KEY, bs.GaussianHMM, obs, states=3, labels=labels),
            bs.sample_committee(KEY, model, obs, 2, labels=labels),
        )

    lines = jax.jit(learn).lower(np.ones(50), np.ones(50, int)).as_text().splitlines()
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    scatters = [i for i, line in enumerate(lines) if "stablehlo.scatter" in line]
    for i in scatters:
        assert "unique_indices = true" in lines[i] or "stablehlo.add" not in lines[i + 2]
