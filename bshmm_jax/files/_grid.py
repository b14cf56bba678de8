"""From a file to a grid of text cells: the separator or sheet, the header row, and the limits."""

import contextlib
import csv
import functools
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import pandas as pd

from bshmm_jax.files.words import listed, name_key, quoted

MAX_BYTES = 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 200_000_000
MAX_WORKBOOK_BYTES = 2**28  # unpacked
HEADER_SEARCH_ROWS = 200

_SEPARATORS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\x1f"
_SHORTEN = "split it, or keep only the columns that you need"

Rows = list[list[str]]


class Grid(NamedTuple):
    names: list[str]
    body: pd.DataFrame  # indexed by row number, counted as a spreadsheet does
    separator: str | None  # None for a workbook


class NoSuchColumnError(ValueError):
    def __init__(self, path: Path, wanted: str, names: Sequence[str]) -> None:
        known = listed([name.strip() for name in names if name.strip()])
        super().__init__(f"{path} has no column {quoted(wanted)}; its columns are {known}")


def read_grid(
    path: Path, headers: Sequence[Sequence[str]], sheet: str | None, encoding: str
) -> Grid:
    """The table under the first of `headers` (sets of column names) that the file has."""
    _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)  # a pipe has no size to check beforehand
    _check_limit(path, len(content), MAX_BYTES, "bytes")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path}: {path.suffix} files are not read; save it as .xlsx or CSV")
    read: Callable[[Path, bytes, Sequence[str]], Grid]
    if content.startswith(b"PK\x03\x04"):
        read = functools.partial(_read_workbook, sheet=sheet)
    elif sheet is not None:
        raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {quoted(sheet)}")
    else:
        content, read = _as_utf8(path, content, encoding), _read_delimited
    for columns in headers[:-1]:
        with contextlib.suppress(NoSuchColumnError):
            return read(path, content, columns)
    return read(path, content, headers[-1])


def _check_limit(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"{path} is past the limit of {limit:,} {what}; {_SHORTEN}")


def _check_shape(path: Path, rows: int, width: int) -> None:
    _check_limit(path, rows, MAX_ROWS, "rows")
    _check_limit(path, width, MAX_COLUMNS, "columns")
    _check_limit(path, rows * width, MAX_CELLS, "cells")


def _as_utf8(path: Path, content: bytes, encoding: str) -> bytes:
    remedy = (
        "save it as CSV UTF-8 or xlsx or, if it is the data, give its encoding (cp1252, utf-16)"
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text; {remedy}") from None
    except LookupError:
        raise ValueError(f"unknown encoding {quoted(encoding)}; try cp1252 or utf-16") from None
    if "\0" in text:  # pandas would cut the cell short there
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL character is not text; {remedy}")
    return text.removeprefix("\ufeff").encode()


def _filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual(counts: Iterable[int]) -> int:
    tally = Counter(count for count in counts if count)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _find_header(head: Rows, columns: Sequence[str]) -> int | None:
    """The first row that names `columns`, passing over a title that happens to do so too."""
    wanted = {name_key(column) for column in columns}
    found = (
        index
        for index, row in enumerate(head)
        if _filled(row) and wanted <= set(map(name_key, row))
    )
    usual = _usual(map(_filled, head))
    enough = usual // 2 + 1 if columns else max(usual - 1, min(usual, 2))
    titles = []
    for index in found:
        if _filled(head[index]) >= enough:
            return index
        titles.append(index)
    return titles[0] if titles else None


def _no_header(path: Path, head: Rows, columns: Sequence[str]) -> ValueError:
    guess = _find_header(head, ())
    if guess is None:
        return ValueError(f"{path} is empty")
    for column in columns:
        if (found := _find_header(head, [column])) is not None:
            guess = found
    keys = set(map(name_key, head[guess]))
    absent = next(column for column in columns if name_key(column) not in keys)
    return NoSuchColumnError(path, absent, head[guess])


def _records(lines: Iterable[str], separator: str, padded: bool = True) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded)


