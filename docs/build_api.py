"""Writes api.md from the package's signatures and docstrings: `python docs/build_api.py`."""

import ast
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bshmm_jax as bs
from bshmm_jax._pytrees import Frozen

# The title of each layer of the package, in the order of the page.
SECTIONS = {
    "models": "Models",
    "emissions": "Emission families",
    "_arrays": "Symbols and gaps",
    "inference": "Inference",
    "active": "Choosing labels",
    "learning": "Learning",
    "sweeps": "Sweeps",
    "ising": "Physics",
    "lattice": "Lattices",
    "files": "Files",
    "plots": "Plots",
}
HOMES = {"_spins": "_arrays", "kernels": "inference"}
WIDTH = 96
# Models and families have further methods, which are for the package's own use.
FOR_SUBCLASSES = {"site_shape", "log_density", "draw", "cdf", "start", "update", "accepts"}
INTERNAL = {"emission_family", "with_offset", "gaps", "accepts"}

INTRODUCTION = """\
# API reference

Everything public, after `import bshmm_jax as bs`. `python docs/build_api.py` writes this page from
the docstrings, whose examples run as tests.

N is the number of sites, K of states, M of symbols and D of channels; `...` and `*batch` are any
leading axes. The arguments `obs`, `labels`, `lengths` and `schedule` mean the same everywhere, and
are described under [`smooth`](#bssmooth)."""

# A number cannot carry a docstring.
CONSTANTS = {
    "bs.MISSING": "Marks an absent symbol or label, and a path past its sequence's length."
}


def public_names() -> dict[str, dict[str, Any]]:
    """For each layer, its public objects by their full names."""
    layers: dict[str, dict[str, Any]] = {layer: {} for layer in SECTIONS}
    for name in sorted(bs.__all__, key=str.lower):
        value = getattr(bs, name)
        if inspect.ismodule(value):
            for inner in sorted(value.__all__, key=str.lower):
                layers[name][f"bs.{name}.{inner}"] = getattr(value, inner)
        else:
            layer = value.__module__.split(".")[1] if callable(value) else "_arrays"
            layers[HOMES.get(layer, layer)][f"bs.{name}"] = value
    return layers


def signature(name: str, value: Any) -> str:
    """The call, with its result as the source spells it: aliases and shapes are kept."""
    if (
        inspect.isclass(value)
        and issubclass(value, Frozen)
        and "named" in inspect.signature(value).parameters
    ):
        arguments = ", ".join(value.fields)
    else:
        bare = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(value).parameters.values()
            if parameter.name != "self"
        ]
        arguments = str(inspect.Signature(bare))[1:-1]
    result = ""
    if not inspect.isclass(value):
        definition = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
        assert isinstance(definition, ast.FunctionDef)
        result = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    if len(f"{name}({arguments}){result}") > WIDTH:
        lines = textwrap.fill(arguments, WIDTH, initial_indent="    ", subsequent_indent="    ")
        arguments = f"\n{lines}\n"
    return f"```text\n{name}({arguments}){result}\n```"


def paragraphs(docstring: str) -> Iterator[str]:
    """A docstring in Google's style, as Markdown."""
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        title, _, rest = paragraph.partition("\n")
        body = textwrap.dedent(rest)
        if title == "Example:" or title.lstrip().startswith(">>>"):
            example = body if title == "Example:" else textwrap.dedent(paragraph)
            yield f"```pycon\n{re.sub(r' *# doctest: .*', '', example)}\n```"
        elif title in ("Args:", "Attributes:", "Raises:"):
            yield f"**{title[:-1].replace('Args', 'Arguments')}**"
            yield "\n".join(map(list_item, re.split(r"\n(?=\S)", body)))
        elif title == "Returns:":
            yield f"**Returns:** {body}"
        else:
            yield paragraph


def list_item(entry: str) -> str:
    names, _, meaning = entry.partition(": ")
    quoted = ", ".join(f"`{name}`" for name in names.split(", "))
    return f"- {quoted}: " + meaning.replace("\n    ", "\n  ")


def members(cls: type) -> dict[str, Any]:
    """The documented methods and properties. What models inherit is for the package's own use."""
    owners = [cls] if issubclass(cls, Frozen) else cls.__mro__[::-1]
    found = {
        name: member
        for owner in owners
        if owner.__module__.startswith("bshmm_jax")
        for name, member in vars(owner).items()
        if isinstance(member, property | classmethod) or inspect.isfunction(member)
    }
    public = {name for name, m in found.items() if m.__doc__ and not name.startswith("_")}
    if issubclass(cls, bs.emissions.Emission):
        public &= FOR_SUBCLASSES if cls is bs.emissions.Emission else set()
    else:
        public -= INTERNAL
    return {name: member for name, member in found.items() if name in public}


def entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if not callable(value):
        yield f"`{value!r}`. {CONSTANTS[name]}"
        return
    short = name.rpartition(".")[2]
    if name != f"bs.{short}" and getattr(bs, short, None) is value:
        yield f"The same as [`bs.{short}`](#bs{short.lower()})."
        return
    if has_a_call(value):
        yield signature(name, value)
    yield from paragraphs(value.__doc__)
    if inspect.isclass(value):
        for attribute, member in members(value).items():
            yield f"#### `{short}.{attribute}`"
            if not isinstance(member, property):
                yield signature(attribute, getattr(value, attribute))
            yield from paragraphs(member.__doc__)


def has_a_call(value: Any) -> bool:
    """Warnings are not built by users, and nor is a class whose arguments are private."""
    if inspect.isclass(value) and issubclass(value, Warning):
        return False
    return not any(name.startswith("_") for name in inspect.signature(value).parameters)


def contents(layers: dict[str, dict[str, Any]]) -> str:
    rows = ["| Section | Names |", "|---|---|"]
    seen: Counter[str] = Counter()
    for layer, names in layers.items():
        links = []
        for name in names:
            anchor = name.lower().replace(".", "")
            repeat = f"-{seen[anchor]}" if seen[anchor] else ""  # as GitHub tells Fit from fit
            links.append(f"[`{name.removeprefix('bs.')}`](#{anchor}{repeat})")
            seen[anchor] += 1
        rows.append(f"| {SECTIONS[layer]} | {', '.join(links)} |")
    return "\n".join(rows)


def page() -> str:
    layers = public_names()
    parts = [INTRODUCTION, contents(layers)]
    for layer, names in layers.items():
        parts.append(f"## {SECTIONS[layer]}")
        for name, value in names.items():
            parts.extend(entry(name, value))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
