"""Viterbi on a stream: a site is settled once the best paths into all states agree on it."""

from array import array
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bshmm_jax._arrays import index_dtype
from bshmm_jax.chain.recursions import Pointers
from bshmm_jax.chain.schedule import Layout, Plan, Schedule
from bshmm_jax.chain.semirings import Max
from bshmm_jax.chain.states import lowest, pick, state_numbers
from bshmm_jax.inference.best_paths import float_tolerance, tied
from bshmm_jax.inference.counts import whole_number
from bshmm_jax.inference.jobs import single
from bshmm_jax.inference.windows import (
    Forward,
    Rows,
    Stream,
    Stretch,
    fetch,
    pad,
    padded_size,
    require_possible,
)
from bshmm_jax.models.base import Model

Tables = Int[np.ndarray, "n K"]
States = Int[np.ndarray, " K"]


@partial(jax.jit, static_argnums=1)
def _back_pointers(stretch: Stretch, plan: Plan) -> tuple[Forward, Int[Array, "1 size K"]]:
    """Ties go to the state that was ahead, so that tied paths merge as early as they can."""
    trellis = stretch.trellis(Max, plan)
    layout, forward = trellis.layout, trellis.forward.log()
    tolerance = float_tolerance(forward.dtype)
    behind = layout.previous(forward)[:, None]
    allowed = tied(behind + trellis.bonds.transition.swap_states().log(), tolerance)
    pointers = lowest(tied(jnp.where(allowed, behind, -jnp.inf), tolerance), -2)[:, :, 0]
    # An impossible state's pointer is never followed; a constant one takes no room to store.
    pointers = jnp.where(forward > -jnp.inf, pointers, state_numbers(forward, -2))
    return Forward.of(trellis), layout.unpack(pointers.astype(index_dtype(forward.shape[1])))


@partial(jax.jit, static_argnums=3)
def _follow(
    tables: Int[Array, "size K"], length: Int[Array, ""], ends: Int[Array, " K"], plan: Plan
) -> tuple[Int[Array, " K"], Int[Array, "size K"]]:
    layout = Layout.choose(plan, 1, len(tables), len(ends), length[None])
    entries, paths = layout.scan(
        Pointers(len(ends), partial(pick, axis=-2)),
        ends[:, None],
        layout.pack(tables[None]),
        span=layout.sites,
        reverse=True,
        emit=lambda before, after, site: before,
    )
    return entries[:, 0], layout.unpack(paths)[0]


def _agreed(paths: Int[np.ndarray, "... K"]) -> Bool[np.ndarray, "..."]:
    return (paths == paths[..., :1]).all(-1)


class _Runs:
    """Back-pointers, with each run of equal tables stored once.

    Paths stay apart by staying in their states, or by cycling through them. Either way the tables
    repeat, so a stream that does not settle for a long time takes no more room for it.
    """

    def __init__(self, tables: Tables) -> None:
        self._dtype, self._states = tables.dtype, tables.shape[1]
        self._tables, self._counts, self.size = bytearray(), array("q"), 0
        self.extend(tables)

    def extend(self, tables: Tables) -> None:
        if not len(tables):
            return
        starts = np.flatnonzero(np.r_[True, (tables[1:] != tables[:-1]).any(1)])
        counts = np.diff(starts, append=len(tables))
        if self._tables.endswith(tables[0].tobytes()):
            self._counts[-1] += int(counts[0])
            starts, counts = starts[1:], counts[1:]
        self._tables += tables[starts].tobytes()
        self._counts.extend(counts.tolist())
        self.size += len(tables)

    def expanded(self) -> Tables:
        tables = np.frombuffer(self._tables, self._dtype).reshape(-1, self._states)
        return tables.repeat(np.asarray(self._counts), 0)


