import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax.files import NamedModel, model_file, read_model, read_table, write_model

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHAIN = ([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
TEXT = (FIXTURES / "categorical_v1.json").read_text()


def assert_same(model, other, rtol=0):
    assert type(model) is type(other)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=rtol), model, other)


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        ("symmetric", lambda: bs.BinarySymmetricHMM(0.05, 0.1)),
        ("categorical", lambda: bs.CategoricalHMM(*CHAIN, [[0.99, 0.01], [0.3, 0.7]])),
        ("gaussian", lambda: bs.GaussianHMM(*CHAIN, [1, 300], [2, 20])),
    ],
)
def test_version_1_is_read(tmp_path, kind, build):
    fixture = FIXTURES / f"{kind}_v1.json"
    named = read_model(fixture)
    assert_same(named.model, build(), rtol=1e-6)
    assert named.states == ["out", "in"]
    write_model(named, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text())["version"] == model_file.VERSION
    assert_same(read_model(tmp_path / "again.json").model, named.model, rtol=1e-6)


def test_parameters_and_names_come_back_exactly(tmp_path):
    emission = np.random.default_rng(0).dirichlet([0.1] * 3, (2, 2))
    names = (["fermé", '"open"'], ["a", "b"], [["x", "y", "z"], ["-1", "+1"]])
    named = NamedModel(bs.CategoricalHMM(*CHAIN, emission), *names)
    write_model(named, tmp_path / "model.json")
    back = read_model(tmp_path / "model.json")
    assert_same(back.model, named.model)
    assert (back.states, back.columns, back.symbols) == names


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        TEXT.replace("states", "States"),
    ],
    ids=["notepad", "powershell", "capital"],
)
def test_a_file_saved_by_an_editor_is_read(save, content):
    assert read_model(save(content, "model.json")).states == ["out", "in"]


def edited(**changes):
    content = json.loads(TEXT) | changes
    return json.dumps({key: value for key, value in content.items() if value is not None})


def test_numbers_are_names_too(save):
    assert read_model(save(edited(states=[0, 1]))).states == ["0", "1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "line 1, column 1: a model file is JSON"),
        ("[" * 100_000, "nested too deeply"),
        (TEXT.replace("out", "é").encode("cp1252"), "'utf-8' codec"),
        ("[1]", "not a model file"),
        (TEXT.replace('"initial"', '"states": [], "initial"'), "'states' is given 2 times"),
        (edited(version=4), "version 4 is newer"),
        (edited(version=None), "missing required field `version`"),
        (edited(model="poisson"), "'symmetric', 'categorical', 'gaussian'"),
        (edited(emission=None), "'emission' is missing"),
        (edited(transitions=[]), "'transitions' is unknown"),
        (edited(initial=["0,5", "0,5"]), '"initial" must hold finite numbers'),
        (edited(initial=[float("nan"), 1]), '"initial" must hold finite numbers'),
        (edited(transition=[[1], [0.5, 0.5]]), "rows of one length"),
        (edited(transition=[[0.9, 0.2], [0.5, 0.5]]), "transition[0] sums to 1.1"),
        (edited(transition=[CHAIN[1]]), "must be one matrix"),
        (edited(states="out, in"), "got `str` - at `$.states`"),
        (edited(states=["in"]), "states has 1 entries, but the model has 2 states"),
        (edited(states=["in", "IN"]), "'IN' twice"),
        (edited(states=["in", "NA"]), "marks a gap"),
        (edited(symbols=["no", "yes"]), "got `str` - at `$.symbols[0]`"),
        (edited(symbols=[["a", "b", "c"]]), "the model has 2 symbols"),
        (edited(columns=["a", "b"]), "the model has 1 channels"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_the_file_and_the_cause(save, content, cause):
    with pytest.raises(ValueError, match=r"model\.json.*" + re.escape(cause)):
        read_model(save(content, "model.json"))


def test_a_huge_file_is_refused(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit of 100 bytes"):
        read_model(FIXTURES / "categorical_v1.json")


def test_a_model_that_the_format_cannot_hold_is_refused(tmp_path):
    named = NamedModel(bs.LogLikelihoodHMM(*CHAIN), ["a", "b"], ["x", "y"])
    with pytest.raises(ValueError, match="a model file holds"):
        write_model(named, tmp_path / "model.json")


def test_columns_go_to_the_channel_of_their_name(save):
    model = bs.GaussianHMM(*CHAIN, np.zeros((2, 2)), np.ones((2, 2)))
    named, table = NamedModel(model, ["0", "1"], ["a", "b"]), read_table(save("a,b,c\n1,2,3\n"))
    assert named.observations(table).tolist() == [[1, 2]]
    assert named.observations(table, ["B", "A"]).tolist() == [[1, 2]]
    assert named.observations(table, ["b", "c"]).tolist() == [[3, 2]]
    with pytest.raises(ValueError, match="observes 'a', 'b', not 'a'"):
        named.observations(table, ["a"])


def test_version_2_holds_families_within_families(tmp_path):
    e = bs.emissions
    family = e.Tempered(e.Channels(e.Gamma([4, 40], [2, 20]), e.VonMises([3, 0], [0.5, 8])), 0.5)
    named = read_model(FIXTURES / "emission_v2.json")
    assert_same(named.model, bs.EmissionHMM(*CHAIN, family))
    write_model(named, tmp_path / "again.json")
    assert_same(read_model(tmp_path / "again.json").model, named.model)
