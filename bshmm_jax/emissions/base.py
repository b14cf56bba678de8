"""What every emission family is."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, is_traced, parameter
from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions.constraints import CONSTRAINTS
from bshmm_jax.emissions.guide import Guide
from bshmm_jax.kernels.chain import Evidence, Weights

# A location this many spreads from zero leaves float32 too few digits for the readings around it.
FAR = 1024


class Emission(Frozen):
    """The base class of an emission family: the law of an observation, given the state.

    A subclass annotates its parameters, gives their `constraints` and defines `log_density`. That
    serves all inference, `fit_gradient`, standard errors and committees. `draw` adds sampling,
    `cdf` adds `residuals`, `update` adds `fit_em`, and `start` with it adds `fit`.

    Attributes:
        constraints: for each parameter "real" (the default), "positive", "probability", "simplex"
            (the last axis sums to 1), "covariance", or in the data's units "location" or "scale".
        shared: the parameters that have no axis of states. The others have it first.

    >>> import jax, bshmm_jax as bs
    >>> class Exponential(bs.emissions.Emission):
    ...     rate: jax.Array
    ...     constraints = {"rate": "positive"}
    ...
    ...     def log_density(self, obs):
    ...         return jax.scipy.stats.expon.logpdf(obs[:, None], scale=1 / self.rate[None])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Exponential([5.0, 0.2]))
    >>> bs.viterbi(model, [0.1, None, 0.2, 7.0, 3.1]).tolist()
    [0, 0, 0, 1, 1]
    """

    constraints: ClassVar[dict[str, str]] = {}
    shared: ClassVar[tuple[str, ...]] = ()
    obs_rule: ClassVar[str] = "observations are finite, and a gap is NaN in every channel"
    # In commands and model files.
    name: ClassVar[str | None] = None
    # Parameters that are given, and never learned.
    given: ClassVar[tuple[str, ...]] = ()
    # Whether `log_density` takes NaN in any channel, and `update` heeds `guide.held`.
    reads_gaps: ClassVar[bool] = False
    heeds_held: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    # Whether the last axis of `obs` always holds channels, which name the states; or never does.
    joins_channels: ClassVar[bool] = False
    names_states: ClassVar[bool] = False
    one_channel: ClassVar[bool] = False
    # Why it is no law of the observations, if it is not.
    not_generative: ClassVar[str | None] = None

    def __init__(self, *values: Any, **named: Any) -> None:
        arrays = {name: parameter(x, name) for name, x in self._bound(*values, **named).items()}
        vars(self).update(arrays)
        self.check_shapes()
        arrays = dict(vars(self))
        for name, kind in self.constraints.items():
            if name not in arrays or kind not in CONSTRAINTS:
                raise ValueError(
                    f"{type(self).__name__}.constraints has {name!r}: {kind!r}; it maps the "
                    f"parameters {self.fields} to one of {tuple(CONSTRAINTS)}"
                )
            CONSTRAINTS[kind].check(arrays[name], name)
        vars(self).update(self._stored(arrays))

    def _stored(self, arrays: dict[str, Any]) -> dict[str, AnyArray]:
        """JAX's floats, but NumPy's float64 for a location that is far from zero."""
        far = self._of_kind("location") if self._is_far(arrays) else ()
        return {k: x if k in far else jnp.asarray(x).astype(float) for k, x in arrays.items()}

    def _is_far(self, arrays: dict[str, Any]) -> bool:
        if (
            is_traced(arrays)
            or not self._of_kind("location")
            or jnp.result_type(float) == "float64"
        ):
            return False
        family = self.unchecked(**arrays)
        narrowest = np.reshape(family.spread(), (-1, *family.site_shape)).min(0)
        return bool(np.any(np.abs(family._level()) > FAR * narrowest))

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, own in self.constraints.items() if own == kind]

    def check_shapes(self) -> None:
        """Raises ValueError if the parameters do not fit each other."""

    @property
    def num_states(self) -> int | None:
        """K, if the family can tell."""
        return None

    @property
    def site_shape(self) -> tuple[int, ...]:
        """The shape of the observation at one site."""
        return ()

    @property
    def num_symbols(self) -> int | None:
        """The size of the alphabet, or None if observations are floats."""
        return None

    def alphabets(self) -> list[int]:
        """The number of symbols on each channel, and 0 on one of real values."""
        return [self.num_symbols or 0] * math.prod(self.site_shape)

    @property
    def memory(self) -> int:
        """How many earlier sites `log_density` reads."""
        return 0

    def log_density(self, obs: Shaped[Array, "N ..."]) -> Float[Array, "N K"]:
        """log p(obs[t] | state k) at each site t. Gaps arrive as 1, and their rows are ignored."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density(obs)")

    def draw(self, key: PRNGKeyArray, states: Int[Array, " N"]) -> Shaped[Array, "N ..."]:
        """Draws an observation for each of the states."""
        raise self._lacks("be sampled", "draw(key, states)")

    def cdf(self, obs: Shaped[Array, "N *D"]) -> Float[Array, "N K *D"]:
        """P(each channel is at most its observation | state k); NaN at a gap."""
        raise self._lacks("give residuals", "cdf(obs)")

    @classmethod
    def start(cls, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], guide: Guide) -> Self:
        """Parameters from a rough guess at each site's state, given as for `update`."""
        raise ValueError(
            f"{cls.__name__} defines no start(obs, weights, guide), so bs.fit cannot begin; build "
            "a model of your own and use bs.fit_gradient"
        )

    def update(
        self, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], guide: Guide
    ) -> Self:
        """Parameters that raise Σ weights[t, k] log p(obs[t] | k). Gaps are NaN, or MISSING."""
        raise self._lacks("be fitted by bs.fit_em", "update(obs, weights, guide)")

    def _lacks(self, use: str, method: str) -> ValueError:
        reason = self.not_generative or f"it defines no {method}"
        return ValueError(f"{type(self).__name__} cannot {use}: {reason}")

    def defines(self, method: str) -> bool:
        return getattr(type(self), method, None) is not getattr(Emission, method, None)

    def accepts(self, obs: Float[Array, "*sites"]) -> Bool[Array, "*sites"]:
        """Which observed values keep to `obs_rule`."""
        return ~jnp.isinf(obs) if self.reads_gaps else jnp.isfinite(obs) | self.gaps(obs)

    def rule_at(self, channel: tuple[int, ...]) -> str:
        return self.obs_rule

    def gaps(self, obs: Float[Array, "..."]) -> Bool[Array, "..."]:
        """Which sites are NaN in every channel; the channel axes are kept, at size 1."""
        return jnp.isnan(obs).all(tuple(range(-len(self.site_shape), 0)), keepdims=True)

    def log_evidence(self, obs: Shaped[Array, "N ..."]) -> Float[Array, "N K"]:
        """`log_density`, with 0 at a gap and NaN at a value that is not accepted."""
        if self.reads_gaps:
            log = self.log_density(obs)
        else:
            log = self.log_density(jnp.where(self.gaps(obs), 1, obs))
            if log.ndim != 2 or len(log) != len(obs):
                raise ValueError(f"log_density gave shape {log.shape}, not (sites, states)")
            log = jnp.where(self.gaps(obs).reshape(-1, 1), 0, log)
        return jnp.where(
            self.accepts(obs).reshape(len(obs), -1).all(1, keepdims=True), log, jnp.nan
        )

    def evidence(self, obs: Shaped[AnyArray, "..."]) -> Evidence:
        """The evidence of a batch, in the form that the kernels read fastest."""
        return Weights(_over_batch(self, obs))

    def parameters(self) -> dict[str, Any]:
        """What can be learned, by name."""
        return {name: vars(self)[name] for name in self.fields if name not in self.given}

    def replace(self, **parameters: Array) -> Self:
        """The family with other values for some `parameters`, unchecked."""
        return self.unchecked(**{**vars(self), **parameters})

    def constraint(self, name: str) -> str:
        return self.constraints.get(name, "real")

    def moved(self, steps: dict[str, Array], floor: Any) -> Self:
        """The family some way off, in coordinates that have no constraints."""

        def move(name: str) -> Array:
            length = self.spread() if self.constraint(name) == "location" else floor
            return CONSTRAINTS[self.constraint(name)].move(
                self.parameters()[name], steps[name], length
            )

        return self.replace(**{name: move(name) for name in steps})

    def renamed(self, order: Int[Array, " K"]) -> Self:
        """The family whose state k is the old state `order[k]`."""
        own = {k: x for k, x in self.parameters().items() if k not in self.shared}
        return self.replace(**{k: x[order] for k, x in own.items() if x.shape[:1] == order.shape})

    def means(self) -> Float[Array, "K D"] | None:
        """What each state emits on average, by which fitted states are put in order."""
        return None

    @classmethod
    def features(
        cls, key: PRNGKeyArray, obs: Shaped[Array, "N ..."], guide: Guide
    ) -> Float[Array, "N F"]:
        """The observations as points, whose clusters are a guess at the states; NaN at a gap."""
        return obs.reshape(len(obs), -1)

    def log_prior(self, guide: Guide) -> Any:
        """The log-density that `guide.prior` gives to the parameters, up to a constant."""
        return 0.0

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        """The attributes of a `bs.Prior` that this family reads."""
        return {}

    def spread(self) -> Any:
        """(K, ...): the width of each state, in the data's units."""
        return next((vars(self)[name] for name in self._of_kind("scale")), np.ones(self.site_shape))

    def _level(self) -> np.ndarray:
        """(*D,): about where the readings lie."""
        location = np.asarray(vars(self)[self._of_kind("location")[0]], np.float64)
        return np.asarray(location.reshape(-1, *self.site_shape).mean(0))

    def _response(self) -> Any:
        """How far a location moves when the readings move by 1."""
        return 1.0

    @classmethod
    def has_location(cls) -> bool:
        return "location" in cls.constraints.values()

    def origin(self) -> np.ndarray:
        """(*D,): what to subtract from readings, in float64, before they are cast."""
        locations = (vars(self)[name] for name in self._of_kind("location"))
        far = any(isinstance(x, np.ndarray) and x.dtype == np.float64 for x in locations)
        return self._level() if far else np.zeros(self.site_shape)

    def shifted(self, offset: np.ndarray | np.number | float) -> Self:
        """The family of readings that are greater by `offset`."""
        if not np.any(offset):
            return self
        arrays = {name: parameter(x, name) for name, x in vars(self).items()}
        for name in self._of_kind("location"):
            arrays[name] = (
                arrays[name] + np.broadcast_to(offset, arrays[name].shape) * self._response()
            )
        return self.unchecked(**self._stored(arrays))


@jax.jit
def _over_batch(family: Emission, obs: Shaped[Array, "..."]) -> Float[Array, "*batch N K"]:
    weigh = family.log_evidence
    for _ in range(obs.ndim - 1 - len(family.site_shape)):
        weigh = jax.vmap(weigh)
    return weigh(obs)
