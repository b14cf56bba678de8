"""Random paths and observations, from the model and from its posterior."""

import math
import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, Shaped, UInt32

from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.chain import philox
from bshmm_jax.chain.batching import each, in_tiles, over_batch
from bshmm_jax.chain.recursions import Parity, Pointers
from bshmm_jax.chain.schedule import Layout, Plan, Schedule
from bshmm_jax.chain.states import draw, pick
from bshmm_jax.chain.trellis import Trellis, pack_transition
from bshmm_jax.inference.best_paths import trace_back
from bshmm_jax.inference.chains import on_posterior, one_of
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.binary import BinarySymmetricHMM, flips


def _binary_states(
    model: BinarySymmetricHMM, seeds: UInt32[Array, "B 2"], layout: Layout
) -> Int[Array, "B N"]:
    """Each state is the parity of the flips so far, the first of which is a fair one."""

    def draw_flips(J: Array, seed: Array) -> Array:
        if J.ndim:
            return flips(philox.key(seed), jnp.pad(J, (1, 0)), layout.length)
        return flips(philox.key(seed), J, layout.length, first_is_fair=True)

    packed = layout.pack(each(draw_flips, model.J, seeds).astype(jnp.int8))
    return layout.unpack(layout.scan(Parity(), jnp.zeros(layout.batch, jnp.int8), packed)[1])


def _any_states(model: HMM, seeds: UInt32[Array, "B 2"], layout: Layout) -> Int[Array, "B N"]:
    bits = philox.bits(seeds, layout.length)
    states, transition = model.initial.shape[-1], model.transition
    if transition.ndim == 3:
        transition = transition[:, None]
    else:
        transition = jnp.pad(transition, ((0, 0), (1, 0), (0, 0), (0, 0)))

    def choose(site: tuple[Array, Array], state: Int[Array, "n lanes"]) -> Int[Array, "n lanes"]:
        transition, bits = site
        rows = pick(transition[None], state[:, None, None], 1)[:, 0]
        return draw(rows, bits[None, None], -2)[:, 0]

    first = draw(model.initial, bits[:, :1], -1).T.astype(index_dtype(states))
    sites = pack_transition(layout, transition), layout.pack(bits)
    return layout.unpack(layout.scan(Pointers(states, choose), first, sites, span=layout.bonds)[1])[
        ..., 0
    ]


def _states(model: Any, seeds: UInt32[Array, "B 2"], plan: Plan, length: int) -> Int[Array, "B N"]:
    if isinstance(model, BinarySymmetricHMM):
        return _binary_states(model, seeds, Layout.choose(plan, len(seeds), length, 1))
    return _any_states(
        model, seeds, Layout.choose(plan, len(seeds), length, one_of(model).num_states)
    )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _sample(
    key: PRNGKeyArray, model: Model, length: int, batch: tuple[int, ...], plan: Plan
) -> tuple[Array, Array]:
    def kernel(model: Model, seeds: UInt32[Array, "B 2 2"], plan: Plan) -> tuple[Array, Array]:
        states = _states(model, seeds[:, 0], plan, length)
        emit = lambda model, seed, states: model.emit(philox.key(seed), states)  # noqa: E731
        return states, each(emit, model, seeds[:, 1], states)

    def tiled(model: Model, seeds: Array, plan: Plan) -> tuple[Array, Array]:
        return in_tiles(kernel, model, seeds, plan, length, 1)

    seeds = philox.seeds(key, 2 * math.prod(batch)).reshape(-1, 2, 2)
    drawn = over_batch(tiled, jax.tree.map(lambda x: x[None], model), seeds, plan)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), drawn)


def _size(value: Any, name: str) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise ValueError(
            f"{name} is {value!r}; it must be a whole number, fixed under jit"
        ) from None
    if size < 1:
        raise ValueError(
            f"{name} is {size}, which would leave the sample empty; it must be 1 or more"
        )
    return size


def sample(
    key: PRNGKeyArray,
    model: Model,
    length: int,
    batch: int | tuple[int, ...] = (),
    *,
    schedule: Schedule = "auto",
) -> tuple[Int[Array, "*batch N"], Shaped[Array, "..."]]:
    """Draws `(states, obs)` for a batch of sequences. Every schedule gives the same ones.

    Any kind of key will do: it seeds Philox, which is ten times as fast as JAX's default on a CPU.

    >>> import jax, bshmm_jax as bs
    >>> states, obs = bs.sample(jax.random.key(0), bs.BinarySymmetricHMM(0.05, 0.1), 1000, (3,))
    >>> states.shape, str(obs.dtype)
    ((3, 1000), 'int8')
    """
    model, length = single(model, "sample"), _size(length, "length")
    model.check_unbatched()
    if model.fixed_length not in (None, length):
        raise ValueError(
            f"length is {length}, but the model's parameters vary along a chain of "
            f"{model.fixed_length} sites"
        )
    sizes = batch if isinstance(batch, tuple | list) else (batch,)
    return _sample(key, model, length, tuple(_size(n, "batch") for n in sizes), Plan.of(schedule))


def draw_path(trellis: Trellis, seeds: UInt32[Array, "batch 2"]) -> Int[Array, "batch N"]:
    layout = trellis.layout
    bits = layout.pack(philox.bits(seeds, layout.length))
    path = trace_back(trellis, lambda w, bits: draw(w.shares(-2), bits[None, None], -2), bits)
    return layout.unpack(path, MISSING)


@job()
def sample_posterior_job(model: Model, data: Data, plan: Plan) -> Outcome:
    assert data.seeds is not None
    return on_posterior(partial(draw_path, seeds=data.seeds), model, data, plan)


def sample_posterior(
    key: PRNGKeyArray,
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Int[Array, "*batch N"]:
    """Draws a path from P(path | obs, labels), by filtering forward and sampling backward.

    >>> import jax, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.0, eps=0.2)
    >>> bs.sample_posterior(jax.random.key(0), model, [0, 1, 0], labels=[1, None, None]).tolist()
    [1, 1, 1]
    """
    model = single(model, "sample_posterior")
    return sample_posterior_job(model, obs, labels, lengths, schedule, key=key)
