"""The few wild readings, such as -9999 or a spike, that would otherwise be given a state."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bshmm_jax._arrays import AnyArray, first_index, is_traced, real_sites
from bshmm_jax.inference.problem import Problem
from bshmm_jax.learning.results import warn

# What loggers and archives write where they have no reading.
_NINES = (999.9, 9999, 9999.9, 99999, 999999)
FILL_VALUES = (*_NINES, *(-x for x in _NINES), -99, -99.9, -99.99, -999, -999.25, -999.99, -32768)
_LASTING = 5  # sites
_GAP = 2  # times the range of the ordinary readings
_PASSES = 8
_FEW, _FEW_SHARE, _MIN_READINGS = 3, 0.02, 30


def outliers(
    obs: Float[AnyArray, "*batch N D"],
    labels: Int[AnyArray, "*batch N"] | None = None,
    states: int = 0,
) -> Bool[AnyArray, "*batch N D"]:
    """The readings that an empty gap, twice as wide as all the others' range, sets apart.

    A level that lasts five sites is no outlier, nor one that 2% of the readings reach, unless it is
    a customary fill value. Nor has a channel any if they are all that some state is labelled on.
    """
    xp: Any = jnp if is_traced((obs, labels)) else np
    obs = xp.asarray(obs)
    if obs.shape[-2] == 0:
        return xp.zeros(obs.shape, bool)
    pooled: dict[str, Any] = {"axis": tuple(range(obs.ndim - 1)), "keepdims": True}
    is_fill = xp.isin(obs, xp.asarray(FILL_VALUES, obs.dtype))
    low, high = _lasting_range(xp, xp.where(is_fill, xp.nan, obs), pooled)
    seen = xp.isfinite(obs)
    few = xp.maximum(_FEW, _FEW_SHARE * seen.sum(**pooled))

    def reach(values: Any, edge: Any, width: Any) -> Any:
        """The range's upper `edge`, moved over the next readings if they are near, or many."""
        near = values <= edge + _GAP * width
        beyond = seen & ~near & ~is_fill
        edge = values.max(**pooled, where=near, initial=-np.inf)
        nearest = values.min(**pooled, where=beyond, initial=np.inf)
        return xp.where(beyond.sum(**pooled) > few, nearest, edge)

    with np.errstate(invalid="ignore"):
        for _ in range(_PASSES):
            wider = -reach(-obs, -low, high - low), reach(obs, high, high - low)
            if xp is np and np.array_equal(wider, (low, high)):
                break
            low, high = wider
        wild = seen & ((obs < low - _GAP * (high - low)) | (obs > high + _GAP * (high - low)))
    is_few = (wild & ~is_fill).sum(**pooled) <= few
    wild &= (high > low) & (is_few | is_fill) & (seen.sum(**pooled) >= _MIN_READINGS)
    for state in range(states if labels is not None else 0):
        own = seen & (xp.asarray(labels) == state)[..., None]
        wild &= ~own.any(**pooled) | (own & ~wild).any(**pooled) | is_fill
    return wild


def _lasting_range(xp: Any, obs: Any, pooled: dict[str, Any]) -> tuple[Any, Any]:
    """The lowest and the highest level that the readings keep for some sites; at least one."""
    sites = obs.shape[-2]
    window = min(_LASTING, sites)
    shifted = [obs[..., lag : sites - window + 1 + lag, :] for lag in range(window)]
    floors, ceilings = (functools.reduce(each, shifted) for each in (xp.fmin, xp.fmax))
    # A window that is mostly gaps shows nothing to last.
    full: Any = sum(xp.isfinite(each).astype(np.int8) for each in shifted)
    enough = (full > 0) & (full >= xp.minimum(full.max(**pooled), 3))
    low = ceilings.min(**pooled, where=enough, initial=np.inf)
    high = floors.max(**pooled, where=enough, initial=-np.inf)
    return xp.minimum(low, high), xp.maximum(low, high)


def screened(problem: Problem) -> Problem:
    """`problem` with gaps for its outliers, and a warning that counts them if it is concrete."""
    like, data, shape = problem.model, problem.data, problem.shape
    if like.num_symbols or (family := like.emission_family()).names_states:
        return problem
    xp: Any = jnp if is_traced(data) else np
    given = xp.asarray(problem.arguments["obs"])
    inside = xp.asarray(real_sites(data.lengths, shape))[..., None]
    inside = inside & np.equal(family.alphabets(), 0).reshape(*[1] * len(shape), -1)
    readings = xp.where(inside, given.reshape(*shape, -1), xp.nan)
    wild = outliers(readings, data.labels, like.num_states)
    if xp is np:
        if not wild.any():
            return problem
        first = first_index(wild.reshape(given.shape))
        warn(
            f"set aside {wild.sum():,} reading(s) far from all others, first "
            f"obs{list(first)} = {given[first]:g}",
            "if they are real, pass keep_outliers=True",
            2,
        )
    wild = wild if family.reads_gaps else wild | wild.any(-1, keepdims=True)
    obs = xp.where(wild.reshape(data.obs.shape), xp.nan, data.obs)
    return problem._replace(data=data._replace(obs=obs))
