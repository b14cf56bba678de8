"""Keeping a person's labels safe: saving them as they come, and never writing over them."""

import codecs
import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import pandas as pd

from bshmm_jax.files._exports import without_header
from bshmm_jax.files._grid import NoSuchColumnError, as_utf8, read_bytes, records
from bshmm_jax.files.labels import Answer, answers_by_row, label_form, locate
from bshmm_jax.files.table import Table, parse_table
from bshmm_jax.files.words import name_key, word_key
from bshmm_jax.files.writing import PREFIX, csv_text, delimiters, free_name, replacing, text_rows


class _Line(NamedTuple):
    cells: list[str]
    answer: Answer | None = None


class AnswerFile:
    """A text label file that is being filled in, with `label_form`'s columns if it is new.

    Each change is on disk, whole, when its method returns, or raises and leaves the file as it was.
    It is made to the file as it then stands, so other programs may sort or extend it meanwhile.
    """

    def __init__(self, path: Path, table: Table, names: Sequence[str], *, obs: str) -> None:
        self.path, self._table, self._names, self._obs = path, table, names, obs
        self._lines: list[_Line] = []
        self._content: bytes | None = None
        # For each change: the columns at the time, and the lines that it removed and added.
        self._history: list[tuple[list[str], list[_Line], list[_Line]]] = []
        self._refresh()

    def answers(self) -> list[Answer]:
        """The answers that the file holds."""
        self._refresh()
        return [line.answer for line in self._lines if line.answer]

    def add(self, answer: Answer, gain: float = math.nan) -> None:
        """Labels rows, in place of any earlier labels. An audit question among them stays one."""
        self._change(answer.first, answer.last, answer, gain)

    def remove(self, first: int, last: int) -> None:
        """Clears the labels of the positions `first` to `last`."""
        self._change(first, last, None, math.nan)

    def undo(self) -> None:
        """Takes back the last `add` or `remove`."""
        if not self._history:
            raise ValueError(f"nothing to undo; earlier answers are in {self.path}")
        with self._editing():
            columns, removed, added = self._history[-1]
            for line in added:
                places = [i for i, each in enumerate(self._lines) if each.answer == line.answer]
                if not places:
                    raise ValueError(
                        f"{self.path} was changed by another program; correct the answer there"
                    )
                del self._lines[places[-1]]
            self._lines += [self._line(_by_name(columns, cells), old) for cells, old in removed]
        self._history.pop()

    def _change(self, first: int, last: int, new: Answer | None, gain: float) -> None:
        if not 0 <= first <= last < len(self._table):
            raise ValueError(f"{first} to {last} are not positions in {len(self._table):,} rows")
        if new and new.label not in (*self._names, "?"):
            raise ValueError(f"{new.label!r} is not the name of a state")
        with self._editing():
            columns, kept, removed = list(self._columns), [], []
            added: dict[Answer, dict[str, str]] = {}  # each with the cells that it inherits
            for line in self._lines:
                if not (old := line.answer) or old.last < first or last < old.first:
                    kept.append(line)
                    continue
                removed.append(line)
                cells = _by_name(columns, line.cells)
                if old.first < first:
                    added[old._replace(last=first - 1)] = cells
                elif new and (old.probability or (old.first, old.last) == (first, last)):
                    end = last if old.first == first else old.first
                    added[old._replace(last=end, label=new.label)] = cells
                if last < old.last:
                    added[Answer(last + 1, old.last, old.label)] = cells
            if new and (new.probability or new[:3] not in [answer[:3] for answer in added]):
                added[new] = added.pop(Answer(*new[:3]), {})
            self._lines = kept
            lines = [self._written(a, gain if a == new else math.nan, added[a]) for a in added]
            self._lines += lines
        self._history.append((columns, removed, lines))

    def _written(self, answer: Answer, gain: float, inherited: dict[str, str]) -> _Line:
        """The line for `answer`. The file gains the columns without which it would say less."""
        row, check, audit, end_row = (
            free_name(self._table, name) for name in ("row", "check", "audit", "end_row")
        )
        is_span = answer.last > answer.first
        facts = (answer.probability, answer.decoded) if answer.probability else None
        form = label_form(
            self._table,
            np.array([answer.first]),
            np.array([gain]),
            obs=self._obs,
            audit=[facts] if facts or is_span else None,
        )
        form[form.columns[-1]] = answer.label
        form.insert(1, end_row, self._table.cells.index[answer.last] if is_span else "")
        names, cells = text_rows(form, self._decimal)
        needed = {row: True, check: facts or is_span, audit: facts, end_row: is_span}
        if not self._columns:
            self._columns += [n for n in names if n not in (audit, end_row) or needed[n]]
            self._lines.append(_Line(self._columns))
        for name in needed:
            if needed[name] and name_key(name) not in map(name_key, self._columns):
                self._columns.append(name)
        return self._line(inherited | _by_name(names, cells), answer)

    def _line(self, cells: dict[str, str], answer: Answer | None) -> _Line:
        return _Line([cells.get(name_key(name), "") for name in self._columns], answer)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[None]:
        """Saves what the block does to `_lines`, while no other `AnswerFile` writes."""
        real = self.path.resolve()
        with filelock.FileLock(real.with_name(f".{real.name}.lock")):
            self._refresh()
            before, self._content = self._content or b"", None  # so that a failure reads it again
            yield
            width = len(self._columns)
            rows = [c + [""] * (width - len(c)) if answer else c for c, answer in self._lines]
            mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""  # for Excel
            content = mark + csv_text(rows, self._separator).encode()
            with replacing(self.path) as draft:
                draft.write_bytes(content)
            self._content = content

    def _refresh(self) -> None:
        text_only = f"{self.path}: answers are saved as they come, so name a .csv file for them"
        if self.path.suffix.lower() == ".xlsx" or (self.path.exists() and not self.path.is_file()):
            raise ValueError(text_only)
        content = read_bytes(self.path) if self.path.exists() else b""
        if content == self._content:
            return
        self._content = None
        self._columns: list[str] = []
        self._lines = []
        self._separator, self._decimal = delimiters(self.path, self._table)
        if content:
            needed = [free_name(self._table, "row"), free_name(self._table, "label")]
            try:
                file = parse_table(self.path, content, needed)
            except NoSuchColumnError as error:
                raise ValueError(f"{error}; save answers to another file with --out") from None
            if file.separator is None:
                raise ValueError(text_only)
            answers = dict(answers_by_row(locate(self._table, file), self._names))
            self._separator, self._decimal = file.separator, file.decimal or "."
            self._columns = header = list(file.header)
            *rows, _ = records(as_utf8(self.path, content), file.separator)
            # Each copy of the header is the one list `_columns`, and so gains its new columns.
            self._lines = [
                _Line(header if cells in (header, header[1:]) else cells, answers.get(row))
                for row, cells in enumerate(rows, 1)
            ]
        self._content = content


