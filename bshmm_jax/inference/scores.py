"""How good a path is, against the truth or against the posterior; and labels from the truth."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, as_codes, as_sequences, checked_lengths, real_sites
from bshmm_jax.inference.likelihood import INCOMPLETE, is_complete
from bshmm_jax.inference.problem import Outcome, Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.states import pick
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee

_ANY_STATE = 2**31 - 1


def _states(values: Any, name: str, lengths: Any = None) -> Int[Array, "..."]:
    """States of a model that is not at hand, and MISSING past each length."""
    array, lengths = as_sequences(values, name, lengths)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}); it needs at least one site")
    ends = checked_lengths(lengths, array.shape)
    inside = None if ends is None else real_sites(ends, array.shape)
    return as_codes(array, name, 127 if array.dtype.itemsize == 1 else _ANY_STATE, "state", inside)


def _require_same_shape(**arrays: Any) -> None:
    shapes = {name: x.shape for name, x in arrays.items() if x is not None}
    if len(set(shapes.values())) > 1:
        listed = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"{listed}; they must be the same")


def _tally(path: Any, states: Any, labels: Any, lengths: Any) -> tuple[Array, Array]:
    """The number of wrong sites, and of sites that can be scored."""
    path, states = _states(path, "path", lengths), _states(states, "states", lengths)
    labels = None if labels is None else _states(labels, "labels", lengths)
    _require_same_shape(path=path, states=states, labels=labels)
    scored = (path >= 0) & (states >= 0)
    if labels is not None:
        path = jnp.where(labels >= 0, labels, path)
    return (scored & (path != states)).sum(-1), scored.sum(-1)


def error_rate(
    path: Any, states: Any, *, labels: Any = None, lengths: Any = None
) -> Float[Array, "*batch"]:
    """The share of sites at which `path` differs from the true `states`.

    Sites that are MISSING in either do not count, so a path with none left scores NaN. Where
    `labels` has a state, it stands in for the path's.

    >>> import bshmm_jax as bs
    >>> float(bs.error_rate([0, 0, 1, 1], [0, 1, 1, 1]))
    0.25
    """
    wrong, scored = _tally(path, states, labels, lengths)
    return wrong / scored


def overlap(
    path: Any, states: Any, *, labels: Any = None, lengths: Any = None
) -> Float[Array, "*batch"]:
    """Right sites less wrong ones, per site: 1 - 2 `error_rate`; in spins, the mean of x̂ x.

    >>> import bshmm_jax as bs
    >>> float(bs.overlap([0, 0, 1, 1], [0, 1, 1, 1]))
    0.5
    """
    return 1 - 2 * error_rate(path, states, labels=labels, lengths=lengths)


def expected_overlap(
    model: Model | Committee,
    obs: Any,
    path: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """The posterior mean of `overlap(path, states)` (Allahverdyan & Galstyan, eq 3).

    >>> import bshmm_jax as bs
    >>> round(float(bs.expected_overlap(bs.BinarySymmetricHMM(0.1, 0.2), [1], path=[1])), 3)
    0.6
    """
    problem = Problem.of(model, obs, labels, lengths, schedule, path=path)

    def of(model: Model) -> Outcome:
        chain = model.weigh_chain(*problem.data)
        posterior, ok = kernels.smooth(chain, problem.schedule)
        sites = chain.shape[-1] if chain.lengths is None else chain.lengths
        ok &= is_complete(chain, problem.path)
        return jnp.where(
            ok, 2 * pick(posterior.marginals, problem.path).sum(-1) / sites - 1, jnp.nan
        ), ok

    return problem.mean(problem.run(of, INCOMPLETE))


def reveal(
    states: Any, mask: Any, labels: Any = None, *, lengths: Any = None
) -> Int[Array, "*batch N"]:
    """Labels that hold the true `states` where `mask` is true, and the old `labels` elsewhere.

    A state that is MISSING reveals nothing.

    >>> import bshmm_jax as bs
    >>> bs.reveal([0, 1, 1], [False, True, False]).tolist()
    [-128, 1, -128]
    """
    states, mask = _states(states, "states", lengths), as_sequences(mask, "mask")[0]
    labels = None if labels is None else _states(labels, "labels", lengths)
    if mask.dtype != bool:
        raise ValueError(f"mask holds {mask.dtype}; it must be true or false at each site")
    _require_same_shape(states=states, mask=mask, labels=labels)
    return jnp.where(mask & (states >= 0), states, MISSING if labels is None else labels)
