from pathlib import Path

import numpy as np
import pytest

from bshmm_jax.files import Batch, Sequences, read_table, write_table
from tests.cli.tables import (
    FIRST_ROW,
    LOG,
    MODEL,
    OPTIONS,
    STATES,
    TRUTH,
    best_position,
    columns,
    enumerated,
    errors_removed,
    expected_errors,
)

PNG = b"\x89PNG"


def assert_decoded(text, labels):
    table, (path, inside) = columns(text), enumerated(labels)
    assert table["decoded"] == [STATES[state] for state in path]
    confidence = np.array(table["confidence"], float)
    np.testing.assert_allclose(confidence, np.where(path, inside, 1 - inside), atol=6e-5)


def positions(form):
    return [int(row) - FIRST_ROW for row in form["row"]]


def test_decode_adds_its_columns_to_the_rows_as_typed(bshmm):
    out, err = bshmm(f"decode {OPTIONS}")
    assert_decoded(out, {})
    kept = [line.rsplit(",", 3)[0] for line in out.splitlines()]
    assert kept == LOG.replace("=1+1", "'=1+1").splitlines()
    assert f"expects {expected_errors(*enumerated({})):.1f} of 18 rows" in err


def test_decode_marks_the_rows_where_equally_good_paths_differ(bshmm):
    Path("spins.csv").write_text("spin\n-1\n-1\n+1\n-1\n+1\n+1\n")
    table = columns(bshmm("decode spins.csv --obs spin --q 0.05 --eps 0.02").out)
    assert table["frustrated"] == list("001100")  # one wall and one error, in either order
    assert table["decoded"][:2] + table["decoded"][4:] == ["-1", "-1", "+1", "+1"]


def test_decode_draws_the_sequence_with_the_least_certain_row(bshmm):
    err = bshmm(f"decode {OPTIONS} --out decoded.csv --plot chain.PNG").err
    path, inside = enumerated({})
    in_room_b = np.where(path, inside, 1 - inside).argmin() in range(1, 16, 2)
    assert f"rows {'3 to 17' if in_room_b else '2 to 19'}" in err
    assert Path("chain.PNG").read_bytes().startswith(PNG)


@pytest.mark.parametrize("name", ["ask.csv", "ask.xlsx"])
def test_suggestions_filled_in_are_labels(bshmm, name):
    bshmm(f"suggest {OPTIONS} --budget 3 --out {name}")
    form = read_table(name).cells
    asked, gains = positions(form), form["gain"].astype(float).tolist()
    assert (len(set(asked)), asked[0], gains) == (3, best_position({}), sorted(gains)[::-1])
    assert gains[0] == pytest.approx(errors_removed(asked[0], {}), abs=2e-4)
    assert "holds no labels" in bshmm(f"decode {OPTIONS} --labels {name}").err

    write_table(form.assign(label=form["truth"]), name)
    labels = {position: TRUTH[position] for position in asked}
    assert_decoded(bshmm(f"decode {OPTIONS} --labels {name}").out, labels)
    out, err = bshmm(f"suggest {OPTIONS} --budget 99 --labels {name}")
    assert sorted(positions(columns(out)) + asked) == list(range(18))
    assert "only 15 rows left" in err


def test_another_strategy_lists_the_gain_of_each_label_alone(bshmm):
    form = columns(bshmm(f"suggest {OPTIONS} --budget 3 --strategy entropy").out)
    assert positions(form) == np.argsort(abs(enumerated({})[1] - 0.5))[:3].tolist()
    exact = [errors_removed(position, {}) for position in positions(form)]
    np.testing.assert_allclose(np.array(form["gain"], float), exact, atol=2e-4)


def test_one_budget_serves_sequences_that_are_computed_apart(bshmm, monkeypatch):
    first, second = positions(columns(bshmm(f"suggest {OPTIONS} --budget 2").out))
    Path("log.csv").write_text(LOG + LOG.partition("\n")[2].replace("A,", "C,").replace("B,", "D,"))
    (whole,) = read_table("log.csv").sequences("room").batches()
    halves = [Batch(whole.rows[half], whole.lengths[half]) for half in ([0, 1], [2, 3])]
    monkeypatch.setattr(Sequences, "batches", lambda _: halves)
    form = columns(bshmm(f"suggest {OPTIONS} --budget 4").out)
    assert positions(form) == [first, first + 18, second, second + 18]
    decoded = columns(bshmm(f"decode {OPTIONS}").out)["decoded"]
    assert decoded == 2 * [STATES[state] for state in enumerated({})[0]]


