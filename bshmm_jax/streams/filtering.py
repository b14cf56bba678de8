"""Posteriors of a stream that arrives in chunks: a filter and a fixed-lag smoother."""

from typing import Any

import numpy as np
from jaxtyping import Float

from bshmm_jax import kernels
from bshmm_jax._arrays import whole_number
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.streams.windows import Stream, require_possible


class FixedLagSmoother(Stream):
    """P(state at t | the stream up to t + lag), however the stream is cut into chunks.

    It holds `lag` + 1 sites. A push of n sites costs O((n + lag) K² min(lag, K log lag)).

    Args:
        model: a model, or a committee for the mean of its members' marginals.
        lag: how many later sites each answer waits for.

    >>> import bshmm_jax as bs
    >>> smoother = bs.FixedLagSmoother(bs.BinarySymmetricHMM(q=0.1, eps=0.2), lag=2)
    >>> len(smoother.push([0, 1])), len(smoother.push([0]))
    (0, 1)
    >>> [round(p, 3) for p in smoother.finish()[:, 1].tolist()]
    [0.331, 0.247]
    """

    def __init__(self, model: Model | Committee, lag: int, *, schedule: Schedule = "auto") -> None:
        super().__init__(model, schedule)
        self._lag = whole_number(lag, "lag", 0)
        weights = np.asarray(model.weights if isinstance(model, Committee) else [1.0])
        self._counted = weights > 0  # a member of no weight may rule the stream out
        self._weights = weights[self._counted]
        self._log_likelihoods = np.log(self._weights, dtype=np.float64)
        self._last = self._window.rows.mean(0)

    @property
    def log_likelihood(self) -> float:
        """log p(all observations and labels so far), summed in float64."""
        return float(np.logaddexp.reduce(self._log_likelihoods))

    def push(self, obs: Any, labels: Any = None) -> Float[np.ndarray, "n K"]:
        """Takes the next sites, and returns the marginals of those that now have `lag` after them.

        After an error, nothing of the chunk has been taken.
        """
        source, lag = self._source, self._lag
        window, total, last = self._window, self._log_likelihoods, self._last
        ready = [last[:0]]
        for rows in source.pieces(self._read(obs, labels), lag + 1):
            held, window = window.size, window.joined(rows)
            forward, marginals = source.run(kernels.lagged_marginals, window, lag)
            terms = forward.terms[self._counted]
            require_possible(terms, window.start)
            marginals = np.tensordot(self._weights.astype(terms.dtype), marginals[self._counted], 1)
            total = total + terms[:, held:].sum(1, dtype=np.float64)
            first, stop = max(0, held - lag), max(0, window.size - lag)
            ready.append(marginals[first:stop])
            window, last = window.since(max(0, stop - 1), forward.messages), marginals[stop:]
        self._window, self._log_likelihoods, self._last = window, total, last
        source.take_chunk()
        return np.concatenate(ready)

    def finish(self) -> Float[np.ndarray, "n K"]:
        """Ends the stream, and returns the marginals of its last `lag` sites."""
        last, self._last, self._finished = self._last, self._last[:0], True
        return last


class StreamingFilter(FixedLagSmoother):
    """P(state at t | the stream up to t): `push` answers at once for every site that it is given.

    >>> import bshmm_jax as bs
    >>> stream = bs.StreamingFilter(bs.BinarySymmetricHMM(q=0.1, eps=0.2))
    >>> [round(p, 3) for chunk in ([0], [1, 0]) for p in stream.push(chunk)[:, 1].tolist()]
    [0.2, 0.584, 0.247]
    """

    def __init__(self, model: Model | Committee, *, schedule: Schedule = "auto") -> None:
        super().__init__(model, 0, schedule=schedule)
