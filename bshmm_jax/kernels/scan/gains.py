"""The exact gain of a label at every site of one sequence, for the MAP decoder, in linear time.

A label r at site t sends the MAP path along the best ways out of state r, to the left and to the
right. On each side, V(s, r) is the expected number of sites that the best way out of s gets right,
given that the true state at t is r. It is kept relative to the current path, so it stays small and
float32 stays accurate. The gain is 2 Σᵣ P(r) (V_left(r, r) + V_right(r, r)).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.chain import Chain, Gains
from bshmm_jax.kernels.scan.best_paths import arrivals
from bshmm_jax.kernels.scan.posterior import marginals, pairs, sum_product
from bshmm_jax.kernels.scan.semirings import Max, Semiring
from bshmm_jax.kernels.scan.sweep import Recursion, Scans, sweep
from bshmm_jax.kernels.scan.trellis import Site, Trellis
from bshmm_jax.kernels.states import fold, numbers, pick, tied, toward


class _Rewards(NamedTuple):
    """The map V'(s, r) = Σₚ law(r, p) V(pointer(s), p) + offset(s, r)."""

    pointer: Int[Array, " K"]
    law: Float[Array, "K K"]
    offset: Float[Array, "K K"]


def _collect(rewards: _Rewards, values: Float[Array, "K K"]) -> Float[Array, "K K"]:
    followed = pick(values.T[None], rewards.pointer[:, None])
    return fold(jnp.add, followed[:, None] * rewards.law[None]) + rewards.offset


def _compose(first: _Rewards, second: _Rewards) -> _Rewards:
    law = fold(jnp.add, second.law[:, :, None] * first.law[None], 1)
    return _Rewards(pick(first.pointer[None], second.pointer), law, _collect(second, first.offset))


def _one_side(
    best: Trellis, truth: Trellis, path: Int[Array, " N"], reverse: bool
) -> Float[Array, "N K"]:
    """V(r, r) at each site, for the sites before it or, in reverse, after it."""

    def ways(trellis: Trellis, site: Site, message: Semiring) -> Semiring:
        if reverse:
            return trellis.transition(site) * message[None]
        return arrivals(trellis, site, message)

    def rewards(bond: tuple) -> _Rewards:
        scores, beliefs, state = bond
        pointer = toward(tied(ways(best, *scores).log(), best.chain.tolerance), state)
        law = ways(truth, *beliefs).shares()
        offset = pick(law[None], pointer[:, None]) - pick(law, state)[None]
        return _Rewards(pointer, law, jnp.where(scores[0].goes_on, offset, 0))

    sides = ((t.sites, t.ahead if reverse else t.forward) for t in (best, truth))
    bonds = *sides, jnp.roll(path, -1) if reverse else path
    zeros = jnp.zeros((best.chain.num_states,) * 2, truth.chain.dtype)
    values = sweep(Recursion(rewards, _collect, _compose), zeros, bonds, truth.scans, reverse)
    if reverse:  # each site has yet to cross its own bond
        values = truth.map(lambda _, bond, after: _collect(rewards(bond), after), bonds, values)
    return jnp.stack([values[:, r, r] for r in range(len(zeros))], -1)


def _links(joint: Float[Array, "N K K"]) -> Float[Array, " N"]:
    def squared_covariance(p: Float[Array, "N K"], joint: Array) -> Float[Array, " N"]:
        deviation = joint - p[:, :, None] * fold(jnp.add, joint, 1)[:, None]
        return fold(jnp.add, fold(jnp.add, deviation**2))

    before, after = fold(jnp.add, joint), fold(jnp.add, joint, 1)
    if joint.shape[-1] == 2:
        shared = (joint[:, 0, 0] * joint[:, 1, 1] - joint[:, 0, 1] * joint[:, 1, 0]) ** 2
        whole = before[:, 0] * before[:, 1] * after[:, 0] * after[:, 1]
    else:
        same = jnp.eye(joint.shape[-1], dtype=bool)[None]
        own = [squared_covariance(p, jnp.where(same, p[:, None], 0)) for p in (before, after)]
        shared, whole = squared_covariance(before, joint), jnp.sqrt(own[0] * own[1])
    return jnp.roll(jnp.where(whole > 0, jnp.minimum(shared / whole, 1), 0), 1)


def links(chain: Chain, *, scans: Scans) -> tuple[Float[Array, " N"], Bool[Array, ""]]:
    trellis = sum_product(chain, scans)
    return trellis.cleared(_links(pairs(trellis))), trellis.ok


def label_gains(
    scores: Chain, chain: Chain, path: Int[Array, " N"], *, scans: Scans
) -> tuple[Gains, Bool[Array, ""]]:
    best, truth = Trellis(jax.lax.stop_gradient(scores), Max, scans), sum_product(chain, scans)
    p = marginals(truth)
    values = _one_side(best, truth, path, False) + _one_side(best, truth, path, True)
    wrong = fold(jnp.add, jnp.where(numbers(p) == path[:, None], 0, p))
    link = _links(jax.lax.stop_gradient(pairs(truth)))
    decoded = path[0] >= 0
    gains = (truth.cleared(x, ok=decoded) for x in (2 * fold(jnp.add, p * values), wrong, link))
    return Gains(*gains), truth.ok & decoded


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


def sitewise_gains(
    chain: Chain, tol: Float[Array, ""], *, scans: Scans
) -> tuple[Float[Array, " N"], Bool[Array, ""]]:
    trellis = sum_product(chain, scans)
    p, joint = (jnp.nan_to_num(trellis.cleared(x)) for x in (marginals(trellis), pairs(trellis)))
    total = sitewise_side(p, jnp.roll(joint.mT, 1, 0), 1, tol) + sitewise_side(p, joint, -1, tol)
    return trellis.cleared(2 * total), trellis.ok
