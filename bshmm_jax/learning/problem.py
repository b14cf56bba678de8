"""What every learner does first and last: check its arguments, and report on its result."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from bshmm_jax._arrays import is_traced
from bshmm_jax.chain.schedule import Plan
from bshmm_jax.inference.data import Data, encoded, given, narrowed, outline, sites_shape
from bshmm_jax.inference.diagnosis import explain
from bshmm_jax.inference.jobs import Job
from bshmm_jax.inference.likelihood import log_likelihood
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee

Names = str | Iterable[str]
Free = tuple[str, ...]

_COUPLINGS = {"q": "J", "eps": "h"}


class Problem(NamedTuple):
    """A user's data: as given, for messages, and `compact`, for a compiled function."""

    given: Data
    compact: Data

    @classmethod
    def of(cls, model: Model | Committee, obs: Any, labels: Any, lengths: Any) -> "Problem":
        data = given(outline(model), obs, labels, lengths)
        return cls(data, narrowed(outline(model), data))

    def sequences(self, model: Model) -> int:
        return math.prod(sites_shape(model, self.given.obs)[:-1])

    def require(self, model: Model | Committee, ok: Bool[Array, "*members batch"]) -> None:
        """Raises ValueError, with the cause, if `model` is known to have failed on a sequence."""
        if is_traced(ok) or np.all(ok):
            return
        shape = (*ok.shape[:-1], *sites_shape(outline(model), self.given.obs)[:-1])
        cause = explain((model,), self.given, np.asarray(ok).reshape(shape), "path")
        raise ValueError(cause or "the likelihood is not a number: check the model's parameters")


def flat(model: Model, data: Data) -> Data:
    """`Problem.compact` as the kernels read it: encoded, with one batch axis."""
    batch = sites_shape(model, data.obs)[:-1]
    return jax.tree.map(
        lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), encoded(model, data)
    )


def run(job: Job, model: PyTree, data: Data, plan: Plan, **options: Any) -> tuple[PyTree, Array]:
    """Runs a job for one model on flat data."""
    return job.on_batch(jax.tree.map(lambda x: x[None], model), data, plan, **options)


def batch_log_likelihood(
    model: Model, data: Data, plan: Plan
) -> tuple[Float[Array, ""], Bool[Array, " batch"]]:
    """log p(obs, labels) of all of the flat, traced data, and which sequences are possible."""
    values = log_likelihood(
        model, data.obs, labels=data.labels, lengths=data.lengths, schedule=plan.schedule
    )
    return values.sum(), values > -jnp.inf


def total(tree: PyTree) -> PyTree:
    """The sum over sequences."""
    return jax.tree.map(lambda x: x.sum(0), tree)


def choose(condition: Bool[Array, ""], chosen: PyTree, otherwise: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def blanked(tree: PyTree, ok: Bool[Array, "..."]) -> PyTree:
    """NaN throughout unless every sequence succeeded, since traced code cannot raise."""
    return jax.tree.map(lambda x: jnp.where(ok.all(), x, jnp.nan), tree)


def observed_sites(model: Model, data: Data) -> Int[Array, ""]:
    """How many sites of flat data have an observation or a label."""
    seen = ~jnp.isnan(data.obs) if model.num_symbols is None else data.obs >= 0
    seen = seen.reshape(*seen.shape[:2], -1).any(-1)
    return (seen if data.labels is None else seen | (data.labels >= 0)).sum()


def replaced(model: Model, fields: dict[str, Array]) -> Model:
    return type(model).unchecked(**{**vars(model), **fields})


def free_fields(model: Model, fixed: Names) -> Free:
    """The fields of `model` that `fixed` does not name."""
    aliases = _COUPLINGS if isinstance(model, BinarySymmetricHMM) else {}
    names = [fixed] if isinstance(fixed, str) else list(fixed)
    known = (*aliases, *model.fields)
    for name in names:
        if name not in known:
            raise ValueError(
                f"fixed names {name!r}, but the parameters of {type(model).__name__} are "
                f"{', '.join(known)}"
            )
    held = {aliases.get(name, name) for name in names}
    if held == set(model.fields):
        raise ValueError("fixed names every parameter, which leaves nothing to learn")
    return tuple(name for name in model.fields if name not in held)
