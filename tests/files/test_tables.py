import re
import zipfile

import numpy as np
import openpyxl
import pytest

from bshmm_jax import MISSING
from bshmm_jax.files import _grid, _workbook, read_table

CLEAN = "room,lux,motion\na,0.5,0\nb,1200.25,1\na,,\nb,-3,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)

AS_SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "room lux motion\na 0.5 0\nb  1200.25 1\na NA NA\nb -3 1\n",
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": 'room,lux,motion\na,"0,5",0\nb,"1.200,25",1\na,,\nb,-3,1\n',
    "thousands marks": CLEAN.replace("1200.25", '"1,200.25"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "settings with numbers": "Serial,1234\nInterval,30\nFirmware,2\n" + CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Motion log, by room\nexported today\n\n" + CLEAN,
    "title that is a column's name": "motion,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": CLEAN.replace(",1200.25", ', "1,200.25"'),
    "short rows": CLEAN.replace("a,,", "a"),
    "repeated header": CLEAN.replace("a,,", HEADER + "\na,,"),
    "rows of units": f"TOA5,a,b,1,os\n{HEADER}\nname,lx,\n,Avg,Smp\n{BODY}",
    "metadata that name a column": "Device,Rig 2,\nChannel 1,motion,on\n\n" + CLEAN,
    "numpy": "# a motion log\n# " + CLEAN,
    "numpy's spaces": "# log\n# room lux motion\na 0.5 0\nb 1200.25 1\na nan nan\nb -3 1\n",
    "aligned": "room      lux  motion\na         0.5  0\nb     1200.25  1\na\nb          -3  1\n",
    "comment": CLEAN + "# the battery died\n",
    "other names": " Room , LUX,Motion \n" + BODY,
    "write.table": '"room","lux","motion"\n'
    + "".join(f'"{i}",{line}\n' for i, line in enumerate(BODY.splitlines(), 1)),
    "spins": "room,lux,motion\na,0.5,-1\nb,1200.25,+1\na,NA,NA\nb,\N{MINUS SIGN}3,1.0\n",
    "booleans": "room,lux,motion\na,.5,FALSE\nb,1.20025E3,TRUE\na,#N/A,nan\nb,-3,true\n",
    "words": "room,lux,motion\n a,0.5,no \nb ,1200.25, Yes\na,n/a,?\nb,-3,YES\n",
}


def assert_is_the_clean_table(table):
    assert table.symbols("motion").tolist() == [0, 1, MISSING, 1]
    np.testing.assert_array_equal(table.numbers("lux"), [0.5, 1200.25, np.nan, -3])
    assert table.sequences("room").containing(3).tolist() == [1, 3]


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_reads_the_same_however_it_is_saved(save, form):
    assert_is_the_clean_table(read_table(save(AS_SAVED[form]), ["motion"]))


@pytest.mark.parametrize(
    "form",
    [
        "clean",
        "semicolons and decimal commas",
        "empty rows",
        "tabs",
        "rows of units",
        "metadata that name a column",
        "numpy's spaces",
        "aligned",
    ],
)
def test_the_header_is_found_without_being_named(save, form):
    assert_is_the_clean_table(read_table(save(AS_SAVED[form])))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


ROWS = [
    ["Motion by room"],
    [],
    ["room", "lux", "motion"],
    ["a", 0.5, False],
    ["b", 1200.25, True],
    ["a"],
    ["b", -3, True],
]


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    table = read_table(workbook(tmp_path / "d.xlsx", notes=[["hello"]], log=ROWS), ["motion"])
    assert_is_the_clean_table(table)
    assert table.cells.index.tolist() == [4, 5, 6, 7]


def test_two_fitting_sheets_need_a_name(tmp_path):
    path = workbook(tmp_path / "d.xlsx", May=ROWS[:4], June=ROWS)
    with pytest.raises(ValueError, match="sheets 'May', 'June'; name the sheet"):
        read_table(path, ["motion"])
    with pytest.raises(ValueError, match=r"no sheet 'July'.*'June'"):
        read_table(path, ["motion"], sheet="July")
    assert_is_the_clean_table(read_table(path, ["motion"], sheet="june"))


