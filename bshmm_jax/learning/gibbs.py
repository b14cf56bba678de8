"""Committees from the posterior over parameters, by independent Gibbs chains."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import is_traced, vary_like, whole_number
from bshmm_jax._staging import choose, compiled
from bshmm_jax.emissions import dirichlet
from bshmm_jax.emissions.base import Emission
from bshmm_jax.emissions.scales import Scales
from bshmm_jax.inference.problem import Problem
from bshmm_jax.kernels import Schedule, random
from bshmm_jax.learning.alignment import can_be_renamed
from bshmm_jax.learning.em import Statistics, e_step
from bshmm_jax.learning.objective import Objective
from bshmm_jax.learning.parameters import Names, blanked, family_names, only
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import warn
from bshmm_jax.learning.tables import concentrations_of, counts_of, lifted, with_tables
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee

_STAYS_PER_OTHER_STATE = 10
_LEAST_SWEEPS_TO_JUDGE = 8
_DOUBTFUL_RHAT = 1.2
_METROPOLIS_ROUNDS = 4
# Without a conjugate prior, each state has seen this share of one site, from all over the data.
_IMAGINED = 1e-3


def _draw_names(key: PRNGKeyArray, model: Model, objective: Objective) -> tuple[Model, Array]:
    """Swaps two states or not, by Barker's rule with the path summed out; and the log-likelihood.

    Gibbs steps alone change a naming only by way of models that explain the data badly.
    """
    states, rivals = model.num_states, [model]
    for_rival, for_choice = jax.random.split(key)
    if states > 1 and can_be_renamed(model):
        pair = jax.random.choice(for_rival, states, (2,), replace=False)
        swapped = model.with_order(jnp.arange(states).at[pair].set(pair[::-1], unique_indices=True))
        rivals.append(only(objective.free, swapped, model))
    values = jnp.stack([objective.log_likelihood(rival)[0] for rival in rivals])
    scores = values + jnp.array([objective.log_prior(rival) for rival in rivals])
    chosen = jax.random.categorical(for_choice, scores - jnp.nan_to_num(scores.max()))
    return choose(chosen == 0, model, rivals[-1]), values[chosen]


def _metropolis_step(
    family: Emission,
    key: PRNGKeyArray,
    obs: Array,
    weights: Array,
    scales: Scales,
    _: Prior | None,
    held: tuple[str, ...],
) -> Emission:
    """In place of a `gibbs_step`: a random walk in each parameter, by about its standard error."""
    weights += _IMAGINED * weights.sum(1, keepdims=True) / jnp.maximum(weights.sum(), 1)
    names = [name for name in family.parameters() if name not in held]

    def terms_of(family: Emission) -> Float[Array, "n K"]:
        log = family.log_evidence(obs)
        return jnp.where((log == -jnp.inf) & (weights < 0.5), 0, weights * log)

    def try_each(state: tuple[Emission, Array], key: PRNGKeyArray) -> tuple[Any, None]:
        for name, own in zip(names, jax.random.split(key, len(names)), strict=True):
            (for_step, for_luck), value = jax.random.split(own), state[0].parameters()[name]
            stride, luck = jax.random.uniform(for_luck, (2,), value.dtype)
            by_state = value.shape[:1] == weights.shape[1:]
            seen = (
                weights.sum(0).reshape(-1, *[1] * (value.ndim - 1)) if by_state else weights.sum()
            )
            step = jax.random.normal(for_step, value.shape, value.dtype) * 0.3 * 30**stride
            moved = state[0].moved({name: step / jnp.sqrt((seen + 10) * value.size)}, scales.floor)
            terms = terms_of(moved)
            state = choose(jnp.log(luck) < (terms - state[1]).sum(), (moved, terms), state)
        return state, None

    keys = jax.random.split(key, _METROPOLIS_ROUNDS)
    return lax.scan(try_each, (family, terms_of(family)), keys)[0][0]


def _draw_parameters(
    key: PRNGKeyArray, model: Any, statistics: Statistics, objective: Objective
) -> Model:
    """A draw from P(parameters | path, obs)."""
    free = objective.free
    counts, alpha = (
        counts_of(model, free, statistics),
        concentrations_of(model, free, objective.prior),
    )
    last, *keys = jax.random.split(key, len(counts) + 1)
    tables = {n: dirichlet.draw(k, counts[n], alpha[n]) for k, n in zip(keys, counts, strict=True)}
    drawn = with_tables(model, tables)
    if isinstance(model, BinarySymmetricHMM):
        # Refusing a draw across eps = 1/2 is a Metropolis step for the prior cut off there.
        return drawn.with_parameters(h=jnp.where((drawn.h < 0) == (model.h < 0), drawn.h, model.h))
    if not set(free) & set(family_names(model)):
        return drawn
    family = model.emission_family()
    step = family.gibbs_step if family.defines("gibbs_step") else partial(_metropolis_step, family)
    family = step(last, statistics.obs, statistics.weights, *objective.for_family(model))
    return only(free, drawn.with_emission_family(family), model)


@jax.jit
def _split_rhat(traces: Float[Array, "chains draws"]) -> Float[Array, ""]:
    """Gelman and Rubin's ratio of the overall spread to that within each half of each chain."""
    draws = traces.shape[1] // 2
    halves = (traces - traces[0, -1])[:, -2 * draws :].reshape(-1, draws)
    within, between = halves.var(1, ddof=1).mean(), halves.mean(1).var(ddof=1)
    return jnp.where(within + between == 0, 1, jnp.sqrt((draws - 1) / draws + between / within))


