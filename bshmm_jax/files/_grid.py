"""From the bytes of a text file to a grid of cells: the separator, the header and the limits."""

import csv
import functools
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bshmm_jax.files.words import as_number, is_gap, listed, name_key, quoted

MAX_BYTES = 2**30
MAX_LINE_BYTES = 2**21
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 200_000_000
HEADER_SEARCH_ROWS = 200

_SEPARATORS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\x1f"  # a separator that leaves a decimal comma in its cell
_NUMERIC = re.compile(r"\s*[+\N{MINUS SIGN}-]?[.,]?\d")

Cells = list[list[str]]


class Grid(NamedTuple):
    names: list[str]
    body: np.ndarray  # text, (rows, names)
    first_row: int  # counted as a spreadsheet does
    separator: str | None  # None for a workbook
    above: Cells  # the rows above the header


class NoSuchColumnError(ValueError):
    def __init__(self, path: Path, wanted: str, names: Sequence[str]) -> None:
        names = [name.strip() for name in names if name.strip()]
        message = f"{path} has no column {quoted(wanted)}; its columns are {listed(names)}"
        if all(as_number(name) is not None for name in names):
            message += " (--no-header reads a table without names, and numbers its columns)"
        elif any(map(is_numeric, names)):
            message += f" (is the header missing, or below row {HEADER_SEARCH_ROWS}?)"
        super().__init__(message)


def check_limit(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"{path} is past the limit of {limit:,} {what}; split it, or keep only the columns "
            "that you need"
        )


def check_shape(path: Path, rows: int, width: int) -> None:
    check_limit(path, rows, MAX_ROWS, "rows")
    check_limit(path, width, MAX_COLUMNS, "columns")
    check_limit(path, rows * width, MAX_CELLS, "cells")


def read_bytes(path: Path) -> bytes:
    check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)  # a pipe has no size to check beforehand
    check_limit(path, len(content), MAX_BYTES, "bytes")
    return content


