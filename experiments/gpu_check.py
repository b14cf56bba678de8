"""The stages of gpu_check.sh, which need JAX alone: `gpu_check.py STAGE SHRINK`."""

import sys
import time
from functools import partial

import jax
import numpy as np

import bshmm_jax as bs


def device(shrink: int) -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    if jax.default_backend() == "cpu" and shrink == 1:
        sys.exit(
            "JAX FOUND NO GPU and fell back to the CPU; install jax[cuda13], or pass --rehearse"
        )


def agreement(shrink: int) -> None:
    binary, length = bs.BinarySymmetricHMM(0.05, 0.1), 20_011 // shrink
    for model, functions in (
        (binary, (bs.viterbi, bs.smooth)),
        (bs.light_switch(), (bs.viterbi, bs.log_likelihood)),
    ):
        states, obs = map(np.asarray, bs.sample(jax.random.key(0), model, length, 3))
        labels = np.where(np.arange(length) % 97 == 0, states, bs.MISSING)
        data = {"obs": obs, "labels": labels, "lengths": [length, length // 2, 1]}
        for function in functions:
            found = function(model, **data)
            with jax.default_device(cpu := jax.devices("cpu")[0]):
                expected = function(jax.device_put(model, cpu), **data, schedule="sequential")
            jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-5), found, expected)
            print(f"{function.__name__} agrees, with {model.num_states} states")


def figure1(shrink: int) -> None:
    from bshmm_jax.sweeps.studies.figure1 import STRATEGIES, kernel

    keys, length = jax.random.split(jax.random.key(0), 1000), 10**5 // shrink
    level = jax.jit(jax.vmap(lambda key, eps: kernel(key, eps, 1.5, length, STRATEGIES), (0, None)))
    for title in "with compilation", "compiled", "compiled":
        start = time.perf_counter()
        jax.block_until_ready(level(keys, 0.1))
        print(f"one noise level, {title}: {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    {"device": device, "agreement": agreement, "figure1": figure1}[sys.argv[1]](int(sys.argv[2]))
