"""A result of a sweep that is a quotient of two totals."""

from typing import NamedTuple

from jax.typing import ArrayLike


class Ratio(NamedTuple):
    """A kernel's result that is reported as sum(numerator) / sum(denominator) over realisations.

    Use it for "per event" quantities, where a realisation may hold few events or none, and to turn
    an integer count into a fraction without rounding. The two parts broadcast together.
    """

    numerator: ArrayLike
    denominator: ArrayLike
