"""The manual's examples run, and its links lead somewhere."""

import functools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jax
import pytest
from markdown_it import MarkdownIt

from tests.tiers import quick_among

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = "README.md", "inference.md", "file-formats.md", "your-data.md"


def tokens(markdown):
    return MarkdownIt("commonmark").enable("table").parse(markdown)


def python_blocks(page):
    return [
        token
        for token in tokens(page.read_text(encoding="utf-8"))
        if token.type == "fence" and token.info.strip() == "python"
    ]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        lines_above = "\n" * (block.map[0] + 1)  # so that a traceback shows the page's own line
        exec(compile(lines_above + block.content, page, "exec"), namespace)


@functools.cache
def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    parsed = tokens(page.read_text(encoding="utf-8"))
    titles = [parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open"]
    slugs = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {*slugs, *(f"{slug}-{n}" for slug, count in slugs.items() for n in range(1, count))}


def broken_links(markdown, source):
    """The relative links and images that lead nowhere, in a text from the file `source`."""
    inline = [child for token in tokens(markdown) for child in token.children or []]
    links = [t.attrGet("href") or t.attrGet("src") for t in inline]
    broken = []
    for link in filter(None, links):
        scheme, _, path, _, anchor = urlsplit(unquote(link))
        target = source.parent / path if path else source
        if not scheme and (
            not target.exists()
            or (anchor and target.suffix == ".md" and anchor not in anchors(target))
        ):
            broken.append(link)
    return broken


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize(
    "name", quick_among([page.name for page in PAGES if python_blocks(page)], *QUICK)
)
def test_examples_run(name):
    is_with_a_peer = name == "coming-from.md"
    with jax.numpy_rank_promotion("allow" if is_with_a_peer else "raise"):
        if is_with_a_peer:
            pytest.importorskip("dynamax", reason="it needs the extra `bench`")
        run_examples(next(page for page in PAGES if page.name == name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes_under_another_name(page):
    fences = [token for token in tokens(page.read_text(encoding="utf-8")) if token.type == "fence"]
    assert {fence.info for fence in fences} <= {"python", "sh", "console", "toml", "text"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page.read_text(encoding="utf-8"), page) == []


def test_a_wrong_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n```py\nx = 2\n```\n\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError) as failure:
        run_examples(page)
    assert page.read_text().splitlines()[failure.traceback[-1].lineno] == "assert x == 2"


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    good = "# The `fit` step\n[a](page.md) [b](#the-fit-step) [c](https://doi.org) `x[0](y)`\n"
    page.write_text(good + "[d](gone.md) [e](page.md#gone) ![f](gone.png)\n")
    assert broken_links(page.read_text(), page) == ["gone.md", "page.md#gone", "gone.png"]