class StreamingViterbi(Stream):
    """A Viterbi decoder that emits each site as soon as no later data could change it.

    What `push` and `finish` return, joined up, is a MAP path of the whole stream. Only unsettled
    sites are held, and runs of them that repeat their back-pointers are held once. So a long gap, a
    long tie or q = 0 delays the output, but takes no more memory.

    Args:
        max_delay: emits a site once so many follow it, settled or not, from the path that is then
            the best. `forced` counts such sites. While it is 0 the output is a MAP path; after
            that, the output may join pieces of two paths by a step that the model forbids.

    >>> import bshmm_jax as bs
    >>> decoder = bs.StreamingViterbi(bs.BinarySymmetricHMM(q=0.05, eps=0.1))
    >>> decoder.push([0, 0, 0, 1]).tolist(), decoder.push([0, 1, 1, 1, 1]).tolist()
    ([0, 0, 0], [0, 0, 1, 1, 1])
    >>> decoder.finish().tolist()
    [1]
    """

    def __init__(
        self, model: Model, *, max_delay: int | None = None, schedule: Schedule = "auto"
    ) -> None:
        super().__init__(single(model, type(self).__name__), schedule)
        self._max_delay = None if max_delay is None else whole_number(max_delay, "max_delay", 0)
        states = self._source.states
        self._no_tables = np.zeros((0, states), index_dtype(states))
        self._held = _Runs(self._no_tables)
        # The state at the oldest held site, on the best path into each state at the latest.
        self._roots = np.arange(states, dtype=index_dtype(states))
        self._forced = 0

    @property
    def pending(self) -> int:
        """The number of sites pushed but not yet emitted."""
        return self._held.size

    @property
    def forced(self) -> int:
        """The number of sites that `max_delay` made the decoder emit unsettled."""
        return self._forced

    def push(self, obs: Any, labels: Any = None) -> Int[np.ndarray, " n"]:
        """Takes the next sites, and returns the next states of the path: none, a few or many.

        After an error, nothing of the chunk has been taken.
        """
        return self._decode(self._read(obs, labels))

    def finish(self) -> Int[np.ndarray, " n"]:
        """Ends the stream, and returns the rest of the path."""
        held, self._held, self._finished = self._held, _Runs(self._no_tables), True
        if not held.size:
            return self._no_tables[:, 0]
        return self._survivors(held.expanded(), self._ends())[1][:, self._leader()].copy()

    def _decode(self, evidence: Rows) -> Int[np.ndarray, " n"]:
        source, window, tables = self._source, self._window, [self._no_tables]
        for rows in source.pieces(evidence, 1):
            held, window = window.size, window.joined(rows)
            results = _back_pointers(source.stretch(window), source.plan)
            forward, pointers = fetch(results, window.size)
            require_possible(forward.terms, window.start)
            tables.append(pointers[0, held:])
            window = window.since(window.size - 1, forward.messages)
        self._window = window
        return self._settle(np.concatenate(tables)) if tables[1:] else self._no_tables[:, 0]

    def _leader(self) -> int:
        return int(self._window.rows[0, 0].argmax())

    def _ends(self) -> States:
        """Each state in which the path may now be, and the best in place of the others."""
        possible = self._window.rows[0, 0] > -np.inf
        return np.where(possible, np.arange(len(possible)), self._leader()).astype(
            self._roots.dtype
        )

    def _survivors(self, tables: Tables, ends: States) -> tuple[States, Tables]:
        """The paths back from `ends`: their states before these sites, and at each of them."""
        source, paths = self._source, np.empty_like(tables)
        for start in reversed(range(0, len(tables), source.largest)):
            piece = tables[start : start + source.largest]
            size = len(piece)
            results = _follow(pad(piece, padded_size(size)), np.int32(size), ends, source.plan)
            ends, paths[start : start + size] = (
                np.asarray(results[0]),
                np.asarray(results[1])[:size],
            )
        return ends, paths

    def _settle(self, tables: Tables) -> Int[np.ndarray, " n"]:
        entries, paths = self._survivors(tables, self._ends())
        roots = self._roots[entries] if self._held.size else paths[0]
        overdue = 0 if self._max_delay is None else self._held.size + len(tables) - self._max_delay
        if overdue <= 0 and not _agreed(roots):
            self._held.extend(tables)
            self._roots = roots.copy()
            return self._no_tables[:, 0]
        older = self._held.expanded()
        paths = np.concatenate([self._survivors(older, entries)[1], paths])
        settled = int(_agreed(paths).sum())
        emitted = max(settled, overdue)
        self._held = _Runs(np.concatenate([older, tables])[emitted:])
        self._roots = paths[min(emitted, len(paths) - 1)].copy()
        self._forced += emitted - settled
        return paths[:emitted, self._leader()].copy()
