"""The shape of a built-in study, and the rules that its parameters obey.

A study NAME is three files: `sweeps/studies/NAME.py`, which defines `STUDY`;
`experiments/NAME.toml`, its default parameters; and `plots/studies/NAME.py`, which defines `draw`.
"""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bshmm_jax.sweeps.layout import Dims


class Rule(NamedTuple):
    """What a parameter may be. `clean` gives a value its one spelling, or None to refuse it."""

    expected: str
    clean: Callable[[Any], Any]
    is_list: bool = False

    def apply(self, key: str, value: Any) -> Any:
        if (cleaned := self.clean(value)) is None:
            raise ValueError(f"{key} must be {self.expected}, not {value!r}")
        return cleaned


class Study(NamedTuple):
    """A kernel for `sweep`, with the parameters that a study file may set.

    Attributes:
        kernel: `kernel(key, **point, **settings)`.
        axes: The rule for the values of each grid axis, in the order of the result's dimensions.
        settings: The rule for each setting. One that is no list may be a grid axis instead.
        dims: Given the settings, the labels of the array-valued results. It raises `ValueError`
            for settings that do not go together.
        keep: The results to keep for each realisation.
    """

    kernel: Callable[..., Mapping[str, Any]]
    axes: Mapping[str, Rule]
    settings: Mapping[str, Rule]
    dims: Callable[[Mapping[str, Any]], Dims] = lambda settings: {}
    keep: tuple[str, ...] = ()


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(low: float = -math.inf, high: float = math.inf, *, closed: bool = False) -> Rule:
    """A number strictly between `low` and `high`, or with `closed` at either of them too."""

    def clean(value: Any) -> float | None:
        inside = _is_number(value) and (low <= value <= high if closed else low < value < high)
        return float(value) if inside and abs(value) < 1e38 else None  # finite in float32

    bounds = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
    return Rule("a number" if math.isinf(low) and math.isinf(high) else f"a number {bounds}", clean)


def integer(least: int, most: int) -> Rule:
    """A whole number, which may be written as 1e5."""

    def clean(value: Any) -> int | None:
        is_whole = _is_number(value) and least <= value <= most and value == int(value)
        return int(value) if is_whole else None

    return Rule(f"a whole number from {least:,} to {most:,}", clean)


def one_of(*names: str) -> Rule:
    def clean(value: Any) -> str | None:
        return value.lower() if isinstance(value, str) and value.lower() in names else None

    return Rule(f"one of {', '.join(names)}", clean)


def list_of(item: Rule) -> Rule:
    def clean(values: Any) -> list[Any] | None:
        if not isinstance(values, list | tuple):
            values = [values]
        items = [item.clean(value) for value in values]
        return items if items and None not in items and len(set(items)) == len(items) else None

    return Rule(f"a list of distinct values, each {item.expected}", clean, is_list=True)


PROBABILITY_BELOW_HALF = number(0, 0.5)
COUPLING = number(0, 20)
SHARE = number(0, 1, closed=True)
# One realisation is never split between devices, and takes some tens of bytes a site.
LENGTH = integer(2, 10**8)
