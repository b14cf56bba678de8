"""An answer goes only to what is on the screen, and the page says only what is so."""

import random
import re
import wave
from pathlib import Path

import pytest

from tests.page.link import until
from tests.page.recording import FIRST_ROW, NAMES, ROWS, saved_labels, write_model
from tests.page.screen import (
    MARKS,
    answer_truly,
    expect,
    go_to,
    over_both_links,
    part,
    point,
    prompted,
    question,
)

pytestmark = MARKS
BURSTS = ["1", "2", "12", "21", "1u2", "2u1", "1u", "2u1u2", "1uu"]


@over_both_links
def test_a_double_click_or_a_key_too_soon_answers_once(open_page, link):
    page = open_page()
    first, button = question(page), page.get_by_role("button", name=NAMES[1])
    button.hover()
    for count in (1, 2):  # the second half comes late, when the next question is up
        second = question(page)
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    expect(part(page, "alert")).to_contain_text("a double click counts once")
    page.keyboard.press("Space")  # which would press a button that had kept the focus

    link.holding = True
    page.keyboard.type("12")
    link.holding = False
    expect(part(page, "alert")).to_contain_text("before this question was on the screen")
    assert saved_labels() == {first - FIRST_ROW: 1, second - FIRST_ROW: 0}


@over_both_links
def test_a_question_off_the_screen_comes_back_and_is_not_answered(open_page):
    page = open_page(width=700, height=500)
    row = question(page)
    ahead = row < ROWS / 2

    def turn_the_wheel():
        point(page, "detail", 0.5)
        page.mouse.wheel(1600 if ahead else -1600, 0)

    def page_on():
        for _ in range(3):
            page.keyboard.press("PageDown" if ahead else "PageUp")

    def drag_the_overview():
        part(page, "overview").scroll_into_view_if_needed()
        point(page, "overview", 0.5)
        page.mouse.down()
        point(page, "overview", 0.99 if ahead else 0.01)
        page.mouse.up()

    mark = part(page, "detail").locator(".mark")
    for leave in (turn_the_wheel, page_on, drag_the_overview, part(page, "more").hover):
        leave()
        expect(mark).not_to_be_in_viewport()
        page.keyboard.press("1")
        expect(part(page, "alert")).to_contain_text("off the screen")
        expect(mark).to_be_in_viewport()
        assert (question(page), saved_labels()) == (row, {})
    page.keyboard.press("2")
    expect(part(page, "count")).to_have_text("1")
    assert saved_labels() == {row - FIRST_ROW: 1}


@over_both_links
def test_a_digit_means_only_the_state_with_that_number(open_page):
    write_model(Path(), names := ["-1", "1"])
    page = open_page()
    row = question(page)
    page.keyboard.press("1")
    expect(part(page, "count")).to_have_text("1")
    assert saved_labels(names=names) == {row - FIRST_ROW: 1}

    script = "async (names) => (await import('./keys.js')).stateKeys(names).join('')"
    for names, keys in {
        "closed open": "12",
        "-1 1": "a1",
        "0 1 2 3 4 5 6 7 8 9 10 11": "0123456789ab",
        "2.0 0.5 +1": "2a1",
        "wake N1 N2 REM": "w12r",
        "left1 right1 still": "lra",
        "A C G T": "acgt",
        "S U": "12",
    }.items():
        assert page.evaluate(script, names.split()) == keys


@over_both_links
def test_keys_wait_their_turn_and_nothing_is_called_saved_before_it_is(open_page, link):
    page = open_page()
    row = question(page)
    link.holding = True
    page.keyboard.type("1u2")
    expect(part(page, "status")).to_have_text("Sending…")
    expect(part(page, "count")).to_have_text("0")
    link.holding = False
    expect(part(page, "status")).to_have_text(f"Saved row {row} as {NAMES[1]}.")
    assert saved_labels() == {row - FIRST_ROW: 1}


