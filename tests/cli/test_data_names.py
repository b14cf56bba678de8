"""The commands with no model, with a target, and with the families' names."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bshmm_jax as bs
from tests.cli.tables import FIRST_ROW, OPTIONS, columns
from tests.labelling.test_labels_first import office

NAMES = np.array(["empty", "occupied"])


@pytest.fixture
def truth(bshmm):
    states, light = office(0)
    pd.DataFrame({"Light": light.round(2), "truth": NAMES[states]}).to_csv(
        "office.csv", index=False
    )
    return NAMES[states]


@pytest.mark.slow
def test_rounds_of_suggest_lead_to_a_decoding_with_an_honest_error(bshmm, truth):
    command, asked = "office.csv --obs light --names empty,occupied", set()
    for name in "1.csv", "2.csv":
        printed = bshmm(f"suggest {command} --budget 20")
        assert printed.out == bshmm(f"suggest {command} --budget 20").out
        assert re.search("no labels yet|of 4 random checks", printed.err)
        form = columns(printed.out)
        assert len(form["row"]) == len(set(form["row"]) - asked) == 20
        assert sum(map(bool, form["audit"])) == 4
        asked |= set(form["row"])
        answers = truth[np.array(form["row"], int) - FIRST_ROW]
        pd.DataFrame(form | {"label": answers}).to_csv(name, index=False)
        command += f" --labels {name}"
    printed = bshmm(f"decode {command} --save-model chosen.json --plot chain.png")
    assert (columns(printed.out)["decoded"] != truth).mean() < 0.02
    assert re.search(r"40 labels.*last 16 labels.*8 random checks.*90%", printed.err, re.S)
    assert not columns(bshmm(f"suggest {command} --target 20%").out).get("row")
    assert len(columns(bshmm(f"suggest {command} --target 0.01%").out)["row"]) == 40
    again = bshmm("decode office.csv --obs Light --model-file chosen.json")
    assert (columns(again.out)["decoded"] != truth).mean() < 0.02

    curve = columns(bshmm(f"evaluate {command} --truth truth --strategy optimal --budget 5").out)
    assert (curve["labels"][-1], float(curve["error"][-1]) < 0.02) == ("5", True)


@pytest.mark.slow
def test_a_target_is_not_met_before_any_label(bshmm, truth):
    printed = bshmm("suggest office.csv --obs light --names empty,occupied --target 90%")
    assert len(columns(printed.out)["row"]) == 10


@pytest.mark.slow
def test_a_bare_column_is_labelled_by_an_audacity_track(bshmm, truth):
    np.savetxt("bare.txt", office(0)[1], "%.2f")
    spans = [(0.0, 0.5, 0), (7.6, 8.0, 0), (10, 11, 1), (13.2, 14, 0), (23, 24, 0), (25, 26, 1)]
    Path("track.txt").write_text("".join(f"{a}\t{b}\t{NAMES[k]}\n" for a, b, k in spans))
    options = "--no-header --obs 1 --names empty,occupied --labels track.txt --rate 10"
    assert (columns(bshmm(f"decode bare.txt {options}").out)["decoded"] != truth).mean() < 0.02


@pytest.mark.slow
def test_a_target_takes_the_smallest_batch_that_reaches_it(bshmm):
    model, table = bs.files.read_model("model.json").model, bs.files.read_table("log.csv")
    batch = table.sequences("room").one_batch()
    data = {"obs": batch.gather(table.symbols("motion")), "lengths": batch.lengths}
    removed = [float(bs.plan(model, budget=b, pooled=True, **data).removed) for b in range(19)]
    left = (removed[-1] - np.array(removed)) / len(table)
    printed = bshmm(f"suggest {OPTIONS} --target 2% --plot budget.png")
    assert len(columns(printed.out)["row"]) == np.argmax(left <= 0.02) > 1
    assert "trusts the model" in printed.err
    assert Path("budget.png").stat().st_size


@pytest.mark.slow
def test_fit_keeps_the_number_of_states_with_the_best_bic(bshmm, truth):
    command = "fit office.csv --obs Light --model gaussian --states 2..4 --out m.json --plot m.png"
    assert re.search(r"^3 .*\(kept\)", bshmm(command).out, re.M)
    means = bs.files.read_model("m.json").model.mean
    np.testing.assert_allclose(means, [0, 300, 450], atol=10)
    assert Path("m.png").stat().st_size


@pytest.mark.slow
def test_fit_takes_a_family_for_each_column_and_a_column_of_truth(bshmm):
    random, moving = np.random.default_rng(0), np.arange(2000) // 50 % 2
    step, turn = random.gamma(4, 1 + 9 * moving), random.vonmises(0, 0.5 + 8 * moving)
    track = pd.DataFrame({"step": step, "turn": turn, "mode": np.array(["rest", "go"])[moving]})
    track.to_csv("track.csv", index=False)
    command = "fit track.csv --obs step --obs turn --model gamma,von-mises --truth mode"
    bshmm(f"{command} --temper 0.5 --out m.json")
    named = bs.files.read_model("m.json")
    order = [named.states.index(name) for name in ("rest", "go")]
    fitted = named.model.emission.parameters()
    np.testing.assert_allclose(np.ravel(fitted["0.mean"])[order], [4, 40], rtol=0.1)
    assert named.model.emission.power == 0.5
    track.loc[7, "step"] = 0
    track.to_csv("track.csv", index=False)
    assert "row 9, column 'step'" in bshmm(command, status=1).err


def test_info_names_the_back_end(bshmm):
    assert re.search("CPU back end: (native|scans, since)", bshmm("info").out)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decode log.csv --obs motion --names out", "two states or more"),
        ("decode log.csv --obs motion --names out,in", "with no label"),
        (f"decode {OPTIONS} --names out,in", "give either --names"),
        (f"suggest {OPTIONS} --target 150%", "not a share"),
        (f"label {OPTIONS} --out mine.csv --media note", "add --web"),
        ("fit log.csv --obs motion --model weibull", "weibull"),
    ],
)
def test_a_refusal_names_its_cause(bshmm, command, cause):
    assert cause in bshmm(command, status=1).err
