"""What every emission family is."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from bshmm_jax._arrays import AnyArray, is_traced, parameter
from bshmm_jax._pytrees import Frozen
from bshmm_jax.emissions.constraints import CONSTRAINTS, at_least
from bshmm_jax.emissions.covariances import check_separable, covariance_at_least
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.kernels.chain import Evidence, Weights

# A location this many spreads from zero leaves float32 too few digits for the readings around it.
FAR = 1024
# A start gives each state this share of every site, so that none is empty.
_DIFFUSE = 1e-4


class Future(NamedTuple):
    """What is known of the sites after the end of one sequence.

    Attributes:
        states: the chance of each state at each of them.
        past: the last `memory` observations, the latest first.
    """

    states: Float[Array, "steps K"]
    transition: Float[Array, "K K"]
    past: Float[Array, "memory *D"]
    inputs: Float[Array, "steps P"]


def options_of(method: Callable[..., Any]) -> list[str]:
    """What a family's `start` or `update` takes besides `obs` and `weights`."""
    return list(inspect.signature(method).parameters)[2:]


def _called(method: Callable[..., Any], obs: Array, weights: Array, **options: Any) -> Any:
    """`method`, given the options that it names, or all if it takes `**options`.

    One that is not on offer keeps its default, or else is None.
    """
    taken = list(inspect.signature(method).parameters.values())[2:]
    if not any(x.kind is x.VAR_KEYWORD for x in taken):
        needed = (x.name for x in taken if x.name in options or x.default is x.empty)
        options = {name: options.get(name) for name in needed}
    return method(obs, weights, **options)


