"""Which form of an operation runs: its scan, or its twin in `native`."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
from jaxtyping import PyTree

from bshmm_jax.kernels import native
from bshmm_jax.kernels.dispatch import Forms, dispatch
from bshmm_jax.kernels.scan import (
    best_paths,
    gains,
    planning,
    posterior,
    pricing,
    ranking,
    sampling,
    tangents,
)
from bshmm_jax.kernels.scan.blocks import Scans

Schedule = Literal["auto", "native", "sequential", "blocked"]

_BLOCKED = {"auto": None, "native": None, "sequential": False, "blocked": True}
_TWINS: dict[Callable, Callable] = {
    best_paths.viterbi: native.viterbi,
    best_paths.draw_best_path: native.draw_best_path,
    best_paths.log_best_paths: native.log_best_paths,
    best_paths.losses: native.losses,
    best_paths.best_paths_left: native.best_paths_left,
    posterior.messages: native.messages,
    posterior.log_likelihood: native.log_likelihood,
    posterior.filter: native.filter,
    posterior.smooth: native.smooth,
    posterior.log_marginals: native.log_marginals,
    posterior.pair_marginals: native.pair_marginals,
    posterior.path_entropy: native.path_entropy,
    posterior.expected_counts: native.expected_counts,
    tangents.message_changes: native.message_changes,
    tangents.weight_cotangents: native.weight_cotangents,
    sampling.draw_flips: native.draw_flips,
    sampling.draw_states: native.draw_states,
    sampling.draw_path: native.draw_path,
    gains.links: native.links,
    gains.label_gains: native.label_gains,
    gains.sitewise_gains: native.sitewise_gains,
    ranking.discounted: native.discounted,
    ranking.best_sites: native.best_sites,
    planning.horizons: native.horizons,
    planning.onward_gains: native.onward_gains,
    pricing.priced_batch: native.priced_batch,
}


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
    if usual.blocked is None and not native.absence() and operation in _TWINS:
        on_cpu = form(_TWINS[operation])
    likely = on_cpu if usual.on_cpu or schedule == "native" else other
    forms = Forms(on_cpu, elsewhere, likely, portable if usual.on_cpu else other, transposed)
    return dispatch(forms, operands, linear)
