"""A stream as the recursions see it: a window of recent sites, on a chain of a few fixed sizes.

The first row of a window holds the forward message of its site, and so stands for the whole past.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import as_array, is_traced
from bshmm_jax.chain.batching import each
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.schedule import Layout, Plan
from bshmm_jax.chain.semirings import Weights
from bshmm_jax.chain.trellis import Chain, Trellis
from bshmm_jax.inference.chains import assemble, one_of
from bshmm_jax.inference.data import Data, encoded, given, narrowed, outline, valid
from bshmm_jax.inference.diagnosis import bad_value
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee

Rows = Float[np.ndarray, "members n K"]

SMALLEST_SIZE = 64
_LARGEST_SIZE = 16384
_BOND_NUMBERS = 2**20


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
    rows: Rows

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    @property
    def stop(self) -> int:
        return self.start + self.size

    def joined(self, rows: Rows) -> Self:
        return self._replace(rows=np.concatenate([self.rows, rows], 1))

    def since(self, row: int, forward: Rows) -> Self:
        """Forgets the rows before `row`, given the forward messages up to it."""
        rows = np.concatenate([forward[:, row : row + 1], self.rows[:, row + 1 :]], 1)
        return type(self)(self.start + row, rows)


class Stretch(NamedTuple):
    """A window padded for a kernel: the logarithms of a `Chain`, and its true length."""

    transition: Float[Array | np.ndarray, "members #size K K"]
    evidence: Float[Array | np.ndarray, "members size K"]
    length: Int[Array | np.integer, ""]

    def trellis(self, semiring: type[Weights], plan: Plan) -> Trellis:
        members, size, states = self.evidence.shape
        layout = Layout.choose(plan, members, size, states, jnp.full(members, self.length))
        chain = Chain(*(Factor.of_log(jnp.asarray(x)) for x in self[:2]))
        return Trellis.of(chain, layout, semiring)


class Forward(NamedTuple):
    """Each site's normalised forward message, and what the site adds to the total; in logs."""

    messages: Float[Any, "members n K"]
    terms: Float[Any, "members n"]

    @classmethod
    def of(cls, trellis: Trellis) -> Self:
        total, unpack = trellis.forward.sum(-2), trellis.layout.unpack
        terms = total.log() + trellis.log_scale
        return cls(unpack((trellis.forward / total).log()), unpack(terms)[..., 0])


def fetch(results: Any, sites: int) -> Any:
    """A kernel's results for each member and site, on the host and without their padding."""
    return jax.tree.map(lambda x: np.asarray(x)[:, :sites], results)


def require_possible(terms: Float[np.ndarray, "members n"], start: int) -> None:
    unreached = ~(terms > -np.inf).all(0)
    if unreached.any():
        raise ValueError(
            f"site {start + unreached.argmax()} of the stream is impossible: the model gives its "
            "observation or label probability zero, given what comes before it; mark it as a gap, "
            "or remove the zero from the model, and push the chunk again"
        )


@jax.jit
def _chain_factors(members: Model) -> tuple[Factor, Float[Array, "members *bonds K K"]]:
    return each(lambda model: (model.initial_factor(), model.transition_factor().log), members)


@jax.jit
def _weigh(members: Model, data: Data) -> tuple[Float[Array, "members n K"], Bool[Array, ""]]:
    model = one_of(members)
    data = encoded(model, data)
    evidence = each(lambda model, obs: model.evidence_factor(obs), members, data.obs)
    neutral = Factor.of_log(jnp.zeros((1, model.num_states), model.dtype))
    unused = Factor.of_log(jnp.zeros((1, 1, 1), model.dtype))
    return assemble(neutral, unused, evidence, data.labels).evidence.log, valid(model, data)[0]


def _constant(model: Model) -> Model:
    """A model that takes the same observations, in any number."""
    if isinstance(model, BinarySymmetricHMM):
        return model.unchecked(J=np.zeros((), model.dtype), h=np.zeros((), model.dtype))
    transition = np.eye(model.num_states, dtype=model.dtype)
    return model.unchecked(**{**vars(model), "transition": transition})


