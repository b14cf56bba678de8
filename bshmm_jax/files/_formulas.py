"""Formulas that no spreadsheet has computed yet, which would otherwise read as empty cells."""

import io
from typing import Any

import openpyxl


def first_uncomputed(content: bytes, title: str, empty: set[tuple[int, int]]) -> str | None:
    """The first such cell, as `B7`, among the `empty` (row, column) of a sheet, counted from 1."""

    def cells_among(places: set[tuple[int, int]], data_only: bool) -> list[Any]:
        if not places:
            return []
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
        sheet = book[title]
        sheet.reset_dimensions()
        return [
            cell
            for row, cells in enumerate(sheet.iter_rows(), 1)
            for column, cell in enumerate(cells, 1)
            if (row, column) in places
        ]

    formulas = {(c.row, c.column) for c in cells_among(empty, False) if c.data_type == "f"}
    # A formula that was computed to "" has the type of text.
    return next((c.coordinate for c in cells_among(formulas, True) if c.data_type == "n"), None)
