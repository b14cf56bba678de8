"""The probability of the data, and its derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax import kernels
from bshmm_jax._arrays import is_code, real_sites
from bshmm_jax.inference.problem import Outcome, Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain
from bshmm_jax.kernels.evidence import dense
from bshmm_jax.kernels.states import pick
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, single

INCOMPLETE = "path has a gap; it needs a state at every site (for ragged batches, pass lengths=)"


def log_likelihood(
    model: Model | Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """log p(obs), or log p(obs, labels); for a committee, the log of the members' mean.

    It has gradients and Hessians in every parameter and in real-valued `obs`, also at a
    probability of zero in a table. It costs O(N K²).

    >>> import jax, bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.1, eps=0.2)
    >>> round(float(bs.log_likelihood(model, [0, 0])), 4)
    -1.1332
    >>> round(float(jax.grad(bs.log_likelihood)(model, [0, 0]).J), 4)
    0.1006
    """
    value = Problem.of(model, obs, labels, lengths, schedule).on_posterior(kernels.log_likelihood)
    return model.log_mean(value) if isinstance(model, Committee) else value


def is_complete(chain: Chain, path: Int[Array, "*batch N"]) -> Bool[Array, "*batch"]:
    """Whether each path has a state at every site."""
    known = (path >= 0) & is_code(path, chain.num_states)
    return (known == real_sites(chain.lengths, path.shape)).all(-1) & known[..., 0]


@jax.jit
def log_weight(chain: Chain, path: Int[Array, "*batch N"]) -> Outcome:
    """The logarithm of each path's weight, and whether the path and its sequence are valid."""

    def spread(x: Any, rank: int) -> Array:
        return jnp.expand_dims(x, range(path.ndim + rank - x.ndim))

    inside = real_sites(chain.lengths, path.shape)
    evidence = jnp.asarray(dense(chain.evidence).log)
    sites, ok = pick(evidence, path), is_complete(chain, path)
    ok &= ((evidence < jnp.inf).all(-1) | ~inside).all(-1)
    if chain.labels is not None:
        sites = jnp.where((chain.labels < 0) | (chain.labels == path), sites, -jnp.inf)
        ok &= is_code(chain.labels, chain.num_states).all(-1)
    rows = pick(spread(chain.transition.log, 2).mT, path[..., :-1, None])
    value = pick(spread(chain.initial.log, 0), path[..., 0]) + jnp.where(inside, sites, 0).sum(-1)
    value += jnp.where(inside[..., 1:], pick(rows, path[..., 1:]), 0).sum(-1)
    return jnp.where(ok, value, -jnp.inf), ok


def log_joint(
    model: Model,
    obs: Any,
    path: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """log p(obs, path). It is -inf for a path that the model or a label rules out.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.1, eps=0.2)
    >>> round(float(bs.log_joint(model, [0, 1], path=[0, 0])), 4)  # ln(0.5 * 0.8 * 0.9 * 0.2)
    -2.6311
    """
    problem = Problem.of(single(model, "log_joint"), obs, labels, lengths, schedule, path=path)
    return problem.run(
        lambda model: log_weight(model.weigh_chain(*problem.data), problem.path), INCOMPLETE
    )
