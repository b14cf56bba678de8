"""The page's server, without a browser: whom it answers, and what it keeps."""

import errno
import io
import json
import mimetypes
import os
import signal
import socket
import sys
import threading
import time
import webbrowser
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from bshmm_jax.labelling.page.decimation import extremes, shares
from bshmm_jax.labelling.page.places import doubtful_stretches
from bshmm_jax.labelling.page.server import MAX_REQUEST_BYTES, application, serve
from tests.page.link import PATIENCE
from tests.page.recording import NAMES, ROWS, controller_of, saved_labels

HOME = "http://127.0.0.1:8000"
WHOLE = {"start": 0, "stop": ROWS, "width": 1, "tick": 100}


def connect(*options):
    controller = controller_of("--media", "picture", *options)
    return TestClient(application(controller, "token"), f"{HOME}/token/")


def ask(client, name, **fields):
    return client.post(f"api/{name}", json=fields).json()


def answer_truly(client, states, site, revision):
    rows = {"first": site, "last": site, "question": site}
    ask(client, "answer", **rows, state=int(states[site]), revision=revision)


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


def test_media_have_their_types_whatever_the_systems_table_says(recording, monkeypatch):
    types = {
        "a.flac": "audio/flac",
        "b.OGG": "audio/ogg",
        "c.m4a": "audio/mp4",
        "d.webp": "image/webp",
    }
    table = pd.read_csv("trace.csv")
    table.loc[:3, "picture"] = list(types)
    table.to_csv("trace.csv", index=False)
    mimetypes.init()
    for name in types:
        Path(name).write_bytes(b"0123456789")
        monkeypatch.setitem(mimetypes.types_map, Path(name).suffix.lower(), "application/other")
    client = connect()
    for place, expected in enumerate(types.values()):
        piece = client.get(f"media/{place}", headers={"range": "bytes=4-6"})
        assert (piece.headers["content-type"], piece.content) == (expected, b"456")
        assert ask(client, "row", first=place, last=place)["media"]["kind"] == expected[:5]


def test_neither_a_text_browser_nor_a_long_sound_keeps_the_server_waiting(
    recording, ctrl_c, monkeypatch
):
    with open("hour.wav", "wb") as sound:
        sound.truncate(10**8)
    replies, stopped, finished = [], threading.Event(), threading.Event()

    def text_browser(address):
        """It stays open, and reads only the start of the sound."""
        parts = urlsplit(address)
        try:
            with socket.create_connection((parts.hostname, parts.port), PATIENCE) as connection:
                request = f"GET {parts.path}media/0 HTTP/1.1\r\nHost: {parts.netloc}\r\n\r\n"
                connection.sendall(request.encode())
                replies.append(connection.recv(12))
                signal.raise_signal(signal.SIGINT)
                replies.append(stopped.wait(PATIENCE))
        finally:
            finished.set()

    controller = controller_of("--media", "sound")
    monkeypatch.setattr(webbrowser, "open", text_browser)
    monkeypatch.setattr(sys, "setswitchinterval", lambda seconds: None)
    with pytest.raises(KeyboardInterrupt):
        serve(lambda: controller, 0, browser=True)
    stopped.set()
    finished.wait()
    assert replies == [b"HTTP/1.1 200", True]


def test_doubtful_stretches_are_ranked_by_their_errors_and_end_with_their_sequences():
    doubt = np.zeros(40)
    doubt[3], doubt[10:14], doubt[18:23] = 0.5, [0.2, 0.4, 0.3, 0.2], [0.2, 0.1, 0.2, 0.3, 0.2]
    stretches = doubtful_stretches(doubt, np.array([0, 20, 40]))
    assert stretches == [(10, 11, 13), (20, 21, 22), (3, 3, 3), (18, 18, 19)]
    assert doubtful_stretches(np.zeros(40), np.array([0, 40])) == []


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
    client, audits = connect("--audit", "0.5"), []
    for revision in range(6):
        question = refitted(client)["question"]
        audits.append(question["audit"])
        opinion = {"decoded", "doubt"} & ask(client, "view", **WHOLE).keys()
        assert len(opinion) == (0 if question["audit"] else 2)
        answer_truly(client, recording, question["site"], revision)
    assert sum(audits) == pd.read_csv("labels.csv")["audit"].notna().sum() == 3


def test_a_question_that_waited_in_the_queue_is_not_the_last_ones_neighbour(client, recording):
    sites = []
    for revision in range(6):
        sites.append(site := refitted(client)["question"]["site"])
        answer_truly(client, recording, site, revision)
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
