"""How well the data determine a fitted model, from the curvature of the log-likelihood."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from bshmm_jax._arrays import is_traced, namespace, parameter, require, vary_like
from bshmm_jax._staging import compiled, on_host_if_small
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule, is_compiling
from bshmm_jax.learning.objective import total_log_likelihood
from bshmm_jax.learning.parameters import (
    Free,
    Names,
    Unconstrained,
    blanked,
    constraint_of,
    free_parameters,
)
from bshmm_jax.learning.results import warn
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import Data

_MOST_PARAMETERS = 2000
_STEP = 1e-4
# A parameter is undetermined if this share of its squared gradient lies along flat directions.
_FLAT_SHARE = 1e-4


class _Curvature(NamedTuple):
    """The observed information, as axes in unconstrained parameters and its size along each."""

    axes: Float[Array, "size size"]
    information: Float[Array, " size"]


@on_host_if_small
def _error(curvature: _Curvature, along: Float[Array, "... size"]) -> Float[Array, "..."]:
    """The standard error of a quantity that changes by `along` on each axis."""
    xp = namespace(along)
    information = xp.broadcast_to(curvature.information, along.shape)
    is_flat = information < 1000 * xp.finfo(information.dtype).eps
    unit = xp.abs(along).max(-1, keepdims=True)
    squares = (along / xp.where(unit > 0, unit, 1)) ** 2
    variance = xp.where(is_flat, 0, squares / information).sum(-1)
    undetermined = xp.where(is_flat, squares, 0).sum(-1) > _FLAT_SHARE * squares.sum(-1)
    return xp.where(undetermined, xp.inf, unit[..., 0] * xp.sqrt(variance))


@partial(compiled, static=("free", "schedule", "by_differences"))
def _hessian(
    model: Model, data: Data, free: Free, schedule: Schedule, by_differences: bool
) -> tuple[Float[Array, "size size"], Bool[Array, " size"], Bool[Array, "*batch"]]:
    """With the independent coordinates and the valid sequences. A row at a time, to save memory."""
    origin, model_at, independent = Unconstrained.around(model, free)
    # Inside shard_map, a gradient in what the devices share would be summed over them.
    origin, axes = vary_like((origin, jnp.eye(len(origin), dtype=origin.dtype)), (data, model))
    slope = jax.grad(lambda x: total_log_likelihood(model_at(x), data, schedule), has_aux=True)
    if by_differences:
        slopes, ok = lax.map(slope, _STEP * jnp.concatenate([axes, -axes]))
        rows = jnp.subtract(*jnp.split(slopes, 2)) / (2 * _STEP)
    else:
        _, rows, ok = lax.map(lambda axis: jax.jvp(slope, (origin,), (axis,), has_aux=True), axes)
    return rows, independent, ok[0]


@on_host_if_small
def _curvature(hessian: Float[Array, "size size"], independent: Array, ok: Array) -> _Curvature:
    xp, diagonal = namespace(hessian), -hessian.diagonal()
    curved = independent & (diagonal > 0)
    # With a unit diagonal, a small eigenvalue means a flat direction, whatever the units.
    unit = xp.where(curved, diagonal**-0.5, 1)
    scaled = -(hessian + hessian.T) / 2 * unit[:, None] * unit[None]
    others = xp.diag(xp.where(independent, -1, 1).astype(hessian.dtype))
    information, axes = xp.linalg.eigh(xp.where(curved[:, None] & curved[None], scaled, others))
    return blanked(_Curvature(axes * xp.where(independent, unit, 0)[:, None], information), ok)


def _measured(problem: Problem, free: Free) -> _Curvature:
    size = sum(problem.model.parameters_by_name()[name].size for name in free)
    if size > _MOST_PARAMETERS:
        raise ValueError(
            f"the model has {size} free values, and standard errors take at most "
            f"{_MOST_PARAMETERS}; hold some with fixed="
        )
    model, arrays = problem.model, (problem.model, problem.data)
    # Differences of the gradient in float64 are as good as its derivative, and compile three times
    # sooner. Their step suits only parameters whose constraint gives them a scale.
    scaled = isinstance(model, BinarySymmetricHMM) or "real" not in {
        constraint_of(model, name) for name in free
    }
    if jax.default_backend() == "cpu" and scaled and not is_compiling(arrays):
        with jax.enable_x64(True):
            wide = jax.tree.map(
                lambda x: np.asarray(x, float if x.dtype.kind == "f" else None), arrays
            )
            hessian, independent, ok = jax.device_get(_hessian(*wide, free, problem.schedule, True))
    else:
        hessian, independent, ok = _hessian(*arrays, free, problem.schedule, False)
    problem.require(ok)
    return _curvature(hessian.astype(model.dtype), independent, ok)


@partial(jax.jit, static_argnums=2)
def _slopes(model: Model, curvature: _Curvature, free: Free) -> dict[str, Array]:
    """The change of each parameter along each axis, which is last."""
    space = Unconstrained.around(model, free)

    def parameters(x: Array) -> dict[str, Array]:
        moved = space.model_at(x)
        flips = {"q": moved.q, "eps": moved.eps} if isinstance(moved, BinarySymmetricHMM) else {}
        return moved.parameters_by_name() | flips

    def along(axis: Array) -> dict[str, Array]:
        return jax.jvp(parameters, (space.origin,), (axis,))[1]

    return jax.vmap(along, 1, -1)(curvature.axes)


def standard_errors(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    schedule: Schedule = "auto",
) -> dict[str, Array]:
    """The standard error of each parameter of a fitted model, by name and in its shape.

    They come from the Hessian of log p(obs, labels) in unconstrained parameters, by the delta
    method, at one pass over the data for each parameter. What is fixed, or a probability of 0, has
    an error of 0; what the data do not determine has inf.

    >>> import bshmm_jax as bs
    >>> model, obs = bs.BinarySymmetricHMM(0.1, 0.25), [0] * 75 + [1] * 25
    >>> errors = bs.standard_errors(model, obs, labels=[0] * 100, fixed="q")
    >>> round(float(errors["eps"]), 4)  # √(0.25 * 0.75 / 100)
    0.0433
    """
    problem = Problem.of(single(model, "standard_errors"), obs, labels, lengths, schedule)
    model, free = problem.model, free_parameters(model, fixed)
    curvature = _measured(problem, free)
    errors = jax.tree.map(partial(_error, curvature), _slopes(model, curvature, free))
    unknown = [name for name, x in errors.items() if not is_traced(x) and np.isinf(x).any()]
    if unknown:
        warn(
            f"the likelihood has no peak here in {', '.join(unknown)}: the model is not "
            "fitted to these data, or not identifiable from them",
            "fit it first, or hold those with fixed=",
        )
    return jax.device_put(errors)


def regime_probability(
    model: BinarySymmetricHMM,
    obs: Any,
    regime: ArrayLike | None = None,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    schedule: Schedule = "auto",
) -> Float[Array, "..."]:
    """How sure the data are that m - 1 < 2J/h ≤ m, for a fitted binary symmetric model.

    The MAP paths depend on that regime m and on nothing else. (J, h) is taken to be normal about
    the fit, with the covariance behind `standard_errors`; if they are undetermined, it gives 0.

    Args:
        regime: m, or an array of them; by default the model's own.

    >>> import jax, bshmm_jax as bs
    >>> _, obs = bs.sample(jax.random.key(0), bs.BinarySymmetricHMM(0.05, 0.08), 50_000)
    >>> model = bs.fit_em(bs.BinarySymmetricHMM(0.1, 0.1), obs).model
    >>> bs.regime_probability(model, obs, [2, 3, 4]).round(2).tolist()
    [0.0, 1.0, 0.0]
    """
    if not isinstance(model, BinarySymmetricHMM) or model.J.ndim:
        raise ValueError("only a BinarySymmetricHMM with one q and one eps has a regime")
    m = parameter(model.regime if regime is None else regime, "regime")
    require(m, "regime", lambda m: (m >= 1) & (m % 1 == 0), "regimes are whole numbers from 1")
    free = free_parameters(model, fixed)
    curvature = _measured(Problem.of(model, obs, labels, lengths, schedule), free)
    return _regime_probability(model, curvature, jnp.asarray(m, model.dtype), free)


@partial(jax.jit, static_argnums=3)
def _regime_probability(model: Any, curvature: _Curvature, m: Array, free: Free) -> Array:
    slopes = _slopes(model, curvature, free)

    def at_most(m: Float[Array, ""]) -> Float[Array, ""]:
        # 2|J| <= m|h| is linear in the couplings, so it needs no delta method.
        along = m * jnp.sign(model.h) * slopes["h"] - 2 * jnp.sign(model.J) * slopes["J"]
        z = (m * jnp.abs(model.h) - 2 * jnp.abs(model.J)) / _error(curvature, along)
        return jnp.where(m == 0, 0, ndtr(z))

    chance = jnp.maximum(jnp.vectorize(at_most)(m) - jnp.vectorize(at_most)(m - 1), 0)
    undetermined = jnp.isinf(_error(curvature, slopes["J"]) + _error(curvature, slopes["h"]))
    at_an_edge = jnp.isinf(model.J) | jnp.isinf(model.h)
    return jnp.where(undetermined, 0, jnp.where(at_an_edge, m == model.regime, chance))