def _by_name(names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    return dict(zip(map(name_key, names), cells, strict=False))


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses a place to write that cannot be written, or that is one of `inputs`."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file in it")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"{path} cannot be written: no permission; write somewhere else")
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is an input of this command; write to another file")


def check_holds_no_labels(path: Path, table: Table) -> None:
    """Refuses to replace a file in which someone may have typed labels."""
    if not path.is_file() or not path.stat().st_size:
        return
    names = [[PREFIX + PREFIX + "label"], [PREFIX + "label"], ["label"]]
    try:
        content = read_bytes(path)
        file = None if without_header(path, content) else parse_table(path, content, *names)
    except NoSuchColumnError:
        return
    except ValueError as error:
        raise ValueError(f"{path} exists and may hold labels; write to another file") from error
    if file is None or any(n in file and _has_own_cells(file, table, n) for (n,) in names):
        raise ValueError(f"{path} holds labels, which would be lost; write to another file")


def _has_own_cells(file: Table, table: Table, name: str) -> bool:
    """Whether a column of `file` has a filled cell that is no mere copy of the data's."""
    cells = file.column(name).to_numpy()
    originals = table.column(name) if name in table else pd.Series(dtype=object)
    if (row := free_name(table, "row")) in file:
        originals = originals.reindex(pd.to_numeric(file.column(row), errors="coerce"))
    else:
        originals = originals.reset_index(drop=True).reindex(range(len(file)))
    pairs = set(zip(cells, originals.fillna(""), strict=True))
    return any(cell.strip() and word_key(cell) != word_key(original) for cell, original in pairs)