def _split_head(lines: list[str], separator: str) -> Rows:
    try:
        return list(_records(lines, separator))
    except csv.Error:  # a cell past the csv module's limit: not the separator, or not a table
        return []


def _regularity(head: Rows) -> int:
    width = _usual(map(len, head))
    return sum(len(row) > 1 and len(row) in (width, width - 1) for row in head) if width > 1 else 0


def _find_layout(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[str, Rows, int]:
    """The separator, the first rows split at it, and the index of the header among them."""
    heads = {separator: _split_head(lines, separator) for separator in _SEPARATORS}
    for head in heads.values():
        _check_limit(path, max(map(len, head), default=0), MAX_COLUMNS, "columns")
    if not any(heads.values()) and lines:
        raise ValueError(f"{path} is not a table: a cell is too long, or a quote is never closed")
    separators = sorted(heads, key=lambda separator: -_regularity(heads[separator]))
    spaced = heads[" "] = _split_head(lines, " ")
    if _regularity(spaced) == sum(map(bool, spaced)):
        separators.insert(len(separators) if _regularity(heads[separators[0]]) else 0, " ")
    for separator in separators:
        if (header := _find_header(heads[separator], columns)) is not None:
            return separator, heads[separator], header
    raise _no_header(path, heads[separators[0]], columns)


def _has_row_names(names: list[str], rows: Rows, first_line: str, separator: str) -> bool:
    """R writes no name over its row names. An unquoted decimal comma also adds a field."""
    if not rows or any(len(row) != len(names) + 1 for row in rows):
        return False
    if not any(row[-1].strip() for row in rows) or len({row[0] for row in rows}) < len(rows):
        return False
    numbered = len(names) > 1 and all(row[0].isdigit() for row in rows)
    return separator != "," or first_line.startswith('"') or numbered


def _read_delimited(path: Path, content: bytes, columns: Sequence[str]) -> Grid:
    stream = io.BytesIO(content)
    lines = [line.decode() for line in islice(stream, HEADER_SEARCH_ROWS)]
    separator, head, header = _find_layout(path, lines, columns)
    # A space in front of a cell is part of it, unless spaces separate cells or lead up to quotes.
    padded = separator == " " or bool(re.search(f'[{separator}] +"'.encode(), content))
    remaining = iter(lines)
    *_, names = islice(_records(remaining, separator, padded), header + 1)
    body_lines = list(remaining)
    rows = [row for row in head[header + 1 :] if _filled(row)]
    first_line = next((line for line in body_lines if line.strip()), "")
    if _has_row_names(names, rows, first_line, separator):
        names = ["", *names]
    elif len(names) == 1 and separator == ",":
        separator = _ONE_COLUMN  # so that a decimal comma stays in its cell

    _check_shape(path, content.count(b"\n") - header - 1, len(names))
    stream.seek(sum(len(line.encode()) for line in lines[: len(lines) - len(body_lines)]))
    body = _read_body(path, stream, separator, padded, len(names), first_row=header + 2)
    return Grid(names, body, separator)


def _looks_like_rows(record: list[str], separator: str, width: int) -> bool:
    """Whether each line of a record is a whole row, as between two stray quotes."""
    lines = filter(str.strip, separator.join(record).split("\n"))
    counts = [line.count(separator) for line in lines]
    return len(counts) > 1 and width > 1 and set(counts) == {width - 1}


def _read_body(
    path: Path, stream: io.BytesIO, separator: str, padded: bool, width: int, first_row: int
) -> pd.DataFrame:
    """`width` columns of text. A row with more is an error, since its cells may have shifted."""
    start = stream.tell()
    records = _records(map(bytes.decode, stream), separator, padded)
    row, line = first_row - 1, 0
    # pandas does not count the fields of every row, so they are counted here.
    try:
        for row, record in enumerate(records, first_row):
            if len(record) > width and _filled(record[width:]):
                raise ValueError(
                    f"{path}, row {row} has {len(record)} cells under {width} column names; "
                    f"name every column, and put quotes around cells that hold {separator!r}"
                )
            if records.line_num > line + 1 and _looks_like_rows(record, separator, width):
                raise ValueError(
                    f"{path}, row {row}: a quote is never closed in this row, and takes in the "
                    "next; remove it or, if that is meant, save the table as xlsx"
                )
            line = records.line_num
    except csv.Error:
        raise ValueError(
            f"{path}, row {row + 1}: a cell is too long, or a quote is never closed"
        ) from None
    # A full row in front fixes the number of columns, whatever the first rows hold.
    full_row = separator.join("x" * width).encode() + b"\n"
    try:
        body = pd.read_csv(
            io.BytesIO(full_row + stream.getbuffer()[start:]),
            sep=separator,
            header=None,
            names=range(width),
            usecols=range(width),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=padded,
        )
    except pd.errors.ParserError as error:
        cause = "a quote is never closed" if "EOF inside" in str(error) else str(error).strip()
        raise ValueError(f"{path}, row {row}: {cause}") from None
    body.index += first_row - 1
    return body.iloc[1:]


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return re.sub(r"\.0$", "", repr(value))
    return "" if value is None else str(value)


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the stored size is often wrong, and would cut the table short
    width = 0
    for count, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = [_cell_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        width = max(width, len(row))
        _check_shape(path, count, width)
        yield row


def _choose_sheet(path: Path, heads: dict[str, Rows], columns: Sequence[str]) -> tuple[str, int]:
    headers = {title: _find_header(head, columns) for title, head in heads.items()}
    found = {title: header for title, header in headers.items() if header is not None}
    if not found:
        raise _no_header(path, max(heads.values(), key=len, default=[]), columns)
    if len(found) > 1:
        raise ValueError(
            f"{path} has the table on sheets {listed(list(found))}; name the sheet, or keep one"
        )
    return found.popitem()


def _empty_cells(rows: Rows, header: int, columns: Sequence[str]) -> set[tuple[int, int]]:
    """The row and column numbers of the empty cells in `columns`, or in any if none is named."""
    wanted = set(map(name_key, columns))
    places = [i for i, name in enumerate(rows[0]) if not wanted or name_key(name) in wanted]
    return {
        (number, place + 1)
        for number, row in enumerate(rows, header + 1)
        for place in places
        if place >= len(row) or not row[place]
    }


def _read_workbook(path: Path, content: bytes, columns: Sequence[str], sheet: str | None) -> Grid:
    import openpyxl

    from bshmm_jax.files._formulas import first_uncomputed

    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        _check_limit(path, unpacked, MAX_WORKBOOK_BYTES, "bytes in an unpacked workbook")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # styles that it cannot keep
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {
                each.title: each
                for each in book.worksheets
                if sheet is None or name_key(each.title) == name_key(sheet)
            }
            if sheet is not None and not sheets:
                known = listed(book.sheetnames)
                raise ValueError(f"{path} has no sheet {quoted(sheet)}; its sheets are {known}")
            heads = {
                title: list(islice(_sheet_rows(path, each), HEADER_SEARCH_ROWS))
                for title, each in sheets.items()
            }
            title, header = _choose_sheet(path, heads, columns)
            rows = list(_sheet_rows(path, sheets[title]))[header:]
            if cell := first_uncomputed(content, title, _empty_cells(rows, header, columns)):
                raise ValueError(
                    f"{path}, cell {cell}: the formula has no value yet; open the workbook in a "
                    "spreadsheet, and save it"
                )
    except (zipfile.BadZipFile, KeyError, OSError, ParseError):
        raise ValueError(
            f"{path} is a damaged xlsx workbook, or another kind of zip file"
        ) from None
    width = max(map(len, rows))
    names, *body = (row + [""] * (width - len(row)) for row in rows)
    index = pd.RangeIndex(header + 2, header + 2 + len(body))
    return Grid(names, pd.DataFrame(body, index, range(width), dtype=object), None)
