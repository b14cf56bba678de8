"""A command replaces its own untouched output, and nothing else."""

import shutil
from pathlib import Path

import openpyxl
import pytest

from tests.cli.tables import LOG, OPTIONS, STATES, columns, enumerated

DECODE, SUGGEST = f"decode {OPTIONS}", f"suggest {OPTIONS} --budget 3"


def assert_needs_force(bshmm, command, name):
    before = Path(name).read_bytes()
    assert "--force" in bshmm(f"{command} {name}", status=1).err
    assert Path(name).read_bytes() == before
    bshmm(f"{command} {name} --force")
    assert Path(name).read_bytes() != before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{DECODE} --out", "a.csv"),
        (f"{DECODE} --out", "a.xlsx"),
        (f"{DECODE} --save-model", "a.json"),
        (f"{SUGGEST} --out", "a.csv"),
    ],
)
def test_a_command_replaces_its_own_output_wherever_that_was_written(bshmm, command, name):
    bshmm(f"{command} {name}")
    bshmm(f"{command} {name}")
    bshmm(f"{command} {shutil.copy(name, f'copy_of_{name}')}")


@pytest.mark.parametrize("name", ["a.csv", "copy.csv"], ids=["as written", "copied"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",\n", ",in\n", 1),
        lambda text: text.replace("\n", ",Anna\n"),
        lambda text: text.replace(",A,", ",A or B?,").replace(",B,", ",A or B?,"),
        lambda text: "Checked in May\n" + text,
    ],
    ids=["an answer", "a column", "a remark in a cell", "a title"],
)
def test_a_form_that_someone_added_to_is_kept(bshmm, edit, name):
    bshmm(f"{SUGGEST} --out a.csv")
    Path(name).write_text(edit(Path("a.csv").read_text()))
    assert_needs_force(bshmm, f"{SUGGEST} --out", name)


def test_other_files_and_corrected_decodings_are_kept(bshmm):
    bshmm(f"{DECODE} --out a.csv")
    assert_needs_force(bshmm, f"{SUGGEST} --out", "a.csv")
    bshmm(f"{DECODE} --out b.csv")
    Path("b.csv").write_text(Path("b.csv").read_text().replace(",out,0.", ",in,0.", 1))
    bshmm(f"{DECODE} --out c.xlsx")
    book = openpyxl.load_workbook("c.xlsx")
    book.create_sheet("notes")
    book.save("d.xlsx")
    Path("day2.csv").write_text(LOG)
    for name in "b.csv", "d.xlsx", "day2.csv":
        assert_needs_force(bshmm, f"{DECODE} --out", name)
    Path("sensor.json").write_text('{"calibration": 1.02}')
    assert_needs_force(bshmm, f"{DECODE} --save-model", "sensor.json")


def test_shuffled_rows_are_decoded_in_order_and_their_segments_are_labels(bshmm):
    header, *rows = LOG.splitlines(keepends=True)
    Path("log.csv").write_text("".join([header, *rows[1::3], *rows[::3], *rows[2::3]]))
    out, err = bshmm(f"{DECODE} --segments runs.csv")
    by_time = [
        state for _, state in sorted(zip(*map(columns(out).get, ["time", "decoded"]), strict=True))
    ]
    assert by_time == [STATES[state] for state in enumerated({})[0]]
    assert "put in the order of 'time'" in err
    again = columns(bshmm(f"{DECODE} --labels runs.csv").out)
    assert (again["decoded"], set(again["confidence"])) == (columns(out)["decoded"], {"1.0"})
