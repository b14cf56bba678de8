import re
from pathlib import Path

import numpy as np
import pytest

from bshmm_jax import MISSING
from bshmm_jax.files import label_form, read_labels, read_table, write_table
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import Answer

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = (FIXTURES / "data_v1.csv").read_text()
LABELS = (FIXTURES / "labels_v1.csv").read_text()
HEADER, *ANSWERS = LABELS.splitlines(keepends=True)
STATES = ["out", "in"]
EXPECTED = [0, MISSING, 1, MISSING, MISSING]


@pytest.fixture
def table(save):
    return read_table(save(DATA))


def filled(table, positions, answers):
    form = label_form(table, np.array(positions), np.ones(len(positions)), obs="motion")
    form[form.columns[-1]] = answers
    return form


AS_SAVED = {
    "version 1": LABELS,
    "sorted": HEADER + "".join(sorted(ANSWERS)),
    "header sorted down": ANSWERS[0] + HEADER + "".join(ANSWERS[1:]),
    "header sorted last": "My labels, new\n2,out\n4,in\nrow,label\n",
    "label first, sorted": "in\t4\nlabel\trow\nout\t2\n",
    "answered twice": LABELS + ANSWERS[0],
    "european": "\ufeff" + LABELS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "shouted": LABELS.upper(),
    "fewer digits": LABELS.replace("0.123456", "0.12"),
    "american dates": re.sub(r"2024-03-01 0(9:\d\d):10", r"3/1/2024 \1", LABELS),
    "german dates": LABELS.replace("2024-03-01", "01.03.2024"),
    "minutes and seconds": re.sub(r"2024-03-01 09:(\d\d:10)", r"\1.0", LABELS),
    "row numbers alone": "row,label\n4,in\n2,out\n",
    "a key column alone": "time,label\n2024-03-01 09:02:10,in\n2024-03-01 09:00:10,out\n",
    "the data with a column added": "".join(
        f"{line},{label}\n"
        for line, label in zip(DATA.splitlines(), ["label", "out", "", "in", "", "NA"], strict=True)
    ),
}
TITLES, *COPIED = AS_SAVED["the data with a column added"].splitlines(keepends=True)
AS_SAVED["that copy, sorted"] = TITLES + "".join(COPIED[::-1])


@pytest.mark.parametrize("form", AS_SAVED)
def test_labels_survive_what_people_and_spreadsheets_do(save, table, form):
    labels = read_labels(save(AS_SAVED[form], "labels.csv"), table)
    assert labels.states(STATES).tolist() == EXPECTED


@pytest.mark.parametrize("copy", ["1,310.25", "1.310,25", "1\xa0310,3", "1.31E+03"])
def test_a_copied_number_may_gain_thousands_marks(save, copy):
    table = read_table(save("lux,motion\n1310.25,no\n1320.25,no\n"))
    labels = read_labels(save(f"row;lux;label\n2;{copy};in\n", "labels.csv"), table)
    assert labels.states(STATES).tolist() == [1, MISSING]
    with pytest.raises(ValueError, match="no longer matches"):
        read_labels(save(f"row;lux;label\n3;{copy};in\n", "labels.csv"), table)


def test_a_question_mark_is_an_answer_but_no_label(table):
    labels = read_labels(FIXTURES / "labels_v1.csv", table)
    assert labels.words() == ("in", "out")
    assert np.flatnonzero(labels.unknown()).tolist() == [4]


@pytest.mark.parametrize("name", ["labels.csv", "labels.tsv", "labels.xlsx"])
def test_a_filled_form_is_a_label_file_even_if_the_data_use_its_names(save, tmp_path, name):
    table = read_table(save("row,label,motion\n" + "9,=x,0\n9,-y,1\n" * 2 + "9,z,0\n"))
    write_table(filled(table, [2, 0], ["in", "out"]), tmp_path / name)
    assert read_labels(tmp_path / name, table).states(STATES).tolist() == EXPECTED


