import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax.sweeps import Ratio, engine, memory
from tests.sweeps import toy


@pytest.fixture(scope="module")
def uniforms():
    """The toy sweep's random numbers, drawn one realisation at a time by the documented rule."""
    root = jax.random.key(5, impl="philox4x32")
    draws = [jax.random.uniform(jax.random.fold_in(root, i), (16,)) for i in range(37)]
    return np.array(draws, float)


def standard_error(values):
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


@pytest.mark.parametrize("p", toy.GRID["p"])
def test_means_and_errors_match_numpy(uninterrupted, uniforms, p):
    at_point = uninterrupted.sel(p=p, scale=3)
    hit = uniforms < p
    halves = hit.reshape(37, 2, 8).sum(axis=2)
    np.testing.assert_array_equal(at_point["hits_values"], hit.sum(axis=1))
    np.testing.assert_array_equal(at_point["halves"], halves.mean(axis=0))
    np.testing.assert_allclose(at_point["halves_se"], standard_error(halves), rtol=1e-12)

    top, bottom = 3 * (uniforms * hit).sum(axis=1), hit.sum(axis=1)
    ratio = top.sum() / bottom.sum()
    np.testing.assert_allclose(at_point["size"], ratio, rtol=1e-6)
    np.testing.assert_allclose(at_point["size_numerator"], top, rtol=1e-6)
    residual = (top - ratio * bottom) / bottom.mean()
    np.testing.assert_allclose(at_point["size_se"], standard_error(residual), rtol=1e-5)


def test_result_is_labelled_and_says_where_it_came_from(uninterrupted):
    assert uninterrupted["halves"].dims == ("p", "scale", "half")
    assert uninterrupted["hits_values"].dims == ("p", "scale", "realization")
    assert list(uninterrupted["half"].values) == ["first", "second"]
    assert list(uninterrupted)[:2] == ["hits", "hits_se"]
    expected = {"seed": 5, "length": 16, "settings": '{"length": 16}', "realizations": 37}
    expected |= {"complete": 1, "format_version": 1, "jax_version": jax.__version__}
    assert expected.items() <= uninterrupted.attrs.items()
    assert jax.devices()[0].device_kind in uninterrupted.attrs["device"]


@pytest.mark.parametrize("chunk", [1, 10])
def test_chunk_does_not_change_the_result(uninterrupted, chunk):
    toy.assert_same(toy.run(chunk=chunk), uninterrupted)


def test_error_bars_cover_the_truth_and_pairing_shrinks_them():
    def kernel(key, group):
        count_key, key = jax.random.split(jax.random.fold_in(key, group))
        events = jax.random.randint(count_key, (), 0, 4)
        x, noise = jax.random.normal(key, (2,))
        total = 2 * events + jnp.sqrt(events) * x
        return {"each": Ratio(total, events), "x": x, "paired": (x + 0.01 * noise) - x}

    result = bs.sweep(kernel, {"group": range(400)}, 200, progress=False)
    for name, truth in ("each", 2), ("x", 0), ("paired", 0):
        scores = (result[name] - truth) / result[f"{name}_se"]
        assert float(scores.std()) == pytest.approx(1, abs=0.12)
    assert (result["paired_se"] < 0.02 * result["x_se"]).all()


def test_large_counts_and_means_lose_nothing_and_empty_ratios_are_nan():
    def kernel(key):
        coin = jax.random.bernoulli(key)
        return {"coin": coin, "big": 2**31 - 1 - coin.astype(jnp.int32), "none": Ratio(0, 0)}

    result = bs.sweep(kernel, {}, 1000, chunk=64, progress=False)
    heads = round(1000 * result["coin"].item())
    assert result["big"].item() == (1000 * (2**31 - 1) - heads) / 1000
    assert result["big_se"].item() == pytest.approx(result["coin_se"].item(), rel=1e-6)
    assert np.isnan([result["none"], result["none_se"]]).all()


def test_failures_are_counted_at_each_point_and_never_averaged_away(capsys):
    def kernel(key, p):
        u = jax.random.uniform(key)
        return {"low": u < p, "log": jnp.log(u - p), "inverse": jnp.ones(2) / (u >= p / 2)}

    result = bs.sweep(kernel, {"p": [0, 0.2, 0.6]}, 50, chunk=16)
    np.testing.assert_allclose(result["failed_realizations"], 50 * result["low"])
    assert np.isnan(result["log"]).values.tolist() == [False, True, True]
    assert (
        f"{result['failed_realizations'].sum().item()} realisations gave" in capsys.readouterr().err
    )