@over_both_links
def test_fifty_answers_and_undos_at_full_speed_land_on_the_rows_on_the_screen(open_page):
    page, sent, chance = open_page(), [], random.Random(0)
    page.on("request", lambda each: re.search("answer|undo", each.url) and sent.append(each))
    question(page)
    page.evaluate("""() => {
        window.typed = [];
        const heading = document.querySelector("[data-part=prompt]");
        addEventListener("keydown", ({ key }) => typed.push([key, heading.textContent]), true);
    }""")
    stand, total = [], 0
    while total < 50:
        page.keyboard.type(chance.choice(BURSTS))
        question(page)
        typed, edits = page.evaluate("typed.splice(0)"), [each.post_data_json for each in sent]
        total += len(edits)
        sent.clear()
        # Every undo counts. So does an answer to a question on show, and no other may stray.
        for order, (key, heading) in enumerate(typed):
            row = re.match(r"Row (\d+)", heading)
            if key != "u":
                meant = row and (int(row[1]) - FIRST_ROW, int(key) - 1)
                taken = edits and (edits[0].get("first"), edits[0].get("state")) == meant
                assert taken or order > 0
                if taken:
                    stand.append(meant)
                    del edits[0]
            elif stand:
                assert "state" not in edits.pop(0)
                stand.pop()
        assert not edits
    assert stand
    assert saved_labels() == dict(stand)


@over_both_links
def test_panning_during_a_drag_leaves_its_start_where_it_was(open_page):
    page = open_page()
    question(page)
    go_to(page, "row 200")
    prompted(page, "^Row 200: which")
    point(page, "detail", 0.25)
    page.mouse.down()
    (anchor,) = prompted(page, r"^Row (?!200)(\d+): which")
    page.keyboard.press("PageDown")
    point(page, "detail", 0.75)
    page.mouse.up()
    first, last = prompted(page, r"^Rows (\d+) to (\d+): which")
    assert first == anchor
    assert last - first == pytest.approx(200, abs=1)

    page.keyboard.press("1")
    expect(part(page, "alert")).to_contain_text("off the screen")
    prompted(page, "which state")
    page.keyboard.press("1")
    expect(part(page, "count")).to_have_text(str(last - first + 1))
    assert saved_labels() == dict.fromkeys(range(first - FIRST_ROW, last - FIRST_ROW + 1), 0)


@over_both_links
def test_an_hour_of_sound_plays_from_the_row_and_leaves_the_keys_alive(open_page):
    with wave.open("hour.wav", "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8000 * 3600)
    page = open_page("--media", "sound")
    question(page)
    go_to(page, "row 302")
    prompted(page, "^Row 302: which")
    expect(part(page, "moment")).to_have_text("This row is at 50:00.00, by its time.")
    player = part(page, "player").locator("audio")
    until(lambda: player.evaluate("(audio) => audio.readyState") >= 3)
    player.click(position={"x": 25, "y": player.bounding_box()["height"] / 2})
    until(lambda: player.evaluate("(audio) => audio.currentTime") > 3000)
    page.keyboard.press("Space")
    expect(player).to_have_js_property("paused", True)
    page.keyboard.press("2")
    expect(part(page, "count")).to_have_text("1")
    assert saved_labels() == {300: 1}


@over_both_links
def test_a_server_that_hangs_is_reported_within_ten_seconds(open_page, link, recording):
    page = open_page()
    page.clock.install()
    page.reload()
    given = answer_truly(page, recording, 1)
    row = question(page)
    link.holding = True
    until(lambda: "/token/api/state" in link.held)  # the page looks every two seconds
    page.clock.fast_forward(8000)
    assert "server is not answering" in part(page, "alert").text_content()

    page.keyboard.press("2")
    link.holding = False
    expect(part(page, "count")).to_have_text("2")
    expect(part(page, "alert")).to_be_hidden()
    assert saved_labels() == given | {row - FIRST_ROW: 1}
