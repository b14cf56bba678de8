"""A stream as the recursions see it: a window of recent sites, on a chain of a few fixed sizes.

The first row of a window holds the forward message of its site, and so stands for the whole past.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import AnyArray, BadValueError, as_array, is_code, is_traced
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels.chain import Chain, Weights
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee, representative

LogEvidence = Float[np.ndarray, "members n K"]

SMALLEST_SIZE = 64
_LARGEST_SIZE = 16384
_BOND_NUMBERS = 2**20
# A user's density may read earlier sites without saying so. It is shown this many at least.
_LOOK_BACK = 16


def padded_size(sites: int) -> int:
    """64, 256, 1024, ...: so few sizes that a stream compiles only a few times."""
    size = SMALLEST_SIZE
    while size < sites:
        size *= 4
    return size


def pad(x: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """`x`, filled up with zeros."""
    padded = np.zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
    padded[(*[slice(None)] * axis, slice(x.shape[axis]))] = x
    return padded


class Window(NamedTuple):
    """The log-evidence of the sites from `start` on, labels included, for each member."""

    start: int
    rows: LogEvidence

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    @property
    def stop(self) -> int:
        return self.start + self.size

    def joined(self, rows: LogEvidence) -> Self:
        return self._replace(rows=np.concatenate([self.rows, rows], 1))

    def since(self, row: int, forward: LogEvidence | Array) -> Self:
        """Forgets the rows before `row`, given the forward messages up to it."""
        rows = np.concatenate([forward[:, row : row + 1], self.rows[:, row + 1 :]], 1)
        return type(self)(self.start + row, rows)


def require_possible(terms: Float[AnyArray, "members n"], start: int) -> None:
    unreached = ~(terms > -np.inf).all(0)
    if unreached.any():
        raise ValueError(
            f"site {start + unreached.argmax()} of the stream is impossible: the model gives its "
            "observation or label probability zero, given what comes before it; mark it as a gap, "
            "or remove the zero from the model, and push the chunk again"
        )


@jax.jit
def _chain_weights(members: Model, obs: Array) -> tuple[Array, Array]:
    def of(model: Model) -> tuple[Any, Any]:
        chain = model.weigh_chain(obs)
        return chain.initial.log, chain.transition.log

    return jax.vmap(of)(members)


@jax.jit
def _log_evidence(members: Model, obs: Array) -> Float[Array, "members n K"]:
    return jnp.asarray(jax.vmap(lambda model: dense(model.weigh_chain(obs).evidence).log)(members))


@partial(jax.jit, static_argnums=(0, 1))
def _on_members(
    kernel: Callable, options: tuple, transition: Array, rows: Array, length: Array
) -> Any:
    def of(transition: Array, rows: Array) -> Any:
        chain = Chain(
            Weights(jnp.zeros_like(rows[0])), Weights(transition), Weights(rows), None, length
        )
        return kernel(chain, *options)

    return jax.vmap(of)(transition, rows)


def _constant(model: Model) -> Model:
    """A model that takes the same observations, in any number."""
    if isinstance(model, BinarySymmetricHMM):
        return model.with_parameters(J=jnp.zeros(()), h=jnp.zeros(()))
    return model.with_parameters(transition=jnp.eye(model.num_states))


class Source:
    """A model, or a committee's members, turning chunks of a stream into rows of log-evidence."""

    def __init__(self, model: Model | Committee, schedule: str) -> None:
        representative(model).check_unbatched()
        if representative(model).fixed_batch:
            raise ValueError("a stream is one sequence, but the model has transitions for a batch")
        if is_traced(model):
            raise TypeError(
                "a stream keeps its state in Python, so it cannot run under jit or vmap"
            )
        if any(np.isnan(x).any() for x in jax.tree.leaves(model)):
            raise ValueError("the model has a parameter that is NaN")
        if not isinstance(model, Committee):
            model = Committee([model])
        self.schedule = kernels.checked_schedule(schedule)
        self._model, self._limit = _constant(model[0]), model[0].fixed_length
        self._members = model.with_offset(-self._model.origin_of_readings()).members
        self._look_back = 0
        if self._model.num_symbols is None:
            self._look_back = _LOOK_BACK + self._model.emission_family().memory  # type: ignore[attr-defined]
        codes = self._model.dtype if self._model.num_symbols is None else np.int8
        blank = np.zeros((self._limit or 1, *self._model.site_shape), codes)
        # The latest observations, and the log-evidence that the last of them had.
        self._past = self._pending = blank[:0], np.zeros(0)
        self._initial, self._transition = jax.device_get(_chain_weights(self._members, blank))
        members, self.states = self._initial.shape
        self.empty = Window(0, np.zeros((members, 0, self.states), self._initial.dtype))
        fitting = _BOND_NUMBERS // (members * self.states**2)
        self.largest = min(_LARGEST_SIZE, padded_size(fitting // 4 + 1))

    def read(self, obs: Any, labels: Any, start: int) -> LogEvidence:
        """Checks a chunk that begins at site `start`, and weighs it."""
        obs = as_array(obs, "obs")
        if is_traced((obs, labels)):
            raise TypeError("push keeps its state in Python, so it cannot run under jit or vmap")
        if obs.shape[:1] == (0,) and (labels is None or not np.size(labels)):
            self._pending = self._past
            return self.empty.rows
        if obs.ndim != 1 + len(self._model.site_shape):
            wanted = ", ".join(["sites", *map(str, self._model.site_shape)])
            raise ValueError(
                f"obs has shape {obs.shape}; a chunk of one stream has shape ({wanted}), "
                "even if it holds a single site"
            )
        problem = Problem.of(self._model, np.asarray(obs), jax.device_get(labels), None)
        if self._limit is not None and start + len(obs) > self._limit:
            raise ValueError(
                f"this chunk ends at site {start + len(obs)}, but the model's parameters vary "
                f"along a chain of only {self._limit} sites"
            )
        rows, known = self._weigh(np.asarray(problem.data.obs), start), problem.data.labels
        if not (rows < np.inf).all() or (
            known is not None and not is_code(known, self.states).all()
        ):
            try:
                problem.check_values()
            except BadValueError as error:
                raise ValueError(f"in the chunk from site {start}, {error}") from None
        if known is not None:
            rows[:, (known[:, None] >= 0) & (known[:, None] != np.arange(self.states))] = -np.inf
        if start == 0:
            rows[:, 0] += self._initial
        return rows

    def take_chunk(self) -> None:
        """The chunk that was read last has been accepted, and is now the past."""
        self._past = self._pending

    def _weigh(self, obs: np.ndarray, start: int) -> LogEvidence:
        (past, last), pieces = self._past, []
        step = padded_size(max(self.largest, 2 * self._look_back)) - self._look_back
        for offset in range(0, len(obs), step):
            sites = np.concatenate([past, obs[offset : offset + step]], dtype=obs.dtype)
            size = padded_size(len(sites))
            rows = np.asarray(_log_evidence(self._emitting(start + offset, size), pad(sites, size)))
            if len(past) and not np.allclose(
                rows[:, len(past) - 1], last, 1e-4, 1e-4, equal_nan=True
            ):
                raise ValueError(
                    f"log_density reads later sites, or more than {self._look_back - 1} earlier "
                    "ones, which a stream cannot show it; use the whole sequence, or give the "
                    "family a `memory`"
                )
            pieces.append(rows[:, len(past) : len(sites)])
            past, last = sites[max(0, len(sites) - self._look_back) :], pieces[-1][:, -1]
        self._pending = past, last
        return np.concatenate(pieces, 1)

    def _emitting(self, start: int, size: int) -> Model:
        members = self._members
        if isinstance(members, BinarySymmetricHMM) and members.h.ndim == 2:
            h = pad(np.asarray(members.h)[:, start : start + size], size, 1)
            return members.with_parameters(h=jnp.asarray(h))
        return members

    def pieces(self, rows: LogEvidence, held: int) -> Iterator[LogEvidence]:
        """`rows`, cut so that each piece and `held` earlier rows just fill a padded size."""
        step = padded_size(max(self.largest, 2 * held)) - held
        return (rows[:, i : i + step] for i in range(0, rows.shape[1], step))

    def run(self, kernel: Callable[..., Any], window: Window, *options: Any) -> Any:
        """A kernel's results for each member and site of a window, on the host."""
        size, transition = padded_size(window.size), self._transition
        if self._limit is not None:
            transition = pad(transition[:, window.start : window.stop - 1], size - 1, 1)
        arrays = transition, pad(window.rows, size, 1), np.int32(window.size)
        results = _on_members(kernel, (*options, self.schedule), *arrays)
        return jax.tree.map(lambda x: np.asarray(x)[:, : window.size], results)


class Stream:
    """What every consumer of a stream has: a position, and an end."""

    def __init__(self, model: Model | Committee, schedule: str) -> None:
        self._source = Source(model, schedule)
        self._window = self._source.empty
        self._finished = False

    @property
    def seen(self) -> int:
        """The number of sites pushed so far."""
        return self._window.stop

    def _read(self, obs: Any, labels: Any) -> LogEvidence:
        if self._finished:
            raise ValueError(f"the stream has finished; start a new {type(self).__name__}")
        return self._source.read(obs, labels, self.seen)
