"""The tables that Audacity, Raven, BORIS and ELAN export, each turned into one of intervals."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd

from bshmm_jax.files._grid import as_utf8, is_numeric
from bshmm_jax.files.table import Table
from bshmm_jax.files.times import moment
from bshmm_jax.files.words import as_number, is_gap, listed, name_key, tidy, word_key

START, END = "start (s)", "end (s)"
# Columns that may name the data's sequences. The first two tell recordings apart in any case.
RECORDINGS, TIERS = ("Observation id", "Subject"), ("tier", "participant")

_RAVEN = ("Begin Time (s)", "End Time (s)")
_RAVEN_WORDS = ("View", "Begin File", "End File", "Begin Path", "End Path")
_BORIS_AGGREGATED = ("Behavior", "Start (s)", "Stop (s)")
_BORIS_EVENTS = (("Time", "Behavior", "Status"), ("Time", "Behavior", "Behavior type"))
_ELAN_FORMATS = {
    "hh:mm:ss.ms": re.compile(r"\d+:\d\d:\d\d\.\d+"),
    "ss.msec": re.compile(r"\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?"),
    "msec": re.compile(r"\d+"),
    "frames": re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
_ELAN_WORDS = re.compile(r"(Begin Time|End Time|Duration) - .*|File|File Path")
_ELAN_HEADERS = tuple((f"Begin Time - {name}",) for name in list(_ELAN_FORMATS)[:3])
HEADERS = (_RAVEN, _BORIS_AGGREGATED, *_BORIS_EVENTS, *_ELAN_HEADERS)

_AUDACITY = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:\"?-?\d[\d.,eE+-]*+\"?(?:[\t\r\n]|$)){2}")
_TWO_TIMES_FIRST = re.compile(
    rb'(?:\xef\xbb\xbf)?(?:\s|"?#.*+)*+(?:[^\t\n]*+\t){0,2}"?-?\d[^\t\n]*+\t"?-?\d'
)
_HEADER = re.compile(rb'^"?+[^\d\\\s].*label', re.I | re.M)


def _intervals(like: Table, start: pd.Series, end: pd.Series, label: pd.Series) -> Table:
    """Rows under the names that a label file has, with the columns that may name sequences."""
    cells = pd.DataFrame({START: start.to_numpy(), END: end.to_numpy()}, start.index, dtype=object)
    cells["label"] = label.to_numpy()
    for name in (*RECORDINGS, *TIERS):
        if name in like:
            cells[name] = like.column(name).loc[start.index].to_numpy()
    return dataclasses.replace(like, cells=cells.drop_duplicates(), units={})


def _table(path: Path, rows: dict[int, list[str]], names: list[str], decimal: str = ".") -> Table:
    cells = [[*row, *[""] * len(names)][: len(names)] for row in rows.values()]
    return Table(path, pd.DataFrame(cells, list(rows), names, object), "\t", decimal, tuple(names))


def without_header(path: Path, content: bytes) -> Table | None:
    """An Audacity track or ELAN's lines of annotations; None for any other file."""
    if content.startswith(b"PK\x03\x04") or not _TWO_TIMES_FIRST.match(content):
        return None
    lines = {
        number: [re.sub(r'^"(.*)"$', r"\1", cell) for cell in line.split("\t")]
        for number, line in enumerate(as_utf8(path, content).decode().split("\n"), 1)
        # Audacity starts a range of frequencies with \, and ELAN a line on its media with "#.
        if line.strip() and not line.startswith(("\\", "#", '"#'))
    }
    if _AUDACITY.match(content) and not _HEADER.search(content):
        commas = any("," in row[0] for row in lines.values())
        return _table(path, lines, [START, END, "label"], "," if commas else ".")
    return _elan_lines(path, lines)


def _elan_lines(path: Path, lines: dict[int, list[str]]) -> Table | None:
    """Tier, participant, then begin, end and duration in each chosen format, then the value."""
    width = min(map(len, lines.values()), default=0)
    formats = [
        next((n for n, f in reversed(_ELAN_FORMATS.items()) if all(map(f.fullmatch, column))), None)
        for column in zip(*(row[:width] for row in lines.values()), strict=True)
    ]
    begin = next((i for i, name in enumerate(formats[:3]) if name and name in formats[i + 1 :]), 0)
    if not begin or (name := formats[begin]) in (None, "frames"):
        return None
    each = formats.index(name, begin + 1) - begin
    names = [*TIERS[:begin], *map(str, range(max(map(len, lines.values())) + 1))]
    file = _table(path, lines, names)
    first, second, third = (
        _elan_seconds(file.cells.iloc[:, min(begin + k * each, len(names) - 1)], str(name))
        for k in range(3)
    )
    has_duration = bool(np.allclose(third, second - first, atol=0.002))
    if name == "msec" and not has_duration and begin < 2:  # any whole numbers look like these
        return None
    end = second if (second >= first).all() else first + second
    values = file.cells.iloc[:, min(begin + (2 + has_duration) * each, len(names) - 1)]
    labels = file.column("tier") if values.map(is_gap).all() else values
    return _intervals(file, first.map(repr), end.map(repr), labels)


