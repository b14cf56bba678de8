"""Which of a model's parameters are learned, what constrains them, and how they move."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from bshmm_jax._arrays import namespace
from bshmm_jax.emissions.constraints import CONSTRAINTS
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
    names, held = [fixed] if isinstance(fixed, str) else list(fixed), set[str]()
    if isinstance(fixed, Mapping) or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"fixed is {fixed!r}, but it takes only names, and holds each parameter as a whole; to "
            "hold some entries, start a probability at 0, or pin a mean with a narrow bs.Prior"
        )
    for name in names:
        if name not in (*aliases, *known):
            raise ValueError(
                f"fixed names {name!r}, but the parameters of {type(model).__name__} are "
                f"{', '.join((*aliases, *known))}"
            )
        held.update(aliases.get(name, (name,)))
    if held == set(known):
        raise ValueError("fixed names every parameter, which leaves nothing to learn")
    return tuple(name for name in known if name not in held)


def require_update(model: Any, free: Free) -> None:
    """Refuses free parameters that expected counts cannot improve."""
    names = family_names(model)
    if own := tuple(name for name in free if name in names):
        family = model.emission_family()
        if not (family.defines("update") and (len(own) == len(names) or family.heeds_held)):
            raise ValueError(
                f"fit_em has no update for {', '.join(own)} of {type(family).__name__} on their "
                f"own; use bs.fit_gradient, or learn the chain alone with fixed={tuple(names)}"
            )


def only(free: Free, changed: Model, model: Model) -> Any:
    """`model`, with the free parameters of `changed`."""
    return model.with_parameters(**{name: changed.parameters_by_name()[name] for name in free})


def blanked(tree: PyTree, ok: Bool[Array, "..."]) -> PyTree:
    """NaN throughout unless every sequence succeeded, since traced code cannot raise."""
    return jax.tree.map(lambda x: namespace(x, ok).where(ok.all(), x, jnp.nan), tree)


class Unconstrained(NamedTuple):
    """The free parameters as one vector, every value of which is a valid model.

    Attributes:
        origin: zeros, which are the given model.
        independent: coordinates that reach every nearby model, and each in one way only.
    """

    origin: Float[Array, " size"]
    model_at: Callable[[Float[Array, " size"]], Model]
    independent: Bool[Array, " size"]

    @classmethod
    def around(cls, model: Any, free: Free, floor: Array | float = 0.0) -> Self:
        """`floor` is the least spread of each channel."""
        values, names = {k: model.parameters_by_name()[k] for k in free}, family_names(model)
        rules = {name: CONSTRAINTS[constraint_of(model, name)] for name in free}
        origin, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, values))

        def model_at(x: Float[Array, " size"]) -> Model:
            steps, moved = unravel(x), model
            if own := {names[name]: steps.pop(name) for name in free if name in names}:
                moved = model.with_emission_family(model.emission_family().moved(own, floor))
            return moved.with_parameters(
                **{k: rules[k].move(values[k], steps[k], None) for k in steps}
            )

        masks = {name: rules[name].independent(value) for name, value in values.items()}
        return cls(origin, model_at, ravel_pytree(masks)[0])
