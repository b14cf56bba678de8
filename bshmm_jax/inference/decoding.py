"""The most probable paths: one of them, how many there are, and how sure each site is."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import one_number
from bshmm_jax.inference.problem import Outcome, Problem
from bshmm_jax.kernels import Schedule, random
from bshmm_jax.kernels.states import fold, lowest, numbers
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single


def viterbi(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    key: PRNGKeyArray | None = None,
    prefer: Any = None,
    schedule: Schedule = "auto",
) -> Int[Array, "*batch N"]:
    """A most probable (MAP) path, in O(N K²). The shared arguments are those of `smooth`.

    MAP paths are often many. With two states, a tie goes to the latest symbol or label seen, which
    treats both states alike; with more, to the lowest state. The binary symmetric model's ties are
    exact. For other models, scores s within 64 ε (1 + |s|) tie, where ε is the float type's.

    Args:
        key: draws uniformly among all MAP paths.
        prefer: (..., N), a path that wins each tie it can, from the last site back.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.02)
    >>> obs = [0, 0, 1, 0, 1, 1]
    >>> bs.viterbi(model, obs).tolist()
    [0, 0, 0, 0, 1, 1]
    >>> bs.viterbi(model, obs, labels=[None, None, 1, None, None, None]).tolist()
    [0, 0, 1, 1, 1, 1]
    """
    if key is not None and prefer is not None:
        raise ValueError("key and prefer are two rules for ties; pass one of them")
    problem = Problem.of(single(model, "viterbi"), obs, labels, lengths, schedule, prefer=prefer)
    if key is None:
        return problem.on_best_paths(kernels.viterbi, problem.path)
    return problem.on_best_paths(kernels.draw_best_path, random.seeds(key, problem.shape[:-1]))


def log_map_count(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch"]:
    """The natural logarithm of the number of MAP paths: exactly 0 if there is one.

    >>> import bshmm_jax as bs, jax.numpy as jnp
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.02)
    >>> round(float(jnp.exp(bs.log_map_count(model, [0, 0, 1, 0, 1, 0, 1, 1]))))
    3
    """
    problem = Problem.of(single(model, "log_map_count"), obs, labels, lengths, schedule)
    return problem.on_best_paths(kernels.log_best_paths)


def _losses(problem: Problem) -> Float[Array, "*batch N K"]:
    """In nats, which the scores that decoding uses need not be."""

    def of(model: Model) -> Outcome:
        return kernels.losses(model.weigh_chain(*problem.data).in_logarithms(), problem.schedule)

    return problem.run(of)


@jax.jit
def _runner_up(losses: Float[Array, "*sites K"]) -> Float[Array, "*sites"]:
    is_best = (numbers(losses) == lowest(losses == 0)[..., None]) & ~jnp.isnan(losses)
    return fold(jnp.minimum, jnp.where(is_best, jnp.inf, losses))


def map_margin(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Float[Array, "*batch N"]:
    """The log-probability lost by the best path that differs from a MAP path at each site.

    It is 0 where the site is frustrated, and inf where it cannot change: at a label, or past the
    sequence's length. This is the generalised frustration of Allahverdyan & Galstyan, section 7.3.

    >>> import bshmm_jax as bs
    >>> margin = bs.map_margin(bs.BinarySymmetricHMM(q=0.05, eps=0.02), [0, 0, 1, 0, 1, 1])
    >>> (margin == 0).tolist()
    [False, False, True, True, False, False]
    """
    return _runner_up(
        _losses(Problem.of(single(model, "map_margin"), obs, labels, lengths, schedule))
    )


class Frustration(NamedTuple):
    """What changes among the paths that are nearly the best.

    Attributes:
        states: whether some such path has that state at that site.
        sites: whether they differ at that site.
        domains: the number, from 0, of each run of such sites in its sequence, and -1 between runs.
    """

    states: Bool[Array, "*batch N K"]
    sites: Bool[Array, "*batch N"]
    domains: Int[Array, "*batch N"]


def frustration(
    model: Model,
    obs: Any,
    within: ArrayLike = 0.0,
    *,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Frustration:
    """The sites and domains that change among paths `within` that many nats of the best.

    It lists no paths, so it costs O(N K²) however many there are.

    >>> import bshmm_jax as bs
    >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.02)
    >>> bs.frustration(model, [0, 0, 1, 0, 1, 1, 1, 0, 1, 1], within=2.5).domains.tolist()
    [-1, -1, 0, 0, -1, -1, -1, 1, -1, -1]
    """
    limit = one_number(
        within, "within", lambda x: x >= 0, "it is a loss of log-probability, 0 or more"
    )
    losses = _losses(Problem.of(single(model, "frustration"), obs, labels, lengths, schedule))
    states = (losses <= limit) & (losses < jnp.inf)
    sites = states.sum(-1) > 1
    starts = sites & ~jnp.roll(sites, 1, -1).at[..., 0].set(False)
    return Frustration(states, sites, jnp.where(sites, starts.cumsum(-1, dtype=jnp.int32) - 1, -1))
