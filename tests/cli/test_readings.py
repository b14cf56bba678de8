"""Readings that do not belong, and inputs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bshmm_jax as bs
from bshmm_jax.cli.inputs import labelled_recording
from bshmm_jax.cli.options import Knowledge, Source
from tests.cli.tables import columns

RANDOM, STATES = np.random.default_rng(0), np.arange(200) // 25 % 2
X = (STATES + 0.2 * RANDOM.standard_normal(200)).round(3)
DECODE = "decode data.csv --obs x --model-file levels.json"


def save(**data):
    pd.DataFrame(data).to_csv("data.csv", index=False)


def wrong(printed):
    return np.mean(np.array(columns(printed.out)["decoded"], int) != STATES)


@pytest.fixture(autouse=True)
def levels(bshmm):
    model = bs.GaussianHMM([0.5, 0.5], [[0.96, 0.04], [0.04, 0.96]], [0, 1], [0.2, 0.2])
    bs.files.write_model(bs.files.NamedModel(model, ["0", "1"], ["x"]), "levels.json")


def test_a_reading_that_no_state_explains_is_a_gap_unless_it_is_kept(bshmm):
    save(
        x=np.where(np.arange(200) == 35, -77, X), kelvin=np.where(np.arange(200) == 35, 0, X + 273)
    )
    printed = bshmm(f"{DECODE} --obs kelvin")
    assert wrong(printed) == 0
    assert re.search(
        "'kelvin' copies 'x'.*1 row that no state explains, first row 37", printed.err, re.S
    )
    declared = bshmm(f"{DECODE} --gap -77 --keep-outliers")
    assert columns(declared.out)["confidence"] == columns(printed.out)["confidence"]
    assert wrong(bshmm(f"{DECODE} --keep-outliers")) == 1 / 200


@pytest.mark.parametrize("other_units", [1.8 * X + 32, X / 1000])
def test_readings_in_other_units_are_refused(bshmm, other_units):
    save(x=other_units)
    assert "check the units" in bshmm(DECODE, status=1).err


@pytest.mark.slow
def test_fit_takes_decimals_for_measurements_without_their_glitches_and_copies(bshmm):
    x = np.where(np.arange(200) == 35, -9999, X)
    save(x=x, f=(1.8 * x + 32).round(2))
    err = bshmm("fit data.csv --obs x --obs f --out fit.json").err
    assert re.search("'f' copies 'x'.*set aside 1 reading.* row 37", err, re.S)
    np.testing.assert_allclose(bs.files.read_model("fit.json").model.mean, [0, 1], atol=0.05)


@pytest.mark.slow
def test_fit_believes_a_label_that_a_classifier_ruled_out(bshmm):
    chance = np.where(np.arange(200) == 35, 0, 0.1 + 0.8 * STATES)
    save(off=(1 - chance).round(1), on=chance, truth=np.array(["off", "on"])[STATES])
    err = bshmm("fit data.csv --obs off --obs on --model classifier --truth truth").err
    assert "rule out the label, first row 37" in err


@pytest.mark.slow
def test_a_regression_is_fitted_and_decoded_with_its_inputs(bshmm):
    u = RANDOM.choice([-1, 1], 200) * RANDOM.uniform(1, 2, 200)
    save(u=u, y=np.where(STATES, 2, -1) * u + X - STATES, truth=STATES)
    out = bshmm("fit data.csv --obs y --input u --truth truth --out fit.json").out
    slopes = re.findall(r"weight of u\(y \| state \d\) +(\S+)", out)
    np.testing.assert_allclose(np.array(slopes, float), [-1, 2], atol=0.05)
    assert wrong(bshmm("decode data.csv --obs y --input u --model-file fit.json")) == 0
    assert "inputs 'u'" in bshmm("decode data.csv --obs y --model-file fit.json", status=1).err


@pytest.mark.parametrize(("labelled", "gaps"), [("3,calm", [35, 90]), ("37,spike", [])])
def test_with_names_the_readings_that_a_state_is_labelled_on_are_not_wild(labelled, gaps):
    save(x=np.where(np.isin(np.arange(200), [35, 90]), 50, X))
    Path("labels.csv").write_text(f"row,label\n2,calm\n{labelled}\n")
    source = Source(Path("data.csv"), ["x"], labels=[Path("labels.csv")])
    recording, _ = labelled_recording(source, Knowledge(names="calm,spike"), {})
    assert np.flatnonzero(np.isnan(recording.obs)).tolist() == gaps


def test_a_seed_is_refused_where_nothing_is_random(bshmm):
    assert "--seed goes with --names" in bshmm(f"{DECODE} --seed 0", status=1).err
