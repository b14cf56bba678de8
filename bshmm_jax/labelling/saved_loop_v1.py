"""Version 1 of the saved loop held the last answers, and for each round what it had changed."""

from typing import Any

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.history import packed
from bshmm_jax.labelling.log import CANT_TELL, Asked, edits_at

_OPTIONS = {
    "audit": "audit_share",
    "lengths": "sequence_lengths",
    "exclude": "never_asked",
    "cost": "costs",
    "states": "true_states",
    "mistakes": "chance_of_mistake",
    "learn": "refitted",
    "fixed": "fixed_parameters",
    "sweeps": "gibbs_sweeps",
    "num_states": "state_count",
    "channels": "has_channels",
    "kind": "observed",
}
_LEFT_OUT = {"exclude": None, "cost": None, "states": None, "mistakes": 0.0}


def as_version_2(
    header: dict[str, Any], arrays: dict[str, np.ndarray], kinds: dict[str, str]
) -> dict[str, Any]:
    """The header that says the same. `arrays` gains what it refers to.

    Args:
        kinds: the format's name for each class of the library, which version 1 named instead.
    """

    def stored(array: Any) -> str:
        arrays[name := str(len(arrays))] = np.asarray(array)
        return name

    def array(value: Any) -> np.ndarray:
        return arrays[value["array"]] if isinstance(value, dict) else np.asarray(value)

    def model(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(model, value))
        if not isinstance(value, dict) or "array" in value:
            return value["array"] if isinstance(value, dict) else value
        kind = kinds.get(value["class"], "own " + value["class"].strip("'"))
        return {"kind": kind, "parameters": {k: model(x) for k, x in value["fields"].items()}}

    def option(name: str, value: Any) -> Any:
        if name == "prior" and value:
            return {k: x if x is None else stored(array(x)) for k, x in value["fields"].items()}
        if name in ("lengths", "exclude", "cost", "states"):
            # Without lengths, a last axis of one is now a column.
            rows, last = (1, 1, *array(value).shape)[-2:]
            is_column = last == 1 < rows and header["options"]["lengths"] is None
            return stored(array(value)[..., 0]) if is_column else value and value["array"]
        value = array(value).item() if isinstance(value, dict) else value
        return None if value == "a function" else bool(value) if name == "learn" else value

    def changes(answers: np.ndarray, sites: np.ndarray) -> np.ndarray:
        state, asked = answers["state"][sites], answers["asked"][sites]
        answer = np.where((state == MISSING) & (asked != Asked.NEVER), CANT_TELL, state)
        return edits_at(sites, answer, asked=asked)

    answers, fitted, path = header["estimate"]
    answers, path = array(answers).copy(), array(path).copy()
    entries, fits = [], []
    if header["later"] and (differ := array(header["later"]) != answers).any():
        entries.append(changes(array(header["later"]), np.flatnonzero(differ)))
    for sites, before, moved, path_before, earlier in reversed(header["history"]):
        entries.append(changes(answers, array(sites)))
        change = path.astype(np.int16)
        answers[array(sites)], path[array(moved)] = array(before), array(path_before)
        fits.append((fitted, packed(change - path)))
        fitted = earlier
    fits.append((fitted, packed(path)))
    entries.append(changes(answers, np.flatnonzero(answers["state"] != MISSING)))

    options = {_OPTIONS.get(k, k): option(k, x) for k, x in (_LEFT_OUT | header["options"]).items()}
    offered = np.reshape(header["offered"], (-1, 2))
    return header | {
        "options": options | {"model": "chosen" if "state_count" in options else "given"},
        "generator": header["key"][1],
        "seed": header["key"][0]["array"],
        "log": stored(np.concatenate(entries[::-1])),
        "entries": list(map(len, entries[::-1])),
        "found": [0],
        "questions": stored(edits_at(offered[:, 0], asked=offered[:, 1])),
        "models": [model(fitted[0]) for fitted, _ in fits[::-1]],
        "fits": [
            {"rounds": i + 1, "model": i, "name": name, "moved": moved, "point": header["curve"][i]}
            for i, ((_, name), moved) in enumerate(fits[::-1])
        ],
    }