def test_a_grid_compiles_once_runs_a_step_ahead_and_reports_progress(monkeypatch, capsys):
    events = []

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: events.append(name) or original(*a))

    record(jax.stages.Lowered, "compile")
    record(engine.Engine, "launch")
    record(engine, "fetch")
    bs.sweep(lambda key, a: {"x": a}, {"a": [1.0, 2.0]}, 3, chunk=2, name="demo")
    assert events == ["compile", "launch", *["launch", "fetch"] * 3, "fetch"]
    assert re.search(
        r"demo: 100% of 6 realisations, [\d,.]+ a second, 0:00:00 left", capsys.readouterr().err
    )


def test_the_step_fits_the_memory_whatever_the_realisations(monkeypatch):
    def kernel(key):
        return {"median": jnp.sort(jax.random.uniform(key, (10_000,)))[5000]}

    def build(realizations):
        return engine.build_engine(program, 0, 1, realizations, None)

    monkeypatch.setattr(memory, "HOST_BYTES", 2**23)
    program = engine.Program(kernel, {}, {}, np.zeros(1, int))
    few, many = build(10**4), build(10**5)
    assert 1 < few.chunk == many.chunk
    assert 0 < many.bytes_per_device() <= 2**23

    monkeypatch.setattr(memory, "peak_bytes", lambda jaxpr: 10_000)  # far too hopeful
    assert build(10**4).bytes_per_device() <= 2**23


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"p": [], "scale": [1]}}, "'p' is empty"),
        ({"grid": {"p": ["low"], "scale": [1]}}, "'p' must be a flat list of numbers"),
        ({"grid": {"p": [0.1, 0.1], "scale": [1]}}, "'p' must hold distinct, finite"),
        ({"grid": {"p": [np.nan], "scale": [1]}}, "'p' must hold distinct, finite"),
        ({"grid": {"p": [0.1], "scale": [2**40]}}, "'scale' overflows"),
        ({"grid": {"p": range(10**4), "scale": range(10**4)}}, "number of grid points"),
        ({"realizations": 0}, "realizations must be an integer"),
        ({"realizations": 2.5}, "realizations must be an integer"),
        ({"seed": 2**32}, "seed must be an integer"),
        ({"checkpoint_seconds": np.nan}, "checkpoint_seconds must be 0 or more"),
        ({"checkpoint_seconds": 5}, "pass out="),
        ({"chunk": 0}, "chunk must be an integer"),
        ({"settings": {"length": 16, "p": 1}}, "both a grid axis and a setting"),
        ({"settings": {"length": object()}}, "'length' cannot be recorded"),
        ({"keep": ["hit"]}, "keep names 'hit'"),
        ({"dims": {"halves": {"half": [1, 2, 3]}}}, r"shape \(3,\), but the kernel returns"),
        ({"dims": {"halves": {"p": [1, 2]}}}, "'p' would name two things"),
        ({"kernel": lambda key, **_: 1.0}, "must return a dict"),
        ({"kernel": lambda key, **_: {"a/b": 1}, "dims": {}, "keep": []}, "cannot name"),
        ({"kernel": lambda key, **_: {"a": 1, "a_se": 1}, "dims": {}, "keep": []}, "two things"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        toy.run(**options)


def test_an_axis_may_set_a_shape_or_be_words_and_compiles_once_for_each(tmp_path):
    traced = []

    def kernel(key, p, length, face):
        traced.append((length, face))
        heads = jax.random.bernoulli(key, p, (length,))
        return {"count": (heads == (face == "heads")).sum()}

    grid = {"length": [10, 40], "p": [0.0, 0.25, 1.0], "face": ["heads", "tails"]}
    options = {"static": ["length", "face"], "out": tmp_path / "out.nc", "progress": False}
    result = bs.sweep(kernel, grid, 200, **options)
    expected = result["length"] * result["p"].where(result["face"] == "heads", 1 - result["p"])
    assert (abs(result["count"] - expected) <= 4 * result["count_se"]).all()
    assert len(set(traced)) == 4
    assert bs.sweep(kernel, grid, 300, **options).attrs["realizations"] == 300


def test_a_kernels_key_serves_every_random_function():
    def kernel(key, rate):
        return {"count": jax.random.poisson(key, rate), "wait": jax.random.gamma(key, rate)}

    result = bs.sweep(kernel, {"rate": [3.0]}, 500, progress=False)
    assert all(abs(result[name] - 3) < 4 * result[f"{name}_se"] for name in ("count", "wait"))
