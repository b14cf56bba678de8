"""Evidence that counts for less than its family believes."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, one_number
from bshmm_jax.emissions.base import Emission, Future
from bshmm_jax.emissions.wrapper import Wrapper
from bshmm_jax.kernels.chain import Evidence, Symbols, Weights
from bshmm_jax.kernels.evidence import dense


@jax.jit
def _raised(evidence: Evidence, power: Float[Array, ""]) -> Weights:
    log = dense(evidence).log
    return Weights(jnp.where(log == -jnp.inf, log, power * jnp.where(log == -jnp.inf, 0, log)))


class Tempered(Wrapper):
    """Another family's evidence, raised to a `power`, for errors that come in bursts.

    With a power of 1/n, n sites say as much as one would. The power is not learned, since the
    likelihood cannot judge it; `choose_model` picks it by the labels.

    >>> import bshmm_jax as bs
    >>> family = bs.emissions.Tempered(bs.emissions.Gaussian([0, 3], [1, 1]), power=0.2)
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [0, 0, 0, 3, 3, 0, 0, 0]).tolist()
    [0, 0, 0, 0, 0, 0, 0, 0]
    """

    power: Float[Array, ""]

    name: ClassVar[str] = "tempered"
    reads_gaps: ClassVar[bool] = True
    not_generative: ClassVar[str] = (
        "tempered evidence is no law of the observations; use its .emission"
    )

    def __init__(self, emission: Emission, power: Any) -> None:
        power = one_number(
            power, "power", lambda x: (x > 0) & (x < np.inf), "it is above 0, and usually at most 1"
        )
        self._wrap(emission, power=jnp.asarray(power, float))

    num_symbols = property(lambda self: self.emission.num_symbols)
    num_inputs = property(lambda self: self.emission.num_inputs)
    names_states = property(lambda self: self.emission.names_states)  # type: ignore[assignment]

    def alphabets(self) -> list[int]:
        return self.emission.alphabets()

    def log_density(self, obs: Shaped[Array, "N ..."]) -> Float[Array, "N K"]:
        return jnp.asarray(_raised(Weights(self.emission.log_evidence(obs)), self.power).log)

    log_evidence = log_density

    def evidence(self, obs: Shaped[AnyArray, "..."]) -> Evidence:
        own = self.emission.evidence(obs)
        if isinstance(own, Symbols):
            return own._replace(table=_raised(own.table, self.power))
        return _raised(own, self.power)

    def update(
        self, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], **options: Any
    ) -> Self:
        return self._with(self.emission.m_step(obs, weights * self.power, **options))

    def gibbs_step(self, key: PRNGKeyArray, obs: Array, weights: Array, *options: Any) -> Self:  # type: ignore[override]
        return self._with(self.emission.gibbs_step(key, obs, weights * self.power, *options))

    def means(self) -> Float[Array, "K D"] | None:
        return self.emission.means()

    def forecast(self, future: Future) -> Float[Array, "steps *D"] | None:
        return self.emission.forecast(future)

    def origin(self) -> np.ndarray:
        return self.emission.origin()

    def shifted(self, offset: Any) -> Self:
        return self._with(self.emission.shifted(offset))
