"""What a fit returns, and what it says when it should not be trusted."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import is_traced, one_number
from bshmm_jax.inference.problem import Problem
from bshmm_jax.learning.parameters import Free, blanked, constraint_of
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.data import Data

_SEQUENCES_A_BOND = 10
# A search over q and eps finds correlations of about three standard errors in pure noise.
_CLEAR_SIGNAL = 4**2


class FitWarning(UserWarning):
    """A fit has not converged, or the data do not determine it. Traced code does not warn.

    Attributes:
        finding, remedy: the two halves of its message: what is doubtful, and what to pass instead.
    """

    def __init__(self, finding: str, remedy: str = "") -> None:
        super().__init__(f"{finding}; {remedy}" if remedy else finding)
        self.finding, self.remedy = finding, remedy


class Fit(NamedTuple):
    """A learned model, and how it was reached.

    It is a pytree: `jax.tree.map(lambda x: x[i], fits)` takes one out of a vmapped fit.

    Attributes:
        log_likelihoods: (max_steps,), log p(obs, labels) of the whole batch before each step.
            The last value is repeated after the last step, so that the shape is fixed.
        steps: how many steps were taken.
    """

    model: Any
    log_likelihoods: Float[Array, " max_steps"]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


def recorded(fit: Fit, model: Any, log_likelihood: Array, converged: Array) -> Fit:
    """`fit`, one step on."""
    history = fit.log_likelihoods
    history = jnp.where(jnp.arange(len(history)) < fit.steps, history, log_likelihood)
    return Fit(model, history, converged, fit.steps + 1)


def checked_tolerance(tol: Any) -> Any:
    return one_number(tol, "tol", lambda x: x >= 0, "a tolerance is 0 or more")


def _undetermined(model: BinarySymmetricHMM, data: Data, free: Free) -> bool:
    """Whether the correlations that tell q from eps are lost in their sampling error.

    Symbols k sites apart have the correlation (1 - 2 eps)² (1 - 2q)^k, measured to 1 / √sites. Lag
    1 gives one parameter; the other needs longer lags or labels.
    """
    sites = int(np.count_nonzero(np.asarray(data.obs) >= 0))
    labels = 0 if data.labels is None else np.count_nonzero(np.asarray(data.labels) >= 0)
    if labels >= max(sites / 2, 1):
        return False
    memory, signal = (np.tanh(np.asarray(c, float)) ** 2 for c in (model.J, model.h))
    all_lags = sites * signal**2 * memory / max(1 - memory, 1 / data.obs.shape[-1])
    if len(free) == 1:
        return bool(all_lags + (labels * signal if "h" in free else 0) < _CLEAR_SIGNAL)
    return bool(min(all_lags, all_lags * memory + labels * signal) < _CLEAR_SIGNAL)


def warn(finding: str, remedy: str, depth: int = 1) -> None:
    """Warns at the line that called the public function, which is `depth` calls up from here."""
    warnings.warn(FitWarning(finding, remedy), stacklevel=depth + 2)


def _doubts(fit: Fit, data: Data, sequences: int, free: Free) -> Iterator[tuple[str, str]]:
    model = fit.model
    if model.fixed_length and {"transition", "J"} & set(free) and sequences < _SEQUENCES_A_BOND:
        yield (
            f"the transition varies along the chain, so each bond's was learned from {sequences} "
            "sequence(s) alone",
            'hold them with fixed="transition" (or "q"), or use one for all',
        )
    if model.site_shape and {"scale", "covariance"} & {constraint_of(model, k) for k in free}:
        values = np.asarray(data.obs).reshape(-1, math.prod(model.site_shape))
        for channel in np.flatnonzero(np.fmin.reduce(values) == np.fmax.reduce(values))[:1]:
            yield f"channel {channel} is constant, and tells nothing of the states", "leave it out"
    if not fit.converged:
        early = int(fit.steps) < len(fit.log_likelihoods)
        remedy = "try another start or optimizer" if early else "raise max_steps, or fit it again"
        yield f"the fit has not converged after {fit.steps} steps", remedy
    is_tied = isinstance(model, BinarySymmetricHMM) and not model.J.ndim
    if is_tied and _undetermined(model, data, free):
        yield (
            f"{model} is not identifiable: for this much data, q or eps is too near 1/2 to tell "
            "flips from noise",
            "add data or labels, or hold one of them with fixed=",
        )


def reported(fit: Fit, ok: Bool[Array, "*batch"], problem: Problem, free: Free, tol: Any) -> Fit:
    """`fit` in the data's own units, with a warning for each doubt unless `tol` is 0.

    Bad data raise an error, or if they are traced, leave the fit blank.
    """
    problem.require(ok)
    if is_traced(ok):
        history = jnp.where(ok.all(), fit.log_likelihoods, -jnp.inf)
        fit = Fit(blanked(fit.model, ok), history, fit.converged & ok.all(), fit.steps)
    fit = fit._replace(model=problem.restored(fit.model))
    if not is_traced(fit) and tol > 0:
        for doubt in _doubts(fit, problem.data, math.prod(problem.shape[:-1]), free):
            warn(*doubt, depth=2)
    return fit
