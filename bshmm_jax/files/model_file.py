"""Model files: JSON that a person can read and edit."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions import FAMILIES, Emission
from bshmm_jax.files.atomic import replacing
from bshmm_jax.files.named import NamedModel
from bshmm_jax.files.words import listed, quoted
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, EmissionHMM, GaussianHMM
from bshmm_jax.models.stack import Stack

FORMAT = "bshmm-model"
VERSION = 3
MAX_BYTES = 2**24

# Each kind of model, and the arguments of its constructor.
KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "symmetric": (BinarySymmetricHMM, ("q", "eps")),
    "categorical": (CategoricalHMM, CategoricalHMM.fields),
    "gaussian": (GaussianHMM, GaussianHMM.fields),
    "emission": (EmissionHMM, EmissionHMM.fields),
    "stack": (Stack, Stack.fields),
}
Families = dict[str, type[Emission]]


class _Header(msgspec.Struct):
    """The keys of a file besides its model's. A whole number without its quotes is a name too."""

    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]
    states: list[str | int]
    columns: list[str | int]
    symbols: list[list[str | int] | None] | None = None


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
    if named.model.fixed_length is not None:
        raise ValueError("a model file holds no model whose parameters vary along the chain")
    names = {"states": named.states, "columns": named.columns, "symbols": named.symbols}
    content = {"format": FORMAT, "version": VERSION, **names, **as_data(named.model)}
    return _layout({key: x for key, x in content.items() if x is not None}, "") + "\n"


def as_data(value: Any) -> Any:
    """A model, a family or an array as JSON's objects, lists and numbers."""
    if isinstance(value, Emission):
        fields = {name: as_data(vars(value)[name]) for name in value.fields}
        return {"family": _family_name(type(value)), **fields}
    for kind, (cls, arguments) in KINDS.items():
        if type(value) is cls:
            return {"model": kind, **{name: as_data(getattr(value, name)) for name in arguments}}
    if isinstance(value, Frozen):
        kinds = ", ".join(cls.__name__ for cls, _ in KINDS.values())
        raise ValueError(f"a model file holds one of {kinds}, not a {type(value).__name__}")
    if isinstance(value, tuple):
        return [as_data(each) for each in value]
    array = np.asarray(value)
    # By way of text, so that a float32 keeps its short spelling.
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def _family_name(family: type[Emission]) -> str:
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
    known = FAMILIES | {_family_name(family).lower(): family for family in families}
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
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a model file") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"{path}: {error}") from None


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key.strip().lower() for key, _ in pairs]
    for key, count in Counter(keys).items():
        if count > 1:
            raise ValueError(f"{quoted(key)} is given {count} times; keep one")
    return {key: value for key, (_, value) in zip(keys, pairs, strict=True)}


def _named_model(content: Any, families: Families) -> NamedModel:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'this is not a model file, which has "format": "{FORMAT}"')
    if type(version := content.get("version")) is int and version > VERSION:
        raise ValueError(f"version {version} is newer than this bshmm_jax reads; upgrade it")
    keys = content.keys() & _Header.__struct_fields__
    header = msgspec.convert({key: content.pop(key) for key in keys}, _Header)
    model = model_from_data(content, families)
    if model.fixed_length is not None:
        raise ValueError('"transition" must be one matrix, with a row for each state')
    symbols = [list(map(str, words)) if words else None for words in header.symbols or ()] or None
    return NamedModel(model, list(map(str, header.states)), list(map(str, header.columns)), symbols)


def model_from_data(content: dict[str, Any], families: Families) -> Any:
    """The inverse of `as_data`, for a model."""
    kind = str(content.get("model")).strip().lower()
    if kind not in KINDS:
        raise ValueError(f'"model" must be one of {listed(list(KINDS))}')
    cls, names = KINDS[kind]
    return _built(cls, _arguments(content, "model", names, families), f"the model {kind}")


def _family(content: dict[str, Any], families: Families) -> Emission:
    name = str(content.get("family")).strip().lower()
    if name not in families:
        raise ValueError(
            f'an emission has a "family", one of {listed(list(families))}; for a family of your '
            "own, pass its class in families="
        )
    values = _arguments(content, "family", families[name].fields, families)
    # A family of several others takes each as an argument.
    flat = [part for x in values for part in (x if isinstance(x, list) else [x])]
    return _built(families[name], flat, f"the family {name}")


def _built(cls: type, arguments: list[Any], what: str) -> Any:
    try:
        return cls(*arguments)
    except TypeError as error:
        raise ValueError(f"{what}: {error}") from None


def _arguments(
    content: dict[str, Any], tag: str, names: Sequence[str], families: Families
) -> list[Any]:
    keys = [name.lower() for name in names]
    for key in (*content, *keys):
        if key != tag and (key in content) != (key in keys):
            fault = "is missing" if key in keys else "is unknown"
            raise ValueError(f"{quoted(key)} {fault}; this {tag} has {listed(keys)}")
    return [_value(content[key], key, families) for key in keys]


def _value(content: Any, name: str, families: Families) -> Any:
    if isinstance(content, dict):
        return (model_from_data if "model" in content else _family)(content, families)
    if isinstance(content, list) and content and all(isinstance(x, dict) for x in content):
        return [_value(each, name, families) for each in content]
    cells = np.array(content, dtype=object)
    if not all(type(cell) in (int, float) and abs(cell) < 1e300 for cell in cells.ravel()):
        raise ValueError(f'"{name}" must hold finite numbers without quotes, in rows of one length')
    return cells.astype(float)
