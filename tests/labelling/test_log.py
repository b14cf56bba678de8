"""One log under every front end and store: no answer is lost, doubled or invented."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bshmm_jax as bs
from bshmm_jax.cli.interview import session_of
from bshmm_jax.cli.options import Asking, Knowledge, Source
from bshmm_jax.labelling.log import CANT_TELL
from bshmm_jax.labelling.page.controller import Controller
from bshmm_jax.labelling.saved_loop import SavedLoop
from bshmm_jax.labelling.session import Session
from tests.labelling.test_saved_loops import MODEL, OBS, STATES

WORDS = {0: "off", 1: "on", CANT_TELL: "?"}
FIRST_ROW = 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": np.array(["off", "on"])[OBS]}).to_csv("data.csv", index=False)


def by_site(answers):
    return {site: x for site, x in enumerate(np.asarray(answers).tolist()) if x != bs.MISSING}


class LabelFile:
    path = Path("labels.csv")

    def open(self, earlier=(), audit=0.25):
        source = Source(Path("data.csv"), ["x"], labels=list(map(Path, earlier)))
        return session_of(source, Knowledge(q=0.05, eps=0.2), Asking(audit=audit), self.path, True)

    def held(self, path=None):
        """Read with none of the package's code. No row may stand in it twice."""
        path, code = Path(path or self.path), {word: x for x, word in WORDS.items()}
        lines = pd.read_csv(path).to_dict("records") if path.exists() else []
        spans = [(x["row"], np.nanmax([x["row"], x.get("end_row", 0)]), x["label"]) for x in lines]
        pairs = [(row - FIRST_ROW, code[x]) for a, b, x in spans for row in range(a, int(b) + 1)]
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    def type_in(self, site, state):
        """As a person does in a spreadsheet, who then sorts it."""
        lines = pd.read_csv(self.path, dtype=str) if self.path.exists() else None
        new = pd.DataFrame({"row": [str(site + FIRST_ROW)], "label": [WORDS[state]]})
        pd.concat([lines, new]).sort_values("label").to_csv(self.path, index=False)


class LoopFile:
    path = Path("loop.npz")

    def open(self):
        (loop := bs.LabellingLoop(MODEL, OBS, audit=0.25)).keep_in(SavedLoop(self.path, loop))
        return Session(loop)

    def load(self):
        exists = self.path.exists()
        return bs.LabellingLoop.load(self.path, OBS) if exists else bs.LabellingLoop(MODEL, OBS)

    def held(self):
        return by_site(self.load().log.answers)

    def type_in(self, site, state):
        (loop := self.load()).tell([site], [state])
        loop.save(self.path)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
@pytest.mark.parametrize("store", [LabelFile(), LoopFile()], ids=["label file", "saved loop"])
def test_random_edits_from_everywhere_leave_what_a_dictionary_holds(store, seed):
    """Two programs share the store, and the first has two front ends."""
    random, copies, ever = np.random.default_rng(seed), [], set()
    sessions = [first := store.open(), Session(first.loop), store.open()]
    expected, mine = (
        {},
        [],
    )  # `mine`: the front end that edited last, and what stood before each edit
    for _ in range(70):
        place, action = random.integers(3), random.integers(11)
        session, state = sessions[place], int(random.integers(-1, 2))
        site, length = int(random.integers(30)), int(random.choice([1, 1, 6]))
        span, before = range(site, site + length), dict(expected)
        mine = mine if mine and mine[-1][0] is session else []
        if action < 3:
            asked = session.question() if action == 0 else None
            span = range(asked.site, min(asked.site + length, len(OBS))) if asked else span
            session.answer(span[0], None if state < 0 else state, span[-1], asked and asked.site)
            expected |= dict.fromkeys(span, state)
            mine.append((session, before))
        elif action == 3:
            session.remove(span[0], span[-1])
            expected = {at: x for at, x in expected.items() if at not in span}
            mine.append((session, before))
        elif action == 4:
            session.skip(site)
            mine.append((session, before))
        if action < 5 and random.random() < 0.4:
            for _ in range(random.integers(len(mine)) + 1):
                session.undo()
                expected = mine.pop()[1]
        elif action == 5:
            session.loop.tell([site], [state % 2])
            expected[site], mine = state % 2, []
        elif action == 6 and (site := site + 100) not in ever:
            store.type_in(site, state % 2)
            expected[site], mine = state % 2, []
        elif action == 7 and copies:  # a stale copy is saved over it
            store.path.write_bytes(copies[random.integers(len(copies))])
        elif action == 8 and store.path.exists():
            store.path.replace("renamed")
        elif action == 9 and random.random() < 0.4:
            sessions[2], copies, mine = store.open(), [], []
        elif action == 10:
            session.refresh()
        ever |= expected.keys()
        # Only one program looks now, so the other finds several changes at its next edit.
        session.sync()
        assert store.held() == by_site(session.log.answers) == expected
        copies += [store.path.read_bytes()] if store.path.exists() else []
    for session in *sessions, store.open():
        session.sync()
        assert store.held() == by_site(session.log.answers) == expected
    assert len(expected) > 5


