"""A recording's sites in one flat order, and the padded batches in which inference takes them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped

from bshmm_jax.files.sequences import Batch

Sites = Int[np.ndarray, "..."]
Mask = Bool[np.ndarray, " sites"]

NO_SITES = np.empty(0, np.intp)


class Recording:
    """The observations that a loop labels. A site is an index into the first axis of `obs`.

    Attributes:
        real: false at the sites that only pad a user's array.
        shape: that of the user's sites.
        whole: all sites in one batch, for learning.
    """

    def __init__(
        self, obs: Shaped[np.ndarray, "sites ..."], batches: Sequence[Batch], whole: Batch
    ) -> None:
        self.obs, self.batches, self.whole = obs, batches, whole
        self.shape: tuple[int, ...] = (len(obs),)
        self.real = np.zeros(len(obs), bool)
        self.real[whole.rows[whole.rows >= 0]] = True

    @classmethod
    def of_array(cls, obs: Any, real: Bool[np.ndarray, "*batch N"], lengths: Any) -> Self:
        rows = np.where(real, np.arange(real.size, dtype=np.int32).reshape(real.shape), -1)
        batch = Batch(rows, None if lengths is None else np.asarray(lengths, np.int32))
        flat = np.array(obs).reshape(real.size, *obs.shape[real.ndim :])
        self = cls(flat if flat.dtype.kind in "if" else flat.astype(np.int64), [batch], batch)
        self.shape = real.shape
        return self

    @property
    def order(self) -> Sites:
        """Every real site, sequence after sequence."""
        return self.whole.rows[self.whole.rows >= 0]

    @property
    def lengths(self) -> Int[np.ndarray, " sequences"]:
        return (self.whole.rows >= 0).sum(-1).ravel()

    def __len__(self) -> int:
        return len(self.obs)

    def sequence_of(self, site: int) -> Sites:
        """The sites of the sequence that holds `site`, in order."""
        rows = self.whole.rows.reshape(-1, self.whole.rows.shape[-1])
        sequence = rows[site // rows.shape[1]]
        return sequence[sequence >= 0]

    def stretches(self, chosen: Mask) -> Int[np.ndarray, " sites"]:
        """A number for each run of `chosen` sites in a sequence, and -1 at the others."""
        inside = chosen[order := self.order]
        starts = inside & ~np.roll(inside, 1)
        starts[(np.cumsum(self.lengths) - self.lengths) % len(order)] = True
        numbers = np.full(len(self), -1)
        numbers[order] = np.where(inside, np.cumsum(starts), -1)
        return numbers

    def call(
        self, function: Callable[..., Any], batch: Batch, labels: Int[np.ndarray, " sites"]
    ) -> Any:
        """`function(obs, labels=, lengths=)` on one batch."""
        return function(batch.gather(self.obs), labels=batch.gather(labels), lengths=batch.lengths)

    def per_site(
        self, function: Callable[..., Any], labels: Int[np.ndarray, " sites"], **along: np.ndarray
    ) -> Shaped[np.ndarray, "sites ..."]:
        """The same on every batch, for a function with a result at each site; 0 in the padding.

        `along` holds further arguments that have a value at each site.
        """
        out = None
        for batch in self.batches:
            gathered = {name: batch.gather(values) for name, values in along.items()}
            result = np.asarray(self.call(partial(function, **gathered), batch, labels))
            if out is None:
                out = np.zeros((len(self), *result.shape[batch.rows.ndim :]), result.dtype)
            batch.scatter(result, out)
        assert out is not None
        return out
