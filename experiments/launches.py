"""Counts the kernels that each job launches on an H100, by compiling for one. No GPU is needed.

    pip install "jax[cuda13]" && JAX_PLATFORMS=cpu python experiments/launches.py [--only TEXT]

A branch counts as its dearer side, and a loop of unknown length as `OPEN_TRIPS` trips. It fails if
a job passes its limit of launches, or 16 GB. A sweep takes Figure 1 in chunks if memory is short.
"""

import argparse
import math
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import bshmm_jax as bs
from bshmm_jax.sweeps.studies import figure1

OPEN_TRIPS = 32
MOST_GB = 16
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
NO_KERNEL = (
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "copy-done",
    "opt-barrier",
)


class Job(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    limit: int


def jobs() -> dict[str, Job]:
    def with_states(count: int) -> Any:
        stay = 0.9 * np.eye(count) + 0.1 / count
        return bs.CategoricalHMM(np.full(count, 1 / count), stay, np.full((count, 2), 0.5))

    def noise_level(keys: jax.Array, eps: jax.Array) -> Any:
        return jax.vmap(lambda key: figure1.kernel(key, eps, 1.5, 10**5, figure1.STRATEGIES))(keys)

    binary, obs = bs.BinarySymmetricHMM(0.05, 0.1), jax.ShapeDtypeStruct((1000, 10**5), jnp.int8)
    return {
        "binary viterbi": Job(bs.viterbi, (binary, obs), 150),
        "binary smooth": Job(bs.smooth, (binary, obs), 200),
        "binary overlap_gain": Job(bs.overlap_gain, (binary, obs), 600),
        "viterbi, K = 4": Job(bs.viterbi, (with_states(4), obs), 400),
        "viterbi, K = 32, 1 x 10^6": Job(
            bs.viterbi, (with_states(32), jax.ShapeDtypeStruct((10**6,), jnp.int8)), 50_000
        ),
        "one noise level of Figure 1": Job(
            noise_level, (jax.random.split(jax.random.key(0), 1000), jnp.float32(0.1)), 3000
        ),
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


def size_of(kind: str) -> int:
    """The bytes of a type as XLA prints it, which may be a tuple."""
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", kind)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, dims.split(","))))
        for bits, dims in arrays
    )


def costs(program: str) -> np.ndarray:
    """The launches, and the bytes that they would move if each read its operands whole."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) .*\{\n((?:  .*\n)*)", program, re.M))

    @cache
    def of_body(body: str) -> np.ndarray:
        total, sizes = np.zeros(2), {}
        for name, kind, operation, rest in re.findall(
            r"%([\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*)", bodies[body]
        ):
            sizes[name], names = size_of(kind), re.findall(r"%([\w.-]+)", rest)
            if operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)', rest)
                total += (int(trips[1]) if trips else OPEN_TRIPS) * of_body(
                    re.search(r"body=%([\w.-]+)", rest)[1]
                )
            elif operation in ("conditional", "call"):
                total += np.max([of_body(other) for other in names if other in bodies], 0)
            elif operation not in NO_KERNEL:
                total += 1, sizes[name] + sum(sizes.get(other, 0) for other in set(names))
        return total

    return of_body(re.search(r"^ENTRY %([\w.-]+)", program, re.M)[1])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="count the jobs whose name holds this text")
    only, failed = parser.parse_args().only, False
    for name, job in jobs().items():
        if only in name:
            start = time.perf_counter()
            compiled = compiled_for_h100(job)
            seconds, (count, moved) = time.perf_counter() - start, costs(compiled.as_text())
            memory = compiled.memory_analysis()
            least = (memory.argument_size_in_bytes + memory.output_size_in_bytes) / 1e9
            scratch = memory.temp_size_in_bytes / 1e9
            bad = count > job.limit or (least + scratch > MOST_GB and "Figure" not in name)
            print(
                f"{name}: {count:,.0f} launches (limit {job.limit:,}), "
                f"{scratch:.1f} GB of scratch, "
                f"{moved / 1e9:.1f} GB moved for {least:.2f} GB in and out, "
                f"compiled in {seconds:.0f} s" + " FAILED" * bool(bad),
                flush=True,
            )
            failed |= bad
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
