"""The loop with no model, and its audit."""

import json
import math

import jax
import numpy as np
import pytest
from scipy import stats

import bshmm_jax as bs
from bshmm_jax.labelling.audit import ErrorEstimate
from bshmm_jax.labelling.questions import spread_by
from bshmm_jax.labelling.stacking import calibrating_temperature, stacking_weights
from bshmm_jax.labelling.stopping import when_to_stop
from bshmm_jax.labelling.stretches import Stretches
from bshmm_jax.models.stack import mixed

MODEL = bs.BinarySymmetricHMM(q=0.05, eps=0.2)
MANY = 10**12, 10**12
STATES = np.arange(200) // 25 % 2
OBS = STATES ^ (np.arange(200) ** 2 % 11 < 2)


def office(seed, length=600):
    """Darkness, daylight and lamps. Only lamps mean state 1, but darkness stands out most."""
    light = np.tile(np.repeat([0, 1, 2, 1], [75, 20, 35, 20]), length // 150)
    level, spread = np.array([0, 300, 450])[light], np.array([1, 40, 30])[light]
    return (light == 2).astype(int), np.random.default_rng(seed).normal(level, spread)


def rhythm(seed, length=600):
    """Two states with one level and one spread, of which one swings slowly and one quickly."""
    random, states = np.random.default_rng(seed), np.arange(length) // 75 % 2
    return states, np.sin(np.cumsum(0.3 + 1.2 * states)) + random.normal(0, 0.2, length)


def test_labels_find_the_states_that_an_unsupervised_fit_misses():
    states, obs = office(0)
    loop = bs.LabellingLoop.from_data(obs, 2, states=states)
    assert loop.when_to_stop(0.9).advice == "start"
    assert loop.marginals.max() < 0.6
    assert loop.run(states, 40, 4).curve[-1].error < 0.02
    assert loop.error_estimate.audits == 8
    assert loop.error_estimate.low <= loop.curve[-1].error <= loop.error_estimate.high
    assert [labels for labels, _ in loop.when_to_stop().curve] == [10, 20, 30, 40]

    labels = np.where(np.arange(len(obs)) % 14 == 0, states, bs.MISSING)
    labels[0] = 1  # a wrong answer
    choice = bs.choose_model(jax.random.key(0), obs, labels, 2)
    assert bs.error_rate(bs.viterbi(choice.model, obs), states) < 0.02
    assert choice.table.set_index("candidate")["weight"].idxmax() == choice.name


def test_a_state_that_shows_only_in_its_context_is_found_and_the_doubt_is_honest():
    states, obs = rhythm(0)
    loop = bs.LabellingLoop.from_data(obs, 2, states=states).run(states, 40, 4)
    *_, error, expected = loop.curve[-1]
    assert error < 0.04
    assert error / 2 < expected < 0.08
    again = bs.LabellingLoop.from_data(obs, 2, labels=loop.labels)
    np.testing.assert_array_equal(again.marginals, loop.marginals)


@pytest.mark.slow
def test_the_stack_decodes_as_its_loop_did_and_a_new_recording_too(tmp_path):
    (states, obs), (_, other) = rhythm(0), rhythm(1)
    loop = bs.LabellingLoop.from_data(1e9 + obs, 2).run(states, 40, 2)
    bs.files.write_model(bs.files.NamedModel(loop.model, ["a", "b"], ["x"]), tmp_path / "m.json")
    stack = bs.files.read_model(tmp_path / "m.json").model
    decoded = bs.smooth(stack, 1e9 + obs, labels=loop.labels).marginals
    np.testing.assert_allclose(decoded, loop.marginals, atol=1e-3)

    given = bs.LabellingLoop(stack, 1e9 + other, strategy="margin", states=states).run(states, 9)
    assert given.curve[-1].error < given.curve[0].error < 0.08
    given.save(tmp_path / "loop.npz")
    loaded = bs.LabellingLoop.load(tmp_path / "loop.npz", 1e9 + other)
    np.testing.assert_array_equal(loaded.marginals, given.marginals)


@pytest.mark.slow
def test_one_true_stretch_is_little_evidence():
    """The calls are right four times in five, but mostly wrong in the stretch that is labelled."""
    random, states = np.random.default_rng(0), np.arange(3000) // 100 % 3
    calls = np.where(random.random(3000) < 0.3, random.integers(3, size=3000), states)
    calls[110:170], labels = 2, np.full(3000, bs.MISSING)
    labels[105:186] = 1
    loop = bs.LabellingLoop.from_data(calls, 3, labels=labels, states=states)
    assert loop.curve[-1].error < 0.05
    assert loop.when_to_stop(0.5).advice == "go_on"


@pytest.mark.slow
def test_short_sequences_and_empty_ones_are_labelled():
    random, lengths = np.random.default_rng(0), np.arange(90) % 4 + 1
    states = np.repeat(np.arange(90)[:, None] % 3 % 2, 4, 1)
    obs = random.normal(5.0 * states)
    obs[7] = np.nan
    loop = bs.LabellingLoop.from_data(obs, 2, lengths=lengths, states=states).run(states, 20, 2)
    assert loop.curve[-1].error < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "probabilities"])
