"""What pairs of consecutive labels remove, in the form that both back ends read and write."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# The posterior has forgotten a label when its answers change no probability by more than this.
FORGOTTEN = 1e-6


class TrueStates(NamedTuple):
    """The posterior under which errors are expected. It is NaN for a bad sequence."""

    marginals: Float[Array, "*batch N K"]
    pairs: Float[Array, "*batch bonds K K"]


class GainTable(NamedTuple):
    """Each site's onward gain given a label 1, 2, ... `spans` sites later, from `offsets` on.

    The last of a site's entries holds for any later label too, and for none.
    """

    entries: Float[Array, "*batch size"]
    spans: Int[Array, "*batch N"]
    offsets: Int[Array, "*batch N"]


class Candidate(NamedTuple):
    """One site in the search for a batch.

    Attributes:
        worth: of its label, but for the onward gain; -inf if it cannot have one.
        slack: what is added to the onward gain when the next label lies beyond the span.
    """

    worth: Float[Array, "..."]
    span: Int[Array, "..."]
    offset: Int[Array, "..."]
    slack: Float[Array, "..."]

    def gains(self, entries: Float[Array, " size"], window: int) -> Float[Array, " places"]:
        """Its worth if the next label is 1, 2, ... `window` sites later; and if later or never."""
        skipped = jnp.arange(window + 1, dtype=jnp.int32)
        onward = entries.at[self.offset + jnp.minimum(skipped, self.span - 1)].get(mode="clip")
        gains = self.worth + onward + jnp.where(skipped < self.span, 0, self.slack)
        return jnp.where(self.span > 0, gains, -jnp.inf)


def shifted(
    value: Float[Array, "*rest"], later: Float[Array, "places *rest"]
) -> Float[Array, "places *rest"]:
    """Moves a search back one site, whose best batch has `value`.

    `later` holds the values of the best batches that start 1, 2, ... `window` sites on, and last
    that of the best which starts later still, or is empty.
    """
    return jnp.concatenate([value[None], later[:-2], later[-2:].max(0, keepdims=True)])
