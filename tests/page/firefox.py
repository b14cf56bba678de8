"""Just enough of WebDriver BiDi to use the page in an ordinary Firefox, which Playwright cannot."""

import contextlib
import itertools
import json
import subprocess

from websockets.sync.client import connect

from tests.page.link import PATIENCE, until

KEYS = {"\n": "\ue007"}


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(PATIENCE)))["type"] == "event":
            if reply["params"]["type"] == "javascript":
                self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, address):
        self._send("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def evaluate(self, script):
        target = {"context": self._tab}
        reply = self._send("script.evaluate", expression=script, target=target, awaitPromise=True)
        return reply["result"].get("value")

    def text(self, part):
        return self.evaluate(f"document.querySelector('[data-part={part}]').textContent")

    def type(self, keys):
        presses = [
            {"type": kind, "value": KEYS.get(key, key)}
            for key in keys
            for kind in ("keyDown", "keyUp")
        ]
        self._perform({"type": "key", "id": "keys", "actions": presses})

    def drag(self, selector, start, end):
        """Along the middle of an element, between two shares of its width."""
        script = f"JSON.stringify(document.querySelector('{selector}').getBoundingClientRect())"
        box = json.loads(self.evaluate(script))
        y = int(box["y"] + box["height"] / 2)
        moves = [
            action
            for share, kind in ((start, "pointerDown"), (end, "pointerUp"))
            for action in (
                {"type": "pointerMove", "x": int(box["x"] + share * box["width"]), "y": y},
                {"type": kind, "button": 0},
            )
        ]
        self._perform({"type": "pointer", "id": "mouse", "actions": moves})

    def _perform(self, source):
        self._send("input.performActions", context=self._tab, actions=[source])


@contextlib.contextmanager
def running(path, profile):
    profile.mkdir()
    command = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            notice = profile / "WebDriverBiDiServer.json"
            port = json.loads(until(lambda: notice.exists() and notice.read_text()))["ws_port"]
            address = f"ws://127.0.0.1:{port}/session"
            with connect(address, proxy=None, open_timeout=PATIENCE, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