def _elan_seconds(cells: pd.Series, name: str) -> pd.Series:
    if name == "hh:mm:ss.ms":
        return cells.map(lambda cell: moment(cell).day_first).astype(float)
    return cells.map(as_number).astype(float) / (1000 if name == "msec" else 1)


def with_header(file: Table, sequence: str | None) -> Table | None:
    """The intervals of a table from Raven, BORIS or ELAN; None for any other table."""
    if not sequence or sequence not in file:
        return _with_header(file)
    # Someone added the data's column of sequences, or named that after one of the export's.
    sequences = file.column(sequence)
    others = file.cells.drop(columns=sequences.name)
    parts = [
        (_with_header(dataclasses.replace(file, cells=cells)), name)
        for name, cells in others.groupby(sequences, sort=False)
    ]
    frames = [
        part.cells.assign(**{sequence: str(name)}) for part, name in parts if part is not None
    ]
    return dataclasses.replace(file, cells=pd.concat(frames), units={}) if frames else None


def _with_header(file: Table) -> Table | None:
    def has(names: tuple[str, ...]) -> bool:
        return all(name in file for name in names)

    if has(_RAVEN) and (has(("Selection",)) or not has(("label",))):
        return _intervals(file, *map(file.column, (*_RAVEN, _raven_labels(file))))
    for (begin,) in filter(has, _ELAN_HEADERS):
        return _elan_columns(file, begin.removeprefix("Begin Time - "))
    if has(("label",)):
        return None
    if has(_BORIS_AGGREGATED):
        behaviour, start, stop = map(file.column, _BORIS_AGGREGATED)
        return _intervals(file, start, stop, behaviour)
    for names in filter(has, _BORIS_EVENTS):
        return _boris_events(file, names[-1])
    return None


def _raven_labels(file: Table) -> str:
    """The column of annotations, which Raven's users name as they like."""
    filled = [name for name, cells in file.cells.items() if not cells.map(is_gap).all()]
    chosen = [n for key in ("label", "annotation") for n in filled if name_key(str(n)) == key][:1]
    words = [
        str(name)
        for name in filled
        if name not in _RAVEN_WORDS and not file.column(str(name)).map(is_numeric).any()
    ]
    if not len(file):
        return _RAVEN[0]
    if len(names := chosen or words) != 1:
        found = f"several columns of annotations, {listed(words)}" if words else "no annotations"
        raise ValueError(f"{file.path} has {found}; name the one with the states 'label'")
    return str(names[0])


def _boris_events(file: Table, status: str) -> Table:
    """Pairs each START with the next STOP of its subject and behaviour."""
    kinds = file.column(status).map(tidy).str.upper()
    known = kinds.isin(["START", "STOP", "POINT"]).to_numpy()
    file.refuse(status, ~known, "is not START, STOP or POINT")
    named = (file.column(name) for name in ("Behavior", *RECORDINGS) if name in file)
    keys = zip(*(column.map(word_key) for column in named), strict=True)
    running: dict[tuple[str, ...], int] = {}
    ends: dict[int, int] = {}
    unpaired = []
    for row, kind, key in zip(kinds.index, kinds, keys, strict=True):
        if kind == "POINT":
            ends[row] = row
        elif (kind == "START") == (key in running):
            unpaired.append(row)
        elif kind == "START":
            running[key] = row
        else:
            ends[running.pop(key)] = row
    problem = "has no partner; in BORIS, fix the unpaired events and export again"
    file.refuse(status, kinds.index.isin([*unpaired, *running.values()]), problem)
    times, starts = file.column("Time"), list(ends)
    behaviours = file.column("Behavior").loc[starts]
    return _intervals(file, times.loc[starts], times.loc[list(ends.values())], behaviours)


def _elan_columns(file: Table, name: str) -> Table:
    """ELAN's layout with a column for each tier."""
    begin = _elan_seconds(file.column(f"Begin Time - {name}"), name)
    if f"End Time - {name}" in file or f"Duration - {name}" not in file:
        end = _elan_seconds(file.column(f"End Time - {name}"), name)
    else:
        end = begin + _elan_seconds(file.column(f"Duration - {name}"), name)
    tiers = [each for each in file.cells.columns if not _ELAN_WORDS.fullmatch(each.strip())]
    if not tiers:
        raise ValueError(f"{file.path} has times, but no tier; export it with its annotations")
    parts = [
        _intervals(file, begin.map(repr), end.map(repr), file.column(tier)).cells.assign(tier=tier)
        for tier in tiers
    ]
    return dataclasses.replace(file, cells=pd.concat(parts), decimal=".", units={})
