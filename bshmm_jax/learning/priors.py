"""What is believed about the parameters before any data."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from bshmm_jax._arrays import AnyArray, is_traced, namespace, parameter, require
from bshmm_jax.inference.problem import Problem
from bshmm_jax.models.base import CHAIN
from bshmm_jax.models.binary import BinarySymmetricHMM

_WEAK = 1.1


class Prior(NamedTuple):
    """Independent Dirichlet distributions on the rows of a model's probabilities.

    Each attribute is a number, or an array that broadcasts to its parameter. A concentration of 1
    is flat, each unit more counts as one more observation, and 0 rules the entry out. The binary
    symmetric model has q ~ Beta(transition, transition + stay) and eps ~ Beta(emission, emission);
    as 2 x 2 matrices, these give the mean of the off-diagonal and the mean of the diagonal.
    Of the families, only `Categorical` and `Gaussian` read a prior; any other refuses one.

    Attributes:
        stay: is added to the diagonal of `transition`, for states that last.
        emission: for a Gaussian, the number of imagined observations that have the spread `std`:
            the variance is inverse-gamma(emission / 2, emission std² / 2).
        mean, mean_std: a Gaussian state's mean is normal with these; by default, the data's mean
            and the distance between their extremes.
        std: by default, the noise that the differences between neighbouring sites suggest, or the
            state's own spread where that is clearly less.

    >>> import bshmm_jax as bs
    >>> start, prior = bs.BinarySymmetricHMM(0.2, 0.0), bs.Prior(transition=2, stay=4)
    >>> bs.fit_em(start, [0, 0, 0, 0, 0], fixed="eps", prior=prior, max_steps=1, tol=0).model
    BinarySymmetricHMM(q=0.1, eps=0)
    """

    initial: ArrayLike = 1.0
    transition: ArrayLike = 1.0
    stay: ArrayLike = 0.0
    emission: ArrayLike = 1.0
    mean: ArrayLike | None = None
    mean_std: ArrayLike | None = None
    std: ArrayLike | None = None


def _shapes(model: Any) -> dict[str, tuple[int, ...]]:
    """The shape of each attribute of a prior that means something for this model."""
    states = model.num_states
    if isinstance(model, BinarySymmetricHMM):
        return {
            "transition": (*model.J.shape, 2, 2),
            "stay": (2,),
            "emission": (*model.h.shape, 2, 2),
        }
    shapes = {"initial": (states,), "transition": model.transition.shape, "stay": (states,)}
    return shapes | model.emission_family().prior_shapes()


def _checked(
    value: Any, name: str, shape: tuple[int, ...], counts: bool, for_mode: bool
) -> AnyArray:
    array = parameter(value, name)
    require(array, name, np.isfinite, "it must be finite")
    if name != "prior.mean":
        require(array, name, lambda x: x >= 0, "it cannot be negative")
    if not counts and name not in ("prior.mean", "prior.stay"):
        require(array, name, lambda x: x > 0, "it must be positive")
    if counts and for_mode:
        rule = "a concentration between 0 and 1 has no most probable value; use 1 or more"
        require(array, name, lambda x: (x == 0) | (x >= 1), rule)
    try:
        return namespace(array).broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, which does not fit {shape}") from None


def gentle(model: Any) -> Prior:
    """A prior that rules nothing out, where a plain fit gives an unseen event probability 0."""
    return Prior(_WEAK, _WEAK, emission=_WEAK if "emission" in _shapes(model) else 1.0)


def _refuse_unread(prior: Prior, model: Any, free: tuple[str, ...]) -> None:
    said = [name for name in ("mean", "mean_std", "std") if getattr(prior, name) is not None]
    if set(free) - set(CHAIN) and not is_traced(prior.emission):
        said += ["emission"] * bool(np.any(np.asarray(prior.emission) != 1))
    if unread := [name for name in said if name not in _shapes(model)]:
        raise ValueError(
            f"prior.{unread[0]} is given, but this model's family cannot read it; leave it out, "
            f"and keep to {', '.join(_shapes(model))}"
        )


def checked_prior(
    prior: Any, problem: Problem, for_mode: bool, free: tuple[str, ...] = ()
) -> Prior | None:
    """`prior` in the problem's shapes, with `stay` added in, and None for what has no meaning."""
    if prior is None:
        return None
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be a bs.Prior, not {type(prior).__name__}")
    model = problem.like
    _refuse_unread(prior, model, free)
    if prior.mean is not None and problem.origin.any():
        prior = prior._replace(mean=parameter(prior.mean, "prior.mean") - problem.origin)
    tables = ["initial", "transition", *(["emission"] if model.num_symbols else [])]
    full: dict[str, Any] = dict.fromkeys(Prior._fields)
    for name, shape in _shapes(model).items():
        if (value := getattr(prior, name)) is not None:
            full[name] = _checked(value, f"prior.{name}", shape, name in tables, for_mode)
    xp = namespace(full["stay"])
    staying = xp.broadcast_to(xp.diag(full["stay"]), full["transition"].shape)
    full.update(transition=full["transition"] + staying, stay=None)
    for name in tables:
        if full[name] is not None:
            rows = parameter(full[name].sum(-1), name)
            require(rows, f"the sum of prior.{name}", lambda x: x > 0, "it rules out every entry")
    return jax.tree.map(lambda x: x.astype(model.dtype), Prior(**full))
