"""Committees from the posterior over parameters, by independent Gibbs chains."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import is_traced
from bshmm_jax.chain import philox
from bshmm_jax.chain.schedule import Plan, Schedule, vary_like
from bshmm_jax.inference.chains import on_posterior
from bshmm_jax.inference.counts import whole_number
from bshmm_jax.inference.data import Data, outline
from bshmm_jax.inference.jobs import Outcome, job
from bshmm_jax.inference.sampling import draw_path
from bshmm_jax.learning import gaussian
from bshmm_jax.learning.densities import log_prior
from bshmm_jax.learning.naming import renamed
from bshmm_jax.learning.priors import Prior, checked_prior
from bshmm_jax.learning.problem import (
    Free,
    Names,
    Problem,
    blanked,
    flat,
    free_fields,
    replaced,
    run,
    total,
)
from bshmm_jax.learning.results import warn
from bshmm_jax.learning.statistics import Statistics, path_statistics
from bshmm_jax.learning.tables import (
    concentrations_of,
    counts_of,
    family,
    lifted,
    require_counts_suffice,
    with_tables,
)
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.general import GaussianHMM, LogLikelihoodHMM

_STAYS_PER_OTHER_STATE = 10
_LEAST_SWEEPS_TO_JUDGE = 8
_DOUBTFUL_RHAT = 1.2


class _Settings(NamedTuple):
    free: Free
    size: int
    sweeps: int
    plan: Plan


@job(blank=(None, -jnp.inf))
def _path_and_likelihood(model: Model, data: Data, plan: Plan) -> Outcome:
    seeds = data.seeds
    assert seeds is not None
    return on_posterior(lambda t: (draw_path(t, seeds), t.log_total), model, data, plan)


def _with_rival(key: PRNGKeyArray, model: Model, free: Free) -> Model:
    """A stack of `model` and, if its names can change, itself with two states swapped."""
    states, models = model.num_states, [model]
    if states > 1 and not isinstance(model, BinarySymmetricHMM | LogLikelihoodHMM):
        pair = jax.random.choice(key, states, (2,), replace=False)
        swapped = renamed(model, jnp.arange(states).at[pair].set(pair[::-1]))
        models.append(replaced(model, {name: vars(swapped)[name] for name in free}))
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)


def _names_and_path(
    key: PRNGKeyArray, model: Model, data: Data, prior: Prior, settings: _Settings
) -> tuple[Model, Int[Array, "batch N"], Float[Array, ""], Bool[Array, " batch"]]:
    """Renames states or not, by Barker's rule with the path summed out, and then draws the path.

    Gibbs steps alone change a naming only by way of models that explain the data badly.
    """
    for_rival, for_paths, for_choice = jax.random.split(key, 3)
    rivals = _with_rival(for_rival, model, settings.free)
    seeded = data._replace(seeds=philox.seeds(for_paths, len(data.obs)))

    def judge(model: Model) -> tuple[Array, Any]:
        (path, values), ok = run(_path_and_likelihood, model, seeded, settings.plan)
        return log_prior(model, settings.free, prior, data), (model, path, values.sum(), ok)

    belief, outcomes = jax.vmap(judge)(rivals)
    scores = belief + outcomes[2]
    chosen = jax.random.categorical(for_choice, scores - jnp.nan_to_num(scores.max()))
    return jax.tree.map(lambda x: x[chosen], outcomes)


def _dirichlet(key: PRNGKeyArray, counts: Array, alpha: Array) -> Array:
    logs = jax.random.loggamma(key, jnp.where(alpha > 0, counts + alpha, 1), dtype=counts.dtype)
    # An entry that the prior allows must not round to 0, or a later label could be impossible.
    least = jnp.finfo(logs.dtype).tiny
    rows = jax.nn.softmax(jnp.where(alpha > 0, logs, -jnp.inf))
    return jnp.where(alpha > 0, jnp.maximum(rows, least), 0)


def _parameters(
    key: PRNGKeyArray, model: Model, statistics: Statistics, prior: Prior, floor: Any, free: Free
) -> Model:
    """A draw from P(parameters | path, obs)."""
    counts, alpha = counts_of(model, free, statistics), concentrations_of(model, free, prior)
    last, *keys = jax.random.split(key, len(counts) + 1)
    tables = {n: _dirichlet(k, counts[n], alpha[n]) for k, n in zip(keys, counts, strict=True)}
    drawn = with_tables(model, tables)
    if isinstance(model, BinarySymmetricHMM):
        # Refusing a draw across eps = 1/2 is a Metropolis step for the prior cut off there.
        h = vars(drawn)["h"]
        return replaced(drawn, {"h": jnp.where((h < 0) == (model.h < 0), h, model.h)})
    if floor is None or statistics.emission is None:
        return drawn
    return replaced(drawn, gaussian.drawn(last, model, free, statistics.emission, prior, floor))


def split_rhat(traces: Float[Array, "chains draws"]) -> Float[Array, ""]:
    """Gelman and Rubin's ratio of the overall spread to that within each half of each chain."""
    draws = traces.shape[1] // 2
    halves = (traces - traces[0, -1])[:, -2 * draws :].reshape(-1, draws)
    within, between = halves.var(1, ddof=1).mean(), halves.mean(1).var(ddof=1)
    return jnp.where(within + between == 0, 1, jnp.sqrt((draws - 1) / draws + between / within))


