"""What labels remove between them, and the best batch at a price, for one sequence.

Exact labels cut a chain, so the errors removed between consecutive labels i < j depend on those two
alone (Krause & Guestrin, 2009). They are the *leftward* gain of j, which it has with no label
before it, and the *onward* gain of i given j. That stops changing once j is past i's *horizon*.

`path` is the MAP path that `scores` give, or None for the sitewise decoder.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import vary_like
from bshmm_jax.kernels.chain import FORGOTTEN, Chain, Rows
from bshmm_jax.kernels.scan.gains import sitewise_side
from bshmm_jax.kernels.scan.posterior import marginals, pairs, sum_product
from bshmm_jax.kernels.scan.semirings import Max
from bshmm_jax.kernels.scan.sweep import Scans
from bshmm_jax.kernels.scan.trellis import Trellis
from bshmm_jax.kernels.states import tied, toward

Sites = Float[Array, " N"]
Matrices = Float[Array, "N K K"]


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _law(joint: Matrices, across: Float[Array, "N K"]) -> Matrices:
    """P(the state across each bond | this one). A state that is ruled out tells nothing."""
    total = joint.sum(-1, keepdims=True)
    return jnp.where(total > 1e-30, joint / total, across[:, None])


def _rescaled(scores: Array) -> Array:
    return scores - jnp.nan_to_num(scores.max(-1, keepdims=True))


def _scan(step: Any, carry: Any, sites: Any, reverse: bool = False) -> Any:
    return lax.scan(step, vary_like(carry, sites), sites, reverse=reverse)[1]


class _Judge:
    """A decoder, and the posterior by which it is judged."""

    def __init__(self, scores: Chain, chain: Chain, path: Any, scans: Scans) -> None:
        truth, self.best = sum_product(chain, scans), Trellis(scores, Max, scans)
        self.p, self.joint = (
            jnp.nan_to_num(truth.cleared(x)) for x in (marginals(truth), pairs(truth))
        )
        self.law, self.path = _law(self.joint, jnp.roll(self.p, -1, 0)), path
        self.inside, self.last = truth.sites.inside, truth.sites.inside & ~truth.sites.goes_on
        self.eye = jnp.eye(chain.num_states, dtype=chain.dtype)
        self.evidence = self.best.map(lambda site: self.best.evidence(site).log())
        self.bonds = self.best.map(lambda site: self.best.transition(site).log())

    def removed(self, mask: Bool[Array, " N"]) -> tuple[Sites, Float[Array, ""]]:
        """The errors removed since the last label, if the next is at each site; and at the end."""
        return self._sitewise(mask) if self.path is None else self._along_best_paths(mask)

    def _along_best_paths(self, mask: Bool[Array, " N"]) -> tuple[Sites, Float[Array, ""]]:
        """`right[a, s, r]`: with the answer a and the true state r, what the way into s gains."""
        eye, tolerance = self.eye, self.best.chain.tolerance

        def step(carry: tuple, site: tuple) -> tuple[tuple, tuple]:
            (scores, joint, right), (labelled, evidence, bond, law, p, state) = carry, site
            here = jnp.einsum("abb->", right)
            scores = jnp.where(labelled, jnp.log(eye), _rescaled(scores + evidence[None]))
            joint = jnp.where(labelled, jnp.diag(p), joint)
            right = jnp.where(labelled, 0, right + joint[:, None] * (eye - eye[state][None])[None])
            ways = scores[:, None] + bond.T[None]
            right = jnp.take_along_axis(right, toward(tied(ways, tolerance), state)[..., None], 1)
            return (ways.max(-1), _product(joint, law), _product(right, law[None])), (
                here,
                right[:, 0].sum(),
            )

        first = jnp.broadcast_to(self.best.chain.initial.log, eye.shape), eye[:, :1] * self.p[:1]
        sites = (
            mask,
            self.evidence,
            self.bonds,
            self.law,
            self.p,
            jnp.maximum(self.path, 0).astype(jnp.int32),
        )
        here, ending = _scan(step, (*first, jnp.zeros_like(eye, shape=(len(eye),) * 3)), sites)
        return here, jnp.where(self.last, ending, 0).sum()

    def _sitewise(self, mask: Bool[Array, " N"]) -> tuple[Sites, Float[Array, ""]]:
        def forward(joint: Array, site: tuple) -> tuple[Array, Array]:
            joint = jnp.where(site[0], jnp.diag(site[2]), joint)
            return _product(joint, site[1]), joint

        def backward(later: Array, site: tuple) -> tuple[Array, Array]:
            later = jnp.where(site[2], self.eye[:1], _product(site[1], later))
            return (jnp.where(site[0], self.eye, later),) * 2

        before = _scan(forward, self.eye[:, :1] * self.p[:1], (mask, self.law, self.p))
        after = _scan(backward, self.eye, (mask, self.law, self.last), reverse=True)
        sure = (before[..., None] * after[:, None]).max(2).sum((1, 2))
        gains = jnp.where(mask | ~self.inside, 0, sure - self.p.max(-1))
        stretch = jnp.cumsum(mask) - mask
        totals = jax.ops.segment_sum(gains, stretch, len(mask) + 1)
        return totals[stretch], totals[mask.sum()]

    def _reach(self, start: Any, step: Any, sign: int, window: int) -> Int[Array, " N"]:
        """The first site at which a walk from each is done, or -1."""
        origin = jnp.arange(len(self.p))

        def advance(distance: Array, walk: tuple) -> tuple:
            to = origin + sign * distance
            state, done = step(walk[0], to)
            return state, jnp.where(
                (walk[1] < 0)
                & done
                & (to >= 0)
                & self.inside.at[to].get(mode="fill", fill_value=False),
                to,
                walk[1],
            )

        return lax.fori_loop(
            int(sign > 0 or self.path is None),
            window + 1,
            advance,
            vary_like((start, jnp.full_like(origin, -1)), self.p),
        )[1]

    def reaches(self, window: int) -> tuple[Int[Array, " N"], Int[Array, " N"]]:
        """Where a label at each site has been forgotten, to its right and to its left."""
        eyes, tolerance = jnp.broadcast_to(self.eye, self.law.shape), self.best.chain.tolerance
        if self.path is None:

            def mix(law: Matrices, back: int) -> Any:
                def step(rows: Matrices, to: Array) -> tuple[Matrices, Array]:
                    rows = _product(rows, law[to - back])
                    return rows, jnp.ptp(rows, 1).sum(-1) <= 2 * FORGOTTEN

                return step

            leftward = mix(_law(self.joint.mT, self.p), 0)
            return self._reach(eyes, mix(self.law, 1), 1, window), self._reach(
                eyes, leftward, -1, window
            )
        usual, path = self.best.forward.log(), self.path.astype(jnp.int32)
        pointers = toward(tied(usual[:, None] + self.bonds.mT, tolerance), path[:, None])

        def forget(scores: Matrices, to: Array) -> tuple[Matrices, Array]:
            scores = _rescaled(
                (scores[..., None] + self.bonds[to - 1][:, None]).max(2)
                + self.evidence[to][:, None]
            )
            own = usual[to][:, None]
            same = (scores == own) | (
                (own > -jnp.inf) & (jnp.abs(scores - own) <= tolerance * (1 - own) / 4)
            )
            return scores, (same | (self.p <= 0)[..., None]).all((1, 2))

        def merge(states: Int[Array, "N K"], to: Array) -> tuple[Array, Array]:
            return jnp.take_along_axis(pointers[to - 1], states, 1), (
                states == path[to][:, None]
            ).all(1)

        states = jnp.where(
            usual > -jnp.inf, jnp.arange(len(self.eye), dtype=jnp.int32)[None], path[:, None]
        )
        return self._reach(jnp.log(eyes), forget, 1, window), self._reach(states, merge, -1, window)


def horizons(
    scores: Chain, chain: Chain, path: Any, *, scans: Scans, window: int
) -> tuple[Int[Array, " N"], Sites]:
    judge = _Judge(scores, chain, path, scans)
    (right, left), length = judge.reaches(window), judge.inside.sum()
    # What one site has forgotten, so has every site before it.
    forgets = lax.cummin(jnp.where(right < 0, length, right), reverse=True)
    horizon = jnp.minimum(jnp.searchsorted(lax.cummax(left), forgets), length).astype(jnp.int32)
    if path is None:
        leftward = sitewise_side(judge.p, jnp.roll(judge.joint.mT, 1, 0), 1, FORGOTTEN)
    else:
        leftward = judge.removed(jnp.zeros_like(judge.inside))[0]
    return jnp.where(judge.inside, horizon, 0), jnp.where(judge.inside, leftward, 0)


def onward_gains(
    scores: Chain,
    chain: Chain,
    path: Any,
    leftward: Sites,
    spans: Array,
    offsets: Any,
    *,
    scans: Scans,
    window: int,
    size: int,
) -> Float[Array, " size"]:
    judge, sites = _Judge(scores, chain, path, scans), jnp.arange(len(spans))

    def given(mask: Bool[Array, " N"], span: Array) -> Sites:
        here, end = judge.removed(mask)
        return jnp.where(sites + span < judge.inside.sum(), (here - leftward)[sites + span], end)

    if offsets is None:
        return jnp.where(spans > 0, given(spans > 0, spans), 0)

    def fill(span: Array, table: Array) -> Array:
        def of_phase(phase: Array) -> Sites:
            mask = (sites % span == phase) & judge.inside
            return jnp.where(mask, given(mask, span), 0)

        gains = jax.vmap(of_phase)(jnp.arange(window)).sum(0)
        return table.at[jnp.where(span <= spans, offsets + span - 1, size)].set(gains, mode="drop")

    return lax.fori_loop(
        1, spans.max() + 1, fill, vary_like(jnp.zeros(size, chain.dtype), leftward)
    )


def priced_batch(
    worth: Sites, rows: Rows, slack: Any, *, scans: Scans, window: int
) -> tuple[Bool[Array, " N"], Float[Array, ""]]:
    """A longest path. Values are relative to the best from each site on, so they stay small."""
    steps, table = jnp.arange(window), jnp.pad(rows.table, (0, window))

    def back(later: tuple, site: tuple) -> tuple[tuple, tuple]:
        (values, onward), (worth, span, offset, slack) = later, site
        gains = lax.dynamic_slice_in_dim(table, offset, window)
        near = jnp.where(steps < span, values + gains, -jnp.inf)
        beyond = gains[span - 1] + slack + onward[span]
        value = jnp.where(span > 0, worth + jnp.maximum(near.max(), beyond), -jnp.inf)
        rise = jnp.maximum(value, 0)
        later = jnp.append(value, values[:-1]) - rise, jnp.append(rise, onward[:-1]) - rise
        return later, (
            rise,
            near.max() > beyond,
            jnp.where(near.max() > beyond, near.argmax(), span),
        )

    def forth(state: tuple, site: tuple) -> tuple[tuple, Array]:
        (wait, forced), (rise, near, skip) = state, site
        taken = (wait == 0) & (forced | (rise > 0))
        return (
            jnp.where(taken, skip, jnp.maximum(wait - 1, 0)),
            jnp.where(taken, near, forced),
        ), taken

    start = jnp.full(window, -jnp.inf, worth.dtype), jnp.zeros(window + 1, worth.dtype)
    sites = worth, rows.spans, rows.offsets, jnp.zeros_like(worth) if slack is None else slack
    choices = _scan(back, start, sites, reverse=True)
    return _scan(forth, (jnp.zeros((), choices[2].dtype), jnp.bool_(False)), choices), choices[
        0
    ].sum()
