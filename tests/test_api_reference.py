"""docs/api.md covers everything public. `python docs/build_api.py` writes it afresh."""

import re

import pytest

import bshmm_jax as bs
from docs import build_api
from tests.test_docs import ROOT

NAMESPACES = "emissions", "files", "ising", "lattice", "plots", "sweeps"
MODULES = {"bs": bs, **{f"bs.{name}": getattr(bs, name) for name in NAMESPACES}}
PUBLIC = {
    f"{prefix}.{name}": getattr(module, name)
    for prefix, module in MODULES.items()
    for name in module.__all__
    if f"{prefix}.{name}" not in MODULES
}


def described(page):
    return sorted(re.findall(r"^### `(.+)`$", page, re.MULTILINE))


def test_the_page_has_every_public_name_and_no_other():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert described(page) == sorted(PUBLIC), "run python docs/build_api.py"
    assert described(build_api.page()) == sorted(PUBLIC)


def test_every_public_name_has_a_docstring_of_its_own():
    def is_documented(value):  # named tuples and dataclasses make one up from their fields
        return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")

    assert [name for name, v in PUBLIC.items() if callable(v) and not is_documented(v)] == []


@pytest.mark.parametrize(
    ("docstring", "markdown"),
    [
        (
            "Args:\n    a, b: one\n        two.\n    c: x: y.",
            "- `a`, `b`: one\n  two.\n- `c`: x: y.",
        ),
        (">>> 1  # doctest: +ELLIPSIS\n1", "```pycon\n>>> 1\n1\n```"),
        ("Example:\n    >>> 1\n    1", "```pycon\n>>> 1\n1\n```"),
    ],
)
def test_sections_become_markdown(docstring, markdown):
    assert list(build_api.paragraphs(f"Summary.\n\n{docstring}"))[-1] == markdown
