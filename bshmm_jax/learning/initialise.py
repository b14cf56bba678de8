"""What kind of model `fit` is to learn, and how a guess at the states becomes one."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bshmm_jax._arrays import (
    MISSING,
    AnyArray,
    BadValueError,
    as_sequences,
    first_index,
    is_traced,
    namespace,
    real_sites,
    whole_number,
)
from bshmm_jax._staging import compiled, on_host_if_small
from bshmm_jax.emissions.base import Emission, options_of
from bshmm_jax.emissions.channels import Channels
from bshmm_jax.emissions.scales import UNSCALED, Scales
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule
from bshmm_jax.learning.objective import Objective
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.data import Data, given, sites_shape
from bshmm_jax.models.general import EmissionHMM

_SIZES = {"symbols": 2, "components": 2, "lags": 1}
_MOST_SYMBOLS_TO_INFER = 10_000
_MOST_STATES = 1000
# An array with so few columns, and this many times as many rows, may well hold channels.
_NARROW, _TALL = 32, 4
# Squares of readings must fit float32.
_LARGEST_READING = 1e15


@jax.tree_util.register_static
@dataclass(frozen=True)
class Recipe:
    """A class of model with its family, and the sizes that a start is to have.

    Attributes:
        families: the family of each channel, if `family` is `Channels`.
    """

    model_class: Any
    family: type[Emission]
    families: tuple[type[Emission], ...]
    states: int
    site: tuple[int, ...]
    symbols: int
    components: int
    lags: int

    def model(self, obs: Array, weights: Array, transition: Array, scales: Scales) -> Model:
        options = {name: getattr(self, name) for name in ("families", *_SIZES)}
        family = self.family.from_guess(obs, weights, scales=scales, **options)
        initial = jnp.full(self.states, 1 / self.states)
        model = self.model_class.of_family(family, initial=initial, transition=transition)
        return jax.tree.map(lambda x: jnp.asarray(x, weights.dtype), model)

    def like(self) -> Any:
        """A model of the shape to be fitted, whose values mean nothing."""
        return jax.tree.map(lambda x: np.ones(x.shape, x.dtype), _any_model.eval_shape(self))


@jax.jit
def _any_model(recipe: Recipe) -> Model:
    square = jnp.ones((recipe.states, recipe.states))
    scales = Scales(*(jnp.full(recipe.site, x) for x in UNSCALED))
    return recipe.model(jnp.ones((recipe.states, *recipe.site)), square, square, scales)


def start(
    recipe: Recipe,
    objective: Objective,
    weights: Float[AnyArray, "sites K"],
    leaving: Any = 0.05,
    lasting: Any = True,
) -> Any:
    """A model from a guess at the states of `objective.obs`.

    If its states are `lasting`, each is drawn anew with the chance `leaving`. Otherwise they follow
    one another as in the guess, which may be by turns.
    """
    return _start(recipe, objective, weights, _transition(weights, leaving, lasting))


@on_host_if_small
def _transition(weights: Float[AnyArray, "sites K"], leaving: Any, lasting: Any) -> AnyArray:
    xp, states = namespace(weights), weights.shape[1]
    pairs = weights[:-1].T @ weights[1:] + 1e-9
    seen = 0.99 * pairs / pairs.sum(1, keepdims=True) + 0.01 / states
    sticky = (1 - leaving) * xp.eye(states) + leaving / states
    return xp.where(lasting, sticky, seen).astype(weights.dtype)


@compiled
def _start(recipe: Recipe, objective: Objective, weights: Array, transition: Array) -> Model:
    return recipe.model(objective.obs, weights, transition, objective.scales)


def prepared(
    kind: Any,
    obs: Any,
    *,
    states: Any = 2,
    labels: Any = None,
    lengths: Any = None,
    channels: bool | None = None,
    schedule: Schedule = "auto",
    **sizes: Any,
) -> tuple[Recipe, Problem]:
    """Checks the arguments of `fit`, and encodes its data about a typical reading."""
    values, lengths = as_sequences(obs, "obs", lengths)
    model_class, family, families = _classes(kind)
    if (states := whole_number(states, "states")) > _MOST_STATES:
        raise ValueError(f"states is {states}; fit takes at most {_MOST_STATES}")
    sizes = {name: whole_number(n, name) for name, n in sizes.items() if n is not None}
    if kind is BinarySymmetricHMM and (channels or {states, sizes.setdefault("symbols", 2)} != {2}):
        raise ValueError(
            "BinarySymmetricHMM has 2 states, 2 symbols and one channel; use CategoricalHMM"
        )
    if not families and family.names_states and values.shape[-1:] != (states,):
        raise ValueError(
            f"obs has shape {values.shape}, but states is {states}: one column a state"
        )
    options = [options_of(x.start) for x in families or [family]]
    for name, size in sizes.items():
        if size != _SIZES[name] and not any(name in own for own in options):
            raise ValueError(f"{name} is {size}, but {family.__name__} has no {name}; leave it out")
    site = _site(family, families, values.shape, channels, lengths)
    recipe = Recipe(model_class, family, families, states, site, **(_SIZES | sizes))
    obs = obs if hasattr(obs, "columns") and channels is None else values
    data = given(recipe.like(), obs, labels, lengths)
    if "symbols" not in sizes and any("symbols" in own for own in options):
        recipe = replace(recipe, symbols=_alphabet(recipe.like(), data))
    return recipe, Problem.of(recipe.like(), *data, schedule, _origin(recipe.like(), data))


def _classes(kind: Any) -> tuple[Any, type[Emission], tuple[type[Emission], ...]]:
    """The class of the model, of its family, and of each channel's if they differ."""

    def is_family(x: Any) -> bool:
        return isinstance(x, type) and issubclass(x, Emission) and x is not Channels

    if is_family(kind):
        return EmissionHMM, kind, ()
    if isinstance(kind, tuple | list) and kind and all(map(is_family, kind)):
        return EmissionHMM, Channels, tuple(kind)
    if isinstance(kind, type) and issubclass(kind, Model) and kind.family_class:
        return kind, kind.family_class, ()
    raise ValueError(
        f"model_class is {kind!r}; fit has starts for the classes such as bs.GaussianHMM, for the "
        "families of bs.emissions, and for a tuple with a family for each channel; to begin from a "
        "model of your own, use bs.fit_em or bs.fit_gradient"
    )


