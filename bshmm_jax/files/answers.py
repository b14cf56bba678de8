"""Keeping a person's labels safe: saving them as they come, and never writing over them."""

import codecs
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bshmm_jax.files._grid import NoSuchColumnError, as_utf8, read_bytes, records
from bshmm_jax.files.atomic import locked, replacing
from bshmm_jax.files.labels import Answer, Labels, answers_by_row, label_form, locate
from bshmm_jax.files.table import Table, parse_table
from bshmm_jax.files.words import name_key
from bshmm_jax.files.writing import csv_text, delimiters, free_name, text_rows


class _Line(NamedTuple):
    cells: list[str]
    answer: Answer | None = None


class AnswerFile:
    """A text label file that is being filled in, with `label_form`'s columns if it is new.

    Its layout, its other lines and the remarks beside its answers stay as they are.

    Attributes:
        labels: what it held when it was last loaded; None if it was empty.
    """

    def __init__(self, path: Path, table: Table, names: Sequence[str], *, obs: str) -> None:
        self.path, self.table, self.names, self.obs = path, table, names, obs
        # The cells of lines that are gone, by their first position, in case they come back.
        self._former: dict[int, dict[str, str]] = {}
        self._lines: list[_Line] = []
        self._columns: list[str] = []
        if path.suffix.lower() == ".xlsx" or (path.exists() and not path.is_file()):
            raise self._not_text()
        self.load(read_bytes(path) if path.exists() else b"")

    def answers(self) -> list[Answer]:
        return [line.answer for line in self._lines if line.answer]

    def add(self, answer: Answer) -> None:
        """Labels rows in the file as it now stands, in place of any earlier labels."""
        with locked(self.path):
            self.load(read_bytes(self.path) if self.path.exists() else b"")
            self.change([answer], [math.nan])

    def load(self, content: bytes) -> None:
        """Takes `content` for what the file now holds."""
        self._remember(self._lines)
        self._mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""  # for Excel
        self._separator, self._decimal = delimiters(self.path, self.table)
        self.labels: Labels | None = None
        self._columns, self._lines = [], []
        if not content:
            return
        needed = [free_name(self.table, "row"), free_name(self.table, "label")]
        try:
            file = parse_table(self.path, content, needed)
        except NoSuchColumnError as error:
            raise ValueError(f"{error}; save answers to another file with --out") from None
        if file.separator is None:
            raise self._not_text()
        self.labels = locate(self.table, file)
        answers = dict(answers_by_row(self.labels, self.names))
        self._separator, self._decimal = file.separator, file.decimal or "."
        self._columns = header = list(file.header)
        *rows, _ = records(as_utf8(self.path, content), file.separator)
        # Each copy of the header is the one list `_columns`, and so gains its new columns.
        self._lines = [
            _Line(header if cells in (header, header[1:]) else cells, answers.get(row))
            for row, cells in enumerate(rows, 1)
        ]

    def change(self, answers: Sequence[Answer], gains: Iterable[float]) -> bytes:
        """Puts `answers` in the place of what their rows had; an empty label only clears them.

        The caller holds the lock. It returns the new content, or raises and changes nothing.
        """
        untouched = np.ones(len(self.table), bool)
        for answer in answers:
            untouched[answer.first : answer.last + 1] = False
        kept, new = [], []
        for line in self._lines:
            if not (old := line.answer) or untouched[old.first : old.last + 1].all():
                kept.append(line)
                continue
            self._remember([line])
            edges = np.diff(untouched[old.first : old.last + 1], prepend=False, append=False)
            for first, stop in (old.first + np.flatnonzero(edges)).reshape(-1, 2).tolist():
                rest = old if first == old.first else Answer(first, first, old.label)
                new.append((rest._replace(last=stop - 1), math.nan, old.first))
        new += [(x, gain, x.first) for x, gain in zip(answers, gains, strict=True) if x.label]
        lines = kept + self._lines_for(*zip(*new, strict=True)) if new else kept
        if not any(line.cells is self._columns for line in lines):
            lines.insert(0, _Line(self._columns))
        width = len(self._columns)
        rows = [cells + [""] * (width - len(cells)) if held else cells for cells, held in lines]
        content = self._mark + csv_text(rows, self._separator).encode()
        with replacing(self.path) as draft:
            draft.write_bytes(content)
        self._lines = lines
        return content

    def _lines_for(
        self, answers: Sequence[Answer], gains: Sequence[float], origins: Sequence[int]
    ) -> list[_Line]:
        """New lines. The file gains the columns without which they would say less."""
        first, last = np.array([answer[:2] for answer in answers]).T
        audits = [(x.probability, x.decoded) if x.probability else None for x in answers]
        form = label_form(self.table, first, np.array(gains), obs=self.obs, audit=audits, last=last)
        form[form.columns[-1]] = [answer.label for answer in answers]
        names, *rows = text_rows(form, self._decimal)
        has = {"audit": any(audits), "end_row": (last > first).any()}
        needed = {free_name(self.table, k): x for k, x in has.items()}
        if not self._columns:
            self._columns += [name for name in names if needed.get(name, True)]
        for name, is_needed in {
            free_name(self.table, "check"): any(has.values()),
            **needed,
        }.items():
            if is_needed and name_key(name) not in map(name_key, self._columns):
                self._columns.append(name)
        keys = list(map(name_key, self._columns))
        filled = (
            self._former.get(origin, {}) | _by_name(names, cells)
            for origin, cells in zip(origins, rows, strict=True)
        )
        return [
            _Line([cells.get(key, "") for key in keys], answer)
            for cells, answer in zip(filled, answers, strict=True)
        ]

    def _remember(self, lines: Iterable[_Line]) -> None:
        keys = list(map(name_key, self._columns))
        for cells, answer in lines:
            if answer:
                self._former[answer.first] = dict(zip(keys, cells, strict=False))

    def _not_text(self) -> ValueError:
        return ValueError(
            f"{self.path}: answers are saved as they come, so name a .csv file for them"
        )


def _by_name(names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    return dict(zip(map(name_key, names), cells, strict=False))
