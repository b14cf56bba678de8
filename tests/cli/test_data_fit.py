import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.tables import columns


def error(decoded):
    table = columns(decoded)
    return np.mean(np.array(table["decoded"]) != table["state"])


def test_fifty_labels_correct_most_errors_of_a_real_motion_sensor(bshmm, shared_data):
    shutil.copy(shared_data / "room" / "room_pir.csv", "room.csv")
    data = "room.csv --obs pir_any --sequence sequence"
    bshmm(f"fit {data} --out room.json")
    model = json.loads(Path("room.json").read_text())
    # hmmlearn's Baum-Welch, which has no prior on the first state.
    np.testing.assert_allclose(1 - np.diag(model["transition"]), [0.00233, 0.01157], rtol=0.02)
    np.testing.assert_allclose(np.array(model["emission"])[:, 1], [0.00085, 0.6649], rtol=0.02)

    data += " --model-file room.json"
    assert error(bshmm(f"decode {data}").out) == pytest.approx(0.0140, abs=5e-5)
    bshmm(f"suggest {data} --budget 50 --out ask.csv")
    form = pd.read_csv("ask.csv")
    form.assign(label=form["state"]).to_csv("ask.csv", index=False)
    assert len(form) == 50
    assert error(bshmm(f"decode {data} --labels ask.csv").out) <= 0.006


@pytest.mark.slow
def test_labels_name_the_states_of_a_fit_and_a_constant_state_is_pointed_out(bshmm):
    light = np.random.default_rng(0).normal(400, 50, 16).round(1)
    cells = ["0"] * 24 + [str(value).replace(".", ",") for value in light]
    Path("lux.csv").write_text("Lux;Room\n" + "".join(f"{cell};A\n" for cell in cells))
    Path("known.csv").write_text("row,label\n2,night\n41,day\n")
    out, err = bshmm("fit lux.csv --obs lux --model gaussian --labels known.csv --out lux.json")

    model = json.loads(Path("lux.json").read_text())
    assert (model["states"], model["columns"]) == (["day", "night"], ["Lux"])
    np.testing.assert_allclose(model["mean"], [light.mean(), 0], atol=1)  # the prior's pull
    lines = {line.split("  ")[0]: line.split()[-2:] for line in out.splitlines()}
    mean, its_error = map(float, lines["mean(Lux | state day)"])
    assert mean == pytest.approx(model["mean"][0], abs=0.5)
    assert its_error == pytest.approx(model["std"][0] / np.sqrt(16), rel=0.06)
    assert lines["std(Lux | state night)"][1] == "unknown"
    assert "'Lux' hardly varies in state 'night'" in err
    assert "state 'day'" not in err


@pytest.mark.slow
def test_a_symmetric_fit_pairs_each_label_with_its_likelier_symbol(bshmm):
    occupied = np.arange(400) // 40 % 2 == 1
    motion = occupied ^ (np.arange(400) % 10 == 5)
    pd.DataFrame({"m": motion.astype(int)}).to_csv("m.csv", index=False)
    Path("known.csv").write_text("row,label\n12,vacant\n62,occupied\n")
    bshmm("fit m.csv --obs m --model symmetric --labels known.csv --out m.json")
    model = json.loads(Path("m.json").read_text())
    assert model["states"] == ["vacant", "occupied"]
    assert model["eps"] == pytest.approx(0.1, abs=0.02)
