"""Times the public functions beside dynamax and hmmlearn, on whatever device JAX has.

    python experiments/benchmark.py --out results [--suite table|shapes|states|large] [--only TEXT]

All contenders get the same data, must give the same answer, and take turns in one process.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers

import bshmm_jax as bs

OURS = "bshmm_jax"
BINARY = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
# A peer that is this much slower than the fastest one is timed only once.
HOPELESS = 2


class Case(NamedTuple):
    """A job on `batch` sequences of `length` sites, with the ratio that it should reach."""

    job: str
    states: int | None  # None for the binary symmetric model
    batch: int
    length: int
    target: float = 1
    vmapped: bool = False
    gaussian: bool = False
    rival: str | None = None  # by default, the fastest peer

    def __str__(self) -> str:
        model = (
            "binary" if self.states is None else f"{'Gaussian ' * self.gaussian}K = {self.states}"
        )
        digits = len(str(self.length)) - 1
        length = f"10^{digits}" if self.length == 10**digits else self.length
        return f"{self.job}{' in vmap' * self.vmapped}, {model}, {self.batch} x {length}"


JOBS = ("viterbi", "smooth")


def both(states: int | None, shape: tuple[int, int], *targets: float, **more: Any) -> list[Case]:
    return [Case(job, states, *shape, x, **more) for job, x in zip(JOBS, targets, strict=True)]


TABLE = [
    *both(None, (1000, 10**4), 25, 8),
    *both(None, (1, 10**7), 18, 6),
    *both(2, (1000, 10**4), 7, 8),
    *both(4, (1000, 10**4), 5, 7),
    *both(16, (100, 10**4), 4.5, 4.5),
    *both(4, (1000, 10**4), 4, 4, gaussian=True),
    Case("em_step", 2, 1000, 10**4, 15),
    *both(2, (1, 10**3), 1, 1, rival="hmmlearn"),
    Case("sample", None, 1000, 10**4, 10),
]
SHAPES = [(10, 10**6), (64, 2**17), (1024, 8192), (10**4, 1000), (10**5, 100)]
SUITES = {
    "table": TABLE,
    "shapes": [
        *(case for shape in SHAPES for case in both(None, shape, 15, 4.8)),
        *(case for shape in SHAPES for case in both(4, shape, 3, 4.2)),
        *both(None, (1000, 10**4), 15, 4.8, vmapped=True),
    ],
    "states": [case for states in range(2, 17) for case in both(states, (200, 10**4), 3.5, 3.5)],
    "large": [Case(job, None, 1000, 10**5, 50) for job in ("viterbi", "smooth")],
}


def model_of(case: Case) -> Any:
    if (states := case.states) is None:
        return BINARY
    rows = np.random.default_rng(0).dirichlet(np.ones(states), (2, states))
    sticky, telling = 0.9 * np.eye(states) + 0.1 * rows[0], (np.eye(states) + rows[1]) / 2
    if case.gaussian:
        return bs.GaussianHMM(
            np.full(states, 1 / states), sticky, np.arange(states), np.ones(states)
        )
    return bs.CategoricalHMM(np.full(states, 1 / states), sticky, telling)


def em_step(model: Any, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
    fitted = bs.fit_em(model, obs, max_steps=1, tol=0).model
    return fitted.transition, fitted.emission


def contenders(case: Case, model: Any, obs: jax.Array, others: dict[str, peers.Peer]) -> dict:
    if case.job == "sample":
        ours = partial(
            lambda key: bs.sample(key, model, case.length, case.batch), jax.random.key(0)
        )
    else:
        function = {"viterbi": bs.viterbi, "smooth": bs.smooth, "em_step": em_step}[case.job]
        ours = partial(
            jax.jit(jax.vmap(function, (None, 0))) if case.vmapped else function, model, obs
        )
    theirs = {name: peer[case.job](model, obs) for name, peer in others.items() if case.job in peer}
    return {OURS: ours, **theirs}


def summary(job: str, answer: Any, model: Any, obs: jax.Array) -> tuple[np.ndarray, float]:
    """Numbers that all right answers share, and their tolerance. Paths may differ in their ties."""
    if job == "viterbi":
        path = np.asarray(answer).reshape(obs.shape)
        return np.asarray(bs.log_joint(model, obs, path), float).sum() / obs.size, 1e-3
    if job == "smooth":
        return np.asarray(answer[0]).ravel()[:: 1 + 2 * (obs.size // 10**5)], 1e-3
    if job == "sample":
        states, symbols = (np.asarray(x).reshape(obs.shape) for x in answer)
        return np.array(
            [(np.diff(states) != 0).mean(), (states != symbols).mean()]
        ), 3 / obs.size**0.5
    return np.concatenate([np.ravel(table) for table in answer]), 1e-3


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = jax.block_until_ready(call())
    seconds = time.perf_counter() - start
    if seconds > 0.02:
        # XLA frees its scratch memory after the result is ready, which would delay the next call.
        time.sleep(min(0.2, seconds / 2))
    return seconds, answer


def peak_megabytes(call: partial) -> float:
    """The compiler's own figure for scratch and results."""
    analysis = jax.jit(call.func).lower(*call.args).compile().memory_analysis()
    return (analysis.temp_size_in_bytes + analysis.output_size_in_bytes) / 1e6


