import errno
import os
import shutil
import subprocess
import time
from pathlib import Path

import h5netcdf
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from bshmm_jax.sweeps import engine, read_result, run_study, store, sweep, tally
from tests.sweeps import toy

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "sweep_v1.nc"  # toy.run(5, out=...)


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "result.nc"
    path.write_bytes(VERSION_1.read_bytes())
    return path


def fail_on_call(monkeypatch, owner, name, call, error):
    original, calls = getattr(owner, name), []

    def failing(*arguments, **options):
        calls.append(name)
        if len(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def test_more_realisations_extend_a_version_1_file(out, uninterrupted):
    assert read_result(out).attrs["realizations"] == 5
    result = toy.run(out=out)
    toy.assert_same(result, uninterrupted)
    xr.testing.assert_identical(xr.load_dataset(out), result)


def test_a_finished_file_is_returned_untouched(out):
    result = toy.run(5, out=out).drop_vars("failed_realizations")
    xr.testing.assert_identical(result, read_result(VERSION_1))
    assert out.read_bytes() == VERSION_1.read_bytes()


def test_a_full_disk_and_ctrl_c_lose_nothing(tmp_path, uninterrupted, monkeypatch):
    toy.run(5, out=(out := tmp_path / "result.nc"))

    def held():
        return read_result(out)["hits_values"].count()

    with monkeypatch.context() as patch:
        fail_on_call(patch, os, "fsync", 5, OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(OSError, match=r"No space left.*same command again"):
            toy.run(out=out, chunk=4, checkpoint_seconds=0)
    assert held() == 6 * 5 + 2 * 4
    assert not list(out.parent.glob(".partial*"))

    with monkeypatch.context() as patch:  # between steps, so all that was added up is saved
        fail_on_call(patch, engine.Engine, "launch", 5, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt, match="same command again to resume"):
            toy.run(out=out, chunk=3)
    assert held() == 38 + 3 * 3

    with monkeypatch.context() as patch:  # halfway through adding a step, which must not be saved
        fail_on_call(patch, tally.np, "einsum", 3, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            toy.run(out=out, chunk=3)
    assert held() == 47
    toy.assert_same(toy.run(out=out), uninterrupted)


@pytest.fixture
def launches(monkeypatch):
    """The first realisation and the points of each step."""
    steps, launch = [], engine.Engine.launch

    def recording(self, start, points):
        steps.append((start, points.tolist()))
        return launch(self, start, points)

    monkeypatch.setattr(engine.Engine, "launch", recording)
    return steps


def test_a_sweep_grown_twice_with_a_kill_between_equals_one_run(tmp_path, launches):
    out, whole = tmp_path / "grown.nc", {"p": [0.9, 0.3, 0.1, 0.5], "scale": [1, 2, 3]}
    toy.run(20, out=out, grid={"p": [0.5, 0.1], "scale": [3]})
    before = out.read_bytes()
    with subprocess.Popen(toy.command(out, 300, "--chunk", 2)) as process:  # on toy.GRID
        try:
            while out.read_bytes() == before:
                assert process.poll() is None
                time.sleep(0.1)
            with pytest.raises(ValueError, match="another run is writing"):
                toy.run(300, out=out)
        finally:
            process.kill()
    held = read_result(out)["hits_values"].count("realization").reindex(whole, fill_value=0)
    assert 40 < held.sum() < 6 * 300

    launches.clear()
    grown = toy.run(300, out=out, grid=whole, chunk=300)
    assert sorted((point, start) for start, (point,) in launches) == list(
        enumerate(held.values.flat)
    )
    toy.assert_same(grown, toy.run(300, grid=whole))
    xr.testing.assert_identical(read_result(out), grown)


def test_a_finer_range_and_a_new_word_compute_only_their_points(tmp_path, launches):
    def run(count, signs):
        grid = {"sign": signs, "a": np.linspace(0.1, 0.7, count)}
        options = {"static": "sign", "out": tmp_path / "out.nc", "progress": False}
        return sweep(lambda key, sign, a: {"x": a if sign == "+" else -a}, grid, 3, **options)

    run(4, ["+"])
    launches.clear()
    result = run(10, ["-", "+"])
    assert [points for _, points in launches] == [list(range(10)), [11, 12, 14, 15, 17, 18]]
    np.testing.assert_allclose(result["x"], [-result["a"], result["a"]], rtol=1e-6)


def test_a_file_without_counts_of_failures_gets_them(tmp_path):
    def run():
        kernel = lambda key, p: {"x": jnp.log(jax.random.uniform(key) - p)}  # noqa: E731
        return sweep(kernel, {"p": [0, 0.5]}, 20, out=out, progress=False)

    out = tmp_path / "out.nc"
    counted = run()
    with h5py.File(out, "r+") as file:
        del file["failed_realizations"], file["checkpoint/fingerprint"]
    assert counted["failed_realizations"][1] > 0
    xr.testing.assert_equal(run(), counted)


def on_host(function, u):
    return jax.pure_callback(function, u, u, vmap_method="expand_dims")


@pytest.mark.parametrize(
    ("old", "new", "where"),
    [
        (lambda u, p: u + p, lambda u, p: u + jnp.where(p == 2, 100, p), "p = 2"),
        (lambda u, p: u, lambda u, p: jnp.where(u > 0.99, 0, u), "p = 1"),  # in late realisations
        (lambda u, p: jnp.arange(99)[p], lambda u, p: jnp.array([0, 1, 2, 4] * 9)[p], "p = 3"),
        (lambda u, p: on_host(np.sin, u), lambda u, p: on_host(np.cos, u), "p = 1"),
        (lambda u, p: u + u, lambda u, p: 2 * u, None),
    ],
)
def test_an_edit_is_refused_wherever_it_shows(tmp_path, old, new, where):
    def run(function, realizations):
        def kernel(key, p):
            return {"x": function(jax.random.uniform(key), p)}

        return sweep(kernel, {"p": [1, 2, 3]}, realizations, out=out, progress=False)

    out = tmp_path / "out.nc"
    run(old, 500)
    before = out.read_bytes()
    if where is None:
        assert run(new, 600).attrs["realizations"] == 600
    else:
        with pytest.raises(ValueError, match=f"another kernel, whose 'x' differs, at {where}"):
            run(new, 600)
        assert out.read_bytes() == before


def edited_kernel(key, p, scale, length):
    return toy.kernel(key, p, 1.01 * scale, length)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 6}, "seed: 5 there, 6 here"),
        ({"settings": {"length": 18}}, "length: 16 there, 18 here"),
        ({"grid": {"p": [0.1, 0.5], "scale": [1, 3]}}, "holds 0.9 on axis p"),
        ({"grid": dict(reversed(toy.GRID.items()))}, "axes"),
        ({"keep": []}, "keep"),
        ({"name": "other"}, "study"),
        ({"realizations": 4}, "already holds 5 realisations"),
        ({"kernel": edited_kernel}, "another kernel, whose 'size' differs"),
    ],
)
def test_a_file_from_other_settings_is_refused_and_left_whole(out, options, message):
    with pytest.raises(ValueError, match=message):
        toy.run(out=out, **options)
    assert out.read_bytes() == VERSION_1.read_bytes()


