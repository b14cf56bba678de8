"""Emission families: an observation's law given its state, for `bs.EmissionHMM` and `bs.fit`."""

import importlib
import pkgutil

from bshmm_jax.emissions.base import Emission

# A file in this folder that defines a family with a `name` is all that a new one needs.
FAMILIES: dict[str, type[Emission]] = {
    value.name: value
    for module in pkgutil.iter_modules(__path__)
    for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(value, type) and issubclass(value, Emission) and value.name
}
globals().update({family.__name__: family for family in FAMILIES.values()})
__all__ = ["Emission", *sorted(family.__name__ for family in FAMILIES.values())]


def __getattr__(name: str) -> type[Emission]:
    raise AttributeError(f"bs.emissions has no {name}; it has {', '.join(__all__)}")
