"""Finding a built-in study, and reading from its kernel's annotations what it may be given."""

import importlib.util
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from jaxtyping import Array, Float
from msgspec import Meta

_FOLDER = Path(__file__).parent


def number(low: float, high: float) -> Meta:
    return Meta(gt=low, lt=high, description=f"a number above {low:g} and below {high:g}")


def integer(least: int, most: int) -> Meta:
    return Meta(ge=least, le=most, description=f"a whole number from {least:,} to {most:,}")


def one_of(*names: str) -> Meta:
    return Meta(pattern=rf"^({'|'.join(names)})\Z", description=f"one of {', '.join(names)}")


BELOW_HALF, COUPLING = number(0, 0.5), number(0, 20)
SHARE = Meta(ge=0, le=1, description="a number from 0 to 1")

Axis = Float[Array, ""]  # a traced value from the grid; any other argument is a setting
Share = Annotated[float, SHARE]
# One realisation is never split between devices, and takes some tens of bytes a site.
Length = Annotated[int, integer(2, 10**8)]


class Parameter(NamedTuple):
    """An argument of a kernel. `kind` is the annotated type of one of its values."""

    kind: Any
    is_axis: bool
    is_list: bool

    @classmethod
    def of(cls, annotation: Any) -> "Parameter":
        is_list = get_origin(annotation) is Sequence
        base, rule = get_args(get_args(annotation)[0] if is_list else annotation)
        return cls(Annotated[float if base is Axis else base, rule], base is Axis, is_list)


class Study(NamedTuple):
    """A kernel for `sweep`, and all that goes with it.

    Attributes:
        dims: Given the settings, the labels of the array-valued results. It raises `ValueError`
            for settings that do not go together.
        defaults: Its study file.
    """

    name: str
    kernel: Callable[..., Mapping[str, Any]]
    parameters: dict[str, Parameter]
    dims: Callable[[Mapping[str, Any]], Any]
    defaults: Path


def study_names() -> list[str]:
    """The names of the built-in studies.

    >>> from bshmm_jax import sweeps
    >>> "figure1" in sweeps.study_names()
    True
    """
    return sorted(module.name for module in pkgutil.iter_modules([str(_FOLDER)]) if module.ispkg)


def study_named(name: str) -> Study:
    module = importlib.import_module(f".{name}.kernel", __package__)
    _, *arguments = inspect.signature(module.kernel).parameters.values()
    parameters = {each.name: Parameter.of(each.annotation) for each in arguments}
    dims: Callable[..., Any] = getattr(module, "dims", lambda settings: {})
    return Study(name, module.kernel, parameters, dims, _FOLDER / name / "study.toml")


def own_figure(name: Any, settings: Mapping[str, Any]) -> Callable[..., Any] | None:
    """What draws a result of that name and those settings, if a built-in study makes such."""
    if name not in study_names() or not importlib.util.find_spec(f".{name}.figure", __package__):
        return None
    expected = {key for key, each in study_named(name).parameters.items() if not each.is_axis}
    if set(settings) != expected:
        return None
    return importlib.import_module(f".{name}.figure", __package__).draw
