"""The stages of gpu_check.sh, which need JAX alone: `gpu_check.py STAGE SHRINK`."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import bshmm_jax as bs


def device(shrink: int) -> None:
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    if jax.default_backend() == "cpu" and shrink == 1:
        sys.exit(
            "JAX FOUND NO GPU and fell back to the CPU; install jax[cuda13], or pass --rehearse"
        )


def _jobs(length: int) -> dict[str, Callable[..., Any]]:
    """Functions of (model, obs, labels). Ties may fall apart in a plan, but not its worth."""

    def loss(model: Any, obs: Any, labels: Any) -> jax.Array:
        return bs.log_marginals(model, obs, labels=labels)[..., 1::97, 0].mean()

    def of(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return lambda model, obs, labels: function(model, obs, labels=labels, **options)

    budget = 1 + length // 200
    plan, fit = of(bs.plan, budget=budget, window=32), of(bs.fit_em, max_steps=10, tol=0)
    return {
        "viterbi": of(bs.viterbi),
        "smooth": of(bs.smooth),
        "overlap_gain": of(bs.overlap_gain),
        "plan": lambda *problem: plan(*problem).removed,
        "grad": jax.grad(loss),
        "fit_em": lambda *problem: fit(*problem).model,
    }


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def agreement(shrink: int) -> None:
    """Each job's first call and run on the device, and its result beside the CPU's."""
    length, cpu = 10_007 // shrink, jax.devices("cpu")[0]
    binary, general = bs.BinarySymmetricHMM(0.05, 0.1), bs.light_switch()
    jobs = _jobs(length)
    for model, names in (binary, jobs), (general, ["viterbi", "smooth"]):
        states, obs = map(np.asarray, bs.sample(jax.random.key(0), model, length, 100))
        problem = model, obs, np.where(np.arange(length) % 97 == 0, states, bs.MISSING)
        for name in names:
            call = partial(jax.jit(jobs[name]), *jax.device_put(problem))
            (first, found), (run, _) = _timed(call), _timed(call)
            with jax.default_device(cpu):
                expected = jax.jit(jobs[name])(*jax.device_put(problem, cpu))
            jax.tree.map(partial(np.testing.assert_allclose, atol=2e-5, rtol=1e-3), found, expected)
            title = f"{name}, {model.num_states} states, 100 x {length}"
            print(f"{title}: agrees; first call {first:.1f} s, run {1e3 * run:.2f} ms")


def figure1(shrink: int) -> None:
    from bshmm_jax.studies.figure1.kernel import STRATEGIES, kernel

    keys, length = jax.random.split(jax.random.key(0), 1000), 10**5 // shrink
    level = jax.jit(jax.vmap(lambda key, eps: kernel(key, eps, 1.5, length, STRATEGIES), (0, None)))
    for title in "with compilation", "compiled", "compiled":
        print(f"one noise level, {title}: {_timed(partial(level, keys, 0.1))[0]:.3f} s")


if __name__ == "__main__":
    {"device": device, "agreement": agreement, "figure1": figure1}[sys.argv[1]](int(sys.argv[2]))