@pytest.mark.parametrize("store", [LabelFile(), LoopFile()], ids=["label file", "saved loop"])
def test_front_ends_that_answer_at_once_while_they_refit_lose_nothing(store):
    def label(place):
        for site in range(place, 18, 3):
            sessions[place].answer(site, site % 2)
            sessions[place].refresh_soon()
        sessions[place].undo()
        sessions[place].wait()

    sessions = [first := store.open(), Session(first.loop), store.open()]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(label, range(3)))
    first.sync()
    first.wait()
    expected = {site: site % 2 for site in range(15)}
    assert store.held() == by_site(first.view.estimate.labels) == expected


def test_a_notebook_that_is_run_again_resumes_and_its_cells_and_widgets_agree():
    def answer(widget, site, state):
        state_of = widget._controller.handle("state", {})
        fields = {"first": site, "last": site, "state": state, "revision": state_of["revision"]}
        return widget._controller.handle("answer", fields)["count"]

    answer(bs.LabellingLoop(MODEL, OBS).widget(path="loop.npz"), 10, 0)
    loop = bs.LabellingLoop(MODEL, OBS)
    one, other = loop.widget(path="loop.npz"), loop.widget()
    loop.tell([30], [1])
    assert [answer(other, 60, 0), answer(one, 80, 1), answer(one, 110, 0)] == [3, 4, 5]
    assert by_site(loop.labels) == LoopFile().held() == {10: 0, 30: 1, 60: 0, 80: 1, 110: 0}
    one._controller.handle("undo", one._controller.handle("state", {}))
    loop.undo()
    assert by_site(loop.labels) == LoopFile().held() == {10: 0, 30: 1, 60: 0}
    for widget in one, other:
        widget._controller._session.wait()


def test_the_person_is_told_of_outside_edits_and_keeps_their_remarks():
    LabelFile.path.write_text("row,label,note\n5,on,door\n6,on,\n")
    session = LabelFile().open()
    LabelFile.path.write_text("row,label,note\n6,off,\n")
    session.sync()
    assert LabelFile.path.read_text() == "row,label,note\n6,off,\n5,on,door\n"
    taken, restored = session.take_notices()
    assert "1 row from elsewhere" in taken
    assert "lost the latest answer for 1 row" in restored

    LabelFile.path.write_text(mistyped := "row,label\n6,of\n")
    with pytest.raises(ValueError, match="'of' is not one of the states"):
        session.answer(50, 1)
    assert (LabelFile.path.read_text(), by_site(session.log.answers)) == (mistyped, {3: 1, 4: 0})


def test_a_file_that_is_halfway_through_being_saved_is_not_written_over(monkeypatch):
    LabelFile.path.write_text("row,label\n5,on\n")
    session, whole = LabelFile().open(), "row,label\n9,off\n5,on\n"
    LabelFile.path.write_text("")
    monkeypatch.setattr("time.sleep", lambda seconds: LabelFile.path.write_text(whole))
    session.sync()
    assert (LabelFile.path.read_text(), by_site(session.log.answers)) == (whole, {3: 1, 7: 0})


