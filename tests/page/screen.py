"""What a person reads and does on the page."""

import re

import pytest

from tests.page.recording import FIRST_ROW

expect = pytest.importorskip("playwright.sync_api").expect
MARKS = [pytest.mark.browser, pytest.mark.slow]
QUESTION = r"^Row ([\d,]+): which state"

over_both_links = pytest.mark.parametrize("delay", [0, 0.3])


def part(page, name):
    return page.locator(f".bshmm [data-part={name}]")


def prompted(page, pattern):
    """The numbers that `pattern` finds in the heading, once it does."""
    script = """(pattern) =>
        document.querySelector(".bshmm [data-part=prompt]")?.textContent.match(pattern)?.slice(1)"""
    expect(part(page, "prompt")).to_have_text(re.compile(pattern))
    found = page.evaluate(script, pattern)
    return prompted(page, pattern) if found is None else [int(n.replace(",", "")) for n in found]


def question(page):
    """The row that is asked about."""
    return prompted(page, QUESTION)[0]


def answer_truly(page, states, count, first_row=FIRST_ROW):
    given = {}
    for _ in range(count):
        row = question(page)
        given[row - first_row] = state = int(states[row - first_row])
        page.keyboard.press("12"[state])
        expect(part(page, "status")).to_contain_text(f"row {row} ")
    return given


def go_to(page, text):
    page.keyboard.press("g")
    page.keyboard.type(f"{text}\n")


def point(page, name, across):
    """Puts the pointer over a chart, that share of the way across its rows."""
    box = part(page, name).locator(".overlay").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + 20)
