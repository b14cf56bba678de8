"""Why a kernel failed. This runs only after a failure, so it can take its time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from bshmm_jax._arrays import code_rule, first_index, is_code, subscript
from bshmm_jax.chain.schedule import Plan
from bshmm_jax.chain.semirings import Max
from bshmm_jax.chain.trellis import Trellis
from bshmm_jax.inference.chains import chain_of, layout_of
from bshmm_jax.inference.data import Data, encoded, narrowed, outline, sites_shape
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.general import GaussianHMM


def explain(
    models: tuple[Any, ...], data: Data, ok: Bool[np.ndarray, "..."], path_name: str
) -> str | None:
    """What is wrong with the first sequence that failed, if its values or its probability tell."""
    index = first_index(~ok)
    if isinstance(models[0], Committee):
        models, index = (models[0][index[0]],), index[1:]
    typed = jax.tree.map(lambda x: np.asarray(x[index])[None], data)
    sequence = encoded(models[0], jax.tree.map(jnp.asarray, narrowed(models[0], typed)))
    return _bad_value(models[0], typed, sequence, index, path_name) or next(
        filter(None, (_impossibility(model, sequence, index) for model in models)), None
    )


def bad_value(model: Any, data: Data, path_name: str = "path") -> str | None:
    """What is wrong with the first bad value of a whole concrete batch, if it has one."""
    model = outline(model)
    batch = sites_shape(model, data.obs)[:-1]
    typed = jax.tree.map(lambda x: np.asarray(x)[None], data)
    codes = encoded(model, jax.tree.map(jnp.asarray, narrowed(model, typed)))
    return _bad_value(model, typed, codes, (), path_name) if 0 not in batch else None


def _bad_value(
    model: Model, typed: Data, codes: Data, index: tuple[int, ...], path_name: str
) -> str | None:
    arguments = [
        ("obs", typed.obs, codes.obs, model.num_symbols, "symbol"),
        ("labels", typed.labels, codes.labels, model.num_states, "state"),
        (path_name, typed.path, codes.path, model.num_states, "state"),
    ]
    for name, values, coded, count, kind in arguments:
        if values is None or coded is None:
            continue
        bad = np.asarray(~(model.accepts(coded) if count is None else is_code(coded, count)))
        if bad.any():
            where = first_index(bad)
            value = values[where].item()
            rule = model.obs_rule if count is None else code_rule(value, count, kind)
            return f"{subscript(name, index + where[1:])} is {value}: {rule}"
    return None


@jax.jit
def _first_impossible(model: Model, data: Data) -> Int[Array, ""]:
    """The first site that no path reaches, or -1."""
    model = jax.tree.map(lambda x: x[None], model)
    layout = layout_of(model, data, Plan())
    best = Trellis.of(chain_of(model, data), layout, Max).forward.sum(-2).log()
    unreached = ~(layout.unpack(best)[0, :, 0] > -jnp.inf)
    return jnp.where(unreached.any(), unreached.argmax(), -1)


def _impossibility(model: Model, data: Data, index: tuple[int, ...]) -> str | None:
    if any(np.isnan(x).any() for x in jax.tree.leaves(model)):
        return "the model has a parameter that is NaN"
    site = int(_first_impossible(model, data))
    if site < 0:
        return None
    where, given = (*index, site), "what comes before it"
    if data.labels is not None:
        if _first_impossible(model, data._replace(labels=None)) != site:
            given = "the observations and labels before it"
        if data.labels[0, site] >= 0:
            earlier = jnp.where(jnp.arange(data.labels.shape[1])[None] < site, data.labels, -128)
            if _first_impossible(model, data._replace(labels=earlier)) != site:
                return (
                    f"{subscript('labels', where)} is {data.labels[0, site]}, which contradicts "
                    f"the model: that state is impossible at position {site}, given the "
                    "observations and labels up to there; correct the label, or remove the zero "
                    "from the model"
                )
    if isinstance(model, GaussianHMM):
        return (
            f"{subscript('obs', where)} is impossible: position {site} lies so far from the means "
            "that its log-density overflows; if it is a fill value, make it NaN"
        )
    return (
        f"{subscript('obs', where)} is impossible: the model gives position {site} probability "
        f"zero, given {given}; mark it as a gap, or remove the zero from the model"
    )
