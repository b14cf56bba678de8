"""Model files: JSON that a person can read and edit."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bshmm_jax.emissions import FAMILIES, Emission
from bshmm_jax.files.named import NamedModel
from bshmm_jax.files.words import listed, quoted
from bshmm_jax.files.writing import replacing
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, EmissionHMM, GaussianHMM

FORMAT = "bshmm-model"
# The three kinds that version 1 has are still written as version 1.
VERSION = 2
MAX_BYTES = 2**24

KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "symmetric": (BinarySymmetricHMM, ("q", "eps")),
    "categorical": (CategoricalHMM, CategoricalHMM.fields),
    "gaussian": (GaussianHMM, GaussianHMM.fields),
    "emission": (EmissionHMM, EmissionHMM.fields),
}


def write_model(named: NamedModel, path: str | os.PathLike[str]) -> None:
    """Writes a model file. `path` is replaced only once the file is complete.

    Example:
        >>> import pathlib, tempfile
        >>> import bshmm_jax as bs
        >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
        >>> named = bs.files.NamedModel(model, ["out", "in"], ["motion"], [["no", "yes"]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bs.files.write_model(named, pathlib.Path(folder, "model.json"))
        ...     bs.files.read_model(pathlib.Path(folder, "model.json")).model
        BinarySymmetricHMM(q=0.05, eps=0.1)
    """
    text = model_text(named)
    with replacing(Path(path)) as draft:
        draft.write_text(text, encoding="utf-8")


def model_text(named: NamedModel) -> str:
    kind = next((kind for kind, (cls, _) in KINDS.items() if type(named.model) is cls), None)
    if kind is None or named.model.fixed_length is not None:
        raise ValueError(
            "a model file holds a BinarySymmetricHMM, CategoricalHMM, GaussianHMM or "
            "EmissionHMM whose parameters do not vary along the chain"
        )
    content = {
        "format": FORMAT,
        "version": VERSION if kind == "emission" else 1,
        "model": kind,
        "states": named.states,
        "columns": named.columns,
        **({} if named.symbols is None else {"symbols": named.symbols}),
    }
    content |= {name: _plain(getattr(named.model, name)) for name in KINDS[kind][1]}
    return _layout(content, "") + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Emission):
        fields = {name: _plain(vars(value)[name]) for name in value.fields}
        return {"family": _name_of(type(value)), **fields}
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    # By way of text, so that a float32 keeps its short spelling.
    return np.asarray(value).astype(str).astype(float).tolist()


def _name_of(family: type[Emission]) -> str:
    return family.name if family.name and FAMILIES.get(family.name) is family else family.__name__


def _layout(value: Any, margin: str) -> str:
    """JSON with a line for each field, and for each row of a table."""
    inner = margin + "  "
    if isinstance(value, dict):
        lines, ends = [f'"{key}": {_layout(each, inner)}' for key, each in value.items()], "{}"
    elif isinstance(value, list) and len(value) > 1 and isinstance(value[0], list | dict):
        lines, ends = (
            [_layout(x, inner) if isinstance(x, dict) else _compact(x) for x in value],
            "[]",
        )
    else:
        return _compact(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{ends[1]}"


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def read_model(
    path: str | os.PathLike[str], *, families: Sequence[type[Emission]] = ()
) -> NamedModel:
    """Reads a model file, and checks its parameters as the model's constructor does.

    Args:
        families: the classes of any emission families of your own that the file names.
    """
    known = FAMILIES | {_name_of(family).lower(): family for family in families}
    with open(path, "rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a model file")
    try:
        return _named_model(json.loads(content, object_pairs_hook=_fields), known)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}, column {error.colno}: a model file is JSON, and this "
            f"is not ({error.msg})"
        ) from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; a model file is JSON in UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a model file") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key.strip().lower() for key, _ in pairs]
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"{quoted(key)} is given {count} times; keep one")
    return {key: value for key, (_, value) in zip(keys, pairs, strict=True)}


def _named_model(content: Any, families: dict[str, type[Emission]]) -> NamedModel:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'this is not a model file, which has "format": "{FORMAT}"')
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(f"version {version} is newer than this bshmm_jax reads; upgrade it")
    if version not in range(1, VERSION + 1):
        raise ValueError(f'"version" must be 1 or {VERSION}, without quotes')
    kind = str(content.get("model")).strip().lower()
    if kind not in KINDS:
        raise ValueError(f'"model" must be one of {listed(list(KINDS))}')
    cls, parameters = KINDS[kind]
    has_symbols = "symbols" in content if kind == "emission" else kind != "gaussian"
    names = ["states", "columns", *["symbols"] * has_symbols]
    _require_keys(content, ["format", "version", "model", *names, *parameters], f"a {kind} model")
    values = (
        _family(content[name], families)
        if (kind, name) == ("emission",) * 2
        else _numbers(content[name], name)
        for name in parameters
    )
    model = cls(*values)
    if model.fixed_length is not None:
        raise ValueError('"transition" must be one matrix, with a row for each state')
    return NamedModel(model, *(_as_names(content[name]) for name in names))


def _require_keys(content: dict[str, Any], keys: list[str], what: str) -> None:
    for key in (*content, *keys):
        if (key in content) != (key in keys):
            fault = "is missing" if key in keys else "is unknown"
            raise ValueError(f"{quoted(key)} {fault}; {what} has {listed(keys)}")


def _family(content: Any, families: dict[str, type[Emission]]) -> Emission:
    name = str(content.get("family")).strip().lower() if isinstance(content, dict) else ""
    if name not in families:
        raise ValueError(
            f'an emission has a "family", one of {listed(list(families))}; for a family of your '
            "own, pass its class in families="
        )
    family = families[name]
    _require_keys(content, ["family", *map(str.lower, family.fields)], f"the family {name}")
    arguments: list[Any] = []
    for field, value in ((field, content[field.lower()]) for field in family.fields):
        parts = value if isinstance(value, list) and value else [value]
        nested = all(isinstance(part, dict) for part in parts)
        arguments += (
            [_family(part, families) for part in parts] if nested else [_numbers(value, field)]
        )
    try:
        return family(*arguments)
    except TypeError as error:
        raise ValueError(f"the family {name}: {error}") from None


def _numbers(value: Any, name: str) -> np.ndarray:
    cells = np.array(value, dtype=object)
    if not all(type(cell) in (int, float) and abs(cell) < 1e300 for cell in cells.ravel()):
        raise ValueError(f'"{name}" must hold finite numbers without quotes, in rows of one length')
    return cells.astype(float)


def _as_names(value: Any) -> Any:
    """A whole number typed without its quotes is a name too."""
    if isinstance(value, list):
        return [str(each) if type(each) is int else _as_names(each) for each in value]
    return value
