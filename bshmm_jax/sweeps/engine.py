"""The one compiled program of a sweep: a chunk of realisations, sharded over every device."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bshmm_jax.kernels.random import PHILOX, with_key
from bshmm_jax.sweeps import memory
from bshmm_jax.sweeps.layout import REALIZATION, Grid, Parts, as_parts, parameters_at
from bshmm_jax.sweeps.processes import agreed


class Program:
    """The kernel at the points that share the values of the static axes, traced but not compiled.

    Attributes:
        points: their numbers in the whole grid.
        jaxpr, shapes: one realisation, and its results.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        constants: Mapping[str, Any],
        grid: Grid,
        points: np.ndarray,
    ) -> None:
        self._parts, self._constants = as_parts(kernel, constants), constants
        self._grid, self.points = grid, points
        key = jax.eval_shape(lambda: jax.random.key(0, impl=PHILOX))
        point = {name: values[0] for name, values in self.parameters_at(points[:1]).items()}
        self.jaxpr, self.shapes = jax.make_jaxpr(self.realization, return_shape=True)(key, point)

    def realization(self, key: jax.Array, point: Any) -> Parts:
        return with_key(lambda key: self._parts(key, point), jax.random.key_data(key))

    def parameters_at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The values of the traced axes, in the devices' types."""
        return {
            name: values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
            for name, values in parameters_at(self._grid, points).items()
            if name not in self._constants
        }


def describe_devices() -> str:
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{processes}"


class Engine:
    """Runs `chunk` consecutive realisations at each of up to `width` grid points in one step."""

    def __init__(self, program: Program, seed: int, lanes: int, width: int) -> None:
        self._program, self.seed, self.width = program, np.uint32(seed), width
        self.chunk = lanes * jax.device_count()

        def on_device(seed: jax.Array, start: jax.Array, points: dict[str, jax.Array]) -> Parts:
            first = start + jax.lax.axis_index(REALIZATION).astype(jnp.uint32) * lanes
            indices = first + jnp.arange(lanes, dtype=jnp.uint32)
            root = jax.random.key(seed, impl=PHILOX)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(root, indices)
            at_point = jax.vmap(program.realization, (0, None))
            if width > 1:
                return jax.vmap(at_point, (None, 0))(keys, points)
            # Unbatched parameters let a kernel take its branches instead of running them all.
            results = at_point(keys, {name: values[0] for name, values in points.items()})
            return jax.tree.map(lambda array: array[None], results)

        mesh = Mesh(np.array(jax.devices()), (REALIZATION,))
        whole, split = PartitionSpec(), PartitionSpec(None, REALIZATION)
        # Devices never talk to each other here, so kernels are spared the rules on varying carries.
        step = jax.shard_map(on_device, mesh=mesh, in_specs=whole, out_specs=split, check_vma=False)
        # A host can only read its own devices, so across processes each one gets all the results.
        gathered = NamedSharding(mesh, whole if jax.process_count() > 1 else split)
        jitted = jax.jit(step, in_shardings=NamedSharding(mesh, whole), out_shardings=gathered)
        self._step = jitted.lower(*self._arguments(0, program.points[:1])).compile()

    def _arguments(self, start: int, points: np.ndarray) -> tuple[Any, ...]:
        padded = np.resize(points, self.width)
        return self.seed, np.uint32(start), self._program.parameters_at(padded)

    def launch(self, start: int, points: np.ndarray) -> Parts:
        """Begin a step and return at once. Results are (width, chunk, ...), padding included."""
        results = self._step(*self._arguments(start, points))
        for array in jax.tree.leaves(results):
            array.copy_to_host_async()
        return results

    def steps(
        self, points: np.ndarray, counts: np.ndarray, realizations: int
    ) -> Iterator[tuple[np.ndarray, Parts]]:
        """The results that bring `points` from `counts` up to `realizations`, a step at a time.

        The next step is already launched, so the devices work while the host adds up. The points
        furthest behind go first, so that an unfinished file covers the whole grid.
        """
        launched: deque[tuple[np.ndarray, Parts, int]] = deque()
        counts = counts.copy()
        while (start := int(counts.min())) < realizations:
            behind = points[counts == start]
            counts[counts == start] += self.chunk
            for first in range(0, len(behind), self.width):
                some = behind[first : first + self.width]
                launched.append((some, self.launch(start, some), realizations - start))
                if len(launched) > 1:
                    yield fetch(*launched.popleft())
        yield from (fetch(*step) for step in launched)

    def bytes_per_device(self) -> int:
        analysis: Any = self._step.memory_analysis()
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0


def fetch(points: np.ndarray, results: Parts, wanted: int) -> tuple[np.ndarray, Parts]:
    """Wait for a step, and return its results on the host without their padding."""
    return points, jax.tree.map(lambda array: np.asarray(array)[: len(points), :wanted], results)


def build_engine(
    program: Program, seed: int, points: int, realizations: int, chunk: int | None
) -> Engine:
    """Compile a step of `chunk` realisations, or of as many as suit the devices' memory."""
    share = math.ceil(realizations / jax.device_count())
    if chunk is not None:
        return Engine(program, seed, min(share, math.ceil(chunk / jax.device_count())), 1)
    # Every process must compile the same program, whatever its own devices have free.
    room = agreed(lambda: memory.lanes_that_fit(program.jaxpr))
    budget = agreed(memory.device_budget)
    while True:
        lanes = _even_part(share, room, multiple=16)
        width = _even_part(points, room // lanes)
        engine = Engine(program, seed, lanes, width)
        needed = agreed(engine.bytes_per_device)
        if needed <= budget or lanes * width == 1:
            return engine
        room = max(1, lanes * width * budget // needed)  # the compiler wants more than the trace


def _even_part(total: int, most: int, multiple: int = 1) -> int:
    """A size of at most `most` that covers `total` in the fewest steps, with little padding."""
    if total <= most:
        return total
    if most < multiple:
        multiple = 1
    steps = math.ceil(total / (most // multiple * multiple))
    return math.ceil(total / steps / multiple) * multiple