def as_utf8(path: Path, content: bytes, encoding: str = "UTF-8") -> bytes:
    """The text with Unix line endings and no byte-order mark."""
    remedy = (
        "save it as CSV UTF-8 or xlsx or, if it is the data, give its encoding (cp1252, utf-16)"
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text; {remedy}") from None
    except LookupError:
        raise ValueError(f"unknown encoding {quoted(encoding)}; try cp1252 or utf-16") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL character is not text; {remedy}")
    return text.removeprefix("\ufeff").encode()


def _filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual(counts: Iterable[int]) -> int:
    tally = Counter(count for count in counts if count)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def is_numeric(cell: str) -> bool:
    """Whether a cell starts as a number, a date or a time does."""
    return bool(_NUMERIC.match(cell))


def _first_data_row(head: Cells) -> int:
    """The first row that has its numbers in the usual columns; 0 in a table of words."""
    patterns = [tuple(i for i, cell in enumerate(row) if is_numeric(cell)) for row in head]
    ((usual, _),) = Counter(filter(None, patterns)).most_common(1) or [((), 0)]
    is_usual = patterns.count(usual) > sum(map(bool, map(_filled, head))) / 3
    return patterns.index(usual) if usual and is_usual else 0


def find_header(head: Cells, columns: Sequence[str]) -> int | None:
    """The row that names `columns`, passing over titles and metadata that happen to do so too."""
    wanted = set(map(name_key, columns))
    found = [i for i, row in enumerate(head) if _filled(row) and wanted <= set(map(name_key, row))]
    usual, data = _usual(map(_filled, head)), _first_data_row(head)
    enough = usual // 2 + 1 if columns else max(usual - 1, min(usual, 2))
    full = [i for i in found if _filled(head[i]) >= enough]
    width = max(map(len, head[data:]), default=0)

    def rank(i: int) -> tuple[int, ...]:
        names = [cell for cell in head[i] if not is_gap(cell)]
        blank_lines_above = sum(not _filled(row) for row in head[:i])
        fits = (not _filled(head[i][width:]), min(len(names), usual))
        # Among equals, metadata come before a header, and rows of units after it.
        place = (i,) if columns else (blank_lines_above, -i)
        return *fits, not any(map(is_numeric, names)), *place

    if over_the_data := [i for i in full if i < data]:
        return head.index(head[max(over_the_data, key=rank)])
    # In a table of words, only an empty line shows where narrower metadata end.
    apart = [i for i in full[1:] if not _filled(head[i - 1]) and len(head[i]) > len(head[full[0]])]
    return next(iter(apart * bool(columns) or full or found), None)


def no_header_error(path: Path, head: Cells, columns: Sequence[str]) -> ValueError:
    guesses = [find_header(head, some) for some in (*([name] for name in columns), ())]
    names = next((head[guess] for guess in guesses if guess is not None), None)
    if names is None:
        return ValueError(f"{path} is empty")
    absent = next(name for name in columns if name_key(name) not in map(name_key, names))
    return NoSuchColumnError(path, absent, names)


def records(text: bytes, separator: str, lines: int | None = None) -> Any:
    """A `csv.reader` of UTF-8 text, or of its first `lines`."""
    # A space in front of a cell is part of it, unless spaces separate cells or lead up to quotes.
    padded = separator == " " or bool(re.search(f'[{separator}] +"'.encode(), text))
    # A last, empty line is an empty record, unless a quote is still open.
    source = chain(map(bytes.decode, islice(io.BytesIO(text), lines)), ["\n"])
    return csv.reader(source, delimiter=separator, skipinitialspace=padded)


def _head(text: bytes, separator: str) -> Cells:
    try:
        return [row[: MAX_COLUMNS + 1] for row in records(text, separator, HEADER_SEARCH_ROWS)]
    except csv.Error:  # a cell past the csv module's limit: not the separator, or not a table
        return []


def _regularity(head: Cells) -> int:
    width = _usual(map(len, head))
    return sum(len(row) > 1 and len(row) in (width, width - 1) for row in head) if width > 1 else 0


def _heads(path: Path, text: bytes) -> dict[str, Cells]:
    """The first rows, split at each separator, the likeliest first."""
    heads = {separator: _head(text, separator) for separator in (*_SEPARATORS, " ")}
    order = sorted(_SEPARATORS, key=lambda separator: -_regularity(heads[separator]))
    if not any(map(heads.get, order)):
        raise ValueError(f"{path} is not a table: a cell is too long, or a quote is never closed")
    check_shape(path, 0, max(map(len, heads[order[0]]), default=0))
    spaced = [row for row in heads[" "] if row and row[0] != "#"]
    heads[" "] = [row[1:] if row[:1] == ["#"] else row for row in heads[" "]]  # NumPy's header
    if (regular := _regularity(spaced)) > len(spaced) / 2:
        aligned = len(spaced[0]) == _usual(map(len, spaced)) and b"  " in text[:1000]
        likeliest = (regular == len(spaced) or aligned) and not _regularity(heads[order[0]])
        order.insert(0 if likeliest else len(order), " ")
    return {separator: heads[separator] for separator in order}


def _has_row_names(names: list[str], rows: Cells, text: bytes, separator: str) -> bool:
    """R writes no name over its row names. An unquoted decimal comma also adds a field."""
    if not rows or any(len(row) != len(names) + 1 for row in rows):
        return False
    if not any(row[-1].strip() for row in rows) or len({row[0] for row in rows}) < len(rows):
        return False
    numbered = len(names) > 1 and all(row[0].isdigit() for row in rows)
    return separator != "," or numbered or f'\n"{rows[0][0]}",'.encode() in text


def read_delimited(path: Path, text: bytes, columns: Sequence[str], header: bool) -> Grid:
    """The table under the row that names `columns`; without `header`, every row, unnamed."""
    check_limit(path, max(map(len, io.BytesIO(text)), default=0), MAX_LINE_BYTES, "bytes in a line")
    heads = _heads(path, text)
    separator, head = next(iter(heads.items()))
    if header:
        found = ((each, find_header(rows, columns)) for each, rows in heads.items())
        separator, index = next(((s, i) for s, i in found if i is not None), (separator, -1))
        if index < 0:
            raise no_header_error(path, head, columns)
        names, *rows = heads[separator][index:]
        if _has_row_names(names, [row for row in rows if _filled(row)], text, separator):
            names = ["", *names]
    else:
        rows = [row for row in _head(text, separator) if _filled(row) and row[0][:1] != "#"]
        index, names = -1, [""] * max(map(len, rows), default=1)
        if separator == "," and _has_decimal_commas(path, rows, columns):
            names = [""]
    if len(names) == 1 and separator == ",":
        separator = _ONE_COLUMN
    check_shape(path, text.count(b"\n") - index - 1, len(names))
    body = _body(path, text, separator, index + 1, len(names))
    return Grid(names, body, index + 2, separator, heads.get(separator, [])[: max(index, 0)])


def _has_decimal_commas(path: Path, rows: Cells, columns: Sequence[str]) -> bool:
    """Whether lines like `12,5`, under no header, are one column and not two."""
    if "2" in columns or not all(re.fullmatch(r"\s*[+-]?\d+(,\d+)?\s*", ",".join(r)) for r in rows):
        return False
    if set(columns) <= {"1"} and all(len(row) == 2 for row in rows):
        raise ValueError(
            f"{path}: {quoted(','.join(rows[0]))} may be one number or two; add a header row"
        )
    return True


def _looks_like_rows(record: list[str], separator: str, width: int) -> bool:
    """Whether each line of a record is a whole row, as between two stray quotes."""
    lines = filter(str.strip, separator.join(record).split("\n"))
    counts = [line.count(separator) for line in lines]
    return len(counts) > 1 and width > 1 and set(counts) == {width - 1}


def _aligned(
    path: Path, row: int, lines: list[str], header: int, line: int, width: int
) -> list[str] | None:
    """The words of a line that has too few, each under the name that it lines up with."""
    text, titles = lines[line - 1], re.sub(r"^#", " ", lines[header - 1]) if header else ""
    if '""' in text or text.startswith(("#", "```")):
        return None
    names, words = (list(re.finditer(r"\S+", each)) for each in (titles, text))
    under = [
        [i for i, name in enumerate(names) if name.start() < w.end() and w.start() < name.end()]
        for w in words
    ]
    cells = {places[0]: w[0] for places, w in zip(under, words, strict=True) if len(places) == 1}
    if len(names) != width or len(cells) < len(words) or "  " not in titles + text:
        raise ValueError(
            f"{path}, row {row} has {len(words)} cells under {width} column names, and spaces do "
            "not show which is missing; write NA for it"
        )
    return [cells.get(place, "") for place in range(width)]


def _body(path: Path, text: bytes, separator: str, skip: int, width: int) -> np.ndarray:
    """`width` columns of text. A row with more is an error, since its cells may have shifted."""
    reader, row, line = records(text, separator), 0, 0
    lines = functools.cache(lambda: text.decode().split("\n"))
    cells: list[str] = []
    try:
        for row, record in enumerate(reader, 1):
            spans_lines, line = reader.line_num > line + 1, reader.line_num
            if row <= skip:
                continue
            if record and record[0][:2] == "# " and all(cell[:1] in " " for cell in record[1:]):
                record = record[:1]  # a comment, whose commas are those of prose
            if separator == " " and record[:1] == ["#"]:
                record = [" ".join(record)]
            elif separator == " " and 0 < len(record) - (record[-1:] == [""]) < width:
                record = _aligned(path, row, lines(), skip, line, width) or record
            if len(record) != width:
                if _filled(record[width:]):
                    raise ValueError(
                        f"{path}, row {row} has {len(record)} cells under {width} column names; "
                        f"name every column, and put quotes around cells that hold {separator!r}"
                    )
                cells.extend([*record, *[""] * width][:width])
            else:
                cells.extend(map(sys.intern, record))  # most columns repeat a few words
            if spans_lines and _looks_like_rows(record, separator, width):
                raise ValueError(
                    f"{path}, row {row}: a quote is never closed in this row, and takes in the "
                    "next; remove it or, if that is meant, save the table as xlsx"
                )
    except csv.Error:
        raise ValueError(
            f"{path}, row {row + 1}: a cell is too long, or a quote is never closed"
        ) from None
    if record:
        raise ValueError(f"{path}, row {row}: a quote is never closed")
    return np.array(cells, object).reshape(-1, width)[:-1]
