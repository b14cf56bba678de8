"""A saved labelling loop: NumPy's zip of arrays, with a JSON header that says what they are."""

import hashlib
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bshmm_jax as bs
from bshmm_jax._pytrees import Frozen
from bshmm_jax.files.writing import replacing
from bshmm_jax.labelling.answers import Answers
from bshmm_jax.labelling.engine import Fitted, Progress, Round, Step
from bshmm_jax.labelling.recording import Recording

FORMAT, VERSION = "bshmm-loop", 1
_OWN_CODE = "a function"


def write_loop(loop: Any, path: str | os.PathLike[str], answers: Answers | None = None) -> None:
    """`answers` are later ones than the loop has been told, which it takes in when it is read."""
    engine, shape = loop._engine, loop._real.shape
    estimate, curve, history = engine.progress
    at_sites = {"exclude": engine.exclude, "cost": engine.cost, "states": engine.truth}
    options = {name: x.reshape(shape) for name, x in at_sites.items() if x is not None}
    options |= {"strategy": engine.strategy} | (
        {"mistakes": engine.mistakes} if engine.mistakes else {}
    )
    options |= {"audit": engine.audit, "lengths": engine.recording.whole.lengths, **loop._learning}
    content = {
        "fingerprint": _fingerprint(engine.recording),
        "options": {name: _OWN_CODE if callable(x) else x for name, x in options.items()},
        "key": [jax.random.key_data(engine.key), str(jax.random.key_impl(engine.key))],
        "estimate": [estimate.answers, estimate.fitted, estimate.path],
        "curve": curve,
        "history": history,
        "offered": list(loop._offered.items()),
        "later": answers,
    }
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, "version": VERSION, **_encoded(content, arrays)})
    with replacing(Path(path)) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_loop(
    kind: Any, path: str | os.PathLike[str], obs: Any, model: Any, code: dict[str, Any]
) -> Any:
    content = _read(path, model)
    options = content["options"] | {name: x for name, x in code.items() if x is not None}
    for name in code:
        if options.get(name) == _OWN_CODE:
            raise ValueError(f"{path} was saved with your own function as {name}; pass it again")
    data, impl = content["key"]
    options["key"] = jax.random.wrap_key_data(data, impl=impl)
    answers, fitted, decoded = content["estimate"]
    if "num_states" in options and "learn" in options:
        raise ValueError(f"the loop in {path} chooses its own model; leave learn out")
    try:
        loop = (
            kind.from_data(obs, **options)
            if "num_states" in options
            else kind(fitted[0], obs, **options)
        )
    except ValueError as error:
        raise ValueError(f"{path} does not go with these arguments: {error}") from error
    engine = loop._engine
    if _fingerprint(engine.recording) != content["fingerprint"]:
        raise ValueError(f"{path} was saved with other observations; pass the same obs")
    engine.progress = Progress(
        engine.estimated(answers, Fitted(*fitted), decoded),
        [Round(*point) for point in content["curve"]],
        [Step(*step)._replace(fitted=Fitted(*step[-1])) for step in content["history"]],
    )
    loop._offered.update(content["offered"])
    if content["later"] is not None and (content["later"] != answers).any():
        engine.revise(content["later"])
    return loop


def _read(path: str | os.PathLike[str], model: Any) -> dict[str, Any]:
    with open(path, "rb") as stream:
        try:
            arrays = dict(np.load(stream, allow_pickle=False))
            header = json.loads(arrays["header"].tobytes())
            kind, version = header["format"], header["version"]
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged, or is not from LabellingLoop.save") from error
    if (kind, version) != (FORMAT, VERSION):
        raise ValueError(f"{path} is {kind!r} of version {version!r}; upgrade bshmm-jax to read it")
    return _decoded(header, arrays, _classes_in(model))


def _fingerprint(recording: Recording) -> str:
    values = np.nan_to_num(recording.obs[recording.real].astype(np.float32), nan=bs.MISSING)
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """`value` in JSON's types, with each array moved to `arrays`."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays[name := str(len(arrays))] = np.asarray(value)
        return {"array": name}
    if isinstance(value, Frozen | bs.Prior):
        fields = value._asdict() if isinstance(value, bs.Prior) else vars(value)
        return {"class": _name(type(value)), "fields": _encoded(fields, arrays)}
    if isinstance(value, dict):
        return {name: _encoded(each, arrays) for name, each in value.items()}
    return [_encoded(each, arrays) for each in value] if isinstance(value, list | tuple) else value


def _decoded(value: Any, arrays: dict[str, Any], own: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each, arrays, own) for each in value)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"array"}:
        return arrays[value["array"]]
    parts = {name: _decoded(each, arrays, own) for name, each in value.items()}
    if parts.keys() != {"class", "fields"}:
        return parts
    if (name := parts["class"]) == "Prior":
        return bs.Prior(**parts["fields"])
    found = own.get(name) or getattr(bs, name, None) or getattr(bs.emissions, name, None)
    if not (isinstance(found, type) and issubclass(found, Frozen)):
        raise ValueError(f"the loop was saved with your own class {name}; pass one as model=")
    if found is bs.Committee:
        return bs.Committee(**parts["fields"])
    # A location far from zero stays in NumPy's float64.
    return jax.tree.map(
        lambda x: x if x.dtype == np.float64 else jnp.asarray(x), found.unchecked(**parts["fields"])
    )


def _name(kind: type) -> str:
    """A user's class must not pass for one of the library's that has the same name."""
    return kind.__name__ if kind.__module__.startswith("bshmm_jax.") else f"'{kind.__name__}'"


def _classes_in(value: Any) -> dict[str, Any]:
    if isinstance(value, Frozen):
        return {_name(type(value)): type(value)} | _classes_in(tuple(vars(value).values()))
    parts = value if isinstance(value, tuple | list) else ()
    return {name: kind for part in parts for name, kind in _classes_in(part).items()}
