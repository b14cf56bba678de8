"""The exact gain of a label at every site, for the MAP decoder, in linear time.

A label r at site t sends the MAP path along the best ways out of state r, to the left and to the
right. On each side, V(s, r) is the expected number of sites that the best way out of s gets right,
given that the true state at t is r. It is kept relative to the current path, so it stays small and
float32 stays accurate. The gain is 2 Σᵣ P(r) (V_left(r, r) + V_right(r, r)).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax.active.reach import links
from bshmm_jax.active.two_state_gains import Worth, worth
from bshmm_jax.chain.recursions import ExpectedRewards, Rewards
from bshmm_jax.chain.schedule import Plan, Schedule
from bshmm_jax.chain.states import fold, pick, state_numbers
from bshmm_jax.chain.trellis import Side, Trellis
from bshmm_jax.chain.two_states import TwoStateTrellis
from bshmm_jax.inference.best_paths import BestPaths, least_tied, preferred_path, tied, toward
from bshmm_jax.inference.chains import layout_of, on_posterior
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model

NOT_MAP = (
    "path is not a MAP path of this model, obs and labels; leave it out, or decode again with "
    "bs.viterbi(model, obs, labels=labels, prefer=path)"
)


class Decoded(NamedTuple):
    """The current MAP path, and the best ways out of every state, to the left and to the right."""

    path: Int[Array, "steps lanes"]
    sides: tuple[Side, Side]
    best: BestPaths
    ok: Bool[Array, " batch"]


def decoded(model: Model, data: Data, plan: Plan) -> Decoded:
    """`ok` is false for impossible data, and where `data.path` is given but is no MAP path."""
    model, data = jax.lax.stop_gradient((model, data))
    layout = layout_of(model, data, plan)
    best = BestPaths.of(model, data, layout)
    path, ok = preferred_path(model, data, best), best.trellis.possible
    if data.path is not None:
        ok &= layout.sum((path != layout.pack(data.path)).astype(jnp.int32), layout.sites) == 0
    return Decoded(path, (best.trellis.side(False), best.trellis.side(True)), best, ok)


def _one_side(current: Decoded, posterior: Trellis, reverse: bool) -> Float[Array, "steps K lanes"]:
    """V(r, r) at each site, for the sites before it or, in reverse, after it."""

    def rewards(bond: tuple[Side, Side, Array]) -> Rewards:
        ways, beliefs, state = bond
        pointer = toward(tied(ways.weights().log(), current.best.tolerance), state)[:, 0]
        kernel = beliefs.weights().shares(-2)
        by_state = kernel.swapaxes(0, 1)
        offset = pick(by_state, pointer[:, None], 0) - pick(by_state, state[None, None], 0)
        return Rewards(pointer, kernel, offset)

    layout, end = posterior.layout, posterior.end.log()
    far_state = current.path if reverse else layout.previous(current.path)
    return layout.along_bonds(
        ExpectedRewards(rewards),
        jnp.zeros((len(end), *end.shape), end.dtype),
        (current.sides[reverse], posterior.side(reverse), far_state),
        reverse,
        keep=lambda values: jnp.stack([values[r, r] for r in range(len(values))]),
    )


def _flips_on(current: Decoded, reverse: bool) -> Bool[Array, "steps lanes"]:
    """For two states: whether the best way out of the other state is still off the path."""
    near, far = current.path, current.best.trellis.layout.previous(current.path)
    near, far = (far, near) if reverse else (near, far)
    side = current.sides[reverse]
    beyond, transition = side.beyond.log(), side.transition.log()
    zero, one = (
        beyond[:, k] + jnp.where(near == 0, transition[:, 1, k], transition[:, 0, k])
        for k in (0, 1)
    )
    return jnp.where(far == 0, zero, one) < least_tied(
        jnp.maximum(zero, one), current.best.tolerance
    )


def label_worth(current: Decoded, posterior: Trellis) -> Worth:
    if isinstance(posterior, TwoStateTrellis):
        return worth(current.path, (_flips_on(current, False), _flips_on(current, True)), posterior)
    p = posterior.marginals
    values = _one_side(current, posterior, False) + _one_side(current, posterior, True)
    wrong = jnp.where(state_numbers(p, 1) == current.path[:, None], 0, p)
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
