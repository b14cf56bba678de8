"""Writing tables, whole or not at all, so that a spreadsheet runs none of their text."""

import contextlib
import csv
import datetime
import io
import itertools
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from bshmm_jax.files._numbers import is_number
from bshmm_jax.files.atomic import replacing
from bshmm_jax.files.table import Table

MAX_WORKBOOK_ROWS = 1_048_575
_MAX_WORKBOOK_TEXT = 32_767
_CHUNK_ROWS = 50_000
_FORMULA = re.compile(r"\s*(?:=|[+\-@]\s*\S)")
# A workbook has no time zones, and no dates before 1900.
_WORKBOOK_VALUE = re.compile(r"((19|2\d)\d\d-\d\d-\d\d )?\d\d:[\d:.]+|-?\d+\.\d*[1-9](e-\d+)?")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FIRST_CHARACTERS = list("=+-@ \t\r\n")
PREFIX = "bshmm_"


def free_name(table: Table, name: str) -> str:
    """The name of a column added to `table`: `name`, or `bshmm_name` if the table has its own."""
    while name in table:
        name = PREFIX + name
    return name


def check_fits(path: Path | None, rows: int) -> None:
    """Refuses, before any work is done, a table that `path` cannot hold."""
    suffix = "" if path is None else path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".parquet", ".png", ".pdf", ".svg"):
        raise ValueError(f"{path}: tables are written as .csv, .tsv or .xlsx, not as {suffix}")
    if suffix == ".xlsx" and rows > MAX_WORKBOOK_ROWS:
        raise ValueError(f"{path}: a sheet holds {MAX_WORKBOOK_ROWS:,} rows at most; write a .csv")


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str] | None = None, *, like: Table | None = None
) -> None:
    """Writes `frame`, without its index, as xlsx, TSV or CSV according to the suffix of `path`.

    Text that a spreadsheet would run as a formula stays text: in CSV and TSV, behind an
    apostrophe, which the readers here ignore.

    Args:
        frame: The table.
        path: The file, replaced only once it is complete. None is CSV on standard output.
        like: A table whose semicolons and decimal commas a text file should share, so that the
            spreadsheet that saved the one opens the other. If it is a workbook, its dates and
            truth values are such again in a workbook.

    Example:
        >>> import pandas as pd
        >>> from bshmm_jax.files import write_table
        >>> write_table(pd.DataFrame({"spin": ["-1", "+1"], "note": ["=1+1", "a, b"]}))
        spin,note
        -1,'=1+1
        +1,"a, b"
    """
    if path is None:
        _write_delimited(frame, sys.stdout, ",", ".")
        return
    path = Path(path)
    check_fits(path, len(frame))
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(frame, draft, typed=like is not None and like.separator is None)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                _write_delimited(frame, stream, *delimiters(path, like))


def delimiters(path: Path, like: Table | None) -> tuple[str, str]:
    """The separator and the decimal mark of a new text file."""
    separator = ";" if like and like.separator == ";" else ","
    separator = "\t" if path.suffix.lower() in (".tsv", ".tab") else separator
    return separator, "," if like and like.decimal == "," and separator != "," else "."


def _texts(column: pd.Series, decimal: str) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        codes, values = pd.factorize(column.to_numpy())
        texts = [str(value).replace(".", decimal) for value in values]
        return np.array([*texts, ""], object)[codes]  # NaN has code -1
    return _guarded(column.to_numpy(object, na_value=""))


def _guarded(cells: np.ndarray) -> np.ndarray:
    suspects = np.flatnonzero(np.isin(cells.astype("U1"), _FIRST_CHARACTERS))
    codes, texts = pd.factorize(cells[suspects].astype(object))
    guarded = [
        f"'{text}" if _FORMULA.match(text) and not is_number(text.strip()) else text
        for text in map(str, texts)
    ]
    cells = cells.copy()
    cells[suspects] = np.array(guarded, object)[codes]
    return cells


def text_rows(frame: pd.DataFrame, decimal: str) -> Iterator[Sequence[str]]:
    """The header and the rows, as the cells of a text file."""
    yield list(_guarded(frame.columns.to_numpy(object)))
    for start in range(0, len(frame), _CHUNK_ROWS):
        chunk = frame.iloc[start : start + _CHUNK_ROWS]
        yield from zip(*(_texts(column, decimal) for _, column in chunk.items()), strict=True)


def csv_text(rows: Sequence[Sequence[str]], separator: str) -> str:
    # The csv module leaves a carriage return unquoted, and between spaces an empty cell.
    for quoting in csv.QUOTE_MINIMAL, csv.QUOTE_ALL:
        text = io.StringIO()
        csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting).writerows(rows)
        if separator != " " and "\r" not in text.getvalue():
            break
    return text.getvalue()


def _write_delimited(frame: pd.DataFrame, stream: TextIO, separator: str, decimal: str) -> None:
    rows = text_rows(frame, decimal)
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        stream.write(csv_text(chunk, separator))


def _number_as_typed(text: str) -> float | None:
    """The number, if a spreadsheet will give back just this text: not for `007` or `1.50`."""
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)) and f"{number:.15g}" == text:
            return number
    return None


def _workbook_value(text: str) -> Any:
    """The truth value, date, time or fraction that a workbook's cell was read from, or None."""
    if text in ("TRUE", "FALSE"):
        return text == "TRUE"
    for parse in datetime.datetime.fromisoformat, datetime.time.fromisoformat, float:
        with contextlib.suppress(ValueError):
            if str(value := parse(text)) == text and _WORKBOOK_VALUE.fullmatch(text):
                return value
    return None


def _write_workbook(frame: pd.DataFrame, path: Path, typed: bool) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    rows = [list(frame.columns), *frame.to_numpy(object, na_value="")]
    for number, row in enumerate(rows, 1):
        texts = [value for value in row if isinstance(value, str)]
        if any(len(t) > _MAX_WORKBOOK_TEXT or _NOT_XML.search(t) for t in texts):
            raise ValueError(
                f"row {number} has a control character, a non-character or a very long cell, "
                "which xlsx cannot hold; write a .csv"
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not value or (number := _number_as_typed(value)) is not None:
            return number if value else None
        if typed and (original := _workbook_value(value)) is not None:
            return original
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"
        text.quotePrefix = bool(_FORMULA.match(value))  # still text after the cell is edited
        return text

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(path)
