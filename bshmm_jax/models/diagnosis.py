"""Why a kernel failed. This runs only after a failure, so it can take its time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, BadValueError, code_rule, first_index, is_code
from bshmm_jax.kernels.chain import Normal
from bshmm_jax.models.base import HMM, Model
from bshmm_jax.models.data import Data


def check_values(model: Any, data: Data, path: Any, arguments: dict[str, Any]) -> None:
    """Raises for the first bad value of encoded data, and quotes it from `arguments`."""
    for (name, typed), codes in zip(arguments.items(), (data.obs, data.labels, path), strict=False):
        count = model.num_symbols if name == "obs" else model.num_states
        if codes is None or (count is None and not isinstance(model, HMM)):
            continue
        good = (
            model.emission_family().accepts(jnp.asarray(codes))
            if count is None
            else is_code(codes, count)
        )
        if not np.all(good):
            index = first_index(~np.asarray(good))
            value = typed[index].item()
            if count is None:
                rule = model.emission_family().rule_at(index[-1:])
            else:
                rule = code_rule(value, count, "symbol" if name == "obs" else "state")
            raise BadValueError(name, index, value, rule)


def check_possible(model: Model, data: Data, index: tuple[int, ...]) -> None:
    """Raises for the first site of a valid sequence that no path reaches."""
    if any(np.isnan(x).any() for x in jax.tree.leaves(model)):
        raise ValueError("the model has a parameter that is NaN")
    if model.fixed_batch:
        model = model.with_parameters(transition=model.parameters_by_name()["transition"][index])
    obs, labels, length = jax.tree.map(lambda x: np.asarray(x[index]), data)

    def first_impossible(labels: Any) -> int:
        forward, _ = kernels.lagged_marginals(
            model.weigh_chain(obs, labels, length), 0, "sequential"
        )
        unreached = ~(np.asarray(forward.terms) > -np.inf)
        return int(unreached.argmax()) if unreached.any() else -1

    if (site := first_impossible(labels)) < 0:
        return
    where, given = (*index, site), "what comes before it"
    if labels is not None:
        if first_impossible(None) != site:
            given = "the observations and labels before it"
        earlier = np.where(np.arange(len(labels)) < site, labels, MISSING).astype(labels.dtype)
        if labels[site] >= 0 and first_impossible(earlier) != site:
            raise BadValueError(
                "labels",
                where,
                f"{labels[site]}, which contradicts the model",
                f"that state is impossible at position {site}, given the observations and labels "
                "up to there; correct the label, or remove the zero from the model",
            )
    rule = (
        f"position {site} lies so far from the means that its log-density overflows; if it is a "
        "fill value, make it NaN"
        if isinstance(model.weigh_chain(obs).evidence, Normal)
        else f"the model gives position {site} probability zero, given {given}; mark it as a gap, "
        "or remove the zero from the model"
    )
    raise BadValueError("obs", where, "impossible", rule)
