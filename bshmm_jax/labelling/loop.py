"""Ask, tell and estimate again, in rounds."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import (
    MISSING,
    as_array,
    as_sequences,
    index_dtype,
    one_number,
    real_sites,
    whole_number,
)
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.labelling import arguments
from bshmm_jax.labelling.answers import Asked, answers_of
from bshmm_jax.labelling.audit import ErrorEstimate
from bshmm_jax.labelling.candidates import Candidates
from bshmm_jax.labelling.engine import Engine, Fitted, Learner, Round
from bshmm_jax.labelling.labels_first import DEFAULT_AUDIT, DEFAULT_STRATEGY, LabelsFirst
from bshmm_jax.labelling.recording import Recording, Sites
from bshmm_jax.labelling.relearning import learner_of
from bshmm_jax.learning.parameters import Names
from bshmm_jax.learning.priors import Prior
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.selection.budgets import checked_cost, checked_exclude

Index = tuple[np.ndarray, ...]


class LabellingLoop:
    """Chooses labels in rounds, each in the light of the answers so far.

    Call `ask` and `tell` in turn, or let `run` do so with an oracle. A batch shares one budget, and
    no site is asked about twice. With no model, begin with `from_data`. The loop lives on the
    host; under `jit` or `vmap`, compose `select`, `reveal` and `viterbi` instead.

    Args:
        model: a model, or a committee, which decodes each site by its members' mean posterior.
        strategy: one of `select`'s; or "excerpt", for consecutive sites, by `best_excerpt`.
        labels: answers that are in hand already.
        exclude, cost: as for `select`.
        mistakes: the probability that an answer is wrong. Decoding then weighs each answer against
            the observations. Sites are still scored as if the next answer would be right.
        learn: whether to refit the model, or resample the committee, at the start and after each
            round. A single model is first asked about one sure site of each state, and its states
            are renamed after the answers. A function of `(model, obs)` is called instead, with
            `labels=` and any `lengths=`, and returns the next model.
        fixed, prior, sweeps: as for `fit_em` and `sample_committee`. A single model's default prior
            adds a tenth of a count to everything, so that no answer is impossible.
        audit: the share of questions that are drawn at random, for `error_estimate`.
        states: the true states, only to measure the error.
        key: for "random", audits and learning; by default `jax.random.key(0)`.

    >>> import bshmm_jax as bs
    >>> obs, states = [0, 0, 0, 1, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1, 1]
    >>> loop = bs.LabellingLoop(bs.BinarySymmetricHMM(0.05, 0.1), obs, states=states)
    >>> [point.error for point in loop.run(states, budget=1).curve]
    [0.25, 0.0]
    """

    def __init__(
        self,
        model: Model | Committee,
        obs: Any,
        *,
        strategy: str | Callable[..., Any] = "gain",
        labels: Any = None,
        lengths: Any = None,
        exclude: Any = None,
        cost: Any = None,
        mistakes: float = 0.0,
        learn: bool | Callable[..., Any] = False,
        fixed: Names = (),
        prior: Prior | None = None,
        sweeps: int = 50,
        audit: float = 0.0,
        states: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> None:
        values, lengths = as_sequences(obs, "obs", lengths)
        marginals = np.asarray(smooth(model, obs, lengths=lengths).marginals)  # checks the data
        self._real, self._count = np.asarray(marginals.any(-1)), marginals.shape[-1]
        recording = Recording.of_array(values, self._real, lengths)
        fixed = fixed if isinstance(fixed, str) else list(fixed)
        self._learning = {"learn": learn, "fixed": fixed, "prior": prior, "sweeps": sweeps}
        doubt = arguments.checked_mistakes(mistakes, self._count)
        learner = learner_of(model, recording, doubt, learn, fixed, prior, sweeps)
        self._start(
            model, recording, learner, labels, strategy, exclude, cost, doubt, audit, states, key
        )

    @classmethod
    def from_data(
        cls,
        obs: Any,
        num_states: int,
        *,
        labels: Any = None,
        lengths: Any = None,
        channels: bool = False,
        kind: str | None = None,
        key: PRNGKeyArray | None = None,
        strategy: str | Callable[..., Any] = DEFAULT_STRATEGY,
        exclude: Any = None,
        cost: Any = None,
        audit: float = DEFAULT_AUDIT,
        states: Any = None,
    ) -> Self:
        """A loop with no model given: after each round, `choose_model` picks one by the labels.

        The first questions cover the data, and each site is decoded as its likeliest state. The
        arguments are those of `choose_model` and of the loop itself.

        >>> import numpy as np, bshmm_jax as bs
        >>> states = np.arange(400) // 50 % 2
        >>> obs = np.random.default_rng(0).normal(-2.0 * states)
        >>> loop = bs.LabellingLoop.from_data(obs, 2).run(states, budget=20, rounds=2)
        >>> bool((loop.decoded != states).mean() < 0.03)
        True
        """
        self, key = object.__new__(cls), jax.random.key(0) if key is None else key
        values, lengths = as_sequences(obs, "obs", lengths)
        candidates = Candidates(key, values, num_states, lengths, channels, kind)
        self._real = np.asarray(real_sites(candidates.lengths, candidates.shape))
        self._count = candidates.states
        self._learning = {"num_states": num_states, "channels": channels, "kind": kind}
        recording = Recording.of_array(candidates.obs, self._real, lengths)
        self._start(
            None,
            recording,
            LabelsFirst(recording, candidates),
            labels,
            strategy,
            exclude,
            cost,
            None,
            audit,
            states,
            key,
        )
        return self

    def _start(
        self,
        model: Any,
        recording: Recording,
        learner: Learner,
        labels: Any,
        strategy: Any,
        exclude: Any,
        cost: Any,
        mistakes: float | None,
        audit: Any,
        states: Any,
        key: PRNGKeyArray | None,
    ) -> None:
        real, count = self._real, self._count
        arguments.check_strategy(strategy, isinstance(model, Committee), mistakes is not None)
        rule = "it is a share of the questions, from 0 to 1"
        self._engine = Engine(
            recording,
            learner,
            jax.random.key(0) if key is None else key,
            strategy,
            audit=float(one_number(audit, "audit", lambda x: (x >= 0) & (x <= 1), rule)),
            mistakes=mistakes,
            exclude=arguments.at_each_site(checked_exclude(exclude, real.shape), real.shape),
            cost=arguments.at_each_site(checked_cost(cost, real.shape), real.shape),
            truth=None if states is None else arguments.states_at(states, "states", real, count),
        )
        self._offered: dict[int, int] = {}  # why `ask` last named each site that awaits its answer
        self._engine.start(model, answers_of(arguments.states_at(labels, "labels", real, count)))

    @property
    def model(self) -> Any:
        """The model or committee as it now stands."""
        return self._engine.estimate.fitted.model

    @model.setter
    def model(self, model: Model | Committee) -> None:
        engine, old = self._engine, self._engine.estimate
        estimate = engine.estimated(old.answers, Fitted(model), old.path)
        engine.progress = engine.progress._replace(estimate=estimate)

    @property
    def decoded(self) -> Int[Array, "*batch N"]:
        """The present estimate of the states.

        It is a MAP path; or for a committee and after `from_data`, each site's likeliest state.
        """
        return jnp.asarray(self._engine.estimate.path.reshape(self._real.shape))

    @property
    def path(self) -> Int[Array, "*batch N"]:
        """The same as `decoded`."""
        return self.decoded

    @property
    def marginals(self) -> Float[Array, "*batch N K"]:
        """The posterior of the states."""
        return jnp.asarray(self._engine.estimate.marginals.reshape(*self._real.shape, -1))

    @property
    def labels(self) -> Int[Array, "*batch N"]:
        """The answers so far, and MISSING elsewhere."""
        labels = self._engine.estimate.answers["state"].astype(index_dtype(self._count))
        return jnp.asarray(labels.reshape(self._real.shape))

    @property
    def curve(self) -> list[Round]:
        """A `Round` for the start, and one for each `tell`."""
        return self._engine.progress.curve

    @property
    def expected_errors(self) -> float:
        """The number of sites at which the model expects `path` to be wrong."""
        return self.curve[-1].expected_error * int(self._real.sum())

    @property
    def error_estimate(self) -> ErrorEstimate:
        """The share of wrong sites as the audit's answers show it, whatever the model expects."""
        return self._engine.error_estimate()

    def ask(self, budget: int = 1, *, min_worth: float | None = None) -> Index:
        """The next sites to label, best first, as an index: one array for each axis of `path`.

        They are fewer than `budget`, or none, when no more are open or worth asking about. Asking
        again gives the same sites.

        Args:
            min_worth: leaves out the sites that are worth less than this for each unit of their
                cost. Worth is in errors removed for "optimal", "gain", "marginal_gain" and
                "domains", in nats for "excerpt", and otherwise the strategy's score.
        """
        least = -np.inf
        if min_worth is not None:
            least = float(one_number(min_worth, "min_worth", lambda x: x >= 0, "it is 0 or more"))
        questions = self._engine.questions(whole_number(budget, "budget", 0), min_worth=least)
        self._offered.update(zip(questions.sites.tolist(), questions.asked.tolist(), strict=True))
        return np.unravel_index(questions.sites, self._real.shape)

    def tell(self, sites: Any, answers: Any, *, add: bool = False) -> None:
        """Takes in one answer for each site, and estimates again. If it fails, nothing changes.

        Args:
            sites: an index as `ask` gives it, of those sites or any others; for one sequence, also
                a list. A new answer replaces an old one.
            answers: states, and None, NaN or MISSING for "don't know".
            add: whether these are labels that were not asked for. They count neither as questions
                nor as audits, and None takes a site's label away.
        """
        flat = arguments.flat_sites(sites, self._real)
        replies = np.atleast_1d(as_array(answers, "answers"))
        if replies.shape != flat.shape:
            raise ValueError(f"answers has shape {replies.shape}, but there are {len(flat)} sites")
        self._take(flat, arguments.host_states(replies, "answers", self._count), add)

    def undo(self) -> None:
        """Takes back the last `tell`, or round of `run`, with all that was learned from it."""
        if not self._engine.progress.history:
            raise ValueError("there is no round to undo")
        sites = self._engine.progress.history[-1].sites
        asked = self._engine.estimate.answers["asked"][sites]
        self._engine.undo()
        self._offered.update(zip(sites[asked > 0].tolist(), asked[asked > 0].tolist(), strict=True))

    def run(
        self, oracle: Any, budget: int, rounds: int = 1, *, min_worth: float | None = None
    ) -> Self:
        """Puts up to `budget` more questions to `oracle`, shared evenly among `rounds`.

        It stops early when `ask` finds nothing. If the oracle raises an error, or gives an answer
        that the model rules out, the loop keeps all other answers and can be run again.

        Args:
            oracle: an array of each site's answer; or a function, `oracle(site)` or for a batch
                `oracle(sequence, site)`. None, NaN or MISSING is "don't know".
        """
        answer = arguments.answerer(oracle, self._real, self._count)
        left = whole_number(budget, "budget", 0)
        for rounds_left in range(whole_number(rounds, "rounds"), 0, -1):
            index = self.ask(-(-left // rounds_left), min_worth=min_worth)
            sites = np.ravel_multi_index(index, self._real.shape)
            if not len(sites):
                break
            replies: list[int] = []
            try:
                replies.extend(map(answer, sites.tolist()))
            finally:
                self._take_what_fits(sites[: len(replies)], np.array(replies, int))
            left -= len(sites)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes everything but the observations and your own code to a file, for `load`."""
        from bshmm_jax.labelling.loop_file import write_loop

        write_loop(self, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        obs: Any,
        *,
        model: Model | Committee | None = None,
        strategy: str | Callable[..., Any] | None = None,
        learn: bool | Callable[..., Any] | None = None,
    ) -> Self:
        """The loop that `save` wrote, which goes on as that one would have.

        Args:
            obs: the same observations; others are refused.
            model: needed if its class is your own. The parameters come from the file.
            strategy, learn: needed if they were functions; they replace what the file has.
        """
        from bshmm_jax.labelling.loop_file import read_loop

        return read_loop(cls, path, obs, model, {"strategy": strategy, "learn": learn})

    def widget(
        self, names: Sequence[str] | None = None, path: str | os.PathLike[str] | None = None
    ) -> Any:
        """The labelling page, in a notebook. Its answers move this loop on.

        Args:
            names: a name for each state.
            path: where the loop is saved with each answer, for `load`.
        """
        from bshmm_jax.labelling.page.widget import widget_of

        return widget_of(self, names, path)

    def __repr__(self) -> str:
        return (
            f"LabellingLoop({self.curve[-1].labels} questions put, "
            f"{self.expected_errors:.4g} errors expected)"
        )

    def _take(
        self, sites: Sites, replies: Int[np.ndarray, " questions"], add: bool = False
    ) -> None:
        if not len(sites):
            return
        answers = self._engine.estimate.answers.copy()
        states, asked = answers["state"][sites], answers["asked"][sites]
        if add:
            states, asked = replies, np.where(replies == MISSING, Asked.NEVER, asked)
        else:
            # A site that has an answer was not open, and so cannot have been drawn for the audit.
            offered = [self._offered.get(site, Asked.PLAIN) for site in sites.tolist()]
            fresh = np.where(states == MISSING, offered, Asked.PLAIN)
            states, asked = (
                np.where(replies == MISSING, states, replies),
                np.where(asked, asked, fresh),
            )
        answers[sites] = answers_of(states, asked)
        self._engine.revise(answers)
        for site in sites.tolist():
            self._offered.pop(site, None)

    def _take_what_fits(self, sites: Sites, replies: Int[np.ndarray, " questions"]) -> None:
        """Someone may have worked hard for these answers, so one bad one must not cost the rest."""
        try:
            self._take(sites, replies)
        except ValueError:
            for one in np.arange(len(sites))[:, None]:
                with contextlib.suppress(ValueError):
                    self._take(sites[one], replies[one])
            raise
