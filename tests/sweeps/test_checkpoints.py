import errno
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import h5netcdf
import h5py
import pytest
import xarray as xr

from bshmm_jax.sweeps import engine, read_result, run_study, store, tally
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
    xr.testing.assert_identical(toy.run(5, out=out), read_result(VERSION_1))
    assert out.read_bytes() == VERSION_1.read_bytes()


def test_a_killed_run_resumes_to_the_same_result(out):
    pauses = random.Random(0)
    for chunk in 3, 2:
        before = out.read_bytes()
        with subprocess.Popen(toy.command(out, 500, "--chunk", chunk)) as process:
            try:
                while out.read_bytes() == before:
                    assert process.poll() is None
                    time.sleep(0.1)
                with pytest.raises(ValueError, match="another run is writing"):
                    toy.run(500, out=out)
                time.sleep(pauses.uniform(0, 0.3))
            finally:
                process.kill()
        assert not read_result(out).attrs["complete"]
    toy.assert_same(toy.run(500, out=out), toy.run(500))


def test_a_full_disk_and_ctrl_c_lose_nothing(out, uninterrupted, monkeypatch):
    def held():
        return read_result(out)["hits_values"].count()

    with monkeypatch.context() as patch:
        fail_on_call(patch, os, "fsync", 3, OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(OSError, match=r"No space left.*same command again"):
            toy.run(out=out, chunk=4, checkpoint_seconds=0)
    assert held() == 6 * 5 + 2 * 4
    assert not list(out.parent.glob("*.partial"))

    with monkeypatch.context() as patch:  # between steps, so all that was added up is saved
        fail_on_call(patch, engine.Engine, "launch", 7, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt, match="same command again to resume"):
            toy.run(out=out, chunk=3)
    assert held() == 38 + 3 * 3

    with monkeypatch.context() as patch:  # halfway through adding a step, which must not be saved
        fail_on_call(patch, tally.np, "einsum", 8, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            toy.run(out=out, chunk=3)
    assert held() == 47
    toy.assert_same(toy.run(out=out), uninterrupted)


def edited_kernel(key, p, scale, length):
    return toy.kernel(key, p, 1.01 * scale, length)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 6}, "seed: 5 there, 6 here"),
        ({"settings": {"length": 18}}, "length: 16 there, 18 here"),
        ({"grid": {"p": [0.1, 0.5], "scale": [1, 3]}}, "axis p"),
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
def test_a_studys_checkpoint_of_version_1_resumes_to_the_counts_of_its_release(tmp_path):
    """Both fixtures are from release 0.1.0, after 4 and 12 realisations."""
    shutil.copy(VERSION_1.with_name("figure1_4_v1.nc"), out := tmp_path / "result.nc")
    size = {"grid": {"eps": [0.05, 0.2]}, "settings": {"length": 2000}, "realizations": 12}
    result = run_study("figure1", **size, out=out, progress=False)
    xr.testing.assert_allclose(result, read_result(VERSION_1.with_name("figure1_12_v1.nc")))


@pytest.mark.parametrize("part", ["checkpoint/hits_total", "checkpoint"])
def test_a_file_that_lacks_a_part_is_refused_by_name_and_left_whole(out, part):
    with h5py.File(out, "r+") as file:
        del file[part]
    before = out.read_bytes()
    with pytest.raises(ValueError, match=r"result\.nc"):
        toy.run(out=out)
    assert out.read_bytes() == before