def test_row_names_may_be_numbered_afresh(save):
    table = read_table(save(",motion\n140,no\n141,yes\n"), ["motion"])
    labels = read_labels(save(",row,motion,label\n0,3,yes,in\n", "labels.csv"), table)
    assert labels.states(STATES).tolist() == [MISSING, 1]


def test_rows_added_below_do_not_spoil_labels(save):
    longer = read_table(save(DATA + "2024-03-01 09:05:10,1,no\n"))
    assert read_labels(FIXTURES / "labels_v1.csv", longer).states(STATES).tolist()[:5] == EXPECTED


@pytest.mark.parametrize(
    ("data", "labels", "cause"),
    [
        (DATA.replace("310.5,yes", "310.5,no"), LABELS, "'motion' has changed at or just above"),
        (DATA.replace("305.25", "306"), LABELS, "'305.25' in column 'lux'"),
        (DATA.replace("03-01", "03-02"), LABELS, "in column 'time'"),
        ("Title\n" + DATA, LABELS, "no longer matches"),
        (DATA, "row,time,label\n2,07:10.0,in\n", "'07:10.0' in column 'time'"),
        (DATA, "row,label\n7,in\n", "the data have no row '7'"),
        (DATA, "row,label\n,in\n", "'' is not the number of a row"),
        (DATA, "row,label\n2,in\n2,out\n", "row 2 of the data two different labels"),
        (DATA, "row,label\n2,in\n3,inn\n", "row 3: the label 'inn' is not one of the states"),
        (DATA, "motion,label\nyes,in\n", "row 2 matches 2 rows"),
        (DATA, "who,label\nme,in\n", "does not say which rows it labels"),
        (DATA, "row,state\n2,in\n", "no column 'label'"),
        (DATA, LABELS.replace("v1 ", "v4 "), "label file of version 4"),
    ],
)
def test_labels_that_do_not_fit_are_refused(save, data, labels, cause):
    table = read_table(save(data), ["motion"])
    with pytest.raises(ValueError, match=re.escape(cause)):
        read_labels(save(labels, "labels.csv"), table).states(STATES)


def test_the_whole_of_an_interval_is_checked(save, tmp_path):
    table = read_table(save("motion\n0\n1\n1\n1\n0\n0\n"))
    form = label_form(table, np.array([1]), np.ones(1), obs="motion", last=np.array([3]))
    write_table(form.assign(label="in"), tmp_path / "l.csv")
    assert np.flatnonzero(read_labels(tmp_path / "l.csv", table).states(STATES) == 1).size == 3
    with pytest.raises(ValueError, match="or in the 2 rows below"):
        read_labels(tmp_path / "l.csv", read_table(save("motion\n0\n1\n1\n0\n0\n")))


def test_a_shift_is_noticed_where_all_labelled_rows_look_alike(save, tmp_path):
    write_table(filled(read_table(save("motion\n1\n0\n0\n0\n")), [2], ["in"]), tmp_path / "l.csv")
    with pytest.raises(ValueError, match="no longer matches"):
        read_labels(tmp_path / "l.csv", read_table(save("motion\n0\n1\n0\n0\n0\n")))


@pytest.mark.parametrize(
    "before", ["", "Label;Row\n?;3", "My labels\r\nrow,note,label\r\n3,dark,?\r\n"]
)
def test_answers_are_added_in_the_layout_of_the_file_and_can_be_cleared(save, table, before):
    path = save(before, "labels.csv")
    answers = AnswerFile(path, table, STATES, obs="motion")
    answers.add(Answer(2, 2, "in"))
    answers.add(Answer(0, 0, "out"))
    assert read_labels(path, table).states(STATES).tolist() == EXPECTED
    answers.add(Answer(2, 2, ""))
    answers.add(Answer(0, 0, ""))
    assert [answer.label for answer in answers.answers()] == ["?"] * bool(before)
    assert path.read_text().startswith(before.partition("\r")[0].partition("\n")[0])


def test_a_state_may_be_called_as_a_row_of_totals_is(save, table):
    labels = read_labels(save("row,label\n2,low\n3,low\n4,average\n", "labels.csv"), table)
    assert labels.states(["low", "average"])[:3].tolist() == [0, 0, 1]
