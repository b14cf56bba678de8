"""The batch of labels that removes the most errors, with a bound on every other batch."""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bshmm_jax import kernels
from bshmm_jax._arrays import is_traced, parameter, real_sites, require, whole_number
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule, batches
from bshmm_jax.kernels.states import numbers
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import single
from bshmm_jax.selection.budgets import Selection, checked_budget, checked_cost, checked_exclude
from bshmm_jax.selection.gains import checked_path

Decoding = Literal["map", "sitewise"]

# For the strategy "optimal" under jit, where the posterior cannot set it.
TRACED_WINDOW = 64


class Plan(NamedTuple):
    """A batch of labels, and what it is worth in errors.

    Attributes:
        mask: true at the chosen sites.
        removed: the errors that these labels are expected to remove.
        bound: what no batch within the budget is expected to exceed.
        score: each label's part of `removed`, and 0 elsewhere.
    """

    mask: Bool[Array, "*batch N"]
    removed: Float[Array, "..."]
    bound: Float[Array, "..."]
    score: Float[Array, "*batch N"]

    def sites(self) -> tuple[np.ndarray, ...]:
        """The chosen sites, best first, as an index: one NumPy array for each axis of `mask`."""
        return Selection(self.mask, self.score).sites()

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.mask, jax.Array | np.ndarray):
            return f"Plan(mask={self.mask})"
        totals = self.mask.sum(), self.removed.sum(), self.bound.sum()
        return "Plan({} sites remove {:.4g} errors, and no others more than {:.4g})".format(*totals)


@jax.jit
def _wrong(marginals: Float[Array, "*batch N K"], path: Any) -> Float[Array, "*batch N"]:
    path = marginals.argmax(-1) if path is None else path
    return jnp.where(numbers(marginals) == path[..., None], 0, marginals).sum(-1)


@jax.jit
def _finished(mask: Array, score: Array, bound: Array, wrong: Array) -> Plan:
    removed, errors = (x.sum(range(bound.ndim, x.ndim)) for x in (score, wrong))
    bound = jnp.maximum(jnp.minimum(bound, errors), removed)
    return Plan(mask, removed + 0 * errors, bound, score)


class Planner:
    """The slow part of planning, done once for any number of budgets."""

    def __init__(
        self, problem: Problem, decoder: Decoding, window: int | None, exclude: Any, cost: Any
    ) -> None:
        if decoder not in get_args(Decoding):
            raise ValueError(f"decoder is {decoder!r}; choose from {get_args(Decoding)}")
        model, data = jax.lax.stop_gradient((problem.model, problem.data))
        self._schedule, self._cost = problem.schedule, checked_cost(cost, problem.shape)
        path = checked_path(problem) if decoder == "map" else None
        self.wrong = jax.lax.stop_gradient(
            _wrong(problem.on_posterior(kernels.smooth).marginals, path)
        )
        if window is None and is_traced(self.wrong):
            raise ValueError(
                "under jit the posterior cannot set the window; pass window=, the number of sites "
                "over which one label can sway another, such as 64"
            )
        self._decoder = batches.Decoder(
            model.weigh_paths(*data), model.weigh_chain(*data).in_logarithms(), path
        )
        window = None if window is None else whole_number(window, "window")
        self._found, self._window = batches.prospects(
            self._decoder, self.wrong, window, self._schedule
        )
        self.eligible: Any = real_sites(data.lengths, problem.shape)
        if data.labels is not None:
            self.eligible = self.eligible & (data.labels < 0)
        if (barred := checked_exclude(exclude, problem.shape)) is not None:
            self.eligible = self.eligible & ~jnp.broadcast_to(barred, problem.shape)

    def plan(self, budget: Any, pooled: bool) -> Plan:
        mask, bound = batches.best_batch(
            self._found, self._window, self.eligible, self._cost, budget, pooled, self._schedule
        )
        return _finished(
            mask,
            batches.removed_by(self._decoder, self._found, mask, self._schedule),
            bound,
            self.wrong,
        )


def plan(
    model: Model,
    obs: Any,
    budget: Any,
    *,
    decoder: Decoding = "map",
    cost: Any = None,
    pooled: bool = False,
    exclude: Any = None,
    window: int | None = None,
    path: Any = None,
    labels: Any = None,
    lengths: Any = None,
    schedule: Schedule = "auto",
) -> Plan:
    """The `budget` sites of each sequence whose labels are expected to remove the most errors.

    It takes time in proportion to N. `removed` is exact for the batch, and `bound` shows how near
    to the best that is; both trust the model. They have the batch's shape, or none if `pooled`. The
    other arguments are those of `select`.

    Args:
        budget: a number of labels; with `cost`, a total cost that is not exceeded.
        decoder: "map" for `viterbi(labels=, prefer=path)`, or "sitewise" for each site's likeliest
            state.
        window: the greatest distance at which two labels are weighed together. By default it is
            what the posterior needs, up to 4096; under `jit` it must be given. One that is too
            narrow gives a poorer batch and a looser bound, which is still true.

    >>> import bshmm_jax as bs
    >>> obs = [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1]
    >>> best = bs.plan(bs.BinarySymmetricHMM(q=0.05, eps=0.1), obs, budget=2)
    >>> int(best.mask.sum()), bool(best.removed > 0.999 * best.bound)
    (2, True)
    """
    problem = Problem.of(single(model, "plan"), obs, labels, lengths, schedule, path=path)
    if cost is None:
        budget = checked_budget(budget, problem.shape, pooled)
    else:
        budget = parameter(budget, "budget")
        require(
            budget, "budget", lambda x: (x >= 0) & (x < np.inf), "it is a total cost, 0 or more"
        )
        if budget.shape not in ((), () if pooled else problem.shape[:-1]):
            raise ValueError(
                f"budget has shape {budget.shape}; give one number, or one for each sequence"
            )
    return Planner(problem, decoder, window, exclude, cost).plan(budget, bool(pooled))