def test_counts_and_a_classifiers_probabilities_are_stacked_too(kind):
    counts = np.random.default_rng(0).poisson(10 + 6 * STATES)
    chance = 1 / (1 + np.exp((13 - counts) / 2))
    obs = counts if kind == "counts" else np.stack([1 - chance, chance], 1)
    labels = np.where(np.arange(200) % 19, bs.MISSING, STATES)
    choice = bs.choose_model(jax.random.key(0), obs, labels, 2, kind=kind, channels=obs.ndim > 1)
    truth = bs.EmissionHMM([0.5, 0.5], [[0.96, 0.04], [0.04, 0.96]], bs.emissions.Poisson([10, 16]))
    least = bs.error_rate(bs.viterbi(truth, counts), STATES)
    assert bs.error_rate(bs.viterbi(choice.model, obs), STATES) <= least + 0.02


def test_folds_keep_a_stretch_together_and_hide_its_neighbours():
    labels = np.full(60, bs.MISSING)
    labels[[2, 10, 11, 12, 13, 14, 30, 31]], labels[40:48] = [0, 0, 0, 0, 1, 1, 1, 1], 2
    known = Stretches.of(labels, np.arange(60) == 31)
    folds = [(set(known.rows[x.held]), x) for x in known.folds()]
    assert sorted(row for held, _ in folds for row in held) == known.rows.tolist()
    assert known.states.tolist() == [0, 0, 1, 1, 1, 2]
    for held, fold in folds:
        assert set(fold.learning) == {bs.MISSING, 0, 1, 2}
        assert (fold.learning[list(held)] == bs.MISSING).all()
        assert len(held & {10, 11, 12}) in (0, 3)
        assert (fold.decoding[10:15] == bs.MISSING).all() == bool(held & {10, 13})


def test_stacking_recovers_the_weights_and_the_temperature_that_made_the_labels():
    random, ones = np.random.default_rng(0), np.ones(20_000)
    members = random.dirichlet([0.5] * 3, (3, len(ones)))

    def drawn(chances):
        return (random.random((len(ones), 1)) > chances.cumsum(1)[:, :2]).sum(1)

    answers = drawn(0.7 * members[1] + 0.3 * members[2])
    weights = stacking_weights(members[:, np.arange(len(ones)), answers], ones, np.zeros(3))
    np.testing.assert_allclose(weights, [0, 0.7, 0.3], atol=0.03)
    answers = drawn(members[0] ** 0.5 / (members[0] ** 0.5).sum(1, keepdims=True))
    found = calibrating_temperature(members[0], answers, ones, members[0])
    assert found == pytest.approx(2, rel=0.1)
    one_state = calibrating_temperature(members[0, :2], np.zeros(2, int), ones[:2], members[0])
    assert mixed([members[0]], [1], one_state).max(1).mean() < 0.6


