"""Labels as people make them: stretches of rows or of time, and label files of versions 2 and 3."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest

import bshmm_jax as bs
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import Answer, merge

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = ["out", "in"]
DATA = "time,lux\n" + "".join(f"2024-03-13 09:0{minute}:00,{minute % 3}\n" for minute in range(8))


def drawn(labels):
    return "".join(".oi"[max(state + 1, 0)] for state in labels.states(NAMES).tolist())


@pytest.fixture
def table(save):
    return bs.files.read_table(save(DATA))


@pytest.mark.parametrize(
    "text",
    [
        "row,end_row,label\n3,4,out\n5,7,in\n",
        "Row;End Row;Label\n\n5;7;IN\n3;;out\n4;4;out\n",
        "start,end,label\n2024-03-13 09:01,2024-03-13 09:03,out\n"
        "2024-03-13 09:03,2024-03-13 09:05,in\n",
        "From,To,Label\n13/03/2024 09:01,13/03/2024 09:02,out\n"
        "13/03/2024 09:03,13/03/2024 09:05,in\n",
        "start,stop,label\n09:00:30,09:02:30,out\n09:02:30,09:05:10,in\n",
        "50.0\t130.0\tout\r\n\\\t0.0\t440.0\r\n170.0\t310.0\tin\r\n",
        "55,5\t55,5\tout\n120\t120\tout\n170\t310\tin\n",
        "time,lux,label\n"
        + "".join(
            f"{row},{k}\n"
            for row, k in zip(DATA.split("\n")[1:], ["", *["out"] * 2, *["in"] * 3], strict=False)
        ),
    ],
)
def test_every_form_labels_the_same_rows(save, table, text):
    assert drawn(bs.files.read_labels(save(text, "labels.txt"), table)) == ".ooiii.."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("row,end_row,label\n5,3,out\n", "row 2"),
        ("row,end_row,label\n5,30,out\n", "row 2"),
        ("row,end_row,label\n2,5,out\n5,7,in\n", "two different labels"),
        ("start,end,label\n09:04,,out\n", "is no time"),
        ("start,end,label\n2024-03-14 09:00,2024-03-14 09:05,out\n", "no row of"),
        ("start,end,label\n1,2,out\n", "write them alike"),
    ],
)
def test_an_interval_that_does_not_fit_is_refused(save, table, text, cause):
    with pytest.raises(ValueError, match=cause):
        drawn(bs.files.read_labels(save(text, "labels.csv"), table))


def test_a_bare_column_needs_a_rate_for_times(save):
    table = bs.files.read_table(save("0.5\n1.5\n2.5\n3.5\n"), header=False)
    np.testing.assert_array_equal(table.numbers("1"), [0.5, 1.5, 2.5, 3.5])
    track = save("0.1\t0.2\tin\n", "track.txt")
    assert drawn(bs.files.read_labels(track, table, rate=10)) == ".ii."
    with pytest.raises(ValueError, match="--rate"):
        bs.files.read_labels(track, table)


def test_a_sheet_of_labels_is_chosen_by_name(tmp_path, table):
    book = openpyxl.Workbook()
    for title, row in ("first", 2), ("second", 9):
        sheet = book.create_sheet(title)
        sheet.append(["row", "label"])
        sheet.append([row, "in"])
    book.save(path := tmp_path / "labels.xlsx")
    assert drawn(bs.files.read_labels(path, table, sheet="second")) == ".......i"
    with pytest.raises(ValueError, match=r"first.*second"):
        bs.files.read_labels(path, table)


def test_versions_2_and_3_keep_audits_and_intervals(tmp_path):
    table = bs.files.read_table(FIXTURES / "data_v1.csv")
    answers = [Answer(0, 0, "in", 0.2, "out"), Answer(1, 3, "out"), Answer(4, 4, "?")]
    file = AnswerFile(tmp_path / "labels.csv", table, NAMES, obs="motion")
    for answer in answers:
        file.add(answer)
    for path in file.path, FIXTURES / "labels_v2.csv", FIXTURES / "labels_v3.csv":
        assert merge(table, [bs.files.read_labels(path, table)], NAMES).answers == answers
