"""The page and the widget in Chromium: `pytest -m browser`."""

import re
import signal
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import bshmm_jax as bs
from tests.page.recording import FIRST_ROW, MARKUP, NAMES, OPTIONS, ROWS, saved_labels

pytestmark = [pytest.mark.browser, pytest.mark.slow]
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def label(recording, start):
    def run(*options):
        knowledge = [] if "--names" in options else ["--model-file", "model.json"]
        return start("bshmm_jax", "label", *OPTIONS, *knowledge, *options, "--web", "--no-browser")

    return run


def part(page, name):
    return page.locator(f".bshmm [data-part={name}]")


def question(page, answered=None):
    """The row that is asked about, once it is another than `answered`."""
    expect(part(page, "prompt")).to_have_text(re.compile(rf"^Row (?!{answered}:)\d+: which state"))
    return int(re.search(r"\d+", part(page, "prompt").inner_text())[0])


def answer_truly(page, states, count, first_row=FIRST_ROW, keys="12"):
    given, row = {}, None
    for _ in range(count):
        row = question(page, row)
        given[row - first_row] = state = int(states[row - first_row])
        page.keyboard.press(keys[state])
    expect(part(page, "labels")).to_contain_text(f"{row}")
    return given


def test_from_no_model_to_the_downloads_by_keyboard(recording, label, tab):
    page = tab(label("--names", ",".join(NAMES), "--media", "picture", "--budget", "45")[1])
    expect(part(page, "interval")).to_contain_text("Too few")
    given = answer_truly(page, recording, 45)
    expect(part(page, "prompt")).to_have_text("The budget is spent")
    assert saved_labels() == given
    expect(part(page, "interval")).to_have_text(re.compile(r"90% interval .* from 9 spot checks"))
    page.get_by_role("button", name="Decoded table").focus()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    decoded = pd.read_csv(download.value.path())["decoded"].map(NAMES.index)
    assert (decoded != recording).mean() < 0.05
    with page.expect_download() as download:
        page.get_by_role("button", name="Model").click()
    assert list(bs.files.read_model(download.value.path()).states) == NAMES
    page.keyboard.press("]")
    expect(part(page, "media").locator("img")).to_have_js_property("naturalWidth", 120)


def test_labels_are_skipped_undone_dragged_found_changed_and_removed(label, tab):
    page = tab(label()[1])
    skipped = question(page)
    page.keyboard.press("s")
    row = question(page, skipped)
    page.get_by_role("button", name=NAMES[1]).click()
    question(page, row)
    page.keyboard.press("u")
    expect(part(page, "prompt")).to_contain_text(f"Row {row}: which")
    assert saved_labels() == {}

    box = part(page, "detail").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 60)
    page.mouse.up()
    expect(part(page, "prompt")).to_have_text(re.compile(r"Rows \d+ to \d+"))
    first, last = map(int, re.findall(r"\d+", part(page, "prompt").inner_text()))
    interval = range(first - FIRST_ROW, last - FIRST_ROW + 1)
    page.keyboard.press("1")
    expect(part(page, "count")).to_have_text(str(len(interval)))
    assert saved_labels() == dict.fromkeys(interval, 0)

    for query, key, labels in (
        (first + 1, "2", dict.fromkeys(interval, 1)),
        ("OPEN", "Delete", {}),
    ):
        question(page)  # until then, the prompt is that of the last edit
        page.keyboard.press("/")
        part(page, "find").fill(str(query))
        expect(part(page, "labels").locator("li")).to_have_count(1)
        page.keyboard.press("Enter")
        expect(part(page, "prompt")).to_contain_text(f"Rows {first} to {last}")
        with page.expect_response(re.compile("answer|remove")):
            page.keyboard.press(key)
        assert saved_labels() == labels


def test_a_reload_a_second_tab_and_a_killed_server_lose_nothing(recording, label, tab):
    server, address = label()
    other, page = tab(address), tab(address)
    question(other)
    given = answer_truly(page, recording, 3)
    expect(part(other, "alert")).to_contain_text("another tab")
    page.reload()
    expect(part(page, "count")).to_have_text("3")
    question(page)
    server.kill()
    server.wait()
    page.keyboard.press("1")
    expect(part(page, "alert")).to_contain_text("server is not answering")
    expect(part(page, "count")).to_have_text("3")
    server, address = label()
    expect(part(tab(address), "count")).to_have_text("3")
    server.send_signal(signal.SIGINT)
    assert server.wait() == 130
    assert saved_labels() == given


@pytest.mark.parametrize(("scheme", "width", "height"), [("light", 1366, 768), ("dark", 820, 1180)])
def test_text_stays_text_and_an_audit_is_blind(recording, label, tab, scheme, width, height):
    address = label("--audit", "1", "--media", "picture")[1]
    page = tab(address, width, height, color_scheme=scheme)
    answer_truly(page, recording, 2)
    expect(part(page, "badge")).to_contain_text("guess is hidden")
    expect(part(page, "cells")).to_contain_text(f"<i>note</i>{MARKUP}")
    expect(part(page, "states")).to_contain_text(NAMES[1])
    assert page.locator("[src=x], [data-part=states] b, [data-part=cells] i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_demo_shows_the_true_error_fall_below_that_of_random_labels(start, tab):
    page = tab(start("bshmm_jax", "demo", "--no-browser")[1])
    for count in range(1, 41):
        expect(part(page, "prompt")).to_contain_text("which state")
        expect(part(page, "change")).not_to_contain_text("Refitting")
        page.keyboard.press("a")
        expect(part(page, "count")).to_have_text(str(count))
    expect(part(page, "change")).not_to_contain_text("Refitting")
    errors = (part(page, name).inner_text().rstrip("%") for name in ("trueError", "randomError"))
    assert float(next(errors)) < float(next(errors))


def test_the_widget_moves_a_loop_on_in_jupyterlab(recording, start, tab, tmp_path):
    source = """
        import bshmm_jax as bs
        obs = bs.files.read_table("trace.csv").numbers("current")
        loop = bs.LabellingLoop(bs.files.read_model("model.json").model, obs)
        loop.widget(["closed", "open"], "loop.npz")""".replace("\n        ", "\n")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=kernel)
    nbformat.write(notebook, "label.ipynb")
    folders = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--LabApp.news_url=None"]
    options += ["--LabApp.extension_manager=readonly", "--ServerApp.log_level=INFO"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    path = f"{Path(sys.executable).parent}:/usr/bin"
    address = start("jupyterlab", *options, PATH=path, **folders)[1]
    page = tab(address.replace("/lab?", "/lab/tree/label.ipynb?"), height=1200)
    expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()
    page.locator(".jp-Cell .cm-content").click()
    page.keyboard.press("Control+Enter")
    question(page)
    part(page, "prompt").click()
    given = answer_truly(page, recording, 3, first_row=0)
    obs = bs.files.read_table("trace.csv").numbers("current")
    labels = bs.LabellingLoop.load("loop.npz", obs).labels.tolist()
    assert {site: labels[site] for site in range(ROWS) if labels[site] >= 0} == given
    expect(page.locator(".jp-CodeCell")).to_have_count(1)  # the keys did not reach the notebook
