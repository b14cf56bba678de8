"""Compiles each job for an H100, with no GPU present, and holds it to its ceilings.

    pip install "jax[cuda13]" && JAX_PLATFORMS=cpu python experiments/h100_cost.py [--only TEXT]

The scratch is the compiler's figure, and the run time is that of the model in hlo_cost.py. Neither
depends on this machine. The time to compile does, so only `--idle` holds it to its ceiling.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from hlo_cost import modelled_cost
from jax.experimental import topologies

import bshmm_jax as bs
from bshmm_jax.studies.figure1 import kernel as figure1

CARD = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "shared_memory_per_block": 49152,
    "shared_memory_per_core": 233472,
    "shared_memory_per_block_optin": 232448,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 52_428_800,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "cuda_compute_capability": "{ major: 9 }",
}


class Job(NamedTuple):
    """A function, its arguments or their shapes, and its ceilings."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    compile_seconds: float
    modelled_ms: float
    scratch_gb: float = math.inf


def jobs() -> dict[str, Job]:
    def noise_level(keys: jax.Array, eps: jax.Array) -> Any:
        return jax.vmap(lambda key: figure1.kernel(key, eps, 1.5, 10**5, figure1.STRATEGIES))(keys)

    binary, keys = bs.BinarySymmetricHMM(0.05, 0.1), jax.random.split(jax.random.key(0), 1000)
    four = bs.CategoricalHMM(np.full(4, 0.25), 0.9 * np.eye(4) + 0.025, 0.6 * np.eye(4) + 0.1)
    obs, fewer = (jax.ShapeDtypeStruct(shape, jnp.int8) for shape in [(1000, 10**5), (100, 10**4)])
    return {
        "binary viterbi": Job(bs.viterbi, (binary, obs), 4, 6, 1.5),
        "binary smooth": Job(bs.smooth, (binary, obs), 6, 11, 2.5),
        "smooth, K = 4": Job(bs.smooth, (four, obs), 12, 35),
        "binary overlap_gain": Job(bs.overlap_gain, (binary, obs), 15, 35, 6),
        "a noise level of Figure 1": Job(noise_level, (keys, jnp.float32(0.1)), 30, 130, 8),
        "plan, 100 x 10^4": Job(partial(bs.plan, budget=80, window=32), (binary, fewer), 30, 500),
    }


def compiled_for_h100(job: Job) -> Any:
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    config = (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
        'dnn_version_info { major: 9 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")
    there = jax.sharding.SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), job.arguments
    )
    return jax.jit(job.function).lower(*shapes).compile()


def passes(name: str, job: Job, idle: bool) -> bool:
    start = time.process_time()
    compiled = compiled_for_h100(job)
    seconds, cost = time.process_time() - start, modelled_cost(compiled.as_text())
    scratch = compiled.memory_analysis().temp_size_in_bytes / 1e9
    within = 1e3 * cost.seconds <= job.modelled_ms and scratch <= job.scratch_gb
    within &= seconds <= job.compile_seconds or not idle
    print(
        f"{name}: compiled in {seconds:.1f} s ({job.compile_seconds}); "
        f"{1e3 * cost.seconds:,.1f} ms by the model ({job.modelled_ms}), from "
        f"{cost.launches:,.0f} launches and {cost.bytes_moved / 1e9:.0f} GB moved; "
        f"{scratch:.2f} GB of scratch ({job.scratch_gb})" + " FAILED" * (not within),
        flush=True,
    )
    return within


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="compile the jobs whose name holds this text")
    parser.add_argument("--idle", action="store_true", help="hold the times to compile too")
    options = parser.parse_args()
    chosen = {name: job for name, job in jobs().items() if options.only in name}
    if not chosen:
        parser.error(f"no job has {options.only!r} in its name")
    compiled_for_h100(Job(abs, (jnp.float32(1),), 0, 0))  # the compiler's start is no job's cost
    return sum(not passes(name, job, options.idle) for name, job in chosen.items())


if __name__ == "__main__":
    sys.exit(main())
