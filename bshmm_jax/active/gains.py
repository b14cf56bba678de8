"""The exact gain of a label at every site, for the MAP decoder, in linear time.

A label r at site t sends the MAP path along the best ways out of state r, to the left and to the
right. On each side, V(s, r) is the expected number of sites that the best way out of s gets right,
given that the true state at t is r. It is kept relative to the current path, so it stays small and
float32 stays accurate. The gain is 2 Σᵣ P(r) (V_left(r, r) + V_right(r, r)).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax.active.reach import links
from bshmm_jax.active.two_state_gains import Crossings, Worth, worth
from bshmm_jax.chain.recursions import ExpectedRewards, Rewards
from bshmm_jax.chain.schedule import Layout, Plan, Schedule
from bshmm_jax.chain.states import fold, pick, state_numbers
from bshmm_jax.chain.trellis import Side, Trellis
from bshmm_jax.inference import integer_viterbi
from bshmm_jax.inference.best_paths import (
    BestPaths,
    has_regime,
    least_tied,
    preferred_path,
    tied,
    toward,
)
from bshmm_jax.inference.chains import layout_of, on_posterior, one_of
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM

NOT_MAP = (
    "path is not a MAP path of this model, obs and labels; leave it out, or decode again with "
    "bs.viterbi(model, obs, labels=labels, prefer=path)"
)


class Ways(NamedTuple):
    """The best ways out of every state, to the left and to the right, and when two of them tie."""

    sides: tuple[Side, Side]
    tolerance: float


class Decoded(NamedTuple):
    """The current MAP path, and how a label would move it. Two states need only `Crossings`."""

    path: Int[Array, "steps lanes"]
    moves: Ways | Crossings
    ok: Bool[Array, " batch"]


def _crossings(layout: Layout, path: Int[Array, "steps lanes"], ways: Ways) -> Crossings:
    def crosses(side: Side, near: Array, far: Array) -> Bool[Array, "steps lanes"]:
        beyond, transition = side.beyond.log(), side.transition.log()
        zero, one = (
            beyond[:, k] + jnp.where(near == 0, transition[:, 1, k], transition[:, 0, k])
            for k in (0, 1)
        )
        return jnp.where(far == 0, zero, one) < least_tied(jnp.maximum(zero, one), ways.tolerance)

    left = layout.previous(path)
    return Crossings(crosses(ways.sides[0], path, left), crosses(ways.sides[1], left, path))


def decoded(model: Model, data: Data, plan: Plan) -> Decoded:
    """`ok` is false for impossible data, and where `data.path` is given but is no MAP path."""
    model, data = jax.lax.stop_gradient((model, data))
    layout = layout_of(model, data, plan)
    two_states = one_of(model).num_states == 2 and not plan.differentiating

    def in_floats() -> Decoded:
        best = BestPaths.of(model, data, layout)
        path = preferred_path(model, data, best)
        ways = Ways((best.trellis.side(False), best.trellis.side(True)), best.tolerance)
        moves = _crossings(layout, path, ways) if two_states else ways
        return Decoded(path, moves, best.trellis.possible)

    def in_bytes(model: BinarySymmetricHMM) -> Decoded:
        path, crossings = integer_viterbi.decode_with_crossings(model, data, layout)
        return Decoded(path, Crossings(*crossings), jnp.ones_like(path, bool, shape=layout.batch))

    if two_states and isinstance(model, BinarySymmetricHMM) and has_regime(model):
        current = jax.lax.cond(
            integer_viterbi.fits_a_byte(model), partial(in_bytes, model), in_floats
        )
    else:
        current = in_floats()
    if data.path is None:
        return current
    changed = layout.sum((current.path != layout.pack(data.path)).astype(jnp.int32), layout.sites)
    return current._replace(ok=current.ok & (changed == 0))


def _one_side(
    path: Int[Array, "steps lanes"], ways: Ways, posterior: Trellis, reverse: bool
) -> Float[Array, "steps K lanes"]:
    """V(r, r) at each site, for the sites before it or, in reverse, after it."""

    def rewards(bond: tuple[Side, Side, Array]) -> Rewards:
        side, beliefs, state = bond
        pointer = toward(tied(side.weights().log(), ways.tolerance), state)[:, 0]
        kernel = beliefs.weights().shares(-2)
        by_state = kernel.swapaxes(0, 1)
        offset = pick(by_state, pointer[:, None], 0) - pick(by_state, state[None, None], 0)
        return Rewards(pointer, kernel, offset)

    layout, end = posterior.layout, posterior.end.log()
    far_state = path if reverse else layout.previous(path)
    return layout.along_bonds(
        ExpectedRewards(rewards),
        jnp.zeros((len(end), *end.shape), end.dtype),
        (ways.sides[reverse], posterior.side(reverse), far_state),
        reverse,
        keep=lambda values: jnp.stack([values[r, r] for r in range(len(values))]),
    )


def label_worth(current: Decoded, posterior: Trellis) -> Worth:
    path, moves, _ = current
    if isinstance(moves, Crossings):
        return worth(path, moves, posterior)
    p = posterior.marginals
    values = _one_side(path, moves, posterior, False) + _one_side(path, moves, posterior, True)
    wrong = jnp.where(state_numbers(p, 1) == path[:, None], 0, p)
    gain = 2 * fold(jnp.add, p * values, 1)
    return Worth(gain[:, 0], fold(jnp.add, wrong, 1)[:, 0], links(posterior))


@job(differentiable=True, refusal=NOT_MAP)
def _overlap_gain(models: tuple[Model, ...], data: Data, plan: Plan) -> Outcome:
    current = decoded(models[0], data, plan)
    gain, possible = on_posterior(
        lambda truth: truth.layout.unpack(label_worth(current, truth).gain), models[-1], data, plan
    )
    return gain, possible & current.ok


def _require_comparable(model: Model, truth: Model) -> None:
    truth.check_unbatched()
    for name in "num_states", "num_symbols", "site_shape":
        if getattr(model, name) != getattr(truth, name):
            raise ValueError(
                f"truth must have the model's states and observations, but its {name} is "
                f"{getattr(truth, name)} and the model's is {getattr(model, name)}"
            )


def overlap_gain(
    model: Model,
    obs: Any,
    path: Any = None,
    *,
    truth: Model | None = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """What a label at each site is expected to add to the MAP path's overlap at the other sites.

    This is eq 5 of Allahverdyan & Galstyan, exactly, in O(N K³). A gain of 2 is one error fewer,
    and a poor query's can be negative. After the label, ties resolve outward from it, toward `path`
    and else to the lowest state. The shared arguments are those of `smooth`.

    Args:
        path: the current MAP path; by default `viterbi`'s.
        truth: the model that made the data, if that is not `model`, which still decodes them.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM.from_ising(J=1.5, h=2.0)
    >>> gain = bs.overlap_gain(model, [0, 1, 0, 1], labels=[0, None, None, 1])
    >>> [round(g, 4) for g in gain.tolist()]  # eqs 34 and 30
    [0.0, 0.803, 0.9116, 0.0]
    """
    models = (single(model, "overlap_gain"),)
    if truth is not None:
        _require_comparable(model, single(truth, "truth"))
    return _overlap_gain(
        models if truth is None else (model, truth), obs, labels, lengths, schedule, path=path
    )
