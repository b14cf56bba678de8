"""From an xlsx workbook to a grid of cells."""

import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import openpyxl

from bshmm_jax.files import _grid
from bshmm_jax.files.words import listed, name_key, quoted

MAX_UNPACKED_BYTES = 2**28


def read_workbook(
    path: Path, content: bytes, columns: Sequence[str], header: bool, sheet: str | None
) -> _grid.Grid:
    """As `read_delimited`, from the one sheet that has `columns`, or from `sheet`."""
    columns = columns if header else ()
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        _grid.check_limit(path, unpacked, MAX_UNPACKED_BYTES, "bytes in an unpacked workbook")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # styles that it cannot keep
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            values, index = _choose_sheet(path, book, columns, sheet)
            rows = list(_rows(path, values))
            width = max(map(len, rows))
            cells = np.array([row + [""] * (width - len(row)) for row in rows], object)
            names, skip = (list(cells[index]), index + 1) if header else ([""] * width, 0)
            empty = cells == ""
            empty[:skip] = False
            if wanted := set(map(name_key, columns)):
                empty &= [name_key(name) in wanted for name in names]
            _refuse_uncomputed(path, content, values, empty)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, ParseError):
        raise ValueError(
            f"{path} is a damaged xlsx workbook, or another kind of zip file"
        ) from None
    return _grid.Grid(names, cells[skip:], skip + 1, None, rows[: max(skip - 1, 0)])


def _choose_sheet(
    path: Path, book: Any, columns: Sequence[str], name: str | None
) -> tuple[Any, int]:
    """The sheet, and the index of its header."""
    heads = {
        sheet: list(islice(_rows(path, sheet), _grid.HEADER_SEARCH_ROWS))
        for sheet in book.worksheets
        if name is None or name_key(sheet.title) == name_key(name)
    }
    if name is not None and not heads:
        known = listed(book.sheetnames)
        raise ValueError(f"{path} has no sheet {quoted(name)}; its sheets are {known}")
    headers = ((sheet, _grid.find_header(head, columns)) for sheet, head in heads.items())
    found = [(sheet, index) for sheet, index in headers if index is not None]
    if not found:
        raise _grid.no_header_error(path, max(heads.values(), key=len, default=[]), columns)
    if len(found) > 1:
        raise ValueError(
            f"{path} has the table on sheets {listed([sheet.title for sheet, _ in found])}; name "
            "the sheet (--sheet NAME for the data, --labels-sheet NAME for labels), or keep one"
        )
    return found[0]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the stored size is often wrong, and would cut the table short
    width = 0
    for count, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = list(map(_text, values))
        while row and not row[-1]:
            row.pop()
        width = max(width, len(row))
        _grid.check_shape(path, count, width)
        yield row


def _refuse_uncomputed(path: Path, content: bytes, values: Any, empty: np.ndarray) -> None:
    """A formula that no spreadsheet has computed would otherwise read as an empty cell."""
    if not empty.any():
        return
    formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[values.title]
    formulas.reset_dimensions()
    for row in zip(formulas.iter_rows(), values.iter_rows(), empty, strict=False):
        for formula, value, is_empty in zip(*row, strict=False):
            # A formula that was computed to "" has the type of text.
            if is_empty and formula.data_type == "f" and value.data_type == "n":
                raise ValueError(
                    f"{path}, cell {formula.coordinate}: the formula has no value yet; open the "
                    "workbook in a spreadsheet, and save it"
                )
