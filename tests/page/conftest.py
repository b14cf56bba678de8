import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.page.recording import write_recording

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """The true states of trace.csv, in the working folder."""
    (folder := tmp_path / "data").mkdir()
    monkeypatch.chdir(folder)
    return write_recording(folder)


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or give its path in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def tab(chromium, request):
    """Opens an address. No tab may throw or reach another host. SCREENSHOTS names a folder."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    pages, faults = [], []

    def open_tab(address, width=1366, height=768, **options):
        page = chromium.new_page(viewport={"width": width, "height": height}, **options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), faults.append)
        page.goto(address)
        pages.append(page)
        return page

    yield open_tab
    for number, page in enumerate(pages):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}-{number}.png"), full_page=True)
        page.close()
    assert not faults


@pytest.fixture
def start(tmp_path_factory):
    """Starts a module as a server, and gives its process and the first address that it prints."""
    processes = []
    cache = {"XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}
    # A shell's background job ignores Ctrl-C, and the servers would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)

    def run(module, *arguments, **environment):
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | cache | environment,
        )
        processes.append(process)
        printed = ""
        for line in process.stdout:
            if address := re.search(r"http://127\.0\.0\.1:\d+/\S+", printed := printed + line):
                return process, address[0]
        pytest.fail(f"it ended without an address:\n{printed}")

    yield run
    signal.signal(signal.SIGINT, inherited)
    for process in processes:
        process.terminate()
        process.communicate(timeout=30)
