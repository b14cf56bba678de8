"""The stretch of consecutive sites that is most worth labelling."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import (
    as_array,
    checked_lengths,
    first_index,
    is_traced,
    parameter,
    real_sites,
    require,
    subscript,
    whole_number,
)
from bshmm_jax.inference.problem import Problem
from bshmm_jax.inference.smoothing import entropy
from bshmm_jax.kernels import Schedule
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, mean_of_members
from bshmm_jax.selection.information import mutual_information

Terms = tuple[Float[Array, "batch N"], Float[Array, "batch N"]]


class Excerpt(NamedTuple):
    """The sites `start` to `stop - 1`, and their worth less their cost.

    Where no excerpt is allowed, `start` and `stop` are 0 and the score is -inf.
    """

    start: Int[Array, "*batch"]
    stop: Int[Array, "*batch"]
    score: Float[Array, "*batch"]


def _window_sums(x: Float[Array, "batch n"], width: int) -> Float[Array, "batch n-width+1"]:
    """Each window is the tail of one block of `width` terms and the head of the next.

    Differences of one long running sum would lose float32's digits, and turn -inf into NaN.
    """
    batch, size = x.shape
    if width == 0:
        return jnp.zeros((batch, size + 1), x.dtype)
    blocks = jnp.pad(x, ((0, 0), (0, width - size % width))).reshape(batch, -1, width)
    tails = lax.cumsum(blocks, 2, reverse=True).reshape(batch, -1)
    heads = jnp.pad(lax.cumsum(blocks, 2)[..., :-1], ((0, 0), (0, 0), (1, 0))).reshape(batch, -1)
    return (tails[:, :-width] + heads[:, width:])[:, : size - width + 1]


def _of_length(terms: Terms, length: int) -> Excerpt:
    first, onward = terms
    rest = _window_sums(onward[:, 1:], length - 1)
    scores = first[:, : rest.shape[1]] + rest
    start = scores.argmax(-1).astype(jnp.int32)
    return Excerpt(start, start + length, scores.max(-1))


@partial(jax.jit, static_argnums=(4, 5))
def _search(
    first: Array,
    onward: Array,
    cost: Array,
    lengths: Array | None,
    length: int | None,
    schedule: Schedule,
) -> Excerpt:
    shape, dtype = first.shape, jnp.result_type(first, onward, jnp.float32)
    inside, cost = real_sites(lengths, shape), jnp.broadcast_to(cost.astype(dtype), shape)
    onward = jnp.pad(onward, [(0, 0)] * (len(shape) - 1) + [(1, 0)])
    first, onward = (
        jnp.where(inside, x - cost, -jnp.inf).reshape(-1, shape[-1]) for x in (first, onward)
    )
    terms = lax.stop_gradient((first, onward))
    best = _of_length(terms, length) if length else Excerpt(*kernels.best_stretch(*terms, schedule))
    # The score is summed afresh, in a tree: it has a derivative then, and no drift.
    site, start, stop = jnp.arange(shape[-1])[None], best.start[:, None], best.stop[:, None]
    later = jnp.where((start < site) & (site < stop), onward, 0)
    score = jnp.where(site == start, first, later).sum(-1)
    score = jnp.where(jnp.isnan(best.score), jnp.nan, score)
    start, stop = (jnp.where(score > -jnp.inf, x, 0) for x in best[:2])
    return jax.tree.map(lambda x: x.reshape(shape[:-1]), Excerpt(start, stop, score))


def _price(cost: Any, length: Any, shape: tuple[int, ...]) -> tuple[Any, int | None]:
    if cost is None and length is None:
        raise ValueError(
            "pass cost= (for each site) or length=; without either, the whole sequence is best"
        )
    if length is not None and (length := whole_number(length, "length")) > shape[-1]:
        raise ValueError(f"length is {length}, but a sequence has only {shape[-1]} sites")
    cost = parameter(0 if cost is None else cost, "cost")
    require(cost, "cost", lambda x: x >= 0, "a cost is 0 or more, and inf bars a site")
    if cost.shape not in ((), shape[-1:], shape):
        raise ValueError(f"cost has shape {cost.shape}; give one number, or one a site: {shape}")
    return cost, length


def search_excerpt(
    first: ArrayLike,
    onward: ArrayLike,
    *,
    cost: ArrayLike | None = None,
    length: int | None = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Excerpt:
    """The best excerpt of any Markov process, in O(N), from what each site is worth.

    Sites a to b are worth first[a] + onward[a] + ... + onward[b - 1]. Anderson & Moore search for
    a plain maximum sum, which overlooks that the first site has a term of its own.

    Args:
        first: (..., N), the worth of a site alone, such as H(xₜ).
        onward: (..., N - 1), the worth of the next site given this one, such as H(xₜ₊₁ | xₜ).
        cost: the price of a site: one number, or one for each. A site that costs inf is barred.
        length: the number of sites, if it is fixed.

    >>> import bshmm_jax as bs
    >>> start, stop, score = bs.search_excerpt([1, 3, 3, 1], [1, 2, 0], cost=1.0)
    >>> int(start), int(stop), float(score)
    (1, 3, 3.0)
    """
    terms = {"first": as_array(first, "first"), "onward": as_array(onward, "onward")}
    shape, onward_shape = (x.shape for x in terms.values())
    if not shape or 0 in shape or onward_shape != (*shape[:-1], shape[-1] - 1):
        raise ValueError(
            f"first has shape {shape} and onward {onward_shape}; N sites, one or more, need "
            "(..., N) and (..., N - 1)"
        )
    lengths = checked_lengths(lengths, shape)
    for name, x in terms.items():
        if not is_traced((x, lengths)):
            inside = np.asarray(real_sites(lengths, shape))[..., shape[-1] - x.shape[-1] :]
            if (bad := inside & ~(np.asarray(x) < np.inf)).any():
                index = first_index(bad)
                raise ValueError(
                    f"{subscript(name, index)} is {x[index]}; a term is finite or -inf"
                )
    cost, length = _price(cost, length, shape)
    return _search(*terms.values(), cost, lengths, length, kernels.checked_schedule(schedule))


@jax.jit
def _terms(model: Any, sites: Array, pairs: Array) -> tuple[Array, Array]:
    """By the chain rule, the next site adds the worth of the pair less that of this site."""
    several = isinstance(model, Committee)
    worth = partial(mutual_information, model) if several else partial(entropy, axis=-1)
    first = worth(sites)
    both = worth(pairs.reshape(*pairs.shape[:-2], sites.shape[-1] ** 2))
    failed = jnp.isnan(mean_of_members(sites, model)).any(-1)
    return jnp.where(failed, jnp.nan, first), jnp.maximum(both - first[..., :-1], 0)


def best_excerpt(
    model: Model | Committee,
    obs: Any,
    *,
    cost: ArrayLike | None = None,
    length: int | None = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Excerpt:
    """The consecutive sites whose labels tell the most, in nats, less their cost. It takes O(N).

    For one model the worth is the entropy of the excerpt's states: what they tell about the path.
    For a committee it is I(xₐ; member) + Σ I(xₜ₊₁; member | xₜ), from Anderson & Moore. A mixture
    is not Markov, so beyond two sites that is an upper bound on what they tell about the model.

    An excerpt has at least one site; a negative score says that none repays its cost.

    Args:
        cost: the price of a site in nats: one number, or one for each. inf bars a site.
        length: the number of sites, if it is fixed. Pass `cost`, `length` or both.

    >>> import bshmm_jax as bs
    >>> obs = [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1]
    >>> start, stop, _ = bs.best_excerpt(bs.BinarySymmetricHMM(0.05, 0.05), obs, length=4)
    >>> int(start), int(stop)
    (4, 8)
    """
    problem = Problem.of(model, obs, labels, lengths, schedule)
    marginals, pairs = (
        problem.on_posterior(kernels.smooth).marginals,
        problem.on_posterior(kernels.pair_marginals),
    )
    first, onward = _terms(problem.model, marginals, pairs)
    cost, length = _price(cost, length, first.shape)
    return _search(first, onward, cost, problem.data.lengths, length, problem.schedule)