def bytes_per_second() -> float:
    """How fast the device reads an array and writes a new one, as every job must."""
    x, copy = jnp.zeros(2**26, jnp.float32), jax.jit(lambda x: x + 1)
    return 2 * x.nbytes / min(timed(partial(copy, x))[0] for _ in range(5))


def measure(case: Case, others: dict[str, peers.Peer], rounds: int, memory: bool) -> dict[str, Any]:
    model = model_of(case)
    batch = case.batch if case.batch > 1 else ()
    _, obs = bs.sample(jax.random.key(1), model, case.length, batch)
    jax.clear_caches()  # so that every first call compiles
    calls = contenders(case, model, obs, others)
    first, expected, moved = {}, None, None
    for name, call in calls.items():
        first[name], answer = timed(call)
        found, tolerance = summary(case.job, answer, model, obs)
        if name == OURS:
            expected = found
            moved = obs.nbytes * (case.job != "sample") + sum(
                x.nbytes for x in jax.tree.leaves(answer)
            )
        np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=f"{name}: {case}")
    # hmmlearn compiles nothing, so a long first call is as good as a second.
    times = {
        name: [first[name] if name == "hmmlearn" and first[name] > 1 else timed(call)[0]]
        for name, call in calls.items()
    }
    fastest = min((seconds[0] for name, seconds in times.items() if name != OURS), default=math.inf)
    for _ in range(rounds * 20 if fastest < 0.005 else rounds - 1 if fastest < 3 else 2):
        for name, call in calls.items():
            if name == OURS or times[name][0] < HOPELESS * fastest + 0.002:
                times[name].append(timed(call)[0])
    results = {
        name: {
            "median_s": statistics.median(seconds),
            "spread_s": [min(seconds), max(seconds)],
            "compile_s": max(0, first[name] - statistics.median(seconds)),
            "peak_mb": peak_megabytes(calls[name]) if memory and name == OURS else None,
        }
        for name, seconds in times.items()
    }
    rival = min(results.keys() - {OURS}, key=lambda name: results[name]["median_s"], default=None)
    rival = case.rival if case.rival in results else rival
    ratio = rival and results[rival]["median_s"] / results[OURS]["median_s"]
    return {"case": str(case), "target": case.target, "ratio": ratio, "fastest_peer": rival,
            "bytes_moved": moved, "results": results}  # fmt: skip


def lines(row: dict[str, Any]) -> Iterator[str]:
    ratio = f"{row['ratio']:.1f} x {row['fastest_peer']}" if row["ratio"] else "no peer"
    share = row["bandwidth_share"]
    yield f"{row['case']}: {ratio} (target {row['target']:g})" + (
        f", {share:.0%} of the memory limit" if share else ""
    )
    for name, result in row["results"].items():
        low, high = (1e3 * seconds for seconds in result["spread_s"])
        yield (
            f"  {name:22} {1e3 * result['median_s']:9.2f} ms ({low:.2f} to {high:.2f}), "
            f"compile {result['compile_s']:.1f} s"
        ) + (f", {result['peak_mb']:.0f} MB" if result["peak_mb"] is not None else "")


def figure(report: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    rows = [row for row in report["cases"] if row["ratio"]][::-1]
    drawing = Figure(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    ax = drawing.subplots()
    bars = ax.barh([row["case"] for row in rows], [row["ratio"] for row in rows], color="#0072B2")
    ax.bar_label(bars, fmt="%.1f", padding=6)
    ax.plot([row["target"] for row in rows], range(len(rows)), "|", c="#E69F00", ms=16, mew=2)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer (orange marks: targets)")
    ax.set_title(f"{report['device']}, JAX {report['jax']}")
    ax.spines[["top", "right"]].set_visible(False)
    return drawing


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="folder for SUITE.json and SUITE.png")
    parser.add_argument("--suite", choices=SUITES, default="table")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--without", action="append", default=[], help="a peer to leave out")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--shrink", type=int, default=1, help="divide every length by this")
    options = parser.parse_args()
    cases = [case for case in SUITES[options.suite] if options.only in str(case)]
    if not cases:
        parser.error(f"no case of the suite {options.suite} has {options.only!r} in its name")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    others = {name: peer for name, peer in peers.available().items() if name not in options.without}
    device = jax.devices()[0].device_kind
    report: dict[str, Any] = {
        "format_version": 1,
        "device": f"{os.cpu_count()} CPU cores" if device == "cpu" else device,
        "jax": jax.__version__,
        "bytes_per_second": bytes_per_second(),
        "cases": [],
    }
    print(f"{report['device']}, JAX {report['jax']}, {report['bytes_per_second'] / 1e9:.1f} GB/s")
    for case in cases:
        case = case._replace(length=max(2, case.length // options.shrink))
        row = measure(case, others, options.rounds, memory=options.suite in ("table", "large"))
        limit = report["bytes_per_second"] * row["results"][OURS]["median_s"]
        row["bandwidth_share"] = row["bytes_moved"] and row["bytes_moved"] / limit
        report["cases"].append(row)
        print(*lines(row), sep="\n", flush=True)
        if options.out:
            (options.out / f"{options.suite}.json").write_text(json.dumps(report, indent=1) + "\n")
    if options.out and importlib.util.find_spec("matplotlib"):
        figure(report).savefig(options.out / f"{options.suite}.png", dpi=130)


if __name__ == "__main__":
    main()
