"""Evidence from trees that see each site's neighbourhood."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from bshmm_jax._arrays import AnyArray, code_rule, encode, is_code, is_traced, namespace, require
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.windows import FEATURES_A_SIGNAL, Signal, window_features

_MOST_SYMBOLS = 16
# Added to each state's share of the votes, since trees that all agree may all be wrong.
_DISSENT = 0.005


def signals(obs: Shaped[AnyArray, "*batch N D"], frequencies: Any) -> Iterator[Signal]:
    """Each channel of measurements, or for each common symbol whether it is shown."""
    xp = namespace(obs)
    for channel in range(obs.shape[-1]):
        values = obs[..., channel]
        if not frequencies.size:
            yield values
            continue
        shares = frequencies.reshape(obs.shape[-1], -1)[channel]
        for symbol in xp.argsort(-shares, stable=True)[:_MOST_SYMBOLS]:
            yield xp.where(values < 0, xp.nan, values == symbol).astype(frequencies.dtype)


def chances(votes: Float[AnyArray, "*sites K"]) -> Any:
    """The probability of each state, from its share of the trees' votes."""
    return (votes + _DISSENT) / (1 + _DISSENT * votes.shape[-1])


class Context(Emission):
    """Trees vote on each site's state, and the evidence is their vote over `prior`.

    They read the level, spread, rhythm and drift of each channel in windows of 3 to 729 sites,
    on both sides and within the sequence. `choose_model` grows them from labels.

    Args:
        feature, threshold: (trees, splits). A tree starts at split 0, and goes right where that
            feature is above the threshold. Each channel has 43; the first is the reading itself.
        left, right: (trees, splits), a later split, or -1 - k to vote for state k.
        prior: (K,), the mean vote for each state.
        centre: one number, or (D,), which is subtracted from the readings.
        frequencies: for symbols (M,) or (D, M), and else empty. Whether a site shows a symbol is
            read like a channel, for the 16 commonest in turn.

    >>> import bshmm_jax as bs
    >>> spread_of_three = 7
    >>> family = bs.emissions.Context([[spread_of_three]], [[1]], [[-1]], [[-2]], [0.5, 0.5], 0, [])
    >>> model = bs.EmissionHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    >>> bs.viterbi(model, [0, 0, 0, 0, 3, -3, 3, -3]).tolist()
    [0, 0, 0, 1, 1, 1, 1, 1]
    """

    feature: Float[Array, "trees splits"]
    threshold: Float[Array, "trees splits"]
    left: Float[Array, "trees splits"]
    right: Float[Array, "trees splits"]
    prior: Float[Array, " K"]
    centre: Float[Array, "*D"]
    frequencies: Float[Array, "..."]

    name: ClassVar[str] = "context"
    constraints: ClassVar[dict[str, str]] = {"prior": "simplex", "centre": "location"}
    given: ClassVar[tuple[str, ...]] = (
        *("feature", "threshold", "left", "right"),
        *("prior", "centre", "frequencies"),
    )
    reads_gaps: ClassVar[bool] = True
    obs_rule: ClassVar[str] = "observations are finite, and a gap is NaN"
    not_generative: ClassVar[str] = "trees give the law of the state, not of the observations"

    def check_shapes(self) -> None:
        shapes = {x.shape for x in (self.feature, self.threshold, self.left, self.right)}
        if len(shapes) != 1 or self.feature.ndim != 2 or not self.feature.size:
            raise ValueError("feature, threshold, left and right must all be (trees, splits)")
        if self.prior.ndim != 1 or self.centre.ndim > 1:
            raise ValueError("prior must be (states,), and centre one number or (channels,)")
        if self.frequencies.size and self.frequencies.shape[:-1] != self.site_shape:
            raise ValueError(f"frequencies must be empty, or (symbols,) after {self.site_shape}")
        require(self.prior, "prior", lambda p: p > 0, "each state needs a share above 0")
        count = FEATURES_A_SIGNAL * math.prod(self.site_shape)
        count *= min(self.num_symbols or 1, _MOST_SYMBOLS)
        rule = f"features are numbered from 0 to {count - 1}"
        require(self.feature, "feature", lambda x: np.isin(x, np.arange(count)), rule)
        splits = np.arange(self.feature.shape[1])

        def leads_on(to: np.ndarray) -> np.ndarray:
            return np.isin(to, -1 - np.arange(self.num_states)) | np.isin(to, splits) & (
                to > splits
            )

        for name in "left", "right":
            require(vars(self)[name], name, leads_on, "it is a later split, or -1 - state")

    def _is_far(self, arrays: dict[str, Any]) -> bool:
        """Trees may read steps of any size, so no digit of the readings can be spared."""
        return not is_traced(arrays)

    @property
    def num_states(self) -> int:
        return self.prior.shape[0]

    @property
    def site_shape(self) -> tuple[int, ...]:
        return self.centre.shape

    @property
    def num_symbols(self) -> int | None:
        return self.frequencies.shape[-1] if self.frequencies.size else None

    def accepts(self, obs: Shaped[Array, "*sites"]) -> Bool[Array, "*sites"]:
        if (symbols := self.num_symbols) is None:
            return super().accepts(obs)
        return jnp.asarray(is_code(encode(obs, symbols), symbols))

    def rule_at(self, channel: tuple[int, ...]) -> str:
        return code_rule(0, self.num_symbols, "symbol") if self.num_symbols else self.obs_rule

    def log_density(self, obs: Shaped[Array, "N *D"]) -> Float[Array, "N K"]:
        values = encode(obs, self.num_symbols) if self.num_symbols else obs - self.centre[None]
        values = lax.stop_gradient(jnp.reshape(values, (len(obs), -1)))
        each = jnp.stack(list(signals(values, jnp.asarray(self.frequencies))))
        medians = jnp.nanmedian(each, -1, keepdims=True)
        features = jnp.stack(list(window_features(each, medians)), 1).reshape(-1, len(obs))
        log = jnp.log(chances(self._votes(features)) / self.prior[None])
        return jnp.where(jnp.isnan(each).all(0)[:, None], 0, log)

    def _votes(self, features: Float[Array, "features N"]) -> Float[Array, "N K"]:
        def add_vote(votes: Array, tree: tuple[Array, ...]) -> tuple[Array, None]:
            feature, threshold, left, right = tree

            def descend(at: Int[Array, " N"]) -> Int[Array, " N"]:
                value = jnp.take_along_axis(features, feature[at][None].astype(jnp.int32), 0)[0]
                onward = jnp.where(value > threshold[at], right[at], left[at]).astype(jnp.int32)
                return jnp.where(at < 0, at, onward)

            root = jnp.zeros_like(features[0], jnp.int32)
            leaf = lax.while_loop(lambda at: (at >= 0).any(), descend, root)
            return votes + jax.nn.one_hot(-1 - leaf, self.num_states, dtype=votes.dtype), None

        trees = lax.stop_gradient((self.feature, self.threshold, self.left, self.right))
        none = jnp.zeros_like(features, shape=(features.shape[1], self.num_states))
        return lax.scan(add_vote, none, trees)[0] / len(self.feature)

    def renamed(self, order: Int[AnyArray, " K"]) -> Self:
        def branch(to: Array) -> Array:
            return jnp.where(to < 0, -1 - jnp.argsort(order)[(-1 - to).astype(jnp.int32)], to)

        return self.replace(
            left=branch(self.left), right=branch(self.right), prior=self.prior[order]
        )

    @classmethod
    def start(cls, obs: Shaped[Array, "N *D"], weights: Float[Array, "N K"]) -> Self:  # type: ignore[override]
        raise ValueError("the trees of Context are grown from labels; use bs.choose_model")