def test_a_workbook_s_text_is_not_read_with_a_guessed_thousands_mark(tmp_path):
    with pytest.raises(ValueError, match="has a decimal or a thousands mark"):
        read_table(workbook(tmp_path / "d.xlsx", log=[["x"], ["21,125"], [22]])).numbers("x")


def test_a_formula_is_refused_until_it_has_a_value(tmp_path):
    path = workbook(tmp_path / "d.xlsx", log=[["t", "x"], [1, 0], [2, "=A3"], [3, None]])
    with pytest.raises(ValueError, match="cell B3: the formula has no value yet"):
        read_table(path, ["x"])
    assert len(read_table(path, ["t"])) == 3

    saved = tmp_path / "saved.xlsx"  # as a spreadsheet saves a formula that gives ""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(saved, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    assert read_table(saved, ["x"]).symbols("x").tolist() == [0, MISSING, MISSING]


def test_rows_numbered_with_a_hash_are_no_comments(save):
    table = read_table(save("id,x\n#1, 0\n#2,\n# a remark\n#3,1\n"), ["x"])
    assert table.cells.to_numpy().tolist() == [["#1", " 0"], ["#2", ""], ["#3", "1"]]


def test_cells_stay_as_typed_under_the_row_numbers_of_a_spreadsheet(save):
    table = read_table(save('Title\nid,x\n007,1.50\n\n"a\nb",NA\n1e3,+1\n'), ["x"])
    assert table.cells.to_numpy().tolist() == [["007", "1.50"], ["a\nb", "NA"], ["1e3", "+1"]]
    assert table.cells.index.tolist() == [3, 5, 6]


def test_an_empty_line_in_a_single_column_is_a_gap(save):
    numbers = read_table(save("x\n0,5\n\n1,25\n\n"), ["x"]).numbers("x")
    np.testing.assert_array_equal(numbers, [0.5, np.nan, 1.25])


def test_another_encoding_is_named_not_guessed(save):
    path = save("état\nfermé\n".encode("cp1252"))
    with pytest.raises(ValueError, match="not UTF-8 text"):
        read_table(path)
    assert read_table(path, encoding="cp1252").words("état") == ("fermé",)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("10 9 +9 9.0 -1", ("-1", "9", "10")),
        ("on OFF On", ("OFF", "on")),
        ("aa Aa AA", ("AA", "Aa", "aa")),
        ("Rain sun. rain sun NA", ("Rain", "sun")),
    ],
)
def test_words_have_one_spelling_and_a_fixed_order(save, cells, words):
    assert read_table(save("\n".join(["x", *cells.split()])), ["x"]).words("x") == words


def test_off_and_on_are_known_in_any_spelling(save):
    table = read_table(save("x\nTRUE\nno\n1\nOff\n"), ["x"])
    assert table.symbols("x", ["0", "1"]).tolist() == [1, 0, 1, 0]
    assert table.symbols("x", ["yes", "no"]).tolist() == [0, 1, 0, 1]


READS = {
    "symbols": lambda table: table.symbols("x", ["0", "1"]),
    "words": lambda table: table.words("x"),
    "numbers": lambda table: table.numbers("x"),
    "sequences": lambda table: table.sequences("x"),
}


