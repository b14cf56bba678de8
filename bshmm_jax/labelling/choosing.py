"""Stacking models by how well they foretell labels that they have not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from bshmm_jax._arrays import as_sequences
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.labelling.arguments import states_at
from bshmm_jax.labelling.candidates import Candidates, Evidence, Shares
from bshmm_jax.labelling.stacking import calibrating_temperature, losses, stacking_weights
from bshmm_jax.labelling.stretches import Labels, Stretches
from bshmm_jax.models.general import EmissionHMM, LogLikelihoodHMM
from bshmm_jax.models.stack import Stack, mixed

_POWERS = (1, 0.3, 0.1)
_TREES, _TREES_A_FOLD = 100, 30
_LABELS_TO_SETTLE_A_FAMILY = 40


@dataclass(frozen=True)
class Choice:
    """What `choose_model` returns.

    Attributes:
        stack: the mixture of the candidates, calibrated; decode with `bs.smooth`.
        model, name: its best single member, and that in words.
        losses: for each candidate, its loss in nats at each label while that was held out.
        weights: each candidate's weight in the stack.
    """

    stack: Stack
    model: Any
    name: str
    losses: dict[str, Float[np.ndarray, " labels"]]
    weights: dict[str, float]

    @property
    def table(self) -> Any:
        """The candidates in pandas, best first: mean `loss`, its standard `error`, and `weight`."""
        import pandas as pd

        losses = pd.DataFrame(self.losses)
        columns = {"loss": losses.mean(), "error": losses.sem(), "weight": self.weights}
        table = pd.DataFrame(columns).assign(chosen=lambda rows: rows.index == self.name)
        return (
            table.rename_axis("candidate")
            .reset_index()
            .sort_values("loss", kind="stable", ignore_index=True)
        )

    def __repr__(self) -> str:
        return f"Choice({self.name!r} and {len(self.stack.members) - 1} more in a stack)"


class Stacked(NamedTuple):
    """A choice, with what it says of the recording that it was made on.

    Attributes:
        held_out: at each labelled row, the state that was decoded while its stretch was withheld.
    """

    choice: Choice
    marginals: Shares
    held_out: Int[np.ndarray, " rows"]


class _Member(NamedTuple):
    """`held_out` are its marginals at the labelled rows, each from the fold that withheld it."""

    name: str
    evidence: Evidence
    power: float
    chain: LogLikelihoodHMM
    held_out: Float[np.ndarray, "labelled K"]

    def model(self) -> EmissionHMM:
        family = self.evidence.family
        family = family if self.power == 1 else Tempered(family, self.power)
        return EmissionHMM.of_family(family, **vars(self.chain))


Source = Callable[[Stretches], dict[str, Evidence]]


class _Trials:
    """Cross-validates the members that a source of evidence makes with a chain at each power."""

    def __init__(self, candidates: Candidates, known: Stretches) -> None:
        self._candidates, self._known, self._folds = candidates, known, list(known.folds())

    def members(self, source: Source, in_a_fold: Source, chainless: bool = False) -> list[_Member]:
        candidates, known, members = self._candidates, self._known, []
        fewer = [in_a_fold(candidates.stretches(fold.learning)) for fold in self._folds]
        for name, evidence in source(known).items():
            chain, chains = candidates.first_chain(known), {}
            for power in _POWERS:  # each goes on from the last, whose evidence showed more
                chain = candidates.fitted_chain(chain, power * evidence.log, known.labels)
                chains[name if power == 1 else f"{name}, tempered by {power}"] = power, chain
            if chainless:
                shares = np.tile(vars(evidence.family)["prior"], (candidates.states, 1))
                chains[f"{name}, with no chain"] = 1, candidates.chain(shares[0], shares)
            for title, (power, chain) in chains.items():
                held_out = self._held_out(chain, [power * each[name].log for each in fewer])
                members.append(_Member(title, evidence, power, chain, held_out))
        return members

    def _held_out(self, chain: LogLikelihoodHMM, logs: list[Shares]) -> np.ndarray:
        held_out = np.empty((len(self._known.rows), self._candidates.states))
        for fold, log in zip(self._folds, logs, strict=True):
            marginals = self._candidates.marginals(chain, log, fold.decoding)
            held_out[fold.held] = marginals[self._known.rows[fold.held]]
        return held_out


def _right(members: list[_Member], known: Stretches) -> Float[np.ndarray, "members labelled"]:
    """The probability that each gave to each held-out label."""
    return np.array([x.held_out[np.arange(len(known.rows)), known.answers] for x in members])


def _cannot_win(plain: list[_Member], trees: list[_Member], known: Stretches) -> bool:
    """Whether many labels put the best of the trees clearly ahead of every plain family."""
    if len(known.states) < _LABELS_TO_SETTLE_A_FAMILY:
        return False

    def best_by_stretch(members: list[_Member]) -> np.ndarray:
        each = losses(_right(members, known)) / known.sizes
        return np.bincount(known.stretch, each[each.sum(1).argmin()])

    lead = best_by_stretch(plain) - best_by_stretch(trees)
    return bool(lead.mean() > 2 * lead.std() / len(lead) ** 0.5)


def _members(candidates: Candidates, known: Stretches) -> list[_Member]:
    """The one that needs fewest labels is first, and the trees with no chain are last."""
    trials = _Trials(candidates, known)
    plain = trials.members(candidates.plain, candidates.plain)
    many, few = (partial(candidates.trees, count=count) for count in (_TREES, _TREES_A_FOLD))
    trees = trials.members(many, few, chainless=True)
    if _cannot_win(plain, trees, known):
        return plain + trees
    refitted = trials.members(candidates.refitted, candidates.refitted)
    return (plain + refitted if candidates.symbols_may_be_states else refitted + plain) + trees


def _favour(members: int, known: Stretches, states: int) -> Float[np.ndarray, " members"]:
    """The labels that each member is imagined to have foretold alone.

    The first needs fewest labels, so it leads while they are few or have not shown every state.
    The last is never quite sure, and so keeps the stack from being so.
    """
    favour = np.zeros(members)
    favour[0] = 100 / (10 + len(known.states)) + 2 * (states - len(set(known.states)))
    favour[-1] = 0.5
    return favour


def stacked(candidates: Candidates, labels: Labels) -> Stacked:
    known = candidates.stretches(labels)
    members, counts = _members(candidates, known), 1 / known.sizes
    right = _right(members, known)
    weights = stacking_weights(right, counts, _favour(len(members), known, candidates.states))
    kept, shares = [members[i] for i in np.flatnonzero(weights)], weights[weights > 0]
    held_out = mixed([member.held_out for member in kept], shares, 1)
    each = [candidates.marginals(x.chain, x.power * x.evidence.log, labels) for x in kept]
    mixture = mixed(each, shares.tolist(), 1)
    temperature = calibrating_temperature(held_out, known.answers, counts, mixture)

    stack = Stack([candidates.restored(member.model()) for member in kept], shares, temperature)
    names = [member.name for member in members]
    choice = Choice(
        stack,
        stack.best,
        kept[shares.argmax()].name,
        dict(zip(names, losses(right), strict=True)),
        dict(zip(names, weights.tolist(), strict=True)),
    )
    decoded = labels.copy()
    decoded[known.rows] = held_out.argmax(1)
    return Stacked(choice, mixed([mixture], [1], temperature), decoded)


def choose_model(
    key: PRNGKeyArray,
    obs: Any,
    labels: Any,
    num_states: int,
    *,
    lengths: Any = None,
    channels: bool | None = None,
    kind: str | None = None,
) -> Choice:
    """Models whose states are the labels' states, mixed by how well they foretell the labels.

    The candidates are plain families, and trees that see each site's neighbourhood, each as the
    evidence of a chain at several temperings. Four-fold cross-validation, with a stretch of labels
    as one label, gives their weights in the `stack` and its temperature. It runs on the host.

    Args:
        labels: (..., N), with MISSING or NaN where there is none; or None.
        channels: whether the last axis of `obs` holds channels rather than sites. A tall, narrow
            array must say.
        kind: "symbols", "counts", "measurements", or "probabilities" from a classifier. By default
            whole numbers below 8 (or `num_states`) are symbols, channels that sum to 1 are
            probabilities, and anything else is a measurement.

    >>> import jax, numpy as np, bshmm_jax as bs
    >>> states = np.arange(400) // 50 % 2
    >>> obs = np.random.default_rng(0).normal(-2.0 * states)
    >>> labels = np.where(np.arange(400) % 37 == 0, states, bs.MISSING)
    >>> choice = bs.choose_model(jax.random.key(0), obs, labels, 2)
    >>> bool((bs.viterbi(choice.model, obs) != states).mean() < 0.03)
    True
    """
    values, lengths = as_sequences(obs, "obs", lengths)
    candidates = Candidates(key, values, num_states, lengths, channels, kind)
    given = states_at(labels, "labels", candidates.real, candidates.states)
    return stacked(candidates, given[candidates.real.ravel()]).choice
