"""Keeping a person's labels safe: saving them as they come, and never writing over them."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from bshmm_jax.files._grid import NoSuchColumnError
from bshmm_jax.files.table import Table, read_rows
from bshmm_jax.files.words import name_key, word_key
from bshmm_jax.files.writing import PREFIX, delimiters, free_name, write_delimited


class AnswerFile:
    """A label file that only grows, a line at a time, each on disk before `append` returns."""

    def __init__(self, path: Path, table: Table) -> None:
        self.path = path
        self._delimiters = delimiters(path, table)
        self._columns: list[str] | None = None
        self._sizes: list[tuple[int, int]] = []
        text_only = f"{path}: answers are saved a line at a time, so name a .csv file for them"
        if path.suffix.lower() == ".xlsx" or (path.exists() and not path.is_file()):
            raise ValueError(text_only)
        if self.has_content():
            file = read_rows(path, [free_name(table, "row"), free_name(table, "label")])
            if file.separator is None:
                raise ValueError(text_only)
            self._delimiters = (file.separator, file.decimal or ".")
            self._columns = list(file.header)

    def has_content(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def append(self, form: pd.DataFrame) -> None:
        """Adds the rows of a filled-in `label_form`."""
        if self._columns is not None and self._columns != list(form.columns):
            cells = {name_key(str(name)): column for name, column in form.items()}
            cells.pop("", None)
            columns = (cells.get(name_key(name), "") for name in self._columns)
            form = pd.DataFrame(dict(enumerate(columns)), form.index)
        with self.path.open("ab+") as stream:
            before = stream.seek(0, os.SEEK_END)
            text = io.StringIO()
            if before:
                stream.seek(-1, os.SEEK_END)
                text.write("" if stream.read(1) in b"\r\n" else "\n")
            write_delimited(form, text, *self._delimiters, header=not before)
            stream.write(text.getvalue().encode())
            stream.flush()
            os.fsync(stream.fileno())
            self._sizes.append((before, stream.tell()))

    def take_back(self) -> None:
        """Removes what the last `append` added."""
        before, after = self._sizes.pop()
        if self.path.stat().st_size != after:
            raise ValueError(
                f"{self.path} was changed by another program; correct the answer there"
            )
        os.truncate(self.path, before)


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
        file = read_rows(path, *names)
    except NoSuchColumnError:
        return
    except ValueError as error:
        raise ValueError(f"{path} exists and may hold labels; write to another file") from error
    if any(name in file and _has_own_cells(file, table, name) for (name,) in names):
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
