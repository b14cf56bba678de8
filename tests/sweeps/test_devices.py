import os
import socket
import subprocess

import jax
import numpy as np
import pytest

from bshmm_jax.kernels.random import PHILOX
from bshmm_jax.sweeps import read_result
from tests.sweeps import toy


def test_four_devices_give_the_result_of_one(tmp_path, uninterrupted):
    out = tmp_path / "result.nc"
    subprocess.run(toy.command(out, 37, "--devices", 4), check=True, timeout=300)
    assert read_result(out).attrs["device"].startswith("4 x")
    toy.assert_same(read_result(out), uninterrupted)


@pytest.mark.slow
def test_two_processes_resume_refuse_and_agree_with_one(tmp_path, uninterrupted):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    direct = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    outs = [tmp_path / "writer" / "result.nc", tmp_path / "other" / "result.nc"]
    processes = [
        subprocess.Popen(
            toy.command(out, 13, 37, 2, "--port", port, "--process", process),
            env=direct,
            stdout=subprocess.PIPE,
            text=True,
        )
        for process, out in enumerate(outs)
    ]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    for text in printed:
        assert str(uninterrupted["hits"].values.tolist()) in text
        assert "already holds 37 realisations" in text
    assert not outs[1].parent.exists()
    assert "2 processes" in read_result(outs[0]).attrs["device"]
    toy.assert_same(read_result(outs[0]), uninterrupted)


def test_the_generator_gives_the_bits_of_jaxs_own_philox():
    def draws(impl):
        key = jax.random.split(jax.random.fold_in(jax.random.key(7, impl=impl), 11), 3)[2]
        return [jax.random.bits(key, (5, 7), dtype) for dtype in (np.uint8, np.uint32)]

    np.testing.assert_equal(*(jax.device_get(draws(impl)) for impl in (PHILOX, "philox4x32")))