def _site(
    family: type[Emission], families: tuple, shape: tuple[int, ...], channels: Any, lengths: Any
) -> tuple[int, ...]:
    """The shape of the observation at one site."""
    if families and (shape[-1:] != (len(families),) or any(x.joins_channels for x in families)):
        raise ValueError(
            f"obs has shape {shape}; a tuple needs a family of one channel for each column"
        )
    if channels and family.one_channel:
        raise ValueError(f"{family.__name__} has one channel; give a tuple with one for each")
    if channels or families or family.joins_channels:
        return shape[-1:]
    undeclared = channels is None and lengths is None and len(shape) > 1
    if undeclared and 1 < shape[-1] <= min(_NARROW, shape[-2] / _TALL):
        raise ValueError(
            f"obs has shape {shape}, which may be {shape[-1]} channels at {shape[-2]} sites, or "
            f"{shape[-2]} sequences of {shape[-1]} sites; pass channels=True for the first, and "
            "channels=False or lengths= for the second"
        )
    return ()


def _readings(like: Model, data: Data) -> np.ndarray:
    """`obs` on the host, with NaN in place of padding, gaps and what is not finite."""
    shape, values = sites_shape(like, data.obs), np.asarray(data.obs)
    inside = np.reshape(real_sites(data.lengths, shape), (*shape, *[1] * len(like.site_shape)))
    return np.where(inside & np.isfinite(values) & (values != np.float32(MISSING)), values, np.nan)


def _alphabet(like: Any, data: Data) -> int:
    if is_traced((data.obs, data.lengths)):
        raise ValueError("obs is traced, so the size of its alphabet is unknown; pass symbols=")
    symbolic = np.array(like.emission_family().alphabets()) > 0
    largest = int(np.fmax.reduce(_readings(like, data), None, initial=1, where=symbolic))
    if largest >= _MOST_SYMBOLS_TO_INFER:
        raise ValueError(
            f"obs holds the symbol {largest}; if there are really so many, pass symbols=, and "
            "if these are measurements, use bs.GaussianHMM"
        )
    return largest + 1


def _origin(like: Any, data: Data) -> np.ndarray:
    """A typical reading of each channel that has a location, about which float32 does best."""
    if (
        is_traced((data.obs, data.lengths))
        or like.num_symbols
        or like.emission_family().names_states
    ):
        return np.zeros(())
    values = _readings(like, data)
    few = (
        x[x == x][:: 1 + len(x) // 10_000] for x in values.reshape(-1, *like.site_shape or [1]).T
    )
    typical = np.reshape([np.median(x) if len(x) else 0 for x in few], like.site_shape)
    origin = np.where(like.emission_family().located(), typical, 0)
    largest = np.fmax.reduce(size := np.abs(values - origin), None, initial=0)
    if (
        like.dtype == "float32"
        and largest
        and not 1 / _LARGEST_READING < largest < _LARGEST_READING
    ):
        index = first_index(size == largest)
        rule = (
            "readings of this magnitude cannot be fitted in float32; change their units, "
            "or if it is a fill value, make it NaN"
        )
        raise BadValueError("obs", index, values[index], rule)
    like.emission_family().check_fit(values.reshape(-1, *like.site_shape or [1]))
    return origin
