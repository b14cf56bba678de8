"""Which pixels to ask about, for a budget of labels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax._arrays import as_array, is_traced, parameter, require
from bshmm_jax.lattice.cuts import Network, gauge
from bshmm_jax.lattice.decoding import on_host
from bshmm_jax.lattice.gains import errors_removed, greedy_gains
from bshmm_jax.lattice.model import IsingLattice, check_model, checked_images
from bshmm_jax.lattice.posterior import draws

STRATEGIES = ("gain", "entropy", "random")
MOST_PIXELS = 1024 * 1024  # its draws are all held at once
CHAINS, DRAWS_EACH = 16, 32
# The estimate of the errors removed decodes every draw; a larger image gets fewer draws.
ESTIMATE_PIXELS = 2**19


class Selection(NamedTuple):
    """The pixels to ask about.

    Attributes:
        mask: true at the chosen pixels.
        removed: the errors of `decode` that their labels are expected to remove from each image.
            It is a Monte Carlo estimate, on other draws than those that chose the pixels.
        score: each pixel on its own: the errors that its label is expected to remove, its entropy
            in nats, or a random number. It is 0 where a pixel is labelled or excluded.
    """

    mask: Bool[Array, "*batch H W"]
    removed: Float[Array, "*batch"]
    score: Float[Array, "*batch H W"]


def select(
    model: IsingLattice,
    obs: Any,
    budget: Any,
    *,
    key: PRNGKeyArray | None = None,
    strategy: str = "gain",
    labels: Any = None,
    exclude: Any = None,
) -> Selection:
    """Chooses `budget` pixels of each image to label, or all that are eligible if they are fewer.

    Args:
        budget: one whole number, or one for each image.
        key: for the draws from the posterior, which are by default always the same.
        strategy: "gain" adds, one at a time, the pixel whose label would remove the most errors
            that the others leave. "entropy" takes the most uncertain, and "random" needs a `key`.
        exclude: (..., H, W), true at the pixels that cannot be asked about.
    """
    check_model(model)
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"strategy is {strategy!r}; choose from {', '.join(STRATEGIES)}")
    if key is None and strategy == "random":
        raise ValueError('the strategy "random" needs key=, such as jax.random.key(0)')
    obs, labels, valid = checked_images(obs, labels, MOST_PIXELS)
    *batch, height, width = obs.shape
    budget = _for_each(budget, "budget", tuple(batch))
    rule = f"it is a whole number of labels, from 0 to the {height * width} pixels of an image"
    require(budget, "budget", lambda x: (x >= 0) & (x <= height * width) & (x == x.round()), rule)
    exclude = _for_each(0 if exclude is None else exclude, "exclude", obs.shape, (height, width))
    require(exclude, "exclude", lambda x: (x == 0) | (x == 1), "it is a mask, not a list of pixels")

    free = (labels == 0) & (jnp.broadcast_to(exclude, obs.shape) == 0) & valid[..., None, None]
    budget = jnp.broadcast_to(budget, batch).astype(jnp.int32)
    keys = jax.random.split(jax.random.key(0) if key is None else key, math.prod(batch))
    images = (keys, budget.ravel(), *(x.reshape(-1, height, width) for x in (obs, labels, free)))
    if is_traced((model, images)):
        found = jax.lax.map(lambda image: _select(strategy, model, *image), images)
    else:  # a loop in Python, which Ctrl-C can end
        each = [_select(strategy, model, *image) for image in zip(*images, strict=True)]
        found = jax.tree.map(lambda *parts: jnp.stack(parts), *each)
    mask, removed, score = (x.reshape((*batch, *x.shape[1:])) for x in found)
    return Selection(mask, jnp.where(valid, removed, jnp.nan), score)


def _for_each(values: Any, name: str, *shapes: tuple[int, ...]) -> Any:
    if (shape := as_array(values, name).shape) not in ((), *shapes):
        raise ValueError(f"{name} has shape {shape}; it must be one value, or of shape {shapes[0]}")
    return parameter(values, name)


def _select(
    strategy: str,
    model: IsingLattice,
    key: PRNGKeyArray,
    budget: Array,
    obs: Array,
    labels: Array,
    free: Array,
) -> Selection:
    choice_key, estimate_key = jax.random.split(key)
    problem = model.J, model.h, obs[None], labels[None]

    def posterior(key: PRNGKeyArray, each: int) -> Array:
        return draws(key, model, obs, labels, CHAINS, each)

    if strategy == "gain":
        like = jax.ShapeDtypeStruct((2, *obs.shape), np.float32)
        drawn = posterior(choice_key, DRAWS_EACH)
        chosen, score = on_host(partial(_solved, greedy_gains), like, *problem, drawn, free, budget)
        mask = chosen > 0
    else:
        if strategy == "entropy":
            p = (posterior(choice_key, DRAWS_EACH) > 0).mean(0)
            score = jax.scipy.special.entr(p) + jax.scipy.special.entr(1 - p)
        else:
            score = jax.random.uniform(choice_key, obs.shape)
        rank = jnp.where(free, -score, jnp.inf).ravel().argsort().argsort().reshape(obs.shape)
        mask = free & (rank < budget)
    each = min(max(1, ESTIMATE_PIXELS // (CHAINS * obs.size)), 256)
    like = jax.ShapeDtypeStruct((), np.float32)
    removed = on_host(
        partial(_solved, errors_removed), like, *problem, posterior(estimate_key, each), mask
    )
    return Selection(mask, removed, jnp.where(free, score, 0))


def _solved(function: Callable[..., Any], J: Any, h: Any, *arrays: np.ndarray) -> Any:
    """`function` of the network that `decode` cuts, the draws in its gauge, and the rest."""
    obs, labels, drawn, *rest = arrays
    return function(Network.of(J, h, obs, labels, obs), drawn * gauge(J, obs.shape), *rest)
