"""The one way from a public function to its kernel: check, compile, run, and explain a failure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from bshmm_jax._arrays import MISSING, is_traced
from bshmm_jax.chain import philox
from bshmm_jax.chain.batching import in_tiles, over_batch
from bshmm_jax.chain.schedule import Plan
from bshmm_jax.inference.chains import one_of
from bshmm_jax.inference.data import Data, encoded, given, narrowed, outline, sites_shape, valid
from bshmm_jax.inference.diagnosis import explain
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee

Outcome = tuple[PyTree, Bool[Array, " batch"]]
Options = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Job:
    """A computation on each sequence of a batch.

    Attributes:
        kernel: `(model, data, plan, **options)` to its result and which sequences it succeeded on.
            It is a kernel in the sense of `chain.batching`; the options are compile-time constants.
            For a model it may take a tuple: a model, then others or numbers that the batch shares.
        blank: the result of a sequence that failed, as a prefix of the result. By default it is
            NaN, MISSING or False.
        differentiable: whether derivatives flow through the kernel. If not, they are zero.
        tiled: whether a CPU should take a large batch a few sequences at a time.
        width: the numbers in a message, which sizes those tiles. One stands for a byte.
        finish: `(result, model, data, plan)` to the result, for a custom derivative.
        path_name: what the public function calls `data.path`.
        refusal: why the kernel fails on valid and possible data, if it can.
    """

    kernel: Callable[..., Outcome]
    blank: PyTree = None
    differentiable: bool = False
    tiled: bool = True
    width: Callable[[Model], int] = attrgetter("num_states")
    finish: Callable[[PyTree, Model, Data, Plan], PyTree] | None = None
    path_name: str = "path"
    refusal: str = "the result is not a number: check the model's parameters"

    def __call__(
        self,
        model: Any,
        obs: Any,
        labels: Any,
        lengths: Any,
        schedule: str,
        *,
        path: Any = None,
        key: PRNGKeyArray | None = None,
        extra: PyTree = None,
        **options: Any,
    ) -> PyTree:
        """Runs the job on users' arguments. A committee's results have its members first."""
        parts = model if isinstance(model, tuple) else (model,)
        models = (parts[0], *(part for part in parts[1:] if isinstance(part, Model)))
        like = outline(models[0])
        data = given(like, obs, labels, lengths, path, self.path_name)
        for other in models[1:]:
            given(other, data.obs, None, None)
        compact = narrowed(like, data)._replace(extra=extra)
        result, ok = _execute(self, Plan.of(schedule), tuple(options.items()), model, compact, key)
        if not is_traced(ok) and not np.all(ok := np.asarray(ok)):
            raise ValueError(explain(models, data, ok, self.path_name) or self.refusal)
        return result

    def on_batch(self, model: PyTree, data: Data, plan: Plan, **options: Any) -> Outcome:
        """Runs the job on a flat, encoded batch, for models whose leaves have a batch axis."""

        def checked(model: PyTree, data: Data, plan: Plan) -> Outcome:
            result, possible = self.kernel(model, data, plan, **options)
            ok = possible & valid(_first(one_of(model)), data)
            return _blanked(result, ok, self.blank), ok

        def tiled(model: PyTree, data: Data, plan: Plan) -> Outcome:
            width = self.width(_first(one_of(model)))
            return in_tiles(checked, model, data, plan, data.obs.shape[1], width)

        inputs = (model, data) if self.differentiable else jax.lax.stop_gradient((model, data))
        result, ok = over_batch(tiled if self.tiled else checked, *inputs, plan)
        return (self.finish(result, model, data, plan) if self.finish else result), ok


def job(**settings: Any) -> Callable[[Callable[..., Outcome]], Job]:
    """Makes a kernel a `Job`."""
    return lambda kernel: Job(kernel, **settings)


def _first(model: Any) -> Any:
    return model[0] if isinstance(model, tuple) else model


def _blanked(result: PyTree, ok: Bool[Array, " batch"], blank: PyTree) -> PyTree:
    def fill(value: Any, x: Array) -> Array:
        if value is None:
            value = {"f": jnp.nan, "b": False}.get(x.dtype.kind, MISSING)
        return jnp.where(ok.reshape(-1, *[1] * (x.ndim - 1)), x, value)

    return jax.tree.map(
        lambda value, part: jax.tree.map(partial(fill, value), part),
        blank,
        result,
        is_leaf=lambda value: value is None,
    )


@partial(jax.jit, static_argnums=(0, 1, 2))
def _execute(
    job: Job, plan: Plan, options: Options, model: Any, data: Data, key: PRNGKeyArray | None
) -> Outcome:
    like = outline(_first(model))
    batch = sites_shape(like, data.obs)[:-1]
    size = math.prod(batch)
    flat = jax.tree.map(lambda x: x.reshape(size, *x.shape[len(batch) :]), encoded(like, data))
    if key is not None:
        flat = flat._replace(seeds=philox.seeds(key, size))

    def run(model: PyTree) -> Outcome:
        shared = jax.tree.map(lambda x: x[None], model)
        outcome = job.on_batch(shared, flat, plan, **dict(options))
        return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), outcome)

    return jax.vmap(run)(model.members) if isinstance(model, Committee) else run(model)


def single(model: Any, function: str) -> Model:
    """`model`, unless it is a committee."""
    if isinstance(model, Committee):
        raise TypeError(
            f"{function} takes one model, not a Committee; pass committee[i], or use jax.vmap "
            "over committee.members"
        )
    return outline(model)
