"""Models of different kinds, whose marginals are mixed."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax._arrays import AnyArray, check_distributions, namespace, one_number, parameter
from bshmm_jax._pytrees import Frozen
from bshmm_jax.models.base import Model


class Stack(Frozen):
    """A mixture of models' marginals: P(k) ∝ (Σ weights[m] Pₘ(k)) ^ (1 / temperature).

    `smooth`, the labelling loop and the model file take it, and `choose_model` makes one from
    labels. Its decoding is each site's likeliest state. A mixture of marginals is no chain, so for
    anything else use one of its `members`, such as `best`.

    Args:
        members: models of any kinds, with the same states and observations.
        weights: (members,), which sum to 1.
        temperature: above 1 makes it less sure, and leaves the decoding as it is.

    >>> import bshmm_jax as bs
    >>> stack = bs.Stack([bs.BinarySymmetricHMM(0.5, eps) for eps in (0.1, 0.5)], [0.75, 0.25])
    >>> [round(p, 3) for p in bs.smooth(stack, [0, 1]).marginals[:, 1].tolist()]
    [0.2, 0.8]
    """

    members: tuple[Model, ...]
    weights: Float[Array, " members"]
    temperature: Float[Array, ""]

    def __init__(self, members: Sequence[Model], weights: Any, temperature: Any = 1.0) -> None:
        listed = isinstance(members, list | tuple) and len(members) > 0
        if not listed or not all(isinstance(member, Model) for member in members):
            raise TypeError("members must be a list of one or more models")
        for name in "num_states", "site_shape", "num_symbols":
            if len(found := {getattr(member, name) for member in members}) > 1:
                raise ValueError(f"members must agree in {name}, but have {found}")
        if (weights := parameter(weights, "weights")).shape != (len(members),):
            raise ValueError(f"weights has shape {weights.shape}, for {len(members)} members")
        check_distributions(weights, "weights")
        temperature = one_number(
            temperature, "temperature", lambda x: (x > 0) & (x < np.inf), "it is above 0"
        )
        numbers = {"weights": weights, "temperature": temperature}
        vars(self).update({k: jnp.asarray(x, float) for k, x in numbers.items()})
        vars(self).update(members=tuple(members))

    @property
    def best(self) -> Model:
        """The member with the greatest weight."""
        return self.members[int(np.argmax(self.weights))]

    @property
    def num_states(self) -> int:
        return self.members[0].num_states

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.members[0].site_shape

    @property
    def fixed_length(self) -> int | None:
        return next(filter(None, (member.fixed_length for member in self.members)), None)

    def __repr__(self) -> str:
        return f"Stack({len(self.members)} members of {self.num_states} states)"


def one_chain(model: Any) -> Any:
    """A stack's best member, and anything else as it is."""
    return model.best if isinstance(model, Stack) else model


def mixed(marginals: Sequence[Float[AnyArray, "*sites K"]], weights: Any, temperature: Any) -> Any:
    """A stack's marginals from its members'. What they all rule out stays 0, as padding does."""
    mixture: Any = sum(weight * each for weight, each in zip(weights, marginals, strict=True))
    xp = namespace(mixture)
    top = mixture.max(-1, keepdims=True)
    odds = xp.where(mixture == 0, 1, mixture / xp.where(top == 0, 1, top))
    odds = xp.where(mixture == 0, 0, odds ** (1 / temperature))
    return odds / xp.where(top == 0, 1, odds.sum(-1, keepdims=True))
