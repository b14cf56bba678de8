"""What can be known about GPUs and TPUs without one, at 1000 sequences of 10^5 sites."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import bshmm_jax as bs
from bshmm_jax.kernels import native
from bshmm_jax.kernels.scan.blocks import Blocks

MODEL = bs.BinarySymmetricHMM(0.05, 0.1)
OBS = jax.ShapeDtypeStruct((1000, 10**5), jnp.int8)
KEY = jax.random.key(0)


def exported(function, platforms=("cuda", "tpu")):
    text = jax.export.export(jax.jit(function), platforms=platforms)(MODEL, OBS).mlir_module()
    assert not re.search(r"callback|[<x]f64>|bshmm_kernel", text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot.*", text))
    return text


@pytest.mark.parametrize(
    ("function", "recursions"),
    [(bs.viterbi, 3), (bs.smooth, 2), pytest.param(bs.overlap_gain, 9, marks=pytest.mark.slow)],
)
def test_an_accelerator_gets_three_loops_a_recursion_and_no_native_call(function, recursions):
    assert 0 < exported(function).count("stablehlo.while") <= 3 * recursions


@pytest.mark.skipif(bool(native.absence()), reason=str(native.absence()))
def test_the_back_end_follows_the_platform_of_the_program():
    assert "bshmm_kernel" in jax.jit(bs.viterbi).lower(MODEL, OBS).as_text()
    constant = bs.sample(KEY, MODEL, 100)[1]
    exported(lambda *_: bs.viterbi(MODEL, constant), ["cuda"])


@pytest.mark.skipif(bool(native.absence()), reason=str(native.absence()))
def test_a_cpu_with_native_kernels_traces_no_scan(monkeypatch):
    def loss(model, obs):
        path = jax.vmap(bs.viterbi, (None, 0))(model, obs)
        return (bs.smooth(model, obs).marginals[..., 1] * path).sum()

    monkeypatch.setattr(Blocks, "walk", None)
    text = jax.jit(jax.grad(loss)).lower(MODEL, jnp.zeros((2, 77), jnp.int8)).as_text()
    assert "weight_cotangents" in text
    with pytest.raises(ValueError, match="only on a CPU"):
        exported(lambda model, obs: bs.viterbi(model, obs, schedule="native"))


def test_these_tests_have_the_back_end_that_a_plain_program_has():
    """An import hook could hide the libraries, and the native tests would then only skip."""
    program = "from bshmm_jax.kernels import native; print(native.absence())"
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.strip() == str(native.absence())


OTHERS = {
    "sample": lambda model, obs: bs.sample(KEY, model, 10**5, 1000),
    "drawn ties": lambda model, obs: bs.viterbi(model, obs, key=KEY),
    "select": lambda model, obs: bs.select(model, obs, 800),
    "plan": lambda model, obs: bs.plan(model, obs[:10], 800, window=16),
    "fit_em": lambda model, obs: bs.fit_em(model, obs, max_steps=3).model,
    "gradient": jax.grad(lambda *problem: bs.log_likelihood(*problem).sum()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_lowers_for_cuda_and_tpu(name):
    assert "func.func public @main" in exported(OTHERS[name])
