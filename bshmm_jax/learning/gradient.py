"""Maximum likelihood with any optax optimiser, as one compiled loop."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import vary_like, whole_number
from bshmm_jax._staging import choose, compiled
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.objective import Objective, observed_sites, total_log_likelihood
from bshmm_jax.learning.parameters import Names, Unconstrained
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import Fit, checked_tolerance, recorded, reported
from bshmm_jax.learning.tables import lifted
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.models.data import Data

_TOLERANCE = 1e-7
# Minibatches leave the optimum jittering by a fraction of a standard error.
_MINIBATCH_TOLERANCE = 1e-2
_LEARNING_RATE = 0.1


def _default_optimizer(batch_size: int | None, max_steps: int) -> optax.GradientTransformation:
    if batch_size is None:
        return optax.lbfgs()
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, max_steps), b2=0.99)


class _Descent(NamedTuple):
    """`fit.model` holds coordinates: the last at which the loss was finite."""

    fit: Fit
    proposal: Float[Array, " size"]
    optimizer: optax.OptState
    stuck: Bool[Array, ""]


def _minibatch(key: PRNGKeyArray, data: Data, step: Int[Array, ""], size: int) -> Data:
    """Each epoch takes the sequences in a new order, so that their noise cancels within it."""
    epoch, turn = jnp.divmod(step, len(data.obs) // size)
    order = jax.random.permutation(jax.random.fold_in(key, epoch), len(data.obs))
    return jax.tree.map(lambda x: x[lax.dynamic_slice_in_dim(order, turn * size, size)], data)


@partial(compiled, static=("optimizer", "batch_size", "max_steps"))
def _fit_gradient(
    model: Model,
    objective: Objective,
    key: PRNGKeyArray | None,
    tol: Array,
    optimizer: Any,
    batch_size: int | None,
    max_steps: int,
) -> tuple[Fit, Bool[Array, "*batch"]]:
    optimizer = optax.with_extra_args_support(
        optimizer or _default_optimizer(batch_size, max_steps)
    )
    data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(objective.batch) :]), objective.data)
    model = lifted(model, objective.free, objective.prior, above=1)
    origin, model_at, _ = Unconstrained.around(model, objective.free, objective.scales.floor)
    # The loss is per site, so that one learning rate suits data of any size.
    sites = observed_sites(model, data).astype(model.dtype)

    def loss(x: Array, part: Data = data) -> Float[Array, ""]:
        value, _ = total_log_likelihood(model_at(x), part, objective.schedule)
        return -(value * (len(data.obs) / len(part.obs)) + objective.log_prior(model_at(x))) / sites

    def is_level(gradient: Array) -> Bool[Array, ""]:
        return (gradient**2).sum() * sites < tol

    def step(state: _Descent) -> _Descent:
        fit, x, part = state.fit, state.proposal, data
        if batch_size is not None:
            assert key is not None
            part = _minibatch(key, data, fit.steps, batch_size)
        part_loss = partial(loss, part=part)
        if batch_size is None and optax.tree.get(state.optimizer, "grad") is not None:
            value, gradient = optax.value_and_grad_from_state(part_loss)(x, state=state.optimizer)
        else:
            value, gradient = jax.value_and_grad(part_loss)(x)
        updates, memory = optimizer.update(
            gradient, state.optimizer, x, value=value, grad=gradient, value_fn=part_loss
        )
        log_likelihood = -value * sites - objective.log_prior(model_at(x))
        advanced = recorded(fit, x, log_likelihood, is_level(gradient) & (batch_size is None))
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        return _Descent(choose(finite, advanced, fit), x + updates, memory, ~finite)

    def unfinished(state: _Descent) -> Bool[Array, ""]:
        return (state.fit.steps < max_steps) & ~state.fit.converged & ~state.stuck

    first, ok = objective.log_likelihood(model)
    start = Fit(origin, jnp.full(max_steps, first), jnp.bool_(False), jnp.int32(0))
    state = _Descent(start, origin, optimizer.init(origin), ~ok.all())
    fit = lax.while_loop(unfinished, step, vary_like(state, (model, objective, tol))).fit
    if batch_size is not None:
        fit = fit._replace(converged=is_level(jax.grad(loss)(fit.model)))
    return fit._replace(model=model_at(fit.model)), ok


def fit_gradient(
    model: Model,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    prior: Prior | None = None,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    max_steps: int = 500,
    tol: float | None = None,
    schedule: Schedule = "auto",
) -> Fit:
    """Finds a maximum of p(obs, labels) along its gradient; the other arguments are `fit_em`'s.

    The optimiser minimises the loss per site, over one vector of unconstrained parameters. A step
    that makes the loss NaN is not kept.

    Args:
        optimizer: by default L-BFGS, or with minibatches Adam at a rate that decays to 0. A new
            optimiser object compiles anew.
        batch_size: the number of sequences in a minibatch, drawn with `key`. Every step is then
            taken, and `log_likelihoods` are estimates.
        tol: the fit has converged when the squared gradient of the log-likelihood, divided by the
            number of sites, is below this: by default 1e-7, or 1e-2 with minibatches.

    >>> import bshmm_jax as bs
    >>> start, obs = bs.BinarySymmetricHMM(q=0.1, eps=0.4), [0] * 75 + [1] * 25
    >>> round(float(bs.fit_gradient(start, obs, labels=[0] * 100, fixed="q").model.eps), 2)
    0.25
    """
    problem = Problem.of(single(model, "fit_gradient"), obs, labels, lengths, schedule)
    objective = Objective.of(problem, fixed, prior)
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}, not one such as optax.adam(0.05)")
    if (batch_size is None) != (key is None):
        raise ValueError("minibatches are random, and nothing else is; pass key= with batch_size=")
    if batch_size is not None:
        batch_size = whole_number(batch_size, "batch_size")
        if batch_size > (sequences := math.prod(problem.shape[:-1])):
            raise ValueError(
                f"batch_size is {batch_size}, but obs has {sequences} sequences; "
                "a minibatch takes whole ones, so reshape a long sequence into pieces"
            )
    if tol is None:
        tol = _TOLERANCE if batch_size is None else _MINIBATCH_TOLERANCE
    settings = checked_tolerance(tol), optimizer, batch_size, whole_number(max_steps, "max_steps")
    fit, ok = _fit_gradient(problem.model, objective, key, *settings)
    return reported(fit, ok, problem, objective.free, tol)
