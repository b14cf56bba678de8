"""The exact gain of a label at every site, for the MAP decoder, in linear time.

A label r at site t sends the MAP path along the best ways out of state r, to the left and to the
right. On each side, V(s, r) is the expected number of sites that the best way out of s gets right,
given that the true state at t is r. It is kept relative to the current path, so it stays small and
float32 stays accurate. The gain is 2 Σᵣ P(r) (V_left(r, r) + V_right(r, r)).
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import index_dtype, vary_like
from bshmm_jax.kernels.chain import Chain, Gains
from bshmm_jax.kernels.scan.blocks import Recursion, Scans
from bshmm_jax.kernels.scan.factors import shares
from bshmm_jax.kernels.scan.posterior import SumProduct, sum_product
from bshmm_jax.kernels.scan.trellis import Matrix, Message, Site, Trellis, largest
from bshmm_jax.kernels.separate import Arrays, where
from bshmm_jax.kernels.states import fold, numbers, pick, tied, toward

Sites = Float[Array, "*batch N"]
Ok = Bool[Array, "*batch"]


class _Rewards(NamedTuple):
    """The map V'(s, r) = Σₚ V(pointer(s), p) law(p, r) + offset(s, r)."""

    pointer: Any
    law: Any
    offset: Any


def _times(first: Matrix, second: Matrix) -> Matrix:
    return fold(jnp.add, first[:, :, None] * second[None], 1)


def _collect(rewards: _Rewards, values: Matrix) -> Matrix:
    return _times(pick(values[:, None], rewards.pointer[:, None], 0), rewards.law) + rewards.offset


def _compose(first: _Rewards, second: _Rewards) -> _Rewards:
    pointer = pick(first.pointer[:, None], second.pointer, 0)
    return _Rewards(pointer, _times(first.law, second.law), _collect(second, first.offset))


def _one_side(
    best: Trellis, truth: SumProduct, path: Int[Arrays, "L lanes"], reverse: bool
) -> Float[Arrays, "L lanes"]:
    """Σᵣ P(r) V(r, r) at each site, for the sites before it or, in reverse, after it."""
    states, dtype = best.chain.num_states, truth.chain.dtype

    def pointers(site: Site, message: Message, state: Arrays) -> Arrays:
        ways = (best.departures if reverse else best.arrivals)(site, message)
        return toward(tied(ways, best.chain.tolerance, 0), state, 0).astype(index_dtype(states))

    def rewards(bond: tuple) -> _Rewards:
        site, message, pointer, state, _ = bond
        column, moved = (slice(None), None), truth.moved(site)
        if reverse:
            law = shares([message.at(column), moved.transposed()])
        else:
            law = shares([message.at(column), truth.seen(site).at(column), moved])
        offset = pick(law[:, None], pointer[:, None], 0) - pick(law, state, 0)[None]
        return _Rewards(pointer, law, where(site.goes_on[None, None], offset, 0))

    def expected(site: tuple, arriving: Matrix, leaving: Matrix) -> Float[Arrays, " lanes"]:
        values, p = leaving if reverse else arriving, site[-1]
        return reduce(jnp.add, (p[r] * values[r, r] for r in range(states)))

    path = best.following(path) if reverse else path
    table = best.map(pointers, best.ahead if reverse else best.predicted, path)
    bonds = truth.sites, truth.beyond if reverse else truth.before, table, path, truth.marginals
    eye = np.eye(states, dtype=dtype)[..., None]
    identity = _Rewards(np.arange(states, dtype=index_dtype(states))[:, None], eye, 0 * eye)
    rule = Recursion(rewards, _collect, _compose, identity)
    return truth.blocks.sweep(rule, identity.offset, bonds, reverse, expected)[1]