def newer(path):
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = store.FORMAT_VERSION + 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "format version 2.*upgrade"),
        (lambda path: path.write_text("my notes"), "not a sweep's result"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path), "not the result of a sweep"),
        (lambda path: read_result(path).to_netcdf(path), "holds no checkpoint"),
    ],
)
def test_any_other_file_is_refused_and_left_whole(out, spoil, message):
    spoil(out)
    before = out.read_bytes()
    with pytest.raises(ValueError, match=message):
        toy.run(out=out)
    assert out.read_bytes() == before


def test_a_link_to_the_output_shares_its_lock(out):
    link = out.with_name("link.nc")
    link.symlink_to(out)
    holder = store.ResultFile(out)
    holder.claim()
    with pytest.raises(ValueError, match="another run is writing"):
        toy.run(out=link)
    holder.release()


@pytest.mark.slow
def test_a_studys_checkpoint_of_version_1_resumes_and_grows(tmp_path, launches):
    """Both fixtures are from release 0.1.0, after 4 and 12 realisations."""
    shutil.copy(VERSION_1.with_name("figure1_4_v1.nc"), out := tmp_path / "result.nc")
    size = {"grid": {"eps": [0.05, 0.1, 0.2]}, "settings": {"length": 2000}, "realizations": 12}
    result = run_study("figure1", **size, out=out, progress=False).sel(eps=[0.05, 0.2])
    assert launches == [(0, [1]), (4, [0, 2])]
    released = read_result(VERSION_1.with_name("figure1_12_v1.nc"))
    # The chains are that release's, though another of the tied paths may be drawn.
    xr.testing.assert_allclose(result["domain_fraction"], released["domain_fraction"])
    assert (abs(result["error"] - released["error"]) < 2 * released["error_se"]).all()


@pytest.mark.parametrize("part", ["checkpoint/hits_total", "checkpoint"])
def test_a_file_that_lacks_a_part_is_refused_by_name_and_left_whole(out, part):
    with h5py.File(out, "r+") as file:
        del file[part]
    before = out.read_bytes()
    with pytest.raises(ValueError, match=r"result\.nc"):
        toy.run(out=out)
    assert out.read_bytes() == before
