"""What every learner works on: encoded data, a prior, and which parameters are free."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from bshmm_jax import kernels
from bshmm_jax.emissions import dirichlet
from bshmm_jax.emissions.scales import UNSCALED, Scales, scales_of
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.parameters import Free, Names, family_names, free_parameters
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.tables import concentrations_of, tables_of
from bshmm_jax.models.base import Model
from bshmm_jax.models.data import Data, is_gap

Method = Literal["baum_welch", "viterbi"]

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """log p(obs, labels) + log p(free parameters), as a function of a model.

    Attributes:
        site_rank: the number of axes of one site's observation.
        looks_back: whether the family reads earlier sites, so that sequences must be kept apart.
    """

    data: Data
    scales: Scales
    prior: Prior | None
    free: Free = field(metadata=_STATIC)
    method: Method = field(metadata=_STATIC)
    schedule: Schedule = field(metadata=_STATIC)
    site_rank: int = field(metadata=_STATIC)
    looks_back: bool = field(metadata=_STATIC)

    @classmethod
    def of(
        cls,
        problem: Problem,
        fixed: Names = (),
        prior: Prior | None = None,
        method: Method = "baum_welch",
        for_mode: bool = True,
    ) -> Self:
        """Checks the arguments. Unless it is `for_mode`, a prior need have no peak."""
        if method not in get_args(Method):
            raise ValueError(f"method is {method!r}; choose from {get_args(Method)}")
        like: Any = problem.like
        free, measured = free_parameters(like, fixed), like.num_symbols is None
        if like.fixed_batch and "transition" in free:
            raise ValueError(
                "each sequence has transitions of its own, which its data alone cannot teach; hold "
                'them with fixed="transition", or fit what makes them with jax.grad'
            )
        return cls(
            jax.device_put(problem.data),
            scales_of(problem.data.obs.reshape(-1, *like.site_shape)) if measured else UNSCALED,
            checked_prior(prior, problem, for_mode, free),
            free,
            method,
            problem.schedule,
            len(like.site_shape),
            measured and like.emission_family().memory > 0,
        )

    def with_labels(self, labels: Any) -> Self:
        """The objective under other encoded labels."""
        return replace(self, data=self.data._replace(labels=labels))

    @property
    def batch(self) -> tuple[int, ...]:
        return self.data.obs.shape[: -1 - self.site_rank]

    def end_to_end(self, values: Any, gap: float) -> Shaped[Array, "sites ..."]:
        """Values of the batch's sites as one sequence, with a `gap` after each if it must."""
        rank = len(self.batch)
        if rank and self.looks_back:
            widths = [(0, int(axis == rank)) for axis in range(values.ndim)]
            values = jnp.pad(values, widths, constant_values=gap)
        return jnp.reshape(values, (-1, *values.shape[rank + 1 :]))

    @property
    def obs(self) -> Shaped[Array, "sites ..."]:
        return self.end_to_end(self.data.obs, jnp.nan)

    def marginals(self, model: Model) -> Float[Array, "sites K"]:
        posterior, _ = kernels.smooth(model.weigh_chain(*self.data).in_logarithms(), self.schedule)
        return self.end_to_end(posterior.marginals, 0)

    def log_likelihood(self, model: Model) -> tuple[Float[Array, ""], Bool[Array, "*batch"]]:
        return total_log_likelihood(model, self.data, self.schedule)

    def for_family(self, model: Model) -> tuple[Scales, Prior | None, tuple[str, ...]]:
        """The `scales`, `prior` and `held` that a family's methods take."""
        held = tuple(own for name, own in family_names(model).items() if name not in self.free)
        return self.scales, self.prior, held

    def log_prior(self, model: Any) -> Any:
        """Up to a constant."""
        if self.prior is None:
            return 0.0
        tables, alpha = tables_of(model, self.free), concentrations_of(model, self.free, self.prior)
        value = sum(dirichlet.log_density(p, alpha[name]) for name, p in tables.items())
        if family_names(model):
            value += model.emission_family().log_prior(*self.for_family(model))
        return value


def total_log_likelihood(
    model: Model, data: Data, schedule: Schedule
) -> tuple[Float[Array, ""], Bool[Array, "*batch"]]:
    """log p(obs, labels) of the whole batch. No learner moves a zero, so it has no slope."""
    values, ok = kernels.log_likelihood(model.weigh_chain(*data).in_logarithms(), schedule)
    return values.sum(), ok


def observed_sites(model: Model, data: Data) -> Int[Array, ""]:
    """How many sites have an observation or a label; at least 1, since it divides."""
    seen = ~is_gap(data.obs).all(tuple(range(-len(model.site_shape), 0)))
    return (seen if data.labels is None else seen | (data.labels >= 0)).sum().clip(1)
