import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bshmm_jax.files import read_table, write_table, writing

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
PLAIN = ["-1", "+1", "-0,5", "-", "007", "1.50", 'a "b", c', "two\nlines", "é"]


def test_a_formula_is_written_as_text_and_other_cells_as_typed(tmp_path):
    write_table(pd.DataFrame({"=name": FORMULAS + PLAIN}), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as stream:
        cells = [cell for (cell,) in csv.reader(stream)]
    assert cells == ["'=name", *(f"'{text}" for text in FORMULAS), *PLAIN]


def test_a_workbook_holds_no_formula_and_numbers_only_where_nothing_is_lost(tmp_path):
    write_table(pd.DataFrame({"x": FORMULAS + PLAIN}), tmp_path / "out.xlsx")
    _, *cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [cell.value for cell in cells] == [*FORMULAS, -1, *PLAIN[1:]]
    assert "f" not in {cell.data_type for cell in cells}


def test_a_workbook_s_cells_keep_their_types(tmp_path):
    moment = datetime.datetime(2024, 3, 1, 9, 5)
    row = moment, moment.time(), True, -0.03481568968885406, 7, "007", "1.0", "09:05:00+01:00"
    book = openpyxl.Workbook()
    book.active.append(list("abcdefgh"))
    book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    table = read_table(tmp_path / "in.xlsx")
    write_table(table.cells, tmp_path / "out.xlsx", like=table)
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == row


def test_output_suits_the_spreadsheet_that_saved_the_input(save, tmp_path):
    table = read_table(save("a;b\n0,5;x\n1;y\n"))
    write_table(table.cells.assign(c=[0.25, np.nan]), tmp_path / "out.csv", like=table)
    assert (tmp_path / "out.csv").read_text() == "a;b;c\n0,5;x;0,25\n1;y;\n"


def test_a_failed_write_leaves_the_old_file_and_no_draft(save, tmp_path):
    path = save("old", "out.xlsx")
    with pytest.raises(ValueError, match="row 2 has a control character"):
        write_table(pd.DataFrame({"x": ["\x07"]}), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_WORKBOOK_ROWS", 1)
    with pytest.raises(ValueError, match=r"write a \.csv"):
        write_table(pd.DataFrame({"x": [1, 2]}), tmp_path / "out.xlsx")


def test_the_reader_sees_through_the_guard(tmp_path):
    write_table(pd.DataFrame({"@x": ["+/+", "-/-"]}), tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv", ["@x"]).words("@x") == ("+/+", "-/-")


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
def test_a_line_break_in_a_cell_starts_no_row(tmp_path, end):
    write_table(pd.DataFrame({"note": [f"a{end}=1+1", "b"], "n": [1, 2]}), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["n"].tolist() == [1, 2]


@pytest.mark.parametrize("character", ["\x00", "\x1b", "\ufffe", "\uffff"])
def test_a_character_that_xml_lacks_is_refused_by_its_row(tmp_path, character):
    with pytest.raises(ValueError, match="row 3 has"):
        write_table(pd.DataFrame({"note": ["a", f"b{character}c"]}), tmp_path / "out.xlsx")
    assert not any(tmp_path.iterdir())
