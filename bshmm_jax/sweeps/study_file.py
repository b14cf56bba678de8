"""Study files: TOML that names a built-in study and changes any of its parameters."""

import difflib
import itertools
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
import numpy as np
import xarray as xr

from bshmm_jax.studies.study import Study, integer, number, one_of, study_named, study_names
from bshmm_jax.sweeps.runner import MOST_REALIZATIONS, MOST_SEED, sweep

_COUNTS = {
    "realizations": Annotated[int, integer(1, MOST_REALIZATIONS)],
    "seed": Annotated[int, integer(0, MOST_SEED)],
}
_RANGE = {
    "start": Annotated[float, number(-1e38, 1e38)],
    "stop": Annotated[float, number(-1e38, 1e38)],
    "count": Annotated[int, integer(1, 10**6)],
    "spacing": Annotated[str, one_of("linear", "log")],
}


class StudyRun(NamedTuple):
    """A study with every parameter filled in and checked."""

    study: Study
    grid: dict[str, list[Any]]
    settings: dict[str, Any]
    realizations: int
    seed: int


def run_study(
    study: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    grid: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    realizations: int | None = None,
    seed: int | None = None,
    chunk: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run a built-in study, given by name or by a study file, as `bshmm sweep` does.

    `grid`, `settings`, `realizations` and `seed` override the file, which overrides the study's
    defaults. The other arguments, and the result, are those of `sweep`.

    Raises:
        ValueError: A key is unknown or its value out of range. Nothing has been computed.

    Example:
        >>> from bshmm_jax import sweeps
        >>> sweeps.run_study("figure1", grid={"eps": [0.1, 0.7]})
        Traceback (most recent call last):
        ValueError: grid.eps must be a number above 0 and below 0.5, not 0.7
    """
    changes = {"grid": grid, "settings": settings, "realizations": realizations, "seed": seed}
    run = load_study(study, {key: value for key, value in changes.items() if value is not None})
    values = itertools.chain(run.settings.values(), *run.grid.values())
    return sweep(
        run.study.kernel,
        run.grid,
        run.realizations,
        seed=run.seed,
        settings=run.settings,
        static=[axis for axis in run.grid if not run.study.parameters[axis].is_axis],
        dims=run.study.dims({axis: values[0] for axis, values in run.grid.items()} | run.settings),
        out=out,
        name=run.study.name,
        chunk=chunk,
        # A study's realisations stay valid in every version, unless a file that it reads is edited.
        spot_check=any(isinstance(value, str) and os.path.isfile(value) for value in values),
        progress=progress,
    )


def load_study(source: str | os.PathLike[str], changes: Mapping[str, Any]) -> StudyRun:
    """Lay the file `source` over its study's defaults, and `changes` over both."""
    path, names = Path(source), study_names()
    if str(source) in names and not path.is_file():
        path = study_named(str(source)).defaults
    elif not path.exists():
        raise ValueError(f"{path} is neither a file nor a built-in study ({', '.join(names)})")
    try:
        table = _read(path)
        if "study" not in table:
            raise ValueError(f'the key study is missing; begin with a line study = "{names[0]}"')
        study = study_named(_converted("study", table["study"], Annotated[str, one_of(*names)]))
        given = _checked(study, _read(study.defaults)) | _checked(study, table)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    given |= _checked(study, changes)
    grid, settings = (
        {key: given[key][1] for key in study.parameters if given[key][0] == section}
        for section in ("grid", "settings")
    )
    return StudyRun(study, grid, settings, given["realizations"], given["seed"])


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text; save the study file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"this is not valid TOML: {error}") from None


def _checked(study: Study, table: Mapping[str, Any]) -> dict[str, Any]:
    """The counts that `table` sets, and its parameters as (section, value)."""
    parameters = study.parameters
    homes = dict.fromkeys(_COUNTS, "at the top, before any [table]") | {
        key: "in [grid]" if each.is_axis else "in [settings]" for key, each in parameters.items()
    }
    _check_keys("", table, ["study", *_COUNTS, "grid", "settings"], homes)
    given = {key: _converted(key, table[key], _COUNTS[key]) for key in _COUNTS if key in table}
    for section, known in {
        "grid": [key for key, each in parameters.items() if not each.is_list],
        "settings": [key for key, each in parameters.items() if not each.is_axis],
    }.items():
        if not isinstance(entries := table.get(section, {}), Mapping):
            raise ValueError(f"{section} must be a table, [{section}], not {entries!r}")
        _check_keys(f"{section}.", entries, known, homes)
        for key, value in entries.items():
            if key in given:
                raise ValueError(f"{key} is both in [grid] and in [settings]; drop one")
            read = _distinct if section == "grid" or parameters[key].is_list else _converted
            given[key] = section, read(f"{section}.{key}", value, parameters[key].kind)
    return given


def _check_keys(
    prefix: str, table: Mapping[str, Any], known: Collection[str], homes: Mapping[str, str]
) -> None:
    for key in table:
        if key not in known:
            if key in homes:
                raise ValueError(f"{prefix}{key} belongs {homes[key]}")
            by_lower_case = {name.lower(): name for name in known}
            close = difflib.get_close_matches(key.lower(), by_lower_case, n=1)
            hint = (
                f"did you mean {by_lower_case[close[0]]}?" if close else f"use {', '.join(known)}"
            )
            raise ValueError(f"unknown key {prefix}{key}; {hint}")


def _converted(key: str, value: Any, kind: Any) -> Any:
    """One value in its one spelling, so that 1e5 is 100000 and "Gain" is "gain"."""
    rule, plain = get_args(kind)[1], value.item() if isinstance(value, np.generic) else value
    try:
        return msgspec.convert(str(plain).lower() if rule.pattern else plain, kind, strict=False)
    except msgspec.ValidationError:
        raise ValueError(f"{key} must be {rule.description}, not {value!r}") from None


def _distinct(key: str, entry: Any, kind: Any) -> list[Any]:
    """The values of a list, of a range or of one value alone."""
    entry = _range(key, entry) if isinstance(entry, Mapping) else entry
    values = [_converted(key, value, kind) for value in np.array(entry, object, ndmin=1).tolist()]
    if not values:
        raise ValueError(f"{key} is empty; give it at least one value")
    if len(set(values)) < len(values):
        raise ValueError(f"{key} repeats a value; give each one once")
    return values


def _range(key: str, entry: Mapping[str, Any]) -> list[float]:
    _check_keys(f"{key}.", entry, _RANGE, {})
    entry = {"spacing": "linear", **entry}
    if missing := [part for part in _RANGE if part not in entry]:
        raise ValueError(f"{key}.{missing[0]} is missing; a range needs start, stop and count")
    start, stop, count, spacing = (
        _converted(f"{key}.{part}", entry[part], kind) for part, kind in _RANGE.items()
    )
    if spacing == "log" and min(start, stop) <= 0:
        raise ValueError(f'{key} has spacing = "log", so its start and stop must be above 0')
    values = (np.geomspace if spacing == "log" else np.linspace)(start, stop, count)
    # 0.03, not 0.030000000000000002: the same on every machine, and a label that `sel` can find.
    return [float(f"{value:.12g}") for value in values]
