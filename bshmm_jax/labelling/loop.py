"""Ask, tell and estimate again, in rounds."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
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
from bshmm_jax.labelling.audit import ErrorEstimate
from bshmm_jax.labelling.candidates import Candidates
from bshmm_jax.labelling.history import History, Round
from bshmm_jax.labelling.labels_first import DEFAULT_AUDIT, DEFAULT_STRATEGY, LabelsFirst
from bshmm_jax.labelling.learner import Estimate, Learner
from bshmm_jax.labelling.log import CANT_TELL, NO_EDITS, Asked, Edits, Entry, Log, edits_at
from bshmm_jax.labelling.questions import Picks, Policy, answered_fairly, next_questions
from bshmm_jax.labelling.recording import NO_SITES, Mask, Recording, Sites
from bshmm_jax.labelling.relearning import SWEEPS, learner_of
from bshmm_jax.labelling.stopping import StoppingReport
from bshmm_jax.labelling.stored_log import StoredLog
from bshmm_jax.learning.parameters import Names
from bshmm_jax.learning.priors import Prior
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.models.stack import Stack

Index = tuple[np.ndarray, ...]


class LabellingLoop(StoredLog):
    """Chooses labels in rounds, each in the light of the answers so far.

    Call `ask` and `tell` in turn, or let `run` do so with an oracle. A batch shares one budget, and
    no site is asked about twice. With no model, begin with `from_data`. The loop lives on the
    host; under `jit` or `vmap`, compose `select`, `reveal` and `viterbi` instead.

    Args:
        model: a model; or a committee or stack, which decodes each site by its mean posterior.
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
        model: Model | Committee | Stack,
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
        sweeps: int = SWEEPS,
        audit: float = 0.0,
        states: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> None:
        values, lengths = as_sequences(obs, "obs", lengths)
        marginals = np.asarray(smooth(model, obs, lengths=lengths).marginals)  # checks the data
        real, count = np.asarray(marginals.any(-1)), marginals.shape[-1]
        doubt = arguments.checked_mistakes(mistakes, count)
        fixed = fixed if isinstance(fixed, str) else list(fixed)
        recording = Recording.of_array(values, real, lengths)
        self._start(
            learner_of(model, recording, doubt, learn, fixed, prior, sweeps),
            model,
            count,
            arguments.checked_policy(strategy, key, audit, exclude, cost, real.shape),
            arguments.given_labels(labels, real, count),
            arguments.true_states(states, real, count),
        )
        learn, sweeps = learn if callable(learn) else bool(learn), int(sweeps)
        self.learning: dict[str, Any] = {"learn": learn, "fixed": fixed, "prior": prior}  # to save
        self.learning |= {"sweeps": sweeps, "mistakes": doubt or 0.0}

    @classmethod
    def from_data(
        cls,
        obs: Any,
        num_states: int,
        *,
        labels: Any = None,
        lengths: Any = None,
        channels: bool | None = None,
        kind: str | None = None,
        key: PRNGKeyArray | None = None,
        strategy: str | Callable[..., Any] = DEFAULT_STRATEGY,
        exclude: Any = None,
        cost: Any = None,
        audit: float = DEFAULT_AUDIT,
        states: Any = None,
    ) -> Self:
        """A loop with no model given: after each round, `choose_model` stacks one by the labels.

        The first questions cover the data, and later ones go to the stack's smallest margins. Any
        other strategy scores its best member. Each site is decoded as its likeliest state. The
        arguments are those of `choose_model` and of the loop itself.

        >>> import numpy as np, bshmm_jax as bs
        >>> states = np.arange(400) // 50 % 2
        >>> obs = np.random.default_rng(0).normal(-2.0 * states)
        >>> loop = bs.LabellingLoop.from_data(obs, 2).run(states, budget=20, rounds=2)
        >>> bool((loop.decoded != states).mean() < 0.03)
        True
        """
        key = jax.random.key(0) if key is None else key
        values, lengths = as_sequences(obs, "obs", lengths)
        candidates = Candidates(key, values, num_states, lengths, channels, kind)
        real = np.asarray(real_sites(candidates.lengths, candidates.shape))
        count = candidates.states
        self = cls.of_learner(
            LabelsFirst(Recording.of_array(candidates.obs, real, lengths), candidates),
            None,
            count,
            arguments.checked_policy(strategy, key, audit, exclude, cost, real.shape),
            arguments.given_labels(labels, real, count),
            arguments.true_states(states, real, count),
        )
        self.learning = {"num_states": count, "channels": bool(channels), "kind": kind}
        return self

    @classmethod
    def of_learner(cls, *parts: Any) -> Self:
        """For this package: a loop from the arguments of `_start`, which are checked already."""
        self = object.__new__(cls)
        self._start(*parts)
        return self

    def _start(
        self,
        learner: Learner,
        model: Any,
        num_states: int,
        policy: Policy,
        given: Edits,
        truth: Int[np.ndarray, " sites"] | None,
    ) -> None:
        arguments.check_policy(policy, model, learner.mistakes)
        StoredLog.__init__(self, Log(len(learner.recording), (Entry(given),)))
        self.learner, self.recording, self.policy = learner, learner.recording, policy
        self.num_states, self.shape = num_states, learner.recording.shape
        self.history = History(learner, model, policy, truth)
        self.offered = NO_EDITS  # by the last `ask`
        self.files_seen: set[str] = set()  # digests of the saved loops that it may replace
        self.history.estimate(self.log)

    @property
    def estimate(self) -> Estimate:
        """All that follows from the answers so far, by flat site. It refits if they are new."""
        return self.history.estimate(self.log)

    @property
    def model(self) -> Any:
        """The model, committee or stack as it now stands."""
        return self.estimate.fitted.model

    @property
    def decoded(self) -> Int[Array, "*batch N"]:
        """The present estimate of the states.

        It is a MAP path; or for a committee or a stack, each site's likeliest state.
        """
        return jnp.asarray(self.estimate.path.reshape(self.shape))

    @property
    def marginals(self) -> Float[Array, "*batch N K"]:
        """The posterior of the states."""
        return jnp.asarray(self.estimate.marginals.reshape(*self.shape, -1))

    @property
    def labels(self) -> Int[Array, "*batch N"]:
        """The answers so far, and MISSING elsewhere."""
        return jnp.asarray(self.log.labels.astype(index_dtype(self.num_states)).reshape(self.shape))

    @property
    def curve(self) -> list[Round]:
        """A `Round` for the start, and one for each `tell`."""
        return [checkpoint.point for checkpoint in self.history.of(self.estimate.log)]

    @property
    def expected_errors(self) -> float:
        """The number of sites at which the model expects `decoded` to be wrong."""
        return self.estimate.expected_error * int(self.recording.real.sum())

    @property
    def error_estimate(self) -> ErrorEstimate:
        """The share of wrong sites as the audit's answers show it, whatever the model expects."""
        return self.learner.error_estimate(self.estimate)

    def when_to_stop(self, target: float | None = None) -> StoppingReport:
        """The expected error, what the last labels gained, what the audit shows, and advice.

        Args:
            target: the share of wrong sites that is good enough; by default 2%.

        >>> import bshmm_jax as bs
        >>> loop = bs.LabellingLoop(bs.BinarySymmetricHMM(q=0.5, eps=0.1), [0, 1, 1, 0])
        >>> loop.when_to_stop().sentences()[0]
        'The expected error is 10.0% of the rows, if the model is right.'
        """
        if target is not None:
            rule = "it is a share of the sites, between 0 and 1"
            target = float(one_number(target, "target", lambda x: (x > 0) & (x < 1), rule))
        return self.history.when_to_stop(self.estimate, target)

    def ask(self, budget: int = 1, *, min_worth: float | None = None) -> Index:
        """The next sites to label, best first, as an index: one array for each axis of `decoded`.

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
        budget = whole_number(budget, "budget", 0)
        self.offered, picks = self._questions(self.estimate, budget, NO_SITES, least)
        return np.unravel_index(picks.sites, self.shape)

    def tell(self, sites: Any, answers: Any, *, add: bool = False) -> None:
        """Takes in one answer for each site, and estimates again. If it fails, nothing changes.

        Args:
            sites: an index as `ask` gives it, of those sites or any others; for one sequence, also
                a list. A new answer replaces an old one. The audit questions of the last `ask`
                count if all are answered, or else up to the first question that is left out.
            answers: states, and None, NaN or MISSING for "don't know".
            add: whether these are labels that were not asked for. They count neither as questions
                nor as audits, and None takes a site's label away.
        """
        flat = arguments.flat_sites(sites, self.recording.real.reshape(self.shape))
        replies = np.atleast_1d(as_array(answers, "answers"))
        if replies.shape != flat.shape:
            raise ValueError(f"answers has shape {replies.shape}, but there are {len(flat)} sites")
        self._tell(flat, arguments.host_states(replies, "answers", self.num_states), add)

    def undo(self) -> None:
        """Takes back the last `tell`, round of `run` or answer on the page, and all it taught."""
        if not (own := [entry for entry in self.log.rounds if entry.author is not None]):
            raise ValueError("there is no round to undo")
        self.withdraw(own[-1])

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
        answer = arguments.answerer(
            oracle, self.recording.real.reshape(self.shape), self.num_states
        )
        left = whole_number(budget, "budget", 0)
        for rounds_left in range(whole_number(rounds, "rounds"), 0, -1):
            index = self.ask(-(-left // rounds_left), min_worth=min_worth)
            sites = np.ravel_multi_index(index, self.shape)
            if not len(sites):
                break
            replies: list[int] = []
            try:
                replies.extend(map(answer, sites.tolist()))
            finally:
                self._tell_what_fits(sites[: len(replies)], np.array(replies, int))
            left -= len(sites)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes everything but the observations and your own code to a file, for `load`.

        It refuses to replace any other kind of file, or a saved loop with answers that are new to
        this one.
        """
        from bshmm_jax.labelling import saved_loop

        saved_loop.save(self, Path(path))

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
            model: needed if its family is your own. The parameters come from the file.
            strategy, learn: needed if they were functions; they replace what the file has.
        """
        from bshmm_jax.labelling import saved_loop

        return saved_loop.load(cls, Path(path), obs, model, {"strategy": strategy, "learn": learn})

    def widget(
        self, names: Sequence[str] | None = None, path: str | os.PathLike[str] | None = None
    ) -> Any:
        """The labelling page, in a notebook. Its answers move this loop on.

        Args:
            names: a name for each state.
            path: where the loop is saved from now on, with each answer. If answers are saved there
                already, it goes on from them.
        """
        from bshmm_jax.labelling.page.widget import widget_of
        from bshmm_jax.labelling.saved_loop import SavedLoop

        if path is not None:
            self.keep_in(SavedLoop(Path(path).absolute(), self))
        return widget_of(self, names)

    def __repr__(self) -> str:
        return (
            f"LabellingLoop({self.curve[-1].labels} questions put, "
            f"{self.expected_errors:.4g} errors expected)"
        )

    # What the front ends of this package drive. Their sites are flat.

    def open_sites(self, log: Log | None = None) -> Mask:
        """Those that may still be asked about."""
        allowed = self.recording.real & ((log or self.log).answers == MISSING)
        return allowed if self.policy.exclude is None else allowed & ~self.policy.exclude

    def questions(
        self, budget: int, skipped: Sites = NO_SITES, estimate: Estimate | None = None
    ) -> Edits:
        """The next questions, each with the errors that its answer is expected to remove."""
        estimate = estimate or self.estimate
        questions, picks = self._questions(estimate, budget, skipped, -np.inf)
        questions["gain"] = self.learner.errors_removed(estimate, picks, self.policy)
        return questions

    def _questions(
        self, estimate: Estimate, budget: int, skipped: Sites, min_worth: float
    ) -> tuple[Edits, Picks]:
        def pick(barred: Mask, count: int) -> Picks:
            sites, worth = self.learner.questions(estimate, barred, count, self.policy)
            return Picks(sites[~(worth < min_worth)], worth[~(worth < min_worth)])

        is_open = self.open_sites(estimate.log)
        is_open[skipped] = False
        dealt = len(np.union1d(np.flatnonzero(estimate.log.answers != MISSING), skipped))
        questions, picks = next_questions(estimate.log, is_open, dealt, budget, self.policy, pick)
        questions["decoded"] = estimate.path[picks.sites]
        return questions, picks

    def _tell(self, sites: Sites, replies: Int[np.ndarray, " questions"], add: bool) -> None:
        if not len(sites):
            return
        questions, log = NO_EDITS, self.log
        if not add:
            unsure = np.where(log.answers[sites] == MISSING, CANT_TELL, log.answers[sites])
            replies, offered = np.where(replies == MISSING, unsure, replies), self.offered
            answered = np.isin(offered["first"], sites) | (log.asked[offered["first"]] > 0)
            questions = np.append(
                edits_at(sites, asked=Asked.PLAIN), answered_fairly(offered, answered)
            )
        entry = self.record(sites, replies, questions, author=self)
        try:
            self.history.estimate(self.log)
        except Exception:  # after Ctrl-C the answers stay, and the refit is left for later
            self.withdraw(entry)
            raise

    def _tell_what_fits(self, sites: Sites, replies: Int[np.ndarray, " questions"]) -> None:
        """Someone may have worked hard for these answers, so one bad one must not cost the rest."""
        try:
            self._tell(sites, replies, add=False)
        except ValueError:
            for one in np.arange(len(sites))[:, None]:
                with contextlib.suppress(ValueError):
                    self._tell(sites[one], replies[one], add=False)
            raise
