"""A small sweep, shared by the tests and run by them as a program."""

import argparse
import functools
import sys

import jax
import jax.numpy as jnp
import xarray as xr

from bshmm_jax import sweeps

GRID = {"p": [0.1, 0.5, 0.9], "scale": [1, 3]}
COUNTS = ["hits", "hit_share", "halves"]


def kernel(key, p, scale, length):
    u = jax.random.uniform(key, (length,))
    hit = u < p
    # A carry that starts as a constant, as users write it, must work on several devices too.
    walk, _ = jax.lax.scan(lambda x, step: (0.5 * x + step, None), 0.0, u)
    return {
        "hits": hit.sum(),
        "hit_share": sweeps.Ratio(hit[::2].sum(), hit.sum()),
        "halves": hit.reshape(2, -1).sum(axis=1),
        "size": sweeps.Ratio(scale * jnp.sum(u * hit), hit.sum()),
        "walk": 1000 + walk,
    }


def run(realizations=37, *, kernel=kernel, grid=GRID, **options):
    defaults = {
        "settings": {"length": 16},
        "dims": {"halves": {"half": ["first", "second"]}},
        "keep": ["hits", "size"],
        "seed": 5,
        "progress": False,
    }
    return sweeps.sweep(kernel, grid, realizations, **(defaults | options))


def assert_same(result, expected):
    xr.testing.assert_equal(result[[*COUNTS, "hits_values"]], expected[[*COUNTS, "hits_values"]])
    xr.testing.assert_allclose(result, expected, rtol=1e-6, atol=0)


def command(*arguments):
    return [sys.executable, __file__, *map(str, arguments)]


def join_on_loopback(port, process):
    from jaxlib import _jax

    # JAX has no setting for this: its CPU collectives listen wherever the host's name resolves.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=process,
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    parser.add_argument("realizations", type=int, nargs="+")
    parser.add_argument("--chunk", type=int)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--port", type=int)
    parser.add_argument("--process", type=int)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    if options.port:
        join_on_loopback(options.port, options.process)
    for count in options.realizations:
        try:
            result = run(count, out=options.out, chunk=options.chunk, checkpoint_seconds=0)
            print(result["hits"].values.tolist())
        except ValueError as error:
            print(error)
