"""The most probable paths: one of them, how many there are, and how sure each site is."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING
from bshmm_jax.chain import philox
from bshmm_jax.chain.schedule import Layout, Plan, Schedule
from bshmm_jax.inference import best_paths, integer_viterbi
from bshmm_jax.inference.best_paths import BestPaths, has_regime
from bshmm_jax.inference.chains import layout_of, max_trellis
from bshmm_jax.inference.data import Data
from bshmm_jax.inference.jobs import Outcome, job, single
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.checks import parameter, require


def decode_any(model: Model, data: Data, plan: Plan) -> Outcome:
    """Viterbi for any model, in floating point."""
    layout = layout_of(model, data, plan)
    best = BestPaths.of(model, data, layout)
    if data.seeds is not None:
        path = best.drawn(layout.pack(philox.bits(data.seeds, layout.length)))
    else:
        path = best_paths.preferred_path(model, data, best)
    return layout.unpack(path, MISSING), best.trellis.possible


def _decode_bytes(model: BinarySymmetricHMM, data: Data, plan: Plan) -> Outcome:
    batch, length = data.obs.shape
    layout = Layout.choose(plan, batch, length, 1, data.lengths)
    path = integer_viterbi.decode(model, data, layout)
    return path, jnp.ones_like(path, bool, shape=layout.batch)


def _width(model: Model) -> int:
    return 1 if isinstance(model, BinarySymmetricHMM) else model.num_states


@job(width=_width, path_name="prefer")
def viterbi_job(model: Model, data: Data, plan: Plan) -> Outcome:
    in_floats = partial(decode_any, model, data, plan)
    if not (isinstance(model, BinarySymmetricHMM) and has_regime(model)):
        return in_floats()
    in_bytes = partial(_decode_bytes, model, data, plan)
    return lax.cond(integer_viterbi.fits_a_byte(model), in_bytes, in_floats)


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
    return viterbi_job(
        single(model, "viterbi"), obs, labels, lengths, schedule, path=prefer, key=key
    )


@job()
def _log_map_count(model: Model, data: Data, plan: Plan) -> Outcome:
    best = BestPaths.of(model, data, layout_of(model, data, plan))
    return best.log_count(), best.trellis.possible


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
    return _log_map_count(single(model, "log_map_count"), obs, labels, lengths, schedule)


@job(differentiable=True)
def _losses(model: Model, data: Data, plan: Plan, by_state: bool) -> Outcome:
    layout = layout_of(model, data, plan)
    trellis = max_trellis(model, data, layout)
    losses = best_paths.losses(trellis, best_paths.float_tolerance(model.dtype))
    packed = losses if by_state else best_paths.runner_up(losses)
    return layout.unpack(packed, jnp.inf), trellis.possible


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
    return _losses(single(model, "map_margin"), obs, labels, lengths, schedule, by_state=False)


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
    limit = parameter(within, "within")
    require(limit, "within", lambda x: x >= 0, "it is a loss of log-probability, 0 or more")
    if limit.ndim:
        raise ValueError(f"within has shape {limit.shape}, not one number")
    losses = _losses(single(model, "frustration"), obs, labels, lengths, schedule, by_state=True)
    states = (losses <= limit) & (losses < jnp.inf)
    sites = states.sum(-1) > 1
    starts = sites & ~jnp.roll(sites, 1, -1).at[..., 0].set(False)
    return Frustration(states, sites, jnp.where(sites, starts.cumsum(-1, dtype=jnp.int32) - 1, -1))
