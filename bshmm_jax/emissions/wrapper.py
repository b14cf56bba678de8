"""What the families share that are made from one other family."""

from typing import Any, Self

from jaxtyping import Array, Bool, Float, Int

from bshmm_jax._arrays import AnyArray
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.constraints import CONSTRAINTS
from bshmm_jax.emissions.scales import Scales


class Wrapper(Emission):
    """The parameters of `emission` keep their names, and a subclass's own stand beside them."""

    emission: Emission

    num_states = property(lambda self: self.emission.num_states)
    site_shape = property(lambda self: self.emission.site_shape)
    memory = property(lambda self: self.emission.memory)
    heeds_held = property(lambda self: self.emission.heeds_held)

    def _wrap(self, emission: Any, **own: Any) -> None:
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Poisson([1, 8]), not {emission!r}")
        vars(self).update(emission=emission, **own)

    def _with(self, emission: Emission, **own: Any) -> Self:
        return self.unchecked(**{**vars(self), "emission": emission, **own})

    def _own(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.constraints}

    def _split(self, named: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        own = {name: x for name, x in named.items() if name in self.constraints}
        return {name: x for name, x in named.items() if name not in own}, own

    def defines(self, method: str) -> bool:
        return super().defines(method) and self.emission.defines(method)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        return self.emission.accepts(obs)

    def rule_at(self, channel: tuple[int, ...]) -> str:
        return self.emission.rule_at(channel)

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.emission.prior_shapes()

    def log_prior(self, scales: Scales, prior: Any, held: tuple[str, ...]) -> Any:
        return self.emission.log_prior(scales, prior, held)

    def parameters(self) -> dict[str, Any]:
        return self.emission.parameters() | self._own()

    def replace(self, **parameters: AnyArray) -> Self:
        inner, own = self._split(parameters)
        return self._with(self.emission.replace(**inner), **own)

    def constraint(self, name: str) -> str:
        return self.constraints.get(name) or self.emission.constraint(name)

    def moved(self, steps: dict[str, Array], floor: Any) -> Self:
        inner, own = self._split(steps)
        own = {
            k: CONSTRAINTS[self.constraints[k]].move(vars(self)[k], x, 0) for k, x in own.items()
        }
        return self._with(self.emission.moved(inner, floor), **own)

    def renamed(self, order: Int[AnyArray, " K"]) -> Self:
        own = {name: x[order] for name, x in self._own().items()}
        return self._with(self.emission.renamed(order), **own)
