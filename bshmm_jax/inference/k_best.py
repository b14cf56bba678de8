"""The k most probable paths."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import whole_number
from bshmm_jax.inference.likelihood import log_weight
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single


class RankedPaths(NamedTuple):
    """Distinct paths, best first, and log p(obs, path) of each.

    If fewer than k paths are possible, the rest are MISSING throughout, with a `log_joint` of -inf.
    """

    paths: Int[Array, "*batch k N"]
    log_joints: Float[Array, "*batch k"]

    @property
    def found(self) -> Int[Array, "*batch"]:
        """How many of the k paths exist."""
        return (self.log_joints > -jnp.inf).sum(-1)


@jax.custom_jvp
def _with_derivative(ranked: RankedPaths, chain: Chain) -> RankedPaths:
    """`ranked`, whose `log_joints` change with the model as those of its fixed paths do."""
    return ranked


@_with_derivative.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[RankedPaths, RankedPaths]:
    ranked = _with_derivative(*primals)

    def log_joints(chain: Chain) -> Float[Array, "*batch k"]:
        values = jax.vmap(log_weight, (None, -2), -1)(chain, ranked.paths)[0]
        return jnp.where(ranked.log_joints > -jnp.inf, values, 0)

    change = jax.jvp(log_joints, primals[1:], tangents[1:])[1]
    return ranked, tangents[0]._replace(log_joints=change)


def k_best(
    model: Model,
    obs: Any,
    k: int,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> RankedPaths:
    """The `k` most probable paths, all distinct and best first. Tied paths come in a fixed order.

    It takes O(N K² + k N K + k²) time, and no memory that grows with k but the result. Paths are
    ranked by what they lose against the best, so the order holds on chains so long that their
    `log_joints` round to the same number. The other arguments are those of `smooth`.

    >>> import bshmm_jax as bs
    >>> ranked = bs.k_best(bs.BinarySymmetricHMM(q=0.1, eps=0.2), [0, 0, 1], 3)
    >>> ranked.paths.tolist()
    [[0, 0, 0], [0, 0, 1], [1, 1, 1]]
    >>> int(bs.k_best(bs.BinarySymmetricHMM(q=0.0, eps=0.2), [0, 0, 1], 3).found)
    2
    """
    problem = Problem.of(single(model, "k_best"), obs, labels, lengths, schedule)
    ranked = RankedPaths(*problem.on_posterior(kernels.k_best, whole_number(k, "k")))
    return _with_derivative(ranked, problem.model.weigh_chain(*problem.data))
