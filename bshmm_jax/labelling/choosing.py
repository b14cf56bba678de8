"""Choosing a model by how well it foretells labels that it has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from bshmm_jax._arrays import MISSING, as_codes, as_sequences, per_site, real_sites
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.labelling.candidates import Candidates, Labels
from bshmm_jax.models.general import EmissionHMM

_POWERS = (1, 0.5, 0.2)
_FOLDS = 4
# No label costs more than one of this probability, since it may be the label that is wrong.
_LEAST_PROBABILITY = 0.01


@dataclass(frozen=True)
class Choice:
    """What `choose_model` returns.

    Attributes:
        name: the chosen candidate, in words.
        losses: for each candidate, its loss in nats at each label while that was held out.
    """

    model: EmissionHMM
    name: str
    losses: dict[str, Float[np.ndarray, " labels"]]

    @property
    def table(self) -> Any:
        """The candidates in pandas, best first: the mean `loss` and its standard `error`."""
        import pandas as pd

        losses = pd.DataFrame(self.losses)
        table = pd.DataFrame(
            {"loss": losses.mean(), "error": losses.sem(), "chosen": losses.columns == self.name}
        )
        return (
            table.rename_axis("candidate")
            .reset_index()
            .sort_values("loss", kind="stable", ignore_index=True)
        )

    def __repr__(self) -> str:
        return f"Choice({self.name!r}, of {len(self.losses)} candidates)"


def _title(maker: str, power: float) -> str:
    return maker if power == 1 else f"{maker}, tempered by {power}"


def _tempered(model: EmissionHMM, power: float) -> EmissionHMM:
    return model if power == 1 else model.with_emission_family(Tempered(model.emission, power))


def rebuilt(candidates: Candidates, name: str, labels: Labels) -> EmissionHMM | None:
    """The candidate of that name, made from these labels."""
    for maker, make in candidates.makers.items():
        for power in _POWERS:
            if name == _title(maker, power):
                return candidates.restored(_tempered(make(labels), power))
    return None


def chosen(candidates: Candidates, labels: Labels) -> Choice:
    sites = np.flatnonzero(labels.ravel() >= 0)
    answers = labels.ravel()[sites]
    losses = {_title(m, p): np.zeros(len(sites)) for m in candidates.makers for p in _POWERS}
    # The labels of an interval stay together, or each would give its neighbours away.
    run = np.cumsum((np.diff(sites, prepend=-2) > 1) | (np.diff(answers, prepend=-1) != 0)) - 1
    # Dealt out state by state, so that each fold leaves some labels of every state.
    firsts = np.flatnonzero(np.diff(run, prepend=-1))
    folds = (np.argsort(np.argsort(answers[firsts], kind="stable")) % _FOLDS)[run]
    for fold in np.unique(folds):
        held, fewer = folds == fold, labels.copy()
        fewer.flat[sites[held]] = MISSING
        for maker, make in candidates.makers.items():
            model = make(fewer)
            for power in _POWERS:
                right = candidates.marginals(_tempered(model, power), fewer)[
                    sites[held], answers[held]
                ]
                losses[_title(maker, power)][held] = -np.log(np.fmax(right, 0) + _LEAST_PROBABILITY)
    name = plain = next(iter(losses))
    if len(firsts) > 1:
        by_run = {
            title: np.bincount(run, loss) / np.bincount(run) ** 0.5
            for title, loss in losses.items()
        }
        best = min(by_run, key=lambda title: by_run[title].mean())
        lead = by_run[plain] - by_run[best]
        name = best if lead.mean() > lead.std(ddof=1) / len(lead) ** 0.5 else plain
    best_model = rebuilt(candidates, name, labels)
    assert best_model is not None
    return Choice(best_model, name, losses)


def choose_model(
    key: PRNGKeyArray,
    obs: Any,
    labels: Any,
    num_states: int,
    *,
    lengths: Any = None,
    channels: bool = False,
    kind: str | None = None,
) -> Choice:
    """The model whose states are the labels' states, among families, starts and temperings.

    An unsupervised fit finds the clusters that explain the readings best, which need not be the
    states that you mean. So each candidate is judged by four-fold cross-validation on the labels,
    and the plain fit stays unless another beats it by a standard error. It runs on the host.

    Args:
        labels: (..., N), with MISSING or NaN where there is none; or None.
        channels: whether the last axis of `obs` holds channels rather than sites.
        kind: "symbols", "counts", "measurements", or "probabilities" from a classifier. By default
            whole numbers below 8 (or `num_states`) are symbols, channels that sum to 1 are
            probabilities, and anything else is a measurement.

    >>> import jax, numpy as np, bshmm_jax as bs
    >>> states = np.arange(400) // 50 % 2
    >>> obs = np.random.default_rng(0).normal(-2.0 * states)
    >>> labels = np.where(np.arange(400) % 37 == 0, states, bs.MISSING)
    >>> model = bs.choose_model(jax.random.key(0), obs, labels, 2).model
    >>> bool((bs.viterbi(model, obs) != states).mean() < 0.03)
    True
    """
    values, lengths = as_sequences(obs, "obs", lengths)
    candidates = Candidates(key, values, num_states, lengths, channels, kind)
    shape, lengths = candidates.shape, candidates.lengths
    given = (
        np.full(shape, MISSING) if labels is None else per_site(labels, "labels", shape, lengths)
    )
    return chosen(
        candidates,
        np.array(as_codes(given, "labels", candidates.states, "state", real_sites(lengths, shape))),
    )
