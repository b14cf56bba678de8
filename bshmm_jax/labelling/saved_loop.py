"""A saved labelling loop: NumPy's zip of arrays, with a JSON header that says what they are."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from msgspec import Struct, field

from bshmm_jax._arrays import MISSING
from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions import FAMILIES
from bshmm_jax.files.atomic import locked, replacing
from bshmm_jax.files.model_file import KINDS
from bshmm_jax.labelling.history import Checkpoint, Round
from bshmm_jax.labelling.learner import Fitted
from bshmm_jax.labelling.log import EDIT, Edits, Entry, Log
from bshmm_jax.labelling.recording import Recording
from bshmm_jax.labelling.relearning import draws_a_committee
from bshmm_jax.labelling.saved_loop_v1 import as_version_2
from bshmm_jax.labelling.stored_log import Store
from bshmm_jax.learning.priors import Prior
from bshmm_jax.models.base import CHAIN, HMM
from bshmm_jax.models.committee import Committee, representative
from bshmm_jax.models.general import LogLikelihoodHMM

if TYPE_CHECKING:
    from bshmm_jax.labelling.loop import LabellingLoop

FORMAT, VERSION = "bshmm-loop", 2
_KINDS: dict[str, Any] = {
    **{kind: cls for kind, (cls, _) in KINDS.items()},
    **{f"{name} family": family for name, family in FAMILIES.items()},
    "log-likelihood": LogLikelihoodHMM,
    "committee": Committee,
}


class _Options(Struct, kw_only=True, tag_field="model"):
    """The loop's arguments, under the format's own names. A user's function is stored as None."""

    strategy: str | None
    audit: float = field(name="audit_share")
    lengths: np.ndarray | None = field(name="sequence_lengths")
    exclude: np.ndarray | None = field(name="never_asked")
    cost: np.ndarray | None = field(name="costs")
    states: np.ndarray | None = field(name="true_states")


class _Given(_Options, tag="given"):
    mistakes: float = field(name="chance_of_mistake")
    learn: bool | None = field(name="refitted")
    fixed: list[str] | str = field(name="fixed_parameters")
    prior: dict[str, np.ndarray | None] | None
    sweeps: int = field(name="gibbs_sweeps")


class _Chosen(_Options, tag="chosen"):
    num_states: int = field(name="state_count")
    channels: bool = field(name="has_channels")
    kind: str | None = field(name="observed")


class _Fit(Struct):
    """A checkpoint. `model` is an index into the file's models; None if the labels choose it."""

    rounds: int
    model: int | None
    name: str
    moved: bytes
    point: tuple[int, float, float | None, float]


class _Saved(Struct):
    """The header. `log` holds every edit, and `entries` the number in each entry."""

    format: str
    version: int
    fingerprint: str
    options: _Given | _Chosen
    generator: str
    seed: np.ndarray
    log: np.ndarray
    entries: list[int]
    found: list[int]  # the entries that cannot be undone
    questions: np.ndarray
    models: list[Any]
    fits: list[_Fit]


class SavedLoop(Store):
    """A file that holds all of `loop` but its observations and the user's own code."""

    def __init__(self, path: Path, loop: "LabellingLoop") -> None:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a file; name one, such as loop.npz")
        super().__init__(path)
        self._loop = loop

    def read(self, content: bytes) -> Edits:
        if not content:
            return np.empty(0, EDIT)
        saved, _ = _parsed(self.path, content)
        _check_fits(self.path, saved, self._loop)
        return saved.log

    def write(self, log: Log) -> Log:
        content = _content(self._loop, log)
        with replacing(self.path) as draft:
            draft.write_bytes(content)
        self._loop.files_seen.add(_digest(content))
        self._written(log, content)
        return log


