"""Saved loops: those of each release open whole, and saving never costs an answer."""

import copy
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax.labelling.saved_loop import SavedLoop
from bshmm_jax.labelling.session import Session

FIXTURES = Path(__file__).parents[1] / "fixtures"
HELD = json.loads((FIXTURES / "loops_v1.json").read_text())  # as the release reported it
MODEL = bs.BinarySymmetricHMM(q=0.05, eps=0.2)
STATES = np.arange(200) // 25 % 2
OBS = STATES ^ (np.arange(200) ** 2 % 11 < 2)
READINGS = STATES + (np.arange(200) ** 2 % 17 - 8) / 10
FAR = READINGS.reshape(2, 100) + 1e9
OBSERVED = {"audit": OBS, "widget": OBS, "committee": OBS, "costs": FAR, "from_data": READINGS}
OBSERVED["unread_prior"] = 3 * OBS + np.arange(200) % 3  # Poisson, with a prior that is now refused


def assert_holds(loop, held, decoding=True):
    labels = np.ravel(loop.labels)
    assert {str(site): labels[site] for site in np.flatnonzero(labels >= 0)} == held["labels"]
    assert loop.error_estimate.audits == held["audits"]
    np.testing.assert_allclose(loop.curve, np.array(held["curve"], float), rtol=1e-4, atol=1e-6)
    if decoding:
        decoded = "".join(str(x) if x >= 0 else "." for x in np.ravel(loop.decoded).tolist())
        assert decoded == held["decoded"]
        assert loop.expected_errors == pytest.approx(held["expected_errors"], rel=1e-3)


def asked_and_told(**options):
    loop = bs.LabellingLoop(MODEL, OBS, audit=0.5, states=STATES, **options).run(STATES, 16, 2)
    loop.tell([3, 4], [0, 0], add=True)
    loop.tell(loop.ask(1), [None])
    return loop


@pytest.mark.parametrize(
    "kind",
    ["audit", "widget"]
    + [
        pytest.param(kind, marks=pytest.mark.slow)
        for kind in ("costs", "committee", "from_data", "unread_prior")
    ],
)
def test_a_loop_of_version_1_opens_whole_and_is_saved_again(tmp_path, kind):
    loop = bs.LabellingLoop.load(FIXTURES / f"loop_v1_{kind}.npz", OBSERVED[kind])
    assert_holds(loop, HELD[kind])
    loop.save(tmp_path / "loop.npz")
    again = bs.LabellingLoop.load(tmp_path / "loop.npz", OBSERVED[kind])
    # With no model given, only the answers are saved, and today's learner fits them.
    for each, decoding in (loop, True), (again, kind != "from_data"):
        assert_holds(each, HELD[kind], decoding)
        each.undo()
        assert_holds(each, HELD[kind]["undone"], decoding)
    if kind != "from_data":
        jax.tree.map(
            np.testing.assert_array_equal,
            *(x.run(np.zeros(x.shape), 2).model for x in (loop, again)),
        )
        np.testing.assert_array_equal(again.labels, loop.labels)


@pytest.mark.slow
def test_a_present_model_stands_in_for_a_subclass_of_hmm_in_version_1():
    path = FIXTURES / "loop_v1_subclass.npz"
    with pytest.raises(ValueError, match="your own Shifted; pass one as model="):
        bs.LabellingLoop.load(path, READINGS)
    model = bs.GaussianHMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], [0, 1], [0.5, 0.5])
    assert_holds(bs.LabellingLoop.load(path, READINGS, model=model), HELD["subclass"])


def test_a_column_that_version_1_took_for_many_sequences_keeps_its_answers():
    loop = bs.LabellingLoop.load(FIXTURES / "loop_v1_column.npz", OBS[:, None])
    assert np.flatnonzero(loop.labels >= 0).tolist() == [0, 1, 2, 3]
    assert loop.curve[-1][:2] == (4, 8)


def test_questions_that_were_out_when_version_1_was_saved_still_count_as_audits():
    loop, sites = bs.LabellingLoop.load(FIXTURES / "loop_v1_audit.npz", OBS), HELD["audit"]["asks"]
    loop.tell(sites, STATES[sites])
    assert loop.error_estimate.audits == HELD["audit"]["audits"] + 2