def test_evaluate_compares_the_real_error_with_the_expected(bshmm):
    command = f"evaluate {OPTIONS} --truth truth --strategy gain --budget 3 --rounds 3"
    out, err = bshmm(f"{command} --plot curves.png")
    curve, labels = columns(out), {}
    assert curve["labels"] == list("0123")
    for real, expected in zip(curve["error"], curve["expected_error"], strict=True):
        path, inside = enumerated(labels)
        assert float(real) == pytest.approx(np.mean(np.array(STATES)[path] != TRUTH), abs=1e-6)
        assert float(expected) == pytest.approx(expected_errors(path, inside) / 18, abs=1e-5)
        position = best_position(labels)
        labels[position] = TRUTH[position]
    assert f"the real error is {float(curve['error'][0]):.2%}" in err
    assert Path("curves.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decode log.csv --obs moton --q .1 --eps .1", "its columns are 'room', 'time', 'motion'"),
        ("decode log.csv --obs note --model-file model.json", "row 2, column 'note': '007'"),
        ("decode log.csv --obs note --q .1 --eps .1", "needs two symbols"),
        ("decode log.csv --obs motion --q .1", "both --q and --eps"),
        ("decode log.csv --obs motion --q 2 --eps .1", "q is 2"),
        ("decode gone.csv --obs motion --q .1 --eps .1", "gone.csv: No such file"),
        (f"decode {OPTIONS} --obs note", "the model observes 'motion'"),
        (f"decode {OPTIONS} --out ./log.csv", "an input of this command"),
        (f"decode {OPTIONS} --out model.json", "an input of this command"),
        (f"decode {OPTIONS} --out chain.png", "not as .png"),
        (f"decode {OPTIONS} --plot chain.csv", "must end in"),
        (f"decode {OPTIONS} --out nowhere/a.csv", "does not exist"),
        (f"decode {OPTIONS} --out mine.csv", "--force"),
        (f"decode {OPTIONS} --labels mine.csv --labels other.csv", "disagree about row 2"),
        (
            f"decode {OPTIONS} --model-file sure.json --labels other.csv",
            "row 2: the model gives the label 'out' here probability zero",
        ),
        (f"suggest {OPTIONS} --budget 2 --out mine.csv", "--force"),
        (f"suggest {OPTIONS} --budget 2 --strategy domains", "symmetric model"),
        (f"evaluate {OPTIONS} --truth room", "rename the states in the model file"),
        (f"label {OPTIONS}", "name a file for the answers"),
        (f"label {OPTIONS} --out log.csv", "an input of this command"),
        (f"label {OPTIONS} --out answers.xlsx", "name a .csv file"),
        ("fit log.csv --obs motion --out mine.csv", "is not a model file"),
        (f"decode {OPTIONS} --time clock", "no column 'clock'"),
        (f"decode {OPTIONS} --time time --rate 2", "either a time column"),
        (f"decode {OPTIONS} --force", "would replace none"),
        (f"decode {OPTIONS} --kind counts", "goes with --names"),
        (f"decode {OPTIONS} --labels-sheet May", "is for a workbook"),
        (f"decode {OPTIONS} --input note", "has no inputs"),
        (f"decode {OPTIONS} --obs MOTION", "named twice"),
        ("fit log.csv --obs motion --lags 2", "--lags is for --model"),
        ("fit log.csv --obs motion --model regression", "--input and --model"),
        ("fit log.csv --obs motion --states 33", "past the limit of 32"),
        ("fit log.csv --obs motion --states 3 --model symmetric", "has 2 states"),
        ("fit log.csv --obs motion --model gaussian", "row 2, column 'motion': 'Yes'"),
    ],
)
def test_a_refusal_is_one_line_and_touches_no_file(bshmm, command, cause):
    Path("mine.csv").write_text("row,label\n2,in\n")
    Path("other.csv").write_text("row,label\n2,out\n")
    Path("sure.json").write_text(MODEL.replace("0.99, 0.01", "1, 0"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = bshmm(command, status=1)
    (line,) = err.splitlines()
    assert cause in line
    assert not out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