def _link(joint: Matrix) -> Float[Arrays, " lanes"]:
    def squared_covariance(p: Message, joint: Matrix) -> Float[Arrays, " lanes"]:
        deviation = joint - p[:, None] * fold(jnp.add, joint, 0)[None]
        return fold(jnp.add, fold(jnp.add, deviation * deviation, 0), 0)

    before, after = fold(jnp.add, joint, 1), fold(jnp.add, joint, 0)
    if len(joint) == 2:
        shared = (joint[0, 0] * joint[1, 1] - joint[0, 1] * joint[1, 0]) ** 2
        whole = before[0] * before[1] * after[0] * after[1]
    else:
        same = numbers(joint, 0) == numbers(joint, 1)
        own = [squared_covariance(p, where(same, p[None], 0)) for p in (before, after)]
        shared, whole = squared_covariance(before, joint), jnp.sqrt(own[0] * own[1])
    return where(whole > 0, jnp.minimum(shared / whole, 1), 0)


def _links(truth: SumProduct, ok: Any = None) -> Sites:
    factors = jax.lax.stop_gradient((truth.before, truth.beyond))
    onward = truth.map(lambda *site: _link(jax.lax.stop_gradient(truth.pair(*site))), *factors)
    return jnp.roll(truth.result(onward, ok=ok), 1, -1)


def links(chain: Chain, *, scans: Scans) -> tuple[Sites, Ok]:
    truth = sum_product(chain, scans)
    return _links(truth), truth.ok


def _others(p: Message, state: Int[Arrays, " lanes"]) -> Float[Arrays, " lanes"]:
    return fold(jnp.add, where(numbers(p, 0) == state[None], 0, p), 0)


def label_gains(
    scores: Chain, chain: Chain, path: Int[Array, "*batch N"], *, scans: Scans
) -> tuple[Gains, Ok]:
    best = Trellis(jax.lax.stop_gradient(scores), largest, scans)
    truth = sum_product(chain, scans, swept=True)
    p, states, decoded = truth.marginals, truth.blocks.split(path), truth.ok & (path[..., 0] >= 0)
    values = _one_side(best, truth, states, False) + _one_side(best, truth, states, True)
    wrong = truth.blocks.map(_others, p, states)
    gain, wrong = (truth.result(x, ok=decoded) for x in (2 * values, wrong))
    return Gains(gain, wrong, _links(truth, decoded)), decoded


def sitewise_side(
    p: Float[Array, "N K"], joint: Float[Array, "N K K"], shift: int, tol: Any
) -> Float[Array, " N"]:
    """All sites look one step further at a time, while any covariance with them exceeds `tol`.

    A label at i adds Σₐ maxₖ P(xᵢ = a, xⱼ = k) - maxₖ P(xⱼ = k) to the chance that j is right.

    Args:
        joint: of each site's state and its neighbour's, which is `shift` sites before it.
    """
    law = joint / jnp.maximum(fold(jnp.add, joint), 1e-18)[..., None]

    def widen(walk: tuple) -> tuple:
        distance, total, covariance = walk
        step, other = jnp.roll(law, shift * distance, 0), jnp.roll(p, shift * (distance + 1), 0)
        covariance = fold(jnp.add, covariance[..., None] * step[:, None], -2)
        alone = p[..., None] * (other - fold(jnp.maximum, other)[:, None])[:, None]
        change = covariance - pick(covariance, other.argmax(-1)[:, None])[..., None]
        return distance + 1, total + fold(jnp.add, fold(jnp.maximum, alone + change)), covariance

    own = jax.vmap(jnp.diag)(p) - p[..., None] * p[:, None]
    start = vary_like((jnp.int32(0), jnp.zeros_like(p[:, 0]), own), (p, tol))
    return jax.lax.while_loop(lambda walk: 4 * jnp.abs(walk[2]).max() > tol, widen, start)[1]


def sitewise_gains(chain: Chain, tol: Float[Array, ""], *, scans: Scans) -> tuple[Sites, Ok]:
    truth = sum_product(chain, scans)
    pairs = truth.map(truth.pair, truth.before, truth.beyond)
    p, joint = (jnp.nan_to_num(truth.result(x)) for x in (truth.marginals, pairs))

    def both_sides(p: Array, joint: Array) -> Array:
        before = sitewise_side(p, jnp.roll(joint.mT, 1, 0), 1, tol)
        return 2 * (before + sitewise_side(p, joint, -1, tol))

    total = jnp.vectorize(both_sides, signature="(n,k),(n,k,k)->(n)")(p, joint)
    return truth.result(truth.blocks.split(total)), truth.ok
