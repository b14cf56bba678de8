"""Viterbi on a stream: a site is settled once the best paths into all states agree on it."""

from array import array
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import index_dtype, whole_number
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.streams.windows import LogEvidence, Stream, pad, padded_size, require_possible

Tables = Int[np.ndarray, "n K"]
States = Int[np.ndarray, " K"]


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
        path = self._decode(self._read(obs, labels))
        self._source.take_chunk()
        return path

    def finish(self) -> Int[np.ndarray, " n"]:
        """Ends the stream, and returns the rest of the path."""
        held, self._held, self._finished = self._held, _Runs(self._no_tables), True
        if not held.size:
            return self._no_tables[:, 0]
        return self._survivors(held.expanded(), self._ends())[1][:, self._leader()].copy()

    def _decode(self, evidence: LogEvidence) -> Int[np.ndarray, " n"]:
        source, window, tables = self._source, self._window, [self._no_tables]
        for rows in source.pieces(evidence, 1):
            held, window = window.size, window.joined(rows)
            forward, pointers = source.run(kernels.back_pointers, window)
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
            results = kernels.survivors(
                pad(piece, padded_size(size)), np.int32(size), ends, source.schedule
            )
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
