"""Study files: TOML that names a built-in study and changes any of its parameters."""

import difflib
import importlib
import json
import os
import pkgutil
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bshmm_jax.sweeps import studies
from bshmm_jax.sweeps.runner import MOST_REALIZATIONS, MOST_SEED, sweep
from bshmm_jax.sweeps.study import Rule, Study, integer, number, one_of

_COUNTS = {"realizations": integer(1, MOST_REALIZATIONS), "seed": integer(0, MOST_SEED)}
_RANGE = {
    "start": number(),
    "stop": number(),
    "count": integer(1, 10**6),
    "spacing": one_of("linear", "log"),
}


class StudyRun(NamedTuple):
    """A study with every parameter filled in and checked."""

    name: str
    study: Study
    grid: dict[str, list[Any]]
    settings: dict[str, Any]
    realizations: int
    seed: int


def study_names() -> list[str]:
    """The names of the built-in studies."""
    modules = pkgutil.iter_modules(studies.__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def is_built_in(result: xr.Dataset) -> bool:
    """Whether a built-in study made `result`, and not a user's sweep that shares its name."""
    name = result.attrs.get("study")
    return name in study_names() and set(json.loads(result.attrs["settings"])) == set(
        _study(name).settings
    )


def _study(name: str) -> Study:
    return importlib.import_module(f"{studies.__name__}.{name}").STUDY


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
    return sweep(
        run.study.kernel,
        run.grid,
        run.realizations,
        seed=run.seed,
        settings=run.settings,
        static=[axis for axis in run.grid if axis in run.study.settings],
        dims=run.study.dims({axis: values[0] for axis, values in run.grid.items()} | run.settings),
        keep=run.study.keep,
        out=out,
        name=run.name,
        chunk=chunk,
        progress=progress,
    )


def load_study(source: str | os.PathLike[str], changes: Mapping[str, Any]) -> StudyRun:
    """Lay the file `source` over its study's defaults, and `changes` over both."""
    path, names = Path(source), study_names()
    if str(source) in names and not path.is_file():
        path = _defaults_path(str(source))
    elif not path.exists():
        raise ValueError(f"{path} is neither a file nor a built-in study ({', '.join(names)})")
    try:
        table = _read(path)
        if "study" not in table:
            raise ValueError(f'the key study is missing; begin with a line study = "{names[0]}"')
        name = one_of(*names).apply("study", table.pop("study"))
        study = _study(name)
        layers = [_checked(study, _read(_defaults_path(name))), _checked(study, table)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    values: dict[str, Any] = {}
    for layer in *layers, _checked(study, changes):
        for key in study.settings:  # the last to set it says whether it is a setting or an axis
            if len(given := {f"grid.{key}", f"settings.{key}"} & set(layer)) == 2:
                raise ValueError(f"{key} is both in [grid] and in [settings]; drop one")
            if given:
                values.pop(f"grid.{key}", None)
        values |= layer
    axes = [key for key in (*study.axes, *study.settings) if f"grid.{key}" in values]
    return StudyRun(
        name,
        study,
        grid={axis: values[f"grid.{axis}"] for axis in axes},
        settings={key: values[f"settings.{key}"] for key in study.settings if key not in axes},
        realizations=values["realizations"],
        seed=values["seed"],
    )


def _defaults_path(name: str) -> Path:
    """A wheel carries `experiments/NAME.toml` beside the study's module; a checkout does not."""
    packaged = Path(studies.__file__).with_name(f"{name}.toml")
    return packaged if packaged.exists() else packaged.parents[3] / "experiments" / packaged.name


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text; save the study file as UTF-8") from None
    except RecursionError:
        raise ValueError("this is nested too deeply to be a study file") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"this is not valid TOML: {error}") from None


def _checked(study: Study, table: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that `table` sets, under dotted keys."""
    homes = {
        **dict.fromkeys(_COUNTS, "at the top, before any [table]"),
        **dict.fromkeys(study.axes, "in [grid]"),
        **dict.fromkeys(study.settings, "in [settings]"),
    }
    _check_keys("", table, ["study", *_COUNTS, "grid", "settings"], homes)
    values = {key: rule.apply(key, table[key]) for key, rule in _COUNTS.items() if key in table}
    for section, rules, read in [
        (
            "grid",
            {**study.axes, **{k: r for k, r in study.settings.items() if not r.is_list}},
            _axis,
        ),
        ("settings", study.settings, Rule.apply),
    ]:
        entries = table.get(section, {})
        if not isinstance(entries, Mapping):
            raise ValueError(f"{section} must be a table, [{section}], not {entries!r}")
        _check_keys(f"{section}.", entries, rules, homes)
        for key, value in entries.items():
            values[f"{section}.{key}"] = read(rules[key], f"{section}.{key}", value)
    return values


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


def _axis(rule: Rule, key: str, entry: Any) -> list[Any]:
    if isinstance(entry, Mapping):
        entry = _range(key, entry)
    if hasattr(entry, "tolist"):
        entry = entry.tolist()
    is_list = isinstance(entry, list | tuple | range)
    values = [rule.apply(key, value) for value in (entry if is_list else [entry])]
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
        rule.apply(f"{key}.{part}", entry[part]) for part, rule in _RANGE.items()
    )
    if spacing == "log" and min(start, stop) <= 0:
        raise ValueError(f'{key} has spacing = "log", so its start and stop must be above 0')
    values = (np.geomspace if spacing == "log" else np.linspace)(start, stop, count)
    # 0.03, not 0.030000000000000002: the same on every machine, and a label that `sel` can find.
    return [float(f"{value:.12g}") for value in values]
