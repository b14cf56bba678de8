"""What may be spent on labels and where, and the sites that it buys."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from bshmm_jax._arrays import (
    AnyArray,
    as_array,
    as_sequences,
    first_index,
    is_traced,
    namespace,
    parameter,
    real_sites,
    require,
    subscript,
)


class Selection(NamedTuple):
    """The sites to ask about.

    Attributes:
        mask: true at the chosen sites.
        score: what the sites were ranked by; 0 where a site is labelled, excluded or padding.
    """

    mask: Bool[Array, "*batch N"]
    score: Float[Array, "*batch N"]

    def sites(self) -> tuple[np.ndarray, ...]:
        """The chosen sites, best first, as an index: one NumPy array for each axis of `mask`."""
        index = np.nonzero(np.asarray(self.mask))
        order = np.argsort(-np.asarray(self.score)[index], kind="stable")
        return tuple(axis[order] for axis in index)

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.mask, jax.Array | np.ndarray):
            return f"Selection(mask={self.mask}, score={self.score})"
        scores = np.asarray(self.score)[np.asarray(self.mask)]
        return f"Selection({len(scores)} of {self.mask.size} sites, total score {scores.sum():.4g})"


def checked_budget(budget: Any, shape: tuple[int, ...], pooled: bool) -> AnyArray:
    counts = as_array(budget, "budget")
    if counts.shape not in ([()] if pooled else [(), shape[:-1]]):
        wanted = "one number" if pooled else f"one number, or one for each sequence {shape[:-1]}"
        raise ValueError(f"budget has shape {counts.shape}; it must be {wanted}")
    if not is_traced(counts):
        values, sites = np.asarray(counts), math.prod(shape) if pooled else shape[-1]
        bad = ~((values >= 0) & (values <= sites) & (values == np.rint(values)))
        if bad.any():
            index = first_index(bad)
            raise ValueError(
                f"{subscript('budget', index)} is {values[index]}; it is a whole number of labels, "
                f"from 0 to the {sites} sites of {'the batch' if pooled else 'a sequence'}"
            )
    return counts.astype(np.int32) if is_traced(counts) else np.asarray(counts, np.int32)


def _for_sites(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    array, lengths = as_sequences(values, name)
    if lengths is not None:
        array = namespace(array).where(real_sites(lengths, array.shape), array, 1)
    if array.shape not in ((), shape[-1:], shape):
        raise ValueError(f"{name} has shape {array.shape}, but obs has sites of shape {shape}")
    return array


def checked_mask(values: Any, name: str, shape: tuple[int, ...]) -> AnyArray:
    mask = _for_sites(values, name, shape)
    if mask.dtype != bool:
        rule = "it is a mask, not a list of sites"
        require(parameter(mask, name), name, lambda x: (x == 0) | (x == 1), rule)
    return mask.astype(bool)


def checked_exclude(exclude: Any, shape: tuple[int, ...]) -> AnyArray | None:
    return None if exclude is None else checked_mask(exclude, "exclude", shape)


def eligible_sites(
    shape: tuple[int, ...], labels: Any, lengths: Any, exclude: Any
) -> Bool[AnyArray, "*batch N"]:
    """The sites that are neither padding, nor labelled, nor excluded."""
    eligible = real_sites(lengths, shape)
    if labels is not None:
        eligible = eligible & (labels < 0)
    if exclude is not None:
        eligible = eligible & ~namespace(exclude).broadcast_to(exclude, shape)
    return eligible


def checked_cost(cost: Any, shape: tuple[int, ...]) -> AnyArray | None:
    if cost is None:
        return None
    price = parameter(_for_sites(cost, "cost", shape), "cost")
    rule = "a cost is finite and above 0; to rule a site out, pass exclude="
    require(price, "cost", lambda x: (x > 0) & (x < np.inf), rule)
    return price
