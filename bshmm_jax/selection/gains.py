"""The exact gain of a label at every site, for the MAP decoder and for the sitewise one."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, one_number
from bshmm_jax.inference.problem import Outcome, Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain, Gains
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, representative, single

TOLERANCE = 1e-6
NOT_MAP = (
    "path is not a MAP path of this model, obs and labels; leave it out, or decode again with "
    "bs.viterbi(model, obs, labels=labels, prefer=path)"
)


@jax.jit
def _if_kept(path: Int[Array, "*batch N"], given: Array) -> tuple[Array, Bool[Array, "*batch"]]:
    kept = (path == given).all(-1) & (path[..., 0] >= 0)
    return jnp.where(kept[..., None], path, MISSING), kept


def current_path(scores: Chain, given: Any, schedule: Schedule) -> Outcome:
    """`viterbi`'s path, or the given one. A sequence whose given path is no MAP path fails."""
    path, ok = kernels.viterbi(scores, given, schedule)
    return (path, ok) if given is None else _if_kept(path, given)


def checked_path(problem: Problem) -> Int[Array, "*batch N"]:
    return problem.run(
        lambda model: current_path(
            model.weigh_paths(*problem.data), problem.path, problem.schedule
        ),
        NOT_MAP,
    )


def checked_truth(problem: Problem, truth: Model | Committee | None) -> Problem:
    """The same data under the model that made them."""
    if truth is None:
        return problem
    model, like = single(problem.model, "a call with truth="), representative(truth)
    for name in "num_states", "num_symbols", "site_shape":
        if getattr(model, name) != getattr(like, name):
            raise ValueError(
                f"truth must have the model's states and observations, but its {name} is "
                f"{getattr(like, name)} and the model's is {getattr(model, name)}"
            )
    obs, labels = problem.arguments["obs"], problem.arguments["labels"]
    return Problem.of(truth, obs, labels, problem.data.lengths, problem.schedule)


def map_gains(problem: Problem, truth: Problem) -> Gains:
    """The mean of a committee's gains. If `truth` is `problem`, each member is its own truth."""
    path = None if truth is problem else checked_path(problem)

    def under(model: Model) -> Outcome:
        decoder = model if path is None else problem.model
        scores = decoder.weigh_paths(*problem.data)
        best = current_path(scores, problem.path, problem.schedule)[0] if path is None else path
        return kernels.label_gains(scores, model.weigh_chain(*truth.data), best, problem.schedule)

    return truth.mean(truth.run(under, NOT_MAP))


def overlap_gain(
    model: Model,
    obs: Any,
    path: Any = None,
    *,
    truth: Model | Committee | None = None,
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
        truth: the model that made the data, or a committee of those that may have; `model` still
            decodes them.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM.from_ising(J=1.5, h=2.0)
    >>> gain = bs.overlap_gain(model, [0, 1, 0, 1], labels=[0, None, None, 1])
    >>> [round(g, 4) for g in gain.tolist()]  # eqs 34 and 30
    [0.0, 0.803, 0.9116, 0.0]
    """
    problem = Problem.of(single(model, "overlap_gain"), obs, labels, lengths, schedule, path=path)
    return map_gains(problem, checked_truth(problem, truth)).gain


def marginal_gain(
    model: Model,
    obs: Any,
    *,
    tol: ArrayLike = TOLERANCE,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """`overlap_gain` for the decoder that takes each site's likeliest state.

    A label at i gains 2 Σⱼ (E maxₖ P(xⱼ = k | xᵢ) - maxₖ P(xⱼ = k)) over the other sites. The sum
    stops where covariances fall below `tol`, so a site costs K³ for each step of its influence.
    That open-ended loop allows `jax.jacfwd`, but not `jax.grad`.

    >>> import bshmm_jax as bs
    >>> gain = bs.marginal_gain(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [None, None])
    >>> [round(g, 4) for g in gain.tolist()]
    [0.8, 0.8]
    """
    cutoff = one_number(tol, "tol", lambda x: x >= 0, "it is a covariance, 0 or more")
    problem = Problem.of(single(model, "marginal_gain"), obs, labels, lengths, schedule)
    return problem.on_posterior(kernels.sitewise_gains, cutoff)