@partial(jax.jit, static_argnums=4)
def _chains(
    key: PRNGKeyArray, start: Any, data: Data, prior: Prior, settings: _Settings
) -> tuple[Committee, Float[Array, "size sweeps"], Bool[Array, "size batch"]]:
    """Each chain's last model, its log-likelihoods, and which sequences its start could use."""
    like = outline(start)
    data, floor = flat(like, data), None
    if family(like) is GaussianHMM:
        scales = gaussian.scales_of(data.obs)
        floor, prior = scales.floor, gaussian.completed(prior, scales)

    def sweep(model: Model, key: PRNGKeyArray) -> tuple[Model, tuple[Array, Array]]:
        for_path, for_parameters = jax.random.split(key)
        model, path, value, ok = _names_and_path(for_path, model, data, prior, settings)
        statistics = total(run(path_statistics, model, data._replace(path=path), settings.plan)[0])
        # NaN counts would never leave the gamma sampler's rejection loop.
        statistics = jax.tree.map(jnp.nan_to_num, statistics)
        model = _parameters(for_parameters, model, statistics, prior, floor, settings.free)
        return model, (value, ok)

    def chain(key: PRNGKeyArray, model: Model) -> tuple[Model, Array, Array]:
        model = vary_like(
            lifted(model, settings.free, prior, above=0), (data, jax.random.key_data(key))
        )
        model, history = lax.scan(sweep, model, jax.random.split(key, settings.sweeps))
        values, ok = history
        return blanked(model, ok), values, ok.all(0)

    if isinstance(start, Committee):
        starts = jax.tree.map(lambda x: x[jnp.arange(settings.size) % len(start)], start.members)
    else:
        starts = jax.tree.map(lambda x: jnp.broadcast_to(x, (settings.size, *x.shape)), start)
    members, values, ok = jax.vmap(chain)(jax.random.split(key, settings.size), starts)
    return Committee.unchecked(members=members), values, ok


def _sampled(
    key: PRNGKeyArray, start: Any, problem: Problem, prior: Prior | None, settings: _Settings
) -> tuple[Committee, Float[Array, "size sweeps"]]:
    like = outline(start)
    require_counts_suffice(like, settings.free, "sample_committee")
    if prior is None:
        prior = Prior(stay=_STAYS_PER_OTHER_STATE * (like.num_states - 1))
    prior = checked_prior(prior, like, for_mode=False)
    committee, values, ok = _chains(key, start, problem.compact, prior, settings)
    problem.require(start, ok[: len(start)] if isinstance(start, Committee) else ok.all(0))
    return committee, values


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
    problem, free = Problem.of(start, obs, labels, lengths), free_fields(outline(start), fixed)
    settings = _Settings(
        free, whole_number(size, "size"), whole_number(sweeps, "sweeps"), Plan.of(schedule)
    )
    committee, values = _sampled(key, start, problem, prior, settings)
    can_judge = not is_traced(values) and sweeps >= _LEAST_SWEEPS_TO_JUDGE
    if can_judge and (rhat := float(_rhat(values[:, sweeps // 2 :]))) > _DOUBTFUL_RHAT:
        warn(
            f"the committee's chains have not converged (R-hat {rhat:.2f}); raise sweeps, or "
            "pass the committee back as start"
        )
    return committee


_rhat = jax.jit(split_rhat)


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
    problem = Problem.of(committee, obs, labels, lengths)
    free, sweeps = (
        free_fields(outline(committee), fixed),
        whole_number(sweeps, "sweeps", _LEAST_SWEEPS_TO_JUDGE),
    )
    settings = _Settings(free, len(committee), sweeps, Plan.of(schedule))
    return _rhat(_sampled(key, committee, problem, prior, settings)[1])
