"""What can be known about GPUs and TPUs without one, at 1000 sequences of 10^5 sites."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import ClosedJaxpr, Jaxpr

import bshmm_jax as bs

MODEL = bs.BinarySymmetricHMM(0.05, 0.1)
OBS = jax.ShapeDtypeStruct((1000, 10**5), jnp.int8)
KEY = jax.random.key(0)
DEPTHS = {bs.viterbi: 2000, bs.smooth: 2000, bs.overlap_gain: 4000}


def depth(jaxpr):
    """The sum of the scans' lengths, nested ones multiplied, with a `cond`'s deeper branch."""
    total = 0
    for equation in jaxpr.eqns:
        assert equation.primitive.name != "while", "its depth is unknown"
        inner = jax.tree.leaves(list(equation.params.values()))
        depths = [
            depth(getattr(j, "jaxpr", j)) for j in inner if isinstance(j, ClosedJaxpr | Jaxpr)
        ]
        if equation.primitive.name == "scan":
            total += equation.params["length"] * max(1, *depths)
        else:
            total += max(depths, default=0)
    return total


def check_lowering(function):
    text = jax.export.export(function, platforms=["cuda", "tpu"])(MODEL, OBS).mlir_module()
    assert "stablehlo.while" in text
    assert not re.search(r"callback|[<x]f64>", text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot.*", text))


@pytest.mark.parametrize("function", DEPTHS)
def test_blocked_recursions_are_shallow_plain_and_fit_16_gb(function):
    blocked = jax.jit(lambda model, obs: function(model, obs, schedule="blocked"))
    traced = blocked.trace(MODEL, OBS)
    assert 200 < depth(traced.jaxpr.jaxpr) <= DEPTHS[function]
    check_lowering(blocked)
    memory = traced.lower().compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes + OBS.size < 16e9


OTHERS = {
    "sample": lambda model, obs: bs.sample(KEY, model, 10**5, 1000, schedule="blocked"),
    "drawn ties": lambda model, obs: bs.viterbi(model, obs, key=KEY, schedule="blocked"),
    "select": lambda model, obs: bs.select(model, obs, 800, schedule="blocked"),
    "fit_em": lambda model, obs: bs.fit_em(model, obs, max_steps=3, schedule="blocked").model,
    "gradient": jax.grad(lambda *problem: bs.log_likelihood(*problem, schedule="blocked").sum()),
}


@pytest.mark.parametrize("name", OTHERS)
def test_lowers_for_cuda_and_tpu(name):
    check_lowering(jax.jit(OTHERS[name]))
