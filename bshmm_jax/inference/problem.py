"""The one way from a public function to a kernel: check the arguments, run, explain a failure."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from bshmm_jax import kernels
from bshmm_jax._arrays import first_index, is_traced, per_site
from bshmm_jax.kernels import Schedule
from bshmm_jax.models import diagnosis
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee, each_member, mean_of_members, representative
from bshmm_jax.models.data import Data, encoded, encoded_states, given, sites_shape

Outcome = tuple[PyTree, Bool[Array, "..."]]

_NOT_A_NUMBER = "the result is not a number: check the model's parameters"


class Problem(NamedTuple):
    """A model or a committee with a batch of sequences, as the kernels read them.

    Attributes:
        origin: what was subtracted from the readings and from the model, so that they fit float32.
        arguments: the arrays as the user gave them, by name, for messages.
    """

    model: Any
    data: Data
    path: Any
    schedule: Schedule
    origin: np.ndarray
    arguments: dict[str, Any]

    @classmethod
    def of(
        cls,
        model: Any,
        obs: Any,
        labels: Any,
        lengths: Any,
        schedule: Any = "auto",
        origin: Any = None,
        **path: Any,
    ) -> Self:
        """`path` is at most one path, under the name that the public function gives it."""
        like = representative(model)
        typed = given(like, obs, labels, lengths)
        if origin is None:
            origin = like.origin_of_readings()
            model = model.with_offset(-origin) if origin.any() else model
        shape = sites_shape(like, typed.obs)
        paths = {name: per_site(x, name, shape, typed.lengths) for name, x in path.items()}
        states = encoded_states(next(iter(paths.values()), None), like.num_states, typed.lengths)
        data = encoded(like, typed, origin)
        arguments = {"obs": typed.obs, "labels": typed.labels, **paths}
        return cls(model, data, states, kernels.checked_schedule(schedule), origin, arguments)

    @property
    def like(self) -> Model:
        return representative(self.model)

    @property
    def shape(self) -> tuple[int, ...]:
        """(*batch, N)"""
        return sites_shape(self.like, self.data.obs)

    def run(self, compute: Callable[[Model], Outcome], refusal: str = _NOT_A_NUMBER) -> PyTree:
        """The result for the model, or for each member of a committee on a leading axis.

        Args:
            refusal: why `compute` may fail on valid and possible data.
        """
        result, ok = each_member(compute, self.model)
        if isinstance(self.model, Committee):  # a member of no weight may rule the data out
            ok |= jnp.expand_dims(self.model.weights == 0, range(1, ok.ndim))
        self.require(ok, refusal)
        return result

    def on_posterior(self, kernel: Callable[..., Outcome], *arguments: Any) -> PyTree:
        return self.run(
            lambda model: kernel(model.weigh_chain(*self.data), *arguments, self.schedule)
        )

    def on_best_paths(self, kernel: Callable[..., Outcome], *arguments: Any) -> PyTree:
        return self.run(
            lambda model: kernel(model.weigh_paths(*self.data), *arguments, self.schedule)
        )

    def mean(self, result: PyTree) -> PyTree:
        """The mean of a committee's results."""
        return mean_of_members(result, self.model)

    def restored(self, model: Any) -> Any:
        """A model learned from `data`, for the readings as they were given."""
        return model.with_offset(self.origin) if self.origin.any() else model

    def check_values(self) -> None:
        """Raises for the first concrete value that is not valid."""
        if not is_traced((self.data, self.path)):
            diagnosis.check_values(self.like, self.data, self.path, self.arguments)

    def require(self, ok: Bool[Array, "..."], refusal: str = _NOT_A_NUMBER) -> None:
        """Raises ValueError, with the cause, if a sequence is known to have failed."""
        if isinstance(ok, jax.core.Tracer) or (flags := np.asarray(ok)).all():
            return
        model, index = self.model, first_index(~flags)
        if isinstance(model, Committee):
            model, index = model[index[0]], index[1:]
        self.check_values()
        concrete = jax.lax.stop_gradient((model, self.data))
        if not is_traced(concrete):
            diagnosis.check_possible(*concrete, index)
        raise ValueError(refusal)
