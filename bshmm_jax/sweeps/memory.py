"""How many realisations a device should take at once."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Var

# A CPU reports no memory limit; this keeps a sweep's share of the host small.
HOST_BYTES = 2**30
# The allocator reuses a block below 32 MiB, and maps a larger one afresh at every step.
CPU_STEP_BYTES = 3 * 2**23
# A long scan pays a fixed price at each site, which only many realisations share out.
CPU_LANES, LONG_SCAN = 64, 32
MOST_LANES = 2**20


def device_budget() -> int:
    """The bytes that one step may use on each device."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" not in statistics:
        return HOST_BYTES // jax.local_device_count()
    return (statistics["bytes_limit"] - statistics.get("bytes_in_use", 0)) // 2


def lanes_that_fit(realization: ClosedJaxpr) -> int:
    """The number of realisations for each device, judged from the trace of one."""
    size = max(1, peak_bytes(realization.jaxpr))
    lanes = min(device_budget() // size, MOST_LANES)
    if jax.default_backend() == "cpu":
        least = CPU_LANES if _has_long_scan(realization.jaxpr) else 1
        lanes = min(lanes, max(least, CPU_STEP_BYTES // size))
    return max(1, lanes)


def _has_long_scan(jaxpr: Jaxpr) -> bool:
    return any(
        (eqn.primitive.name == "scan" and eqn.params["length"] > LONG_SCAN)
        or any(map(_has_long_scan, _inner_jaxprs(tuple(eqn.params.values()))))
        for eqn in jaxpr.eqns
    )


def peak_bytes(jaxpr: Jaxpr) -> int:
    """The most bytes alive at once if the equations ran in order and nothing were fused."""
    last_use = {var: step for step, eqn in enumerate(jaxpr.eqns) for var in _vars(eqn.invars)}
    last_use |= dict.fromkeys(_vars(jaxpr.outvars), len(jaxpr.eqns))
    freed = [0] * (len(jaxpr.eqns) + 1)
    alive = peak = 0
    for step, eqn in enumerate(jaxpr.eqns):
        made = 0
        for var in eqn.outvars:
            made += _bytes(var)
            freed[last_use.get(var, step)] += _bytes(var)
        inside = max(map(peak_bytes, _inner_jaxprs(tuple(eqn.params.values()))), default=0)
        peak = max(peak, alive + max(made, inside))
        alive += made - freed[step]
    return peak


def _vars(atoms: Any) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def _bytes(var: Var) -> int:
    aval: Any = var.aval
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


def _inner_jaxprs(parameter: Any) -> Iterator[Jaxpr]:
    if isinstance(parameter, tuple):
        for item in parameter:
            yield from _inner_jaxprs(item)
    elif isinstance(parameter, ClosedJaxpr):
        yield parameter.jaxpr
    elif isinstance(parameter, Jaxpr):
        yield parameter
