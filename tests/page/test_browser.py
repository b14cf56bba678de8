"""The commands themselves, from start to end, in Chromium and Firefox: `pytest -m browser`."""

import re
import signal

import pandas as pd
import pytest

import bshmm_jax as bs
from tests.page.link import until
from tests.page.programs import program
from tests.page.recording import FIRST_ROW, NAMES, controller_of, saved_labels
from tests.page.screen import MARKS, QUESTION, answer_truly, expect, part, prompted, question

pytestmark = MARKS


def test_from_no_model_to_the_downloads_by_keyboard(recording, label, tab):
    page = tab(label("--names", ",".join(NAMES), "--media", "picture", "--budget", "40")[1])
    expect(part(page, "account")).to_contain_text("nothing is known of the error")
    expect(part(page, "error")).not_to_contain_text("%")
    given = answer_truly(page, recording, 40)
    prompted(page, "The budget is spent")
    assert saved_labels() == given
    expect(part(page, "account")).to_contain_text("of 8 random checks")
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


def test_whoever_answers_the_demo_by_its_pictures_beats_random_labels(start, tab):
    page = tab(start("bshmm_jax", "demo", "--no-browser")[1])
    picture = part(page, "player").locator("img")
    sky_in_the_doorway = """(picture) => {
        const canvas = new OffscreenCanvas(240, 220).getContext("2d");
        canvas.drawImage(picture, 0, 0, 240, 220);
        const [red, , blue] = canvas.getImageData(130, 100, 1, 1).data;
        return blue > red;
    }"""
    for count in range(1, 31):
        question(page)
        page.keyboard.press("2" if picture.evaluate(sky_in_the_doorway) else "1")
        expect(part(page, "count")).to_have_text(str(count))
        expect(part(page, "change")).not_to_contain_text("Refitting")
    _, true, random = map(float, re.findall(r"([\d.]+)%", part(page, "curveLegend").text_content()))
    assert true < random


def test_the_main_way_through_in_firefox(recording, link, tmp_path):
    pytest.importorskip("websockets")
    from tests.page.firefox import running

    def heading(pattern):
        return until(lambda: re.search(pattern, firefox.text("prompt")))

    with running(program("firefox-esr", "firefox"), tmp_path / "profile") as firefox:
        firefox.open(link.serve(controller_of("--media", "picture", "--budget", "6")))
        given = {}
        for keys in ("{0}", "{0}", "{1}u{0}", "{0}", "{0}"):
            position = int(heading(QUESTION)[1]) - FIRST_ROW
            given[position] = state = int(recording[position])
            link.holding = True  # so that the row stays on the screen for all the keys
            firefox.type(keys.format(state + 1, 2 - state))
            link.holding = False
        heading(QUESTION)
        firefox.type("grow 300\n")
        heading("^Row 300: ")
        assert firefox.evaluate("document.querySelector('.player img').naturalWidth") == 120
        firefox.drag(".detail .overlay", 0.45, 0.5)
        first, last = map(int, heading(r"^Rows (\d+) to (\d+): ").groups())
        firefox.type("2")
        heading("The budget is spent")
        given |= dict.fromkeys(range(first - FIRST_ROW, last - FIRST_ROW + 1), 1)
        assert saved_labels() == given
        decoded = firefox.evaluate("fetch('download/decoded.csv').then((reply) => reply.text())")
        assert len(decoded.splitlines()) == len(recording) + 1
        assert not firefox.errors