class Emission(Frozen):
    """The base class of an emission family: the law of an observation, given the state.

    A subclass annotates its parameters, gives their `constraints` and defines `log_density`. That
    serves all inference, `fit_gradient`, standard errors and committees. `draw` adds sampling,
    `cdf` adds `residuals`, and `update` adds `fit` and `fit_em`. All are traced by JAX.

    Attributes:
        constraints: for each parameter "real" (the default), "positive", "probability", "simplex"
            (the last axis sums to 1), "covariance", or in the data's units "location" or "scale".
        shared: the parameters that have no axis of states. The others have it first.
        joins_channels: whether a site is always a row, as a response followed by its inputs is.
            A location or scale that has no axis of channels is in the units of the first.

    >>> import jax, bshmm_jax as bs
    >>> class Exponential(bs.emissions.Emission):
    ...     rate: jax.Array
    ...     constraints = {"rate": "positive"}
    ...
    ...     def log_density(self, obs):
    ...         return jax.scipy.stats.expon.logpdf(obs[:, None], scale=1 / self.rate[None])
    ...
    ...     def update(self, obs, weights):
    ...         return self.replace(rate=weights.sum(0) / (obs @ weights))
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
    # Whether `log_density` takes NaN in any channel, as `start` and `update` then do.
    reads_gaps: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    # Whether the last axis of `obs` always holds channels, which name the states; or never does.
    joins_channels: ClassVar[bool] = False
    names_states: ClassVar[bool] = False
    one_channel: ClassVar[bool] = False
    # Why it is no law of the observations, if it is not.
    not_generative: ClassVar[str | None] = None

    _signature: ClassVar[inspect.Signature]
    __signature__: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in cls.fields])
        cls.__signature__ = signature if cls.__init__ is Emission.__init__ else None
        cls._signature = signature

    def __init__(self, *values: Any, **named: Any) -> None:
        given = self._signature.bind(*values, **named).arguments
        vars(self).update({name: parameter(x, name) for name, x in given.items()})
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
        narrowest = np.reshape(family.spread(), (-1, *family._channels_of_location())).min(0)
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

    @property
    def num_inputs(self) -> int:
        """How many of a site's channels, the last ones, are given rather than explained."""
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

    def update(
        self, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], *_: Any, **options: Any
    ) -> Self:
        """The family with parameters that raise Σ weights[t, k] log p(obs[t] | k).

        Gaps arrive as 1, with no weight. A parameter that comes out NaN, as for an empty state,
        keeps its old value, and a "scale" stays above the data's resolution.

        Args:
            options: a subclass names those that it wants, usually none: the data's `scales`, a
                `prior`, and the names of the parameters that are `held`.
        """
        raise self._lacks("be fitted by EM", "update(obs, weights)")

    @classmethod
    def start(
        cls, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], *_: Any, **options: Any
    ) -> Self:
        """Parameters from a rough guess at each site's state, given as for `update`.

        By default, the `update` of a `neutral` family with one number for each state and channel.
        Override it only if `update` reads old parameters that have other shapes.

        Args:
            options: a subclass names those that it wants: the data's `scales`, and the `symbols`,
                `components` and `lags` of `bs.fit`.
        """
        scales, states = options.get("scales", UNSCALED), weights.shape[1:]
        shapes = {k: (() if k in cls.shared else states) + obs.shape[1:] for k in cls.fields}
        for name, kind in cls.constraints.items():
            shapes[name] += obs.shape[1:] if kind == "covariance" else ()
        weights += _DIFFUSE * weights.sum(1, keepdims=True)
        family = _called(cls.neutral(scales, **shapes).update, obs, weights, scales=scales)
        return family._above(scales)

    @classmethod
    def neutral(cls, scales: Scales, **shapes: tuple[int, ...]) -> Self:
        """Valid parameters of these shapes, alike in all states and as wide as the data."""
        family = cls.unchecked(**{name: jnp.zeros(shape) for name, shape in shapes.items()})

        def value(name: str, shape: tuple[int, ...]) -> Any:
            match family.constraint(name):
                case "location":
                    return family._in_units_of(name, scales.centre)
                case "scale":
                    return family._in_units_of(name, scales.extent / 4)
                case "covariance":
                    return jnp.eye(shape[-1])
                case "simplex":
                    return 1 / shape[-1]
                case kind:
                    return {"real": 0.0, "probability": 0.5, "positive": 1.0}[kind]

        return cls.unchecked(**{k: jnp.full(x, value(k, x), float) for k, x in shapes.items()})

    @classmethod
    def from_guess(
        cls, obs: Shaped[Array, "N ..."], weights: Float[Array, "N K"], **options: Any
    ) -> Self:
        """`start`, as learners call it: with NaN at gaps, and every option."""
        return _called(cls.start, *cls._without_gaps(obs, weights), **options)

    def m_step(
        self,
        obs: Shaped[Array, "N ..."],
        weights: Float[Array, "N K"],
        scales: Scales = UNSCALED,
        prior: Any = None,
        held: tuple[str, ...] = (),
    ) -> Self:
        """`update`, as learners call it: with NaN at gaps, every option, and the guards."""
        options = {"scales": scales, "prior": prior, "held": held}
        new = _called(self.update, *self._without_gaps(obs, weights), **options)
        new = jax.tree.map(lambda x, old: jnp.where(jnp.isfinite(x), x, old), new, self)
        return new._above(scales, **self.parameters())

    @classmethod
    def _without_gaps(cls, obs: Array, weights: Array) -> tuple[Array, Array]:
        if cls.reads_gaps:
            return obs, weights
        gaps = jnp.isnan(obs)
        weights = jnp.where(gaps.reshape(len(obs), -1).any(1, keepdims=True), 0, weights)
        return jnp.where(gaps, 1, obs), weights

    def _above(self, scales: Scales, **old: Array) -> Self:
        floor = scales.grain if self.memory or self.num_inputs else scales.floor
        raised = {
            name: at_least(vars(self)[name], self._in_units_of(name, floor), old.get(name, jnp.inf))
            for name in self._of_kind("scale")
        }
        for name in self._of_kind("covariance"):
            raised[name] = covariance_at_least(vars(self)[name], floor, scales.grain)
        return self.replace(**raised)

    def _has_channels(self, name: str, site: tuple[int, ...]) -> bool:
        shape = vars(self)[name].shape[name not in self.shared :]
        return shape[len(shape) - len(site) :] == site

    def _in_units_of(self, name: str, by_channel: Any) -> Any:
        """A value for each channel, as the parameter `name` meets it."""
        return by_channel if self._has_channels(name, np.shape(by_channel)) else by_channel[0]

    def check_fit(self, readings: Float[np.ndarray, "sites D"]) -> None:
        """Raises ValueError if these readings differ in a way that the parameters cannot hold."""
        if self._of_kind("covariance"):
            check_separable(readings)

    @property
    def heeds_held(self) -> bool:
        """Whether `update` can learn some parameters while others are held."""
        return "held" in options_of(self.update)

    def gibbs_step(
        self,
        key: PRNGKeyArray,
        obs: Shaped[Array, "N ..."],
        weights: Float[Array, "N K"],
        scales: Scales,
        prior: Any,
        held: tuple[str, ...],
    ) -> Self:
        """A draw of the parameters given the states. Without it, committees take random walks."""
        raise NotImplementedError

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

    def replace(self, **parameters: AnyArray) -> Self:
        """The family with other values for some `parameters`, unchecked."""
        return self.unchecked(**{**vars(self), **parameters})

    def constraint(self, name: str) -> str:
        return self.constraints.get(name, "real")

    def moved(self, steps: dict[str, Array], floor: Any) -> Self:
        """The family some way off, in coordinates that have no constraints."""

        def move(name: str) -> Array:
            kind = self.constraint(name)
            length = self.spread() if kind == "location" else self._in_units_of(name, floor)
            return CONSTRAINTS[kind].move(self.parameters()[name], steps[name], length)

        return self.replace(**{name: move(name) for name in steps})

    def renamed(self, order: Int[AnyArray, " K"]) -> Self:
        """The family whose state k is the old state `order[k]`."""
        own = {k: x for k, x in self.parameters().items() if k not in self.shared}
        return self.replace(**{k: x[order] for k, x in own.items() if x.shape[:1] == order.shape})

    def means(self) -> Float[Array, "K D"] | None:
        """What each state emits on average, by which fitted states are put in order."""
        return None

    def forecast(self, future: Future) -> Float[Array, "steps *D"] | None:
        """The mean observation at each coming site, if the family has one."""
        if (means := self.means()) is None:
            return None
        mixed = jnp.matmul(future.states, means, precision="highest")
        return mixed.reshape(-1, *self.site_shape)

    def features(self, key: PRNGKeyArray, obs: Shaped[Array, "N ..."]) -> Float[Array, "N F"]:
        """The observations as points, whose clusters are a guess at the states; NaN at a gap.

        Each state of this family was fitted to all of them. By default a point is the gradient of
        its site's log-density in the parameters, so sites that pull the same way lie together.
        """
        one = self.replace(
            **{k: x[:1] for k, x in self.parameters().items() if k not in self.shared}
        )
        still, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, one.parameters()))
        scores = jax.jacfwd(lambda x: one.moved(unravel(x), 0.0).log_evidence(obs)[:, 0])(still)
        return jnp.where(self.gaps(obs).reshape(-1, 1), jnp.nan, scores)

    def log_prior(self, scales: Scales, prior: Any, held: tuple[str, ...]) -> Any:
        """The log-density that `prior` gives to the parameters not held, up to a constant."""
        return 0.0

    def prior_shapes(self) -> dict[str, tuple[int, ...]]:
        """The attributes of a `bs.Prior` that this family reads."""
        return {}

    def spread(self) -> Any:
        """(K, ...): the width of each state, in the data's units."""
        return next(
            (vars(self)[name] for name in self._of_kind("scale")),
            np.ones(self._channels_of_location()),
        )

    def _channels_of_location(self) -> tuple[int, ...]:
        whole = all(self._has_channels(k, self.site_shape) for k in self._of_kind("location"))
        return self.site_shape if whole else ()

    def located(self) -> np.ndarray:
        """(*D,): the channels whose offset the family's locations can take up."""
        site = self.site_shape
        first = np.arange(math.prod(site)).reshape(site) == 0
        return np.asarray(
            (first | bool(self._channels_of_location())) & bool(self._of_kind("location"))
        )

    def _level(self) -> np.ndarray:
        """(*D,): about where the readings lie."""
        location = np.asarray(vars(self)[self._of_kind("location")[0]], np.float64)
        level = location.reshape(-1, *self._channels_of_location()).mean(0)
        return np.where(self.located(), level, 0.0)

    def _displacement(self, offset: np.ndarray) -> np.ndarray:
        """How far a location moves when the readings move by `offset`, which has its shape."""
        return offset

    def origin(self) -> np.ndarray:
        """(*D,): what to subtract from readings, in float64, before they are cast."""
        locations = (vars(self)[name] for name in self._of_kind("location"))
        far = any(isinstance(x, np.ndarray) and x.dtype == np.float64 for x in locations)
        return self._level() if far else np.zeros(self.site_shape)

    def is_blurred_by(self, dtype: Any) -> Any:
        """Whether, on some channel, such floats lie further apart than a state's noise."""
        if not (locations := self._of_kind("location")):
            return False
        shape = -1, *self._channels_of_location()
        family = self if is_traced(self) else jax.device_get(self)
        step = abs(vars(family)[locations[0]]).reshape(shape).min(0) * float(jnp.finfo(dtype).eps)
        return (step > family.spread().reshape(shape).min(0)).any()

    def shifted(self, offset: np.ndarray | np.number | float) -> Self:
        """The family of readings that are greater by `offset`."""
        if not np.any(offset):
            return self
        arrays = {name: parameter(x, name) for name, x in vars(self).items()}
        for name in self._of_kind("location"):
            step = np.broadcast_to(self._in_units_of(name, offset), arrays[name].shape)
            arrays[name] = arrays[name] + self._displacement(step)
        return self.unchecked(**self._stored(arrays))


@jax.jit
def _over_batch(family: Emission, obs: Shaped[Array, "..."]) -> Float[Array, "*batch N K"]:
    weigh = family.log_evidence
    for _ in range(obs.ndim - 1 - len(family.site_shape)):
        weigh = jax.vmap(weigh)
    return weigh(obs)