@partial(compiled, static=("size", "sweeps"))
def _chains(
    key: PRNGKeyArray, start: Any, objective: Objective, size: int, sweeps: int
) -> tuple[Committee, Float[Array, "size sweeps"], Bool[Array, "size batch"]]:
    """Each chain's last model, its log-likelihoods, and which sequences its start could use."""

    def sweep(model: Model, key: PRNGKeyArray) -> tuple[Model, tuple[Array, Array]]:
        for_names, for_path, for_parameters = jax.random.split(key, 3)
        model, value = _draw_names(for_names, model, objective)
        seeds = random.seeds(for_path, objective.batch)
        path, ok = kernels.draw_path(model.weigh_chain(*objective.data), seeds, objective.schedule)
        statistics, _ = e_step(model, objective.with_labels(path))
        return _draw_parameters(for_parameters, model, statistics, objective), (value, ok)

    def chain(key: PRNGKeyArray, model: Model) -> tuple[Model, Array, Array]:
        model = lifted(model, objective.free, objective.prior, above=0)
        model = vary_like(model, (objective, jax.random.key_data(key)))
        model, history = lax.scan(sweep, model, jax.random.split(key, sweeps))
        values, ok = history
        return blanked(model, ok), values, ok.all(0)

    if isinstance(start, Committee):
        starts = start.resampled(size)
    else:
        starts = jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape)), start)
    members, values, ok = jax.vmap(chain)(jax.random.split(key, size), starts)
    return Committee(members), values, ok


def _sampled(
    key: PRNGKeyArray, problem: Problem, fixed: Names, prior: Prior | None, size: int, sweeps: int
) -> tuple[Committee, Float[Array, "size sweeps"]]:
    if prior is None:
        prior = Prior(stay=_STAYS_PER_OTHER_STATE * (problem.like.num_states - 1))
    start, objective = problem.model, Objective.of(problem, fixed, prior, for_mode=False)
    committee, values, ok = _chains(key, start, objective, size, sweeps)
    problem.require(ok[: len(start)] if isinstance(start, Committee) else ok.all(0))
    return problem.restored(committee), values


def sample_committee(
    key: PRNGKeyArray,
    start: Model | Committee,
    obs: Any,
    size: int,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    prior: Prior | None = None,
    sweeps: int = 200,
    schedule: Schedule = "auto",
) -> Committee:
    """Draws `size` models from P(parameters | obs, labels), each the end of its own Gibbs chain.

    A sweep may swap the names of two states, draws a path, and draws parameters given that path.
    Until labels name the states, members therefore disagree about the names. The binary symmetric
    model's symbols name its states, so its eps stays on the side of 1/2 where it starts.

    It warns if the R-hat of the second half of the sweeps is above 1.2; see `committee_rhat`.

    Args:
        start: a model for every chain to start from, or a committee to continue.
        prior: by default `Prior(stay=10 * (K - 1))`: states last. The prior alone says what is
            impossible; zeros in `start` do not.

    >>> import jax, bshmm_jax as bs
    >>> start = bs.Committee([bs.BinarySymmetricHMM(q, eps=0.1) for q in (0.01, 0.4)])
    >>> obs = [0, 0, 0, 1, 0, 0, 1, 1, 1, 1] * 3
    >>> bs.sample_committee(jax.random.key(1), start, obs, 2)
    Committee(2 members of BinarySymmetricHMM)
    """
    problem = Problem.of(start, obs, labels, lengths, schedule)
    committee, values = _sampled(
        key, problem, fixed, prior, whole_number(size, "size"), whole_number(sweeps, "sweeps")
    )
    can_judge = not is_traced(values) and sweeps >= _LEAST_SWEEPS_TO_JUDGE
    if can_judge and (rhat := float(_split_rhat(values[:, sweeps // 2 :]))) > _DOUBTFUL_RHAT:
        warn(
            f"the committee's chains have not converged (R-hat {rhat:.2f})",
            "raise sweeps, or pass the committee back as start",
        )
    return committee


def committee_rhat(
    key: PRNGKeyArray,
    committee: Committee,
    obs: Any,
    *,
    labels: Any = None,
    lengths: Any = None,
    fixed: Names = (),
    prior: Prior | None = None,
    sweeps: int = 200,
    schedule: Schedule = "auto",
) -> Float[Array, ""]:
    """Whether a committee's chains have converged: near 1 if so, and above 1.2 if clearly not.

    It runs the chains on, with the arguments of `sample_committee`, and gives the split R-hat of
    their log-likelihoods, which do not depend on how states are named. It cannot see a mode that
    no member has found.

    >>> import jax, bshmm_jax as bs
    >>> committee = bs.Committee([bs.BinarySymmetricHMM(q, eps=0.1) for q in (0.01, 0.4)])
    >>> obs = [0, 0, 0, 1, 0, 0, 1, 1, 1, 1] * 3
    >>> bool(bs.committee_rhat(jax.random.key(2), committee, obs) < 1.1)
    True
    """
    if not isinstance(committee, Committee):
        raise TypeError(f"committee must be a bs.Committee, not {type(committee).__name__}")
    problem = Problem.of(committee, obs, labels, lengths, schedule)
    sweeps = whole_number(sweeps, "sweeps", _LEAST_SWEEPS_TO_JUDGE)
    return _split_rhat(_sampled(key, problem, fixed, prior, len(committee), sweeps)[1])