@pytest.mark.parametrize(
    ("content", "read", "cause"),
    [
        ("", "words", "is empty"),
        ("x,y\n", "words", "a header but no rows"),
        ("xx,y\n0,1\n", "words", "no column 'x'; its columns are 'xx', 'y'"),
        ("x,x\n0,1\n", "words", "2 columns 'x'"),
        ("x,y\n0,1\n1,2,5\n", "words", "row 3 has 3 cells under 2"),
        ('x,y\n0,"a\n1,b\n', "words", "quote is never closed"),
        ('x,y,z\n0,",a\n1,ok,b\n1,",c\n', "words", "row 2: a quote is never closed in"),
        ("x,y\n0,a\n1,b\n1,Total\n,by me\n", "words", "row 4: 'Total' marks a summary"),
        ("day;x\n15.03;21,125\n", "numbers", "'21,125' has a decimal or a thousands mark"),
        ('y,x\n"1,2",1.234\n', "numbers", "'1.234' has a decimal or a thousands mark"),
        ("x y z\n1.5 2.5 3\n1.5 3\n1.5 2.5 3\n", "words", "row 3 has 2 cells under 3"),
        ("x,y\nERR,a\n1,b\n2,c\n", "numbers", "row 2, column 'x': 'ERR'"),
        ("x,y\n0,a\0b\n", "words", "line 2: a NUL"),
        ("x,y\n0,a\n1,b\n1,Total\n", "words", "row 4: 'Total' marks a summary"),
        ("x,y\n0,a\n#REF!,b\n", "words", "row 3, column 'x': '#REF!' is a spreadsheet error"),
        ("x\n" + "\n".join(map(str, range(101))), "words", "limit of 100 different symbols"),
        ("x,y\n0,a\n\n2,b\n", "symbols", "row 4, column 'x': '2' is not one of '0', '1'"),
        ('x,y\n7,a\n"1,234",b\n', "numbers", "row 3, column 'x': '1,234' has a decimal or a"),
        ("x;y\n1.234;a\n", "numbers", "has a decimal or a thousands mark"),
        ("x;y\n1,5;a\n2.5;b\n", "numbers", "'2.5' is not a number like 12,5"),
        ("x,y\n1,a\ninf,b\n", "numbers", "'inf' is not a number"),
        ("x,y\n1e30,a\n", "numbers", "rescale the column"),
        ("x,y\na,0\n,1\n", "sequences", "row 3, column 'x': '' names no sequence"),
        ("x,y\na,0\nA,1\n", "sequences", "letter case alone"),
        (b"PK\x03\x04 cut short", "words", "damaged xlsx"),
    ],
)
def test_a_refusal_names_its_cause(save, content, read, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        READS[read](read_table(save(content), ["x"]))


@pytest.mark.parametrize(
    ("limit", "value", "what"),
    [
        ("MAX_BYTES", len(CLEAN), "bytes"),
        ("MAX_ROWS", 4, "rows"),
        ("MAX_COLUMNS", 3, "columns"),
        ("MAX_CELLS", 12, "cells"),
    ],
)
def test_a_limit_is_the_largest_size_that_is_read(save, monkeypatch, limit, value, what):
    monkeypatch.setattr(_grid, limit, value)
    assert len(read_table(save(CLEAN))) == 4
    monkeypatch.setattr(_grid, limit, value - 1)
    with pytest.raises(ValueError, match=f"past the limit of {value - 1} {what}"):
        read_table(save(CLEAN))


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "d.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", " " * 10_000)
    monkeypatch.setattr(_workbook, "MAX_UNPACKED_BYTES", 9_999)
    with pytest.raises(ValueError, match="unpacked workbook"):
        read_table(tmp_path / "d.xlsx")


def test_a_table_saved_by_r_keeps_its_columns_in_place(shared_data):
    table = read_table(shared_data / "room" / "office_datatest.txt", ["Light"])
    assert (len(table), table.numbers("Light")[0]) == (2665, 585.2)
    assert table.words("Occupancy") == ("0", "1")


def test_a_single_column_leaves_out_remarks_and_repeated_headers(save):
    cells = read_table(save("lux\n3\n# moved; twice\nlux\n4\n"), ["lux"]).column("lux")
    assert cells.to_dict() == {2: "3", 5: "4"}


def test_a_blank_in_aligned_columns_is_a_gap(save):
    table = read_table(save("t     amps  volts\n0        5    -60\n1             -61\n"), ["amps"])
    assert table.cells.to_numpy().tolist() == [["0", "5", "-60"], ["1", "", "-61"]]


def test_a_declared_gap_holds_in_any_spelling_and_in_the_named_columns_alone(save):
    table = read_table(save("x,y\n-9999.0,-9999\nErr,1\n2,2\n")).with_gaps(["X"], ["-9999", "ERR"])
    np.testing.assert_array_equal(table.numbers("x"), [np.nan, np.nan, 2])
    assert table.numbers("y")[0] == -9999
