"""The time to a first result on a CPU, beside dynamax's and hmmlearn's.

    python experiments/first_calls.py [--only TEXT] [--table room_pir.csv]

Each timing has a new process and no cache of compiled programs. Contenders take turns, and each
figure is the median of `--rounds`. The ceilings are in brackets.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    """Ceilings are ratios to the peer's times or, for a row that has no peer, seconds."""

    job: str
    peer: str | None
    first: float
    run: float | None = None
    scans_alone: bool = False


ROWS = {
    "smooth, scans alone": Row("smooth", "dynamax smooth", 3, 1, scans_alone=True),
    "viterbi, scans alone": Row("viterbi", "dynamax viterbi", 3, 1.5, scans_alone=True),
    "grad of a loss on the marginals": Row("grad", "dynamax grad", 1.5, 0.5),
    "vmapped binary select": Row("select", "dynamax smooth", 2),
    "grad of overlap_gain": Row("grad gain", None, 15),
    "Gaussian fit of 20,000 sites": Row("fit", None, 2),
}
HMMLEARN_SCRIPT = """
import sys, pandas as pd
from hmmlearn.hmm import CategoricalHMM
table = pd.read_csv(sys.argv[1])
data = table[["pir_any"]].to_numpy(), table.groupby("sequence", sort=False).size().to_numpy()
fits = [CategoricalHMM(2, n_iter=100, random_state=seed).fit(*data) for seed in range(8)]
print(max(fits, key=lambda fit: fit.score(*data)).transmat_)
"""


def call_of(job: str) -> Callable[[], Any]:
    """K = 4 and 100 x 5000 sites, inside the caller's `jit`. Data come from NumPy."""
    import benchmark
    import jax
    import peers

    import bshmm_jax as bs

    model, rng = benchmark.model_of(benchmark.Case(job, 4, 100, 5000)), np.random.default_rng(0)
    states = np.cumsum(rng.random((100, 5000)) < 0.05, 1)
    noisy = states + (rng.random(states.shape) < 0.1)
    obs, bits = (jax.device_put((noisy % symbols).astype(np.int8)) for symbols in (4, 2))
    weights = jax.device_put(np.eye(4, dtype=np.float32)[states % 4])
    if job.startswith("dynamax"):
        dynamax = peers.available()["dynamax"]
        if job != "dynamax grad":
            return dynamax[job.split()[1]](model, obs)
        smooth = dynamax["smooth"](model, obs)
        loss = jax.grad(lambda weights, *x: (smooth.func(*x)[0] * weights).sum(), (1, 2, 3))
        return partial(jax.jit(loss), weights, *smooth.args)
    if job == "fit":
        readings = rng.normal(3.0 * (states.ravel()[:20_000] % 3))
        return partial(bs.fit, jax.random.key(0), bs.GaussianHMM, readings, states=3)
    marginals, gain, select = bs.smooth, bs.overlap_gain, bs.select
    function, *arguments = {
        "smooth": (bs.smooth, model, obs),
        "viterbi": (bs.viterbi, model, obs),
        "grad": (jax.grad(lambda m, x, w: (marginals(m, x)[0] * w).sum()), model, obs, weights),
        "select": (jax.vmap(partial(select, budget=50), (None, 0)), benchmark.BINARY, bits),
        "grad gain": (jax.grad(lambda m, x: gain(m, x).sum()), benchmark.BINARY, bits),
    }[job]
    return partial(jax.jit(function), *arguments)


def time_here(job: str) -> tuple[float, float]:
    import benchmark
    import jax

    call = call_of(job)
    jax.jit(abs)(1.0)  # the compiler's own start is nobody's cost
    first, *runs = (benchmark.timed(call)[0] for _ in range(8))
    return first, statistics.median(runs)


def python(*arguments: str, **settings: str) -> tuple[float, str]:
    """The seconds and the output of a new process, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder} | settings
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, *arguments], cwd=folder, env=cold, text=True
        )
        return time.perf_counter() - start, output


def report(name: str, row: Row, rounds: int) -> str:
    jobs, native = [row.job, *[row.peer] * bool(row.peer)], str(int(not row.scans_alone))
    times = [
        [json.loads(python(__file__, "--job", job, BSHMM_NATIVE=native)[1]) for job in jobs]
        for _ in range(rounds)
    ]
    (first, run), *peer = np.median(times, 0)
    line = f"{name}: first call {first:.2f} s, run {1e3 * run:.1f} ms"
    if not peer:
        return f"{line} ({row.first} s)"
    ratios = first / peer[0][0], run / peer[0][1]
    return f"{line}; {ratios[0]:.2f} ({row.first}) and {ratios[1]:.2f} ({row.run}) times dynamax's"


def report_command(table: str, rounds: int) -> str:
    options = ["--obs", "pir_any", "--sequence", "sequence", "--out", "model.json"]
    commands = ["-m", "bshmm_jax", "fit", table, *options], ["-c", HMMLEARN_SCRIPT, table]
    ours, theirs = np.median([[python(*x)[0] for x in commands] for _ in range(rounds)], 0)
    return f"a cold bshmm fit: {ours:.1f} s; {ours / theirs:.2f} (2.5) times the hmmlearn script's"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="time the rows whose name holds this text")
    parser.add_argument("--table", type=os.path.abspath, help="with columns pir_any and sequence")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(time_here(options.job)))
        return
    for name, row in ROWS.items():
        if options.only in name:
            print(report(name, row, options.rounds), flush=True)
    if options.table:
        print(report_command(options.table, options.rounds))


if __name__ == "__main__":
    main()
