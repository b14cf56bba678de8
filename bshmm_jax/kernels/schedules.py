"""Which form of an operation runs: the function of its name in `native`, or that in `scan`."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
from jaxtyping import PyTree

from bshmm_jax.kernels import native
from bshmm_jax.kernels.dispatch import Forms, dispatch
from bshmm_jax.kernels.scan.blocks import Scans

Schedule = Literal["auto", "native", "sequential", "blocked"]

_BLOCKED = {"auto": None, "native": None, "sequential": False, "blocked": True}


def checked_schedule(schedule: Any) -> Schedule:
    if schedule not in get_args(Schedule):
        raise ValueError(f"schedule is {schedule!r}; choose from {get_args(Schedule)}")
    if schedule == "native" and native.absence():
        raise ValueError(f'schedule is "native", but {native.absence()}')
    return schedule


def usual_scans(schedule: Schedule) -> Scans:
    """For JAX's default platform. They are right on any other too."""
    return Scans(_BLOCKED[schedule], on_cpu=jax.default_backend() == "cpu")


def _refuse_native(*_: PyTree) -> PyTree:
    raise ValueError('schedule is "native", which runs only on a CPU; leave it out, or use "auto"')


def run(
    operation: Callable[..., PyTree],
    schedule: Schedule,
    operands: tuple,
    options: dict[str, Any],
    linear: tuple = (),
    transposed: Callable | None = None,
) -> PyTree:
    """`operation(*operands, *linear, **options)`, in the form that suits its platform.

    Args:
        transposed: as in `Forms`, if the results are linear in `linear`.
    """

    def form(function: Callable[..., PyTree], **how: Scans) -> Callable:
        return jax.jit(lambda operands, linear: function(*operands, *linear, **how, **options))

    usual = usual_scans(schedule)
    portable, other = (form(operation, scans=usual._replace(on_cpu=x)) for x in (True, False))
    on_cpu, elsewhere = portable, _refuse_native if schedule == "native" else other
    if usual.blocked is None and not native.absence() and hasattr(native, operation.__name__):
        on_cpu = form(getattr(native, operation.__name__))
    likely = on_cpu if usual.on_cpu or schedule == "native" else other
    forms = Forms(on_cpu, elsewhere, likely, portable if usual.on_cpu else other, transposed)
    return dispatch(forms, operands, linear)