@pytest.mark.parametrize("stored", [None, "loop_v1.npz", "loop_v2.npz"])  # from `asked_and_told`
def test_a_saved_loop_goes_on_as_it_would_have(tmp_path, stored):
    loop = asked_and_told()
    loop.save(tmp_path / "loop.npz")
    loaded = bs.LabellingLoop.load(FIXTURES / stored if stored else tmp_path / "loop.npz", OBS)
    for each in loop, loaded:
        each.undo()
        each.run(STATES, 4)
    np.testing.assert_array_equal(loaded.labels, loop.labels)
    np.testing.assert_allclose(loaded.curve, loop.curve, rtol=1e-5)
    np.testing.assert_allclose(loaded.error_estimate, loop.error_estimate)


def test_a_saved_loop_asks_for_what_it_cannot_hold(tmp_path):
    def doubt(model, obs, **known):
        return bs.smooth(model, obs, **known).marginals.min(-1)

    (loop := asked_and_told(strategy=doubt)).save(path := tmp_path / "loop.npz")
    with pytest.raises(ValueError, match="your own function as strategy"):
        bs.LabellingLoop.load(path, OBS)
    with pytest.raises(ValueError, match="other observations"):
        bs.LabellingLoop.load(path, 1 - OBS, strategy=doubt)
    np.testing.assert_array_equal(
        bs.LabellingLoop.load(path, OBS, strategy=doubt).ask(4), loop.ask(4)
    )
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged"):
        bs.LabellingLoop.load(path, OBS, strategy=doubt)


def test_readings_far_from_zero_are_told_apart(tmp_path):
    model = bs.GaussianHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [1e9, 1e9 + 1], [0.6, 0.6])
    bs.LabellingLoop(model, FAR).save(tmp_path / "loop.npz")
    assert bs.LabellingLoop.load(tmp_path / "loop.npz", FAR).model.mean.tolist() == [1e9, 1e9 + 1]
    with pytest.raises(ValueError, match="other observations"):
        bs.LabellingLoop.load(tmp_path / "loop.npz", FAR[:, ::-1])


def test_saving_replaces_only_what_the_loop_knows(tmp_path):
    (loop := asked_and_told()).save(path := tmp_path / "loop.npz")
    (table := tmp_path / "labels.csv").write_text("row,label\n2,on\n")
    before = path.read_bytes(), table.read_bytes()
    new = bs.LabellingLoop(MODEL, OBS)
    with pytest.raises(ValueError, match="holds answers for 19 sites"):
        new.save(path)
    for write in new.save, lambda path: new.widget(path=path):
        with pytest.raises(ValueError, match=r"not from LabellingLoop\.save"):
            write(table)
    with pytest.raises(ValueError, match="other observations"):
        bs.LabellingLoop(MODEL, 1 - OBS).widget(path=path)
    assert (path.read_bytes(), table.read_bytes()) == before

    asked_and_told().save(path)  # the same program, run again
    loop = bs.LabellingLoop.load(path, OBS)
    loop.undo()
    loop.save(path)
    assert bs.LabellingLoop.load(path, OBS).curve == loop.curve


@pytest.mark.parametrize("given", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_copied_or_pickled_loop_goes_its_own_way(tmp_path, given):
    loop = bs.LabellingLoop(MODEL, OBS) if given else bs.LabellingLoop.from_data(READINGS, 2)
    loop.keep_in(SavedLoop(path := tmp_path / "loop.npz", loop))
    loop.tell([10], [0])
    Session(loop).answer(30, 1)
    curve, saved = loop.curve, path.read_bytes()
    for twin in copy.deepcopy(loop), pickle.loads(pickle.dumps(loop)):
        np.testing.assert_array_equal(twin.curve, curve)
        twin.undo()
        twin.tell([80], [1])
        assert np.flatnonzero(twin.labels >= 0).tolist() == [10, 80]
    assert np.flatnonzero(loop.labels >= 0).tolist() == [10, 30]
    assert path.read_bytes() == saved