def save(loop: "LabellingLoop", path: Path) -> None:
    """Replaces only a file that this loop has read or written, or whose answers it has too."""
    store, log = SavedLoop(path, loop), loop.log
    with locked(path):
        old = path.read_bytes() if path.exists() else b""
        if _digest(old) not in loop.files_seen:
            lacking = Log(log.size, (Entry(store.read(old)),)).changes_from(log)
            if count := int((lacking["answer"] != MISSING).sum()):
                raise ValueError(
                    f"{path} holds answers for {count:,} sites that this loop lacks; go on from "
                    "them with LabellingLoop.load, or save to another file"
                )
        with replacing(path) as draft:
            draft.write_bytes(content := _content(loop, log))
    loop.files_seen.add(_digest(content))


def load(cls: Any, path: Path, obs: Any, own_model: Any, own_code: dict[str, Any]) -> Any:
    saved, arrays = _parsed(path, content := path.read_bytes())
    kinds = _KINDS | _kinds_in(own_model)
    # Version 1 may hold a subclass of HMM, for which the user's present model stands in.
    models = [
        _model(each, arrays, kinds) if own_model is None or each["kind"] in kinds else own_model
        for each in saved.models
    ]
    options = msgspec.structs.asdict(saved.options)
    if own_code["learn"] is not None and "learn" not in options:
        raise ValueError(f"the loop in {path} chooses its own model; leave learn out")
    for name in own_code.keys() & options.keys():
        options[name] = options[name] if own_code[name] is None else own_code[name]
        if options[name] is None:
            raise ValueError(f"{path} was saved with your own function as {name}; pass it again")
    options["key"] = jax.random.wrap_key_data(jnp.asarray(saved.seed), impl=saved.generator)
    try:
        if isinstance(saved.options, _Chosen):
            loop = cls.from_data(obs, **options)
        else:
            loop = cls(models[0], obs, **_heeded(options, models[0]))
    except ValueError as error:
        raise ValueError(f"{path} does not go with these arguments: {error}") from error
    _check_fits(path, saved, loop)

    edits = np.split(saved.log, np.cumsum(saved.entries)[:-1])
    entries = [Entry(x, None if i in saved.found else loop) for i, x in enumerate(edits)]
    loop.log, loop.offered = Log(loop.log.size, tuple(entries)), saved.questions
    loop.history.checkpoints = [
        Checkpoint(
            fit.rounds,
            entries[fit.rounds - 1],
            None if fit.model is None else Fitted(models[fit.model], fit.name),
            fit.moved,
            Round(*fit.point[:2], np.nan if fit.point[2] is None else fit.point[2], fit.point[3]),
        )
        for fit in saved.fits
    ]
    loop.files_seen.add(_digest(content))
    return loop


def _heeded(options: dict[str, Any], model: Any) -> dict[str, Any]:
    """The arguments without those that have no effect, which version 1 took in any case."""
    if not draws_a_committee(model, options["learn"]):
        del options["sweeps"]
    if prior := options["prior"]:
        like = representative(model)
        own = like.emission_family().prior_shapes() if isinstance(like, HMM) else ["emission"]
        options["prior"] = Prior(**{name: prior[name] for name in (*CHAIN, "stay", *own)})
    return options


def _content(loop: "LabellingLoop", log: Log) -> bytes:
    arrays: dict[str, Any] = {}

    def stored(array: Any) -> str:
        arrays[name := str(len(arrays))] = np.asarray(array)
        return name

    policy, truth = loop.policy, loop.history.truth
    at_sites = {"exclude": policy.exclude, "cost": policy.cost, "states": truth}
    options: dict[str, Any] = {
        name: x if x is None else x.reshape(loop.shape) for name, x in at_sites.items()
    }
    options |= {"strategy": policy.strategy, "audit": policy.audit, **loop.learning}
    options = {name: None if callable(x) else x for name, x in options.items()}
    if prior := options.get("prior"):
        options["prior"] = {
            k: x if x is None else np.asarray(x) for k, x in prior._asdict().items()
        }
    is_chosen, checkpoints = "num_states" in options, loop.history.of(log)
    fitted = [None if is_chosen else each.fitted for each in checkpoints]
    models = {id(each.model): each.model for each in fitted if each}
    index = {identity: place for place, identity in enumerate(models)}
    saved = _Saved(
        FORMAT,
        VERSION,
        _fingerprint(loop.recording, VERSION),
        (_Chosen if is_chosen else _Given)(lengths=loop.recording.whole.lengths, **options),
        str(jax.random.key_impl(policy.key)),
        np.asarray(jax.random.key_data(policy.key)),
        log.edits[1:],
        [len(entry.edits) for entry in log.rounds],
        [place for place, entry in enumerate(log.rounds) if entry.author is None],
        loop.offered,
        [_as_data(model, stored) for model in models.values()],
        [
            _Fit(each.rounds, fit and index[id(fit.model)], fit.name if fit else "", *each[3:])
            for each, fit in zip(checkpoints, fitted, strict=True)
        ],
    )
    header, stream = msgspec.json.encode(saved, enc_hook=stored), io.BytesIO()
    np.savez_compressed(stream, header=np.frombuffer(header, np.uint8), **arrays)
    return stream.getvalue()


