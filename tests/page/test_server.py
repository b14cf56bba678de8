"""The page's server, without a browser: whom it answers, and what it keeps."""

import errno
import io
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from bshmm_jax.cli.interview import session_of
from bshmm_jax.cli.options import Asking, Knowledge, Source
from bshmm_jax.labelling.page.controller import Controller
from bshmm_jax.labelling.page.decimation import extremes, shares
from bshmm_jax.labelling.page.server import MAX_REQUEST_BYTES, application
from tests.page.recording import NAMES, ROWS, saved_labels

HOME = "http://127.0.0.1:8000"
WHOLE = {"start": 0, "stop": ROWS, "width": 1, "tick": 100}


def connect(audit=0.0):
    source, model = Source(Path("trace.csv"), ["current"]), Knowledge(model_file=Path("model.json"))
    session = session_of(source, model, Asking(audit=audit), Path("labels.csv"), web=True)
    return TestClient(application(Controller(session, media="picture"), "token"), f"{HOME}/token/")


def ask(client, name, **fields):
    return client.post(f"api/{name}", json=fields).json()


def refitted(client):
    while (state := ask(client, "state"))["refitting"]:
        time.sleep(0.02)
    return state


@pytest.fixture
def client(recording):
    yield (client := connect())
    refitted(client)


@pytest.mark.parametrize(
    ("address", "headers"),
    [
        ("/api/answer", {}),
        ("/other/api/answer", {}),
        ("/token/api/answer", {"host": "example.test:8000"}),
        ("/token/api/answer", {"host": "127.0.0.1.example.test"}),
        ("/token/api/answer", {"origin": "http://example.test"}),
        ("/token/api/answer", {"origin": "http://127.0.0.1:9000"}),
        ("/token/api/answer", {"origin": "null"}),
    ],
)
def test_a_request_without_the_token_or_from_elsewhere_is_refused(client, address, headers):
    answer = {"first": 5, "last": 5, "state": 1, "revision": 0}
    assert client.post(HOME + address, json=answer, headers=headers).status_code == 403
    assert ask(client, "state")["count"] == 0
    assert client.post("api/answer", json=answer, headers={"origin": HOME}).json()["count"] == 1


def test_a_large_or_malformed_request_is_refused(client):
    assert client.post("api/labels", json={"query": "x" * MAX_REQUEST_BYTES}).status_code == 413
    assert client.post("api/state", content=b"{").status_code == 400
    assert "no such request" in ask(client, "write")["refused"]
    assert "Last must be" in ask(client, "answer", first=5, last=ROWS, state=1)["refused"]
    assert "Width must be" in ask(client, "view", **WHOLE | {"width": 0.5})["refused"]


def test_media_come_only_from_the_datas_folder(client):
    assert client.get("media/3").content == Path("frame.png").read_bytes()
    for place, cause in enumerate(["outside the data's folder", "neither a picture", "is not in"]):
        assert cause in client.get(f"media/{place}").json()["refused"]
    Path("gone.png").symlink_to("../private.png")
    assert "outside the data's folder" in client.get("media/2").json()["refused"]


def test_each_edit_is_on_disk_when_it_is_answered_and_a_new_server_resumes(client):
    ask(client, "answer", first=10, last=13, state=0, revision=0)
    ask(client, "answer", first=11, last=11, state=1, revision=1)
    assert saved_labels() == {10: 0, 11: 1, 12: 0, 13: 0}
    ask(client, "remove", first=12, last=12, revision=2)
    assert saved_labels() == {10: 0, 11: 1, 13: 0}
    ask(client, "undo", revision=3)
    assert saved_labels() == {10: 0, 11: 1, 12: 0, 13: 0}
    assert refitted(connect())["count"] == 4


def test_a_second_tab_cannot_replace_an_answer_that_it_has_not_seen(client):
    ask(client, "answer", first=10, last=10, state=0, revision=0)
    assert "Another tab" in ask(client, "answer", first=9, last=11, state=1, revision=0)["refused"]
    assert "Another tab" in ask(client, "undo", revision=0)["refused"]
    ask(client, "answer", first=50, last=50, state=1, revision=0)
    assert saved_labels() == {10: 0, 50: 1}


def test_a_full_disk_takes_nothing_and_says_so(client, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    ask(client, "answer", first=10, last=10, state=0, revision=0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert (
            "No space" in ask(client, "answer", first=50, last=50, state=1, revision=1)["refused"]
        )
    assert (ask(client, "state")["count"], saved_labels()) == (1, {10: 0})
    ask(client, "answer", first=50, last=50, state=1, revision=1)
    assert saved_labels() == {10: 0, 50: 1}


def test_the_models_opinion_is_not_sent_during_an_audit(recording):
    client, audits = connect(audit=0.5), []
    for revision in range(6):
        question = refitted(client)["question"]
        audits.append(question["audit"])
        opinion = {"decoded", "doubt"} & ask(client, "view", **WHOLE).keys()
        assert len(opinion) == (0 if question["audit"] else 2)
        site = question["site"]
        ask(client, "answer", first=site, last=site, state=int(recording[site]), revision=revision)
    assert sum(audits) == refitted(client)["audits"] == 3


def test_a_question_that_waited_in_the_queue_is_not_the_last_ones_neighbour(client, recording):
    sites = []
    for revision in range(6):
        sites.append(site := refitted(client)["question"]["site"])
        ask(client, "answer", first=site, last=site, state=int(recording[site]), revision=revision)
    assert np.abs(np.diff(sites)).min() > 1


def test_downloads_have_every_answer_however_soon_they_are_asked_for(client):
    ask(client, "answer", first=0, last=9, state=1, revision=0)
    decoded = pd.read_csv(io.BytesIO(client.get("download/decoded.csv").content))
    assert decoded["decoded"][:10].tolist() == [NAMES[1]] * 10
    assert client.get("download/labels.csv").content == Path("labels.csv").read_bytes()
    assert json.loads(client.get("download/model.json").content)["states"] == NAMES
    assert client.get("download/trace.csv").status_code == 400


def test_one_site_in_a_million_survives_decimation():
    values, states = np.zeros(10**6), np.zeros(10**6, int)
    values[[123_456, 999_999]], values[:1500], states[123_456] = (9, -9), np.nan, 1
    low, high = extremes(values, 1024)
    assert (high[120], low[-1], high[1]) == (9, -9, 0)
    assert np.isnan(high).nonzero()[0].tolist() == [0]
    assert shares(states, 2, 1024)[1].nonzero()[0].tolist() == [120]
