"""A model of what one call of a compiled program costs on an H100, from the program's text.

Each kernel costs a launch, plus the longer of its memory traffic and its arithmetic. There is no
cache and no occupancy in it, so it compares two programs and is never a measurement. A branch
counts as its dearer side, and a loop of unknown length as `OPEN_TRIPS` trips.
"""

import math
import re
from functools import cache
from typing import NamedTuple

import numpy as np

LAUNCH_SECONDS, BYTES_A_SECOND, OPERATIONS_A_SECOND, OPEN_TRIPS = 4e-6, 3e12, 3e13, 32

NO_KERNEL = {
    "parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy-done", "opt-barrier"
}  # fmt: skip
READS_A_PART = {"slice", "dynamic-slice", "gather"}
WRITES_A_PART = "dynamic-update-slice"
ONLY_MOVES = {
    *NO_KERNEL, *READS_A_PART, WRITES_A_PART,
    "broadcast", "reshape", "transpose", "iota", "concatenate", "pad", "copy",
}  # fmt: skip


class Cost(NamedTuple):
    launches: float
    bytes_moved: float
    seconds: float


class Instruction(NamedTuple):
    operation: str
    elements: int
    size: int
    operands: list[str]
    attributes: str


Computation = dict[str, Instruction]


def _names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _computation(lines: str) -> Computation:
    found = {}
    for name, kind, operation, rest in re.findall(r"%([\w.-]+) = (.*?) ([a-z-]+)\((.*)", lines):
        elements = size = 0
        for bits, axes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", kind):
            count = math.prod(int(axis) for axis in axes.split(",") if axis)
            elements, size = elements + count, size + count * (int(bits or 8) // 8)
        operands, _, attributes = rest.partition(")")
        found[name] = Instruction(operation, elements, size, _names(operands), attributes)
    return found


def _bytes_read(fusion: Computation, name: str) -> int:
    """Of one value within a fused kernel, which may slice it or update it in place."""
    whole, total = fusion[name].size, 0
    for user_name, user in fusion.items():
        if name not in user.operands:
            continue
        if user.operation == "bitcast":
            total += _bytes_read(fusion, user_name)
        elif user.operands[0] == name and user.operation in READS_A_PART:
            total += user.size
        elif user.operands[0] != name or user.operation != WRITES_A_PART:
            return whole
    return min(whole, total)


def _bytes_written(fusion: Computation, result: Instruction) -> int:
    if result.operation in ("tuple", "bitcast"):
        return sum(_bytes_written(fusion, fusion[name]) for name in result.operands)
    return fusion[result.operands[1]].size if result.operation == WRITES_A_PART else result.size


def _kernel(moved: int, operations: int = 0) -> np.ndarray:
    busy = max(moved / BYTES_A_SECOND, operations / OPERATIONS_A_SECOND)
    return np.array([1, moved, LAUNCH_SECONDS + busy])


def _fused_kernel(fusion: Computation) -> np.ndarray:
    read = sum(
        _bytes_read(fusion, name) for name, x in fusion.items() if x.operation == "parameter"
    )
    operations = sum(
        (fusion[x.operands[0]] if x.operation == "reduce" else x).elements
        for x in fusion.values()
        if x.operation not in ONLY_MOVES
    )
    return _kernel(read + _bytes_written(fusion, [*fusion.values()][-1]), operations)


def modelled_cost(program: str) -> Cost:
    """`program` is `compiled.as_text()`."""
    texts = re.findall(r"^(?:ENTRY )?%([\w.-]+) .*\{\n((?:  .*\n)*)", program, re.M)
    computations = {name: _computation(lines) for name, lines in texts}

    @cache
    def cost_of(name: str) -> np.ndarray:
        total, own = np.zeros(3), computations[name]
        for x in own.values():
            called = [other for other in _names(x.attributes) if other in computations]
            if x.operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)', x.attributes)
                body = re.search(r"body=%([\w.-]+)", x.attributes)[1]
                total += (int(trips[1]) if trips else OPEN_TRIPS) * cost_of(body)
            elif x.operation in ("conditional", "call"):
                total += max(map(cost_of, called), key=lambda cost: cost[-1])
            elif x.operation == "fusion":
                total += _fused_kernel(computations[called[0]])
            elif x.operation not in NO_KERNEL:
                total += _kernel(x.size + sum(own[other].size for other in x.operands))
        return total

    return Cost(*cost_of(re.search(r"^ENTRY %([\w.-]+)", program, re.M)[1]))
