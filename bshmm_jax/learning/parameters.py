"""Which of a model's parameters are learned, and what constrains them."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from bshmm_jax.models.base import CHAIN, Model
from bshmm_jax.models.binary import BinarySymmetricHMM

Names = str | Iterable[str]
Free = tuple[str, ...]

_COUPLINGS = {"q": ("J",), "eps": ("h",)}


def family_names(model: Any) -> dict[str, str]:
    """What the model's family calls each of its parameters. The binary model has none."""
    if isinstance(model, BinarySymmetricHMM):
        return {}
    own = (name for name in model.parameters_by_name() if name not in CHAIN)
    return dict(zip(own, model.emission_family().parameters(), strict=False))


def constraint_of(model: Any, name: str) -> str:
    if name in (names := family_names(model)):
        return model.emission_family().constraint(names[name])
    return "simplex" if name in CHAIN else "real"


def free_parameters(model: Model, fixed: Names) -> Free:
    """The parameters that `fixed` does not name. "emission" names all of a family's."""
    known = tuple(model.parameters_by_name())
    aliases: dict[str, Free] = _COUPLINGS  # type: ignore[assignment]
    if not isinstance(model, BinarySymmetricHMM):
        aliases = {} if "emission" in known else {"emission": tuple(family_names(model))}
    held: set[str] = set()
    for name in [fixed] if isinstance(fixed, str) else fixed:
        if name not in (*aliases, *known):
            raise ValueError(
                f"fixed names {name!r}, but the parameters of {type(model).__name__} are "
                f"{', '.join((*aliases, *known))}"
            )
        held.update(aliases.get(name, (name,)))
    if held == set(known):
        raise ValueError("fixed names every parameter, which leaves nothing to learn")
    return tuple(name for name in known if name not in held)


def require_update(model: Any, free: Free, function: str) -> None:
    """Refuses free parameters that expected counts cannot improve."""
    if isinstance(model, BinarySymmetricHMM) or not (
        own := tuple(n for n in free if n not in CHAIN)
    ):
        return
    family, names = model.emission_family(), family_names(model)
    whole = set(own) == set(names) or (family.heeds_held and set(own) < set(names))
    if not (whole and family.defines("update")):
        raise ValueError(
            f"{function} has no update for {', '.join(own)} of {type(model).__name__} "
            "on their own; learn "
            f"them with bs.fit_gradient, or the chain alone with fixed={own}"
        )


def only(free: Free, changed: Model, model: Model) -> Model:
    """`model`, with the free parameters of `changed`."""
    return model.with_parameters(**{name: changed.parameters_by_name()[name] for name in free})


def choose(condition: Bool[Array, ""] | bool, chosen: PyTree, otherwise: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def blanked(tree: PyTree, ok: Bool[Array, "..."]) -> PyTree:
    """NaN throughout unless every sequence succeeded, since traced code cannot raise."""
    return jax.tree.map(lambda x: jnp.where(ok.all(), x, jnp.nan), tree)
