"""How far a label reaches, and what that leaves of its neighbours' worth.

The *link* of a bond is the share of the posterior's variance at one end that the other explains:
the squared correlation for two states, and the RV coefficient of the states' indicators for more.
With two states, the link of any two sites is exactly the product of the links between them.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bshmm_jax.active.neighbours import Window, walk_outward
from bshmm_jax.chain.schedule import Plan
from bshmm_jax.chain.states import fold, state_numbers
from bshmm_jax.chain.trellis import Trellis

# A site keeps (1 - link) ** 4 of its score. A gain falls faster than the variance does, because
# only a label that moves the path pays. With powers from 3 to 6 the errors removed are alike, and
# with 4 they also come closest to the sum of the scores.
_POWER = 4
_FAINTEST_LINK = 0.002


def _covariance_norm(p: Float[Array, "steps K lanes"], joint: Array) -> Array:
    deviation = joint - p[:, :, None] * fold(jnp.add, joint, 1)
    return fold(jnp.add, fold(jnp.add, deviation**2, 1), 2)[:, 0, 0]


def links(trellis: Trellis) -> Float[Array, "steps lanes"]:
    """The link of each site with the one before it; 0 at a sequence's first site and past it."""
    layout, joint = trellis.layout, trellis.pairs.marginals()
    before, after = fold(jnp.add, joint, 2)[:, :, 0], fold(jnp.add, joint, 1)[:, 0]
    if before.shape[1] == 2:
        covariance = joint[:, 0, 0] * joint[:, 1, 1] - joint[:, 0, 1] * joint[:, 1, 0]
        shared, whole = covariance**2, before[:, 0] * before[:, 1] * after[:, 0] * after[:, 1]
    else:
        same = state_numbers(joint, 1) == state_numbers(joint, 2)
        own = [_covariance_norm(p, jnp.where(same, p[:, None], 0)) for p in (before, after)]
        shared, whole = _covariance_norm(before, joint), jnp.sqrt(own[0] * own[1])
    link = jnp.where(whole > 0, jnp.minimum(shared / whole, 1), 0)
    return layout.within(layout.bonds, link, 0)


def discounted(
    score: Float[Array, "batch N"], link: Float[Array, "batch N"], plan: Plan
) -> Float[Array, "batch N"]:
    """Each positive score, less what the closest better site will have told already.

    Of two equal scores, the earlier is the better.
    """

    def begin(at: Window) -> tuple[Array, ...]:
        worth = (at(0)[0] > 0).astype(link.dtype)
        return jnp.zeros_like(worth), worth, worth

    def widen(state: tuple[Array, ...], at: Window, distance: Array) -> tuple[Array, ...]:
        closest, left, right = state
        left, right = left * at(1 - distance)[1], right * at(distance)[1]
        left, right = (jnp.where(x < _FAINTEST_LINK, 0, x) for x in (left, right))
        closest = jnp.maximum(closest, jnp.where(at(-distance)[0] >= at(0)[0], left, 0))
        return jnp.maximum(closest, jnp.where(at(distance)[0] > at(0)[0], right, 0)), left, right

    def goes_on(state: tuple[Array, ...], at: Window) -> Array:
        return jnp.maximum(state[1], state[2]) > state[0]

    kept = (1 - walk_outward((score, link), begin, widen, goes_on, plan)) ** _POWER
    return jnp.where(kept > 0, score * kept, 0)