def test_questions_fall_in_proportion_to_doubt_and_never_twice():
    score, is_open = np.repeat([1, 0, 0.5 ** (1 / 3)], 100), np.arange(300) % 2 == 0
    sites, worth = spread_by(score, is_open, 30, 0.5)
    assert np.bincount(sites // 100).tolist() == [20, 0, 10]
    assert (np.diff(worth) <= 0).all()
    assert sorted(spread_by(score, is_open, 999, 0.5).sites) == list(range(0, 300, 2))


@pytest.mark.parametrize(
    ("curve", "wrong", "audits", "advice"),
    [
        ([(0, 0.001)], 0, 0, "start"),
        ([(0, 0.5), (3, 0.001)], 0, 0, "go_on"),
        ([(30, 0.03), (50, 0.008)], 0, 10, "met"),
        ([(30, 0.03), (50, 0.008)], 4, 10, "go_on"),
        ([(120, 0.3), (200, 0.2)], 8, 40, "go_on"),
        ([(120, 0.21), (200, 0.2)], 8, 40, "levelled"),
        ([(600, 0.03)], 0, 120, "shown"),
    ],
)
def test_the_advice_on_when_to_stop(curve, wrong, audits, advice):
    audit = ErrorEstimate.of(np.arange(audits) < wrong, *MANY, curve[-1][1])
    report = when_to_stop(curve, audit, calibrated=True)
    assert report.advice == advice
    assert ("can stop" in report.sentences()[-1]) == (advice in ("met", "levelled", "shown"))
    json.dumps(report._asdict(), allow_nan=False)


def test_as_many_checks_as_are_asked_for_show_the_target():
    def high(audits):
        return ErrorEstimate.of(np.zeros(audits, bool), *MANY, 0).high

    audit = ErrorEstimate.of(np.zeros(10, bool), *MANY, 0)
    needed = when_to_stop([(50, 0.0)], audit, calibrated=True, target=0.02).checks_needed
    assert high(10 + needed) < 0.02 < high(10 + int(0.85 * needed))
    assert when_to_stop([(50, 0.03)], audit, calibrated=True, target=0.02).checks_needed is None


@pytest.mark.slow
def test_a_state_that_no_label_has_shown_and_gaps_in_channels_do_no_harm(tmp_path):
    states, light = office(1)
    obs = np.stack([light, np.where(states, np.nan, np.cos(light))], -1)
    loop = bs.LabellingLoop.from_data(obs, 3, channels=True, states=states).run(states, 40, 2)
    assert loop.curve[-1].error < 0.03
    loop.save(tmp_path / "loop.npz")
    np.testing.assert_array_equal(
        bs.LabellingLoop.load(tmp_path / "loop.npz", obs).ask(9), loop.ask(9)
    )


@pytest.mark.parametrize("wrong", [2, 7, 39])
def test_the_interval_is_wilsons(wrong):
    wilson = stats.binomtest(wrong, 40).proportion_ci(0.9, "wilson")
    estimate = ErrorEstimate.of(np.arange(40) < wrong, *MANY, 0.5)
    np.testing.assert_allclose(estimate, (wrong / 40, *wilson))


def test_the_estimate_says_when_it_has_too_few_answers_or_belies_the_model():
    assert all(map(math.isnan, few := ErrorEstimate.of(np.ones(7, bool), *MANY, 0.01)))
    assert "too few" in str(few)
    assert "%" not in str(few)
    assert "overconfident" in str(ErrorEstimate.of(np.arange(40) < 10, *MANY, 0.01))
    assert "contradicts" not in str(ErrorEstimate.of(np.arange(40) < 10, *MANY, 0.25))


def test_the_audit_finds_the_error_that_a_wrong_model_denies():
    sure = bs.BinarySymmetricHMM(q=0.3, eps=0.001)
    loops = [
        bs.LabellingLoop(sure, OBS, audit=1, states=STATES, key=jax.random.key(seed)).run(
            STATES, 40
        )
        for seed in range(40)
    ]
    real = np.array([loop.curve[-1].error for loop in loops])
    estimate, low, high = np.array([loop.error_estimate for loop in loops]).T
    assert np.mean((low <= real) & (real <= high)) >= 0.85
    assert abs((estimate - real).mean()) < 3 * (estimate - real).std() / len(loops) ** 0.5
    assert all(loop.error_estimate.contradicts for loop in loops)


def test_undo_takes_back_one_round_at_a_time():
    loop = bs.LabellingLoop(MODEL, OBS, states=STATES).run(STATES, 4)
    before = loop.decoded, loop.labels, loop.marginals, loop.ask(3), loop.curve
    loop.run(STATES, 6, 2).tell([0], [1], add=True)
    assert loop.curve[-1].labels == 10
    for _ in range(3):
        loop.undo()
    after = loop.decoded, loop.labels, loop.marginals, loop.ask(3), loop.curve
    jax.tree.map(np.testing.assert_array_equal, after, before)
    loop.undo()
    with pytest.raises(ValueError, match="no round to undo"):
        loop.undo()
