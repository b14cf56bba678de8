"""Reaching a place, a label or a doubtful stretch, and knowing when to stop."""

import re

import pytest

from tests.page.recording import FIRST_ROW, MARKUP, NAMES, NIGHTS, saved_labels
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


@over_both_links
def test_a_sequence_a_row_and_a_time_are_one_action_away(open_page):
    page = open_page("--sequence", "night")
    asked = question(page)
    expect(part(page, "sequences").get_by_role("button")).to_have_text(NIGHTS)
    page.get_by_role("button", name="night 12").click()
    expect(part(page, "place")).to_have_text("night 12 · 2024-03-01 10:06:40")
    for key, row in (("<", 202), ("<", 2), (">", 202)):
        page.keyboard.press(key)
        prompted(page, f"^Row {row}: which")
    for text, row in (("row 321", 321), ("2024-03-01 09:10", 62), ("night 7", 202), ("12", 402)):
        go_to(page, text)
        prompted(page, f"^Row {row}: which")
    page.get_by_role("button", name="or row 12").click()
    prompted(page, "^Row 12: which")
    go_to(page, "night 2")
    expect(part(page, "alert")).to_contain_text("no such place as 'night 2'")

    peaks = [12]
    for _ in range(2):
        page.keyboard.press(".")
        peaks += prompted(page, rf"^Row (?!{peaks[-1]}:)(\d+): which")
    page.keyboard.press(",")
    prompted(page, f"^Row {peaks[1]}: which")
    page.keyboard.press("Escape")
    prompted(page, f"^Row {asked}: which")
    assert saved_labels() == {}  # no digit that was typed was an answer


def test_labels_are_skipped_undone_dragged_found_changed_and_removed(open_page):
    page = open_page()
    skipped = question(page)
    page.keyboard.press("s")
    assert (row := question(page)) != skipped
    page.get_by_role("button", name=NAMES[1]).click()
    question(page)
    page.keyboard.press("u")
    assert (question(page), saved_labels()) == (row, {})

    point(page, "detail", 0.3)
    page.mouse.down()
    point(page, "detail", 0.4)
    page.mouse.up()
    first, last = prompted(page, r"Rows (\d+) to (\d+): which")
    interval = range(first - FIRST_ROW, last - FIRST_ROW + 1)
    page.keyboard.press("1")
    question(page)
    assert saved_labels() == dict.fromkeys(interval, 0)

    for keys, edit, labels in (
        (f"/{first + 1}\n", "2", dict.fromkeys(interval, 1)),
        ("/OPEN\n", "Delete", {}),
    ):
        page.keyboard.type(keys)
        prompted(page, f"^Rows {first} to {last}: ")
        page.keyboard.press(edit)
        question(page)
        assert saved_labels() == labels


@over_both_links
def test_the_end_of_the_budget_shows_when_to_stop_and_offers_to_go_on(open_page, recording):
    page = open_page("--budget", "2")
    given = answer_truly(page, recording, 2)
    prompted(page, "The budget is spent")
    expect(part(page, "change")).to_contain_text("The last")
    error = part(page, "error").text_content()
    expect(part(page, "account")).to_contain_text(f"The expected error is {error}")
    expect(part(page, "curveLegend")).to_have_text(f"expected {error}")
    page.get_by_role("button", name="Go on for 2 more").click()
    given |= answer_truly(page, recording, 2)
    prompted(page, "The budget is spent")
    assert saved_labels() == given


@pytest.mark.parametrize(("scheme", "width", "height"), [("light", 1366, 768), ("dark", 400, 800)])
def test_text_stays_text_and_an_audit_is_blind(open_page, recording, scheme, width, height):
    options = "--audit", "1", "--media", "picture"
    page = open_page(*options, width=width, height=height, color_scheme=scheme)
    answer_truly(page, recording, 2)
    expect(part(page, "badge")).to_have_text(re.compile("guess is hidden"))
    expect(part(page, "cells")).to_contain_text(f"<i>note</i>{MARKUP}")
    expect(part(page, "states")).to_contain_text(NAMES[1])
    assert page.locator("[src=x], .bshmm :is(button, .messages) b, .cells i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for name in ("states", "signal", "player"):
        expect(part(page, name)).to_be_in_viewport(ratio=1)