def _parsed(path: Path, content: bytes) -> tuple[_Saved, dict[str, np.ndarray]]:
    try:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        header = json.loads(arrays["header"].tobytes())  # version 1 has NaN, unlike JSON
        kind, version = header["format"], header["version"]
        if kind == FORMAT and version in range(1, VERSION + 1):
            names = {cls.__name__: kind for kind, cls in _KINDS.items()}
            header = as_version_2(header, arrays, names) if version == 1 else header
            return msgspec.convert(header, _Saved, dec_hook=lambda _, name: arrays[name]), arrays
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not from LabellingLoop.save") from error
    raise ValueError(f"{path} is {kind!r} of version {version!r}; upgrade bshmm-jax to read it")


def _check_fits(path: Path, saved: _Saved, loop: "LabellingLoop") -> None:
    if saved.fingerprint != _fingerprint(loop.recording, saved.version):
        raise ValueError(
            f"{path} was saved with other observations; pass the same obs, or name another file"
        )
    if (most := saved.log["answer"].max(initial=0)) >= loop.num_states:
        raise ValueError(f"{path} has the answer {most}, and this loop {loop.num_states} states")


def _fingerprint(recording: Recording, version: int) -> str:
    values = recording.obs[recording.real].astype("<f4" if version == 1 else "<f8")
    layout = (
        b""
        if version == 1
        else np.append(recording.lengths, len(recording)).astype("<i8").tobytes()
    )
    return _digest(np.nan_to_num(values, nan=MISSING).tobytes() + layout)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _kind(cls: type) -> str:
    return next((kind for kind, each in _KINDS.items() if each is cls), f"own {cls.__name__}")


def _kinds_in(value: Any) -> dict[str, Any]:
    if isinstance(value, Frozen):
        return {_kind(type(value)): type(value)} | _kinds_in(tuple(vars(value).values()))
    parts = value if isinstance(value, tuple | list) else ()
    return {kind: cls for part in parts for kind, cls in _kinds_in(part).items()}


def _as_data(value: Any, stored: Callable[[Any], str]) -> Any:
    """Unlike a model file, it keeps every bit of the parameters, batched or per site too."""
    if isinstance(value, Frozen):
        parts = {name: _as_data(vars(value)[name], stored) for name in value.fields}
        return {"kind": _kind(type(value)), "parameters": parts}
    if isinstance(value, tuple):
        return [_as_data(each, stored) for each in value]
    return stored(value) if isinstance(value, np.ndarray | np.generic | jax.Array) else value


def _model(data: Any, arrays: dict[str, np.ndarray], kinds: dict[str, Any]) -> Any:
    if isinstance(data, list):
        return tuple(_model(each, arrays, kinds) for each in data)
    if isinstance(data, str):  # a location far from zero stays in NumPy's float64
        return arrays[data] if arrays[data].dtype == np.float64 else jnp.asarray(arrays[data])
    if not isinstance(data, dict):
        return data
    if (cls := kinds.get(data["kind"])) is None:
        raise ValueError(f"the loop was saved with your {data['kind']}; pass one as model=")
    parts = {name: _model(each, arrays, kinds) for name, each in data["parameters"].items()}
    return Committee(**parts) if cls is Committee else cls.unchecked(**parts)