class Source:
    """A model, or a committee's members, turning chunks of a stream into rows of log-evidence."""

    def __init__(self, model: Model | Committee, schedule: str) -> None:
        outline(model).check_unbatched()
        if is_traced(model):
            raise TypeError(
                "a stream keeps its state in Python, so it cannot run under jit or vmap"
            )
        if any(np.isnan(x).any() for x in jax.tree.leaves(model)):
            raise ValueError("the model has a parameter that is NaN")
        if not isinstance(model, Committee):
            model = Committee([model])
        self.plan, self._members = Plan.of(schedule), model.members
        self._model, self._limit = _constant(model[0]), model[0].fixed_length
        initial, transition = jax.device_get(_chain_factors(self._members))
        self._initial = initial.log
        # As in a `Chain`, a site holds the transition that leads into it.
        self._transition = (
            transition[:, None]
            if self._limit is None
            else np.pad(transition, ((0, 0), (1, 0), (0, 0), (0, 0)))
        )
        members, self.states = self._initial.shape
        self.empty = Window(0, np.zeros((members, 0, self.states), self._initial.dtype))
        fitting = _BOND_NUMBERS // (members * self.states**2)
        self.largest = min(_LARGEST_SIZE, padded_size(fitting // 4 + 1))

    def read(self, obs: Any, labels: Any, start: int) -> Rows:
        """Checks a chunk that begins at site `start`, and weighs it."""
        obs = as_array(obs, "obs")
        if is_traced((obs, labels)):
            raise TypeError("push keeps its state in Python, so it cannot run under jit or vmap")
        if obs.shape[:1] == (0,) and (labels is None or not np.size(labels)):
            return self.empty.rows
        if obs.ndim != 1 + len(self._model.site_shape):
            wanted = ", ".join(["sites", *map(str, self._model.site_shape)])
            raise ValueError(
                f"obs has shape {obs.shape}; a chunk of one stream has shape ({wanted}), "
                "even if it holds a single site"
            )
        data = jax.device_get(given(self._model, obs, labels, None))
        if self._limit is not None and start + len(obs) > self._limit:
            raise ValueError(
                f"this chunk ends at site {start + len(obs)}, but the model's parameters vary "
                f"along a chain of only {self._limit} sites"
            )
        compact, pieces = narrowed(self._model, data), []
        for offset in range(0, len(obs), self.largest):
            sites = min(self.largest, len(obs) - offset)
            size, cut = padded_size(sites), slice(offset, offset + sites)
            piece = jax.tree.map(lambda x: pad(x[cut], size)[None], compact)  # noqa: B023
            piece = piece._replace(lengths=np.array([sites], np.int32))
            rows, good = _weigh(self._emitting(start + offset, size), piece)
            if not good:
                raise ValueError(f"in the chunk from site {start}, {bad_value(self._model, data)}")
            pieces.append(fetch(rows, sites))
        rows = np.concatenate(pieces, 1)
        if start == 0:
            rows[:, 0] += self._initial
        return rows

    def _emitting(self, start: int, size: int) -> Model:
        members = self._members
        if isinstance(members, BinarySymmetricHMM) and members.h.ndim == 2:
            h = pad(np.asarray(members.h)[:, start : start + size], size, 1)
            return members.unchecked(J=members.J, h=h)
        return members

    def pieces(self, rows: Rows, held: int) -> Iterator[Rows]:
        """`rows`, cut so that each piece and `held` earlier rows just fill a padded size."""
        step = padded_size(max(self.largest, 2 * held)) - held
        return (rows[:, i : i + step] for i in range(0, rows.shape[1], step))

    def stretch(self, window: Window) -> Stretch:
        size, transition = padded_size(window.size), self._transition
        if self._limit is not None:
            transition = pad(transition[:, window.start : window.stop], size, 1)
        return Stretch(transition, pad(window.rows, size, 1), np.int32(window.size))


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

    def _read(self, obs: Any, labels: Any) -> Rows:
        if self._finished:
            raise ValueError(f"the stream has finished; start a new {type(self).__name__}")
        return self._source.read(obs, labels, self.seen)
