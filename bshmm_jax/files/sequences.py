"""From a table's rows to padded batches of sequences, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from bshmm_jax._arrays import MISSING

# Padding that costs less than compiling for one more shape.
_FREE_PADDING = 2**20
# Learning passes over its padding thousands of times.
_FREE_PADDING_TO_LEARN = 2**18


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequences of similar length, as the library takes them.

    Attributes:
        rows: The position in the table of each site; -1 past the end of a sequence.
        lengths: The `lengths=` of the batch.
    """

    rows: Int[np.ndarray, "*batch N"]
    lengths: Any

    def gather(self, values: Shaped[np.ndarray, "rows ..."]) -> Shaped[np.ndarray, "..."]:
        """One value a row, laid out by sequence and padded with NaN, `MISSING` or False."""
        padded = values[self.rows]
        padded[self.rows < 0] = {"f": np.nan, "b": False}.get(values.dtype.kind, MISSING)
        return padded

    def scatter(self, values: Any, out: Shaped[np.ndarray, "rows ..."]) -> None:
        """Writes a result for each site into `out`, in the order of the table's rows."""
        inside = self.rows >= 0
        out[self.rows[inside]] = np.asarray(values)[inside]


class Sequences:
    """Which rows form which sequence. Rows of different sequences may interleave.

    Attributes:
        order: The position in the table of each row, sequence after sequence.
        lengths: The number of rows in each sequence.

    Example:
        >>> import numpy as np
        >>> from bshmm_jax.files import Sequences
        >>> (batch,) = Sequences(np.array([0, 1, 0, 1, 0])).batches()
        >>> batch.gather(np.array([1.0, 2.0, 3.0, 4.0, 5.0])).tolist(), batch.lengths.tolist()
        ([[1.0, 3.0, 5.0], [2.0, 4.0, nan]], [3, 2])
    """

    def __init__(
        self, ids: Int[np.ndarray, " rows"], order: Int[np.ndarray, " rows"] | None = None
    ) -> None:
        """`ids` numbers each row's sequence, from 0 and without holes.

        `order` lists the rows sequence after sequence, if not as they stand in the table.
        """
        self._ids = ids
        self.order = (np.argsort(ids, kind="stable") if order is None else order).astype(np.int32)
        self.lengths = np.bincount(ids).astype(np.int32)
        self._starts = np.cumsum(self.lengths, dtype=np.int32) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Sequences({len(self):,} of {self.lengths.min():,} to {self.lengths.max():,} rows)"

    def containing(self, position: int) -> Int[np.ndarray, " N"]:
        """The positions of all rows in the same sequence as the row at `position`."""
        sequence = self._ids[position]
        return self.order[self._starts[sequence] :][: self.lengths[sequence]]

    def batches(self) -> list[Batch]:
        """Every sequence once, in a few batches, each of at most 2^20 + twice its rows."""
        waiting = np.argsort(self.lengths, kind="stable")
        batches = []
        while len(waiting):
            lengths = self.lengths[waiting].astype(np.int64)
            padded = lengths * np.arange(1, len(lengths) + 1)
            count = np.flatnonzero(padded <= 2 * np.cumsum(lengths) + _FREE_PADDING)[-1] + 1
            members, waiting = np.sort(waiting[:count]), waiting[count:]
            batches.append(self._batch(self._starts[members], self.lengths[members]))
        return batches

    def one_batch(self) -> Batch:
        """All rows in one batch, as learning takes them.

        Where padding would multiply the rows many times over, long sequences are cut into pieces
        of at least three times the mean length.
        """
        rows, width = len(self._ids), int(self.lengths.max())
        if width * len(self) > 4 * rows + _FREE_PADDING_TO_LEARN:
            width = (3 * rows + _FREE_PADDING_TO_LEARN) // len(self)
        owner = np.repeat(np.arange(len(self)), -(-self.lengths // width))
        offset = (np.arange(len(owner)) - np.searchsorted(owner, owner)).astype(np.int32) * width
        lengths = np.minimum(self.lengths[owner] - offset, width)
        return self._batch(self._starts[owner] + offset, lengths)

    def _batch(self, starts: np.ndarray, lengths: np.ndarray) -> Batch:
        sites = np.arange(lengths.max(), dtype=np.int32)[None, :]
        rows = self.order.take(starts[:, None] + sites, mode="clip")
        rows[sites >= lengths[:, None]] = -1
        return Batch(rows, lengths)