def test_earlier_files_are_in_the_download_and_cannot_be_changed_from_here():
    Path("earlier.csv").write_text("row,label\n5,on\n6,?\n7,?\n")
    session = LabelFile().open(["earlier.csv"])
    for change in (
        lambda: session.remove(4),
        lambda: session.remove(3),
        lambda: session.answer(3, 0),
    ):
        with pytest.raises(ValueError, match="another label file"):
            change()
    session.answer(2, 1, 4)
    assert LabelFile().held() == {2: 1, 4: 1}
    session.loop.store.export(Path("all.csv"))
    assert LabelFile().held("all.csv") == {2: 1, 3: 1, 4: 1, 5: CANT_TELL}


def test_a_corrected_audit_keeps_its_one_record_and_a_volunteered_label_is_none():
    session = LabelFile().open(audit=1.0)
    site, decoded = session.question().site, session.view.decoded[session.question().site]
    for state in 1 - decoded, decoded:
        session.answer(site, state, question=site)
        session.refresh()
    session.answer(session.question().site, 0)
    audits = pd.read_csv(LabelFile.path)["audit"].dropna().tolist()
    assert audits == [f"p={1 / len(OBS)} decoded={WORDS[decoded]}"]
    assert LabelFile().open().log.audits.tolist() == [site]


def test_an_impossible_answer_is_taken_back_and_costs_no_other():
    session = Session(bs.LabellingLoop(bs.BinarySymmetricHMM(q=0.05, eps=0), STATES))
    for site in 30, 0, 80:
        session.answer(site, 1)
    session.wait()
    assert by_site(session.view.estimate.labels) == by_site(session.loop.labels) == {30: 1, 80: 1}
    assert "not kept" in session.take_notices()[0]


def test_a_key_press_reaches_the_disk_in_seven_frames(monkeypatch):
    package = str(Path(bs.__file__).parent)

    def written(path, content):
        stacks.append([x.function for x in inspect.stack() if x.filename.startswith(package)])
        return write(path, content)

    session, stacks, write = LabelFile().open(), [], Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", written)
    Controller(session).handle("answer", {"first": 5, "last": 5, "state": 1, "revision": 0})
    session.wait()
    assert 0 < len(stacks[0]) <= 7, stacks[0]


def test_audits_count_only_where_nobody_can_have_picked_among_them():
    def asked():
        loop = bs.LabellingLoop(MODEL, OBS, audit=0.25)
        return loop, loop.ask(80)[0]

    loop, sites = asked()
    wrong = sites[np.asarray(loop.decoded)[sites] != STATES[sites]]
    assert np.isin(sites[3::4], wrong).any()
    loop.tell(wrong, STATES[wrong])
    assert loop.error_estimate.audits == 0
    # Those that were seen to be right must not come back as the next audits.
    assert np.isin(loop.ask(40)[0], sites[3::4]).sum() < 8

    loop, sites = asked()
    loop.tell(sites[:40], STATES[sites[:40]])
    assert loop.error_estimate.audits == 10
    for part in np.split(np.sort(sites[40:]), 4):
        loop.tell(part, STATES[part])
    assert loop.error_estimate.audits == 20


def test_a_form_in_which_only_some_random_questions_were_filled_in_is_no_audit():
    def audits(*labels):
        cells = ["p=0.005 decoded=on", ""] * 3
        form = pd.DataFrame({"row": range(2, 8), "audit": cells, "label": labels})
        form.to_csv(LabelFile.path, index=False)
        return LabelFile().open().log.audits.tolist()

    assert audits("", "on", "off", "", "", "") == []
    assert audits("on", "on", "off", "", "", "on") == [0, 2]
    assert audits("on", "", "off", "", "on", "") == [0, 2, 4]


def test_an_audit_is_judged_without_the_stretch_that_it_lies_in():
    loop = bs.LabellingLoop(MODEL, OBS, audit=1.0)
    (sites,), unlabelled = loop.ask(40), np.asarray(loop.decoded)
    around = np.setdiff1d(np.arange(len(OBS) - 1), sites)
    loop.tell(sites, STATES[sites])
    loop.tell(around, STATES[around], add=True)
    wrong = (unlabelled[sites] != STATES[sites]).mean()
    assert wrong > 0
    assert loop.error_estimate.estimate == pytest.approx(wrong / len(OBS))  # one site is unlabelled
