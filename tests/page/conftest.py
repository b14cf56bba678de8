import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.page.link import PATIENCE, Link
from tests.page.programs import program
from tests.page.recording import arguments, controller_of, write_recording

collect_ignore = ["firefox.py", "libreoffice.py", "screen.py"]  # they need more than `dev`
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

    path = program(os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def tab(chromium, request):
    """Opens an address. No tab may throw or reach another host. SCREENSHOTS names a folder."""
    from playwright.sync_api import expect

    expect.set_options(timeout=1000 * PATIENCE)
    pages, faults = [], []

    def open_tab(address, width=1366, height=768, **options):
        page = chromium.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(1000 * PATIENCE)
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
def ctrl_c():
    """A shell's background job ignores Ctrl-C, and its servers would inherit that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def start(ctrl_c, tmp_path_factory):
    """Starts a module as a server, and gives its process and the first address that it prints."""
    processes = []
    cache = {"XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}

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
    for process in processes:
        process.terminate()
        process.communicate(timeout=PATIENCE)


@pytest.fixture
def label(recording, start):
    """Runs `bshmm label --web` on the recording, and gives its process and its address."""
    return lambda *options: start("bshmm_jax", *arguments(*options))


@pytest.fixture
def delay():
    return 0


@pytest.fixture
def link(delay):
    """The way to a server in this process, which spares each test the start of a command."""
    with Link(delay) as link:
        yield link


@pytest.fixture
def open_page(recording, link, tab):
    """Opens the page of `bshmm label --web` with these options, over `link`."""
    return lambda *options, **window: tab(link.serve(controller_of(*options)), **window)
