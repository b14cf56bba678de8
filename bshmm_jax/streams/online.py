"""Asking for labels as a stream passes: to correct the path, or to tell models apart."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, as_array, as_codes, index_dtype, one_number, whole_number
from bshmm_jax.kernels import Schedule
from bshmm_jax.kernels.chain import Chain, Forward
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee
from bshmm_jax.selection.information import several, votes
from bshmm_jax.streams.decoding import StreamingViterbi
from bshmm_jax.streams.windows import SMALLEST_SIZE, LogEvidence, Stream, Window, require_possible

# Below this, a gain is rounding error.
_LEAST_GAIN = 1e-6


class _Questions:
    """Puts questions to an oracle, and keeps the answers until their chunk has been taken.

    A chunk that fails is pushed again, and nobody should have to answer twice.
    """

    def __init__(self, oracle: Callable[[int], Any] | Any, states: int) -> None:
        self._oracle = oracle if callable(oracle) else np.asarray(as_array(oracle, "oracle"))
        if isinstance(self._oracle, np.ndarray) and self._oracle.ndim != 1:
            raise ValueError(
                "oracle must be a function of a site, or an array of each site's state"
            )
        self._states = states
        self.answers: dict[int, int] = {}

    def _ask(self, site: int) -> int:
        if not isinstance(self._oracle, np.ndarray):
            answer = self._oracle(site)
        elif site < len(self._oracle):
            answer = self._oracle[site]
        else:
            raise ValueError(f"oracle has {len(self._oracle)} states, too few for site {site}")
        name = f"the oracle's answer for site {site}"
        state = as_codes(answer, name, self._states, "state")
        if state.ndim:
            raise ValueError(f"{name} has shape {state.shape}; give one state, or None")
        return int(state)

    def label(self, window: Window, site: int, possible: Callable[[Window], bool]) -> Window:
        """`window` with the oracle's answer for `site`, which must leave it `possible`."""
        state = self.answers.pop(site) if site in self.answers else self._ask(site)
        if state != MISSING:
            window = window._replace(rows=window.rows.copy())
            window.rows[:, site - window.start, np.arange(self._states) != state] = -np.inf
            if not possible(window):
                raise ValueError(
                    f"the oracle's answer for site {site} is {state}, which the model rules out; "
                    "push the chunk again with another answer, or None"
                )
        self.answers[site] = state
        return window


def _errors_removed(chain: Chain, schedule: Schedule) -> tuple[Forward, Float[Array, " size"]]:
    """The forward pass, and the score of the strategy "gain", as far as the window can tell."""
    path, _ = kernels.viterbi(chain, None, schedule)
    (gain, wrong, _), _ = kernels.label_gains(chain, chain, path, schedule)
    return kernels.lagged_marginals(chain, 0, schedule)[0], gain + 2 * wrong


class _Progress(NamedTuple):
    """The sites still to be decided, with some before them, and what has been spent."""

    window: Window
    decided: int = 0
    asked: int = 0
    best_gain: float = _LEAST_GAIN


class OnlineSelector(StreamingViterbi):
    """A streaming decoder that asks for the labels that remove the most errors, at a given rate.

    Whether to ask about a site is decided once `delay` / 2 to `delay` sites have followed it, by
    the score of the strategy "gain" on a window around it. Each answer is taken into account before
    the next question. The output is a MAP path given all answers, and neither it nor the questions
    depend on how the stream is cut into chunks.

    Args:
        oracle: a function from the number of a site in the stream to its state, or to None for
            "don't know"; or an array of the states.
        rate: questions a site. Of n sites, it never asks about more than ceil(`rate` n).
        delay: the most sites that arrive between a site and the question about it.

    >>> import bshmm_jax as bs
    >>> obs, states = [0, 0, 0, 1, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1, 1]
    >>> selector = bs.OnlineSelector(bs.BinarySymmetricHMM(0.05, 0.1), states, rate=0.1)
    >>> [*selector.push(obs).tolist(), *selector.finish().tolist()], selector.asked
    ([0, 0, 0, 1, 1, 1, 1, 1], 1)
    """

    def __init__(
        self,
        model: Model,
        oracle: Callable[[int], Any] | Any,
        *,
        rate: float,
        delay: int = 30,
        schedule: Schedule = "auto",
    ) -> None:
        super().__init__(model, schedule=schedule)
        share = one_number(
            rate, "rate", lambda x: (x >= 0) & (x <= 1), "it is a share of sites, from 0 to 1"
        )
        self._rate, self._delay = float(share), whole_number(delay, "delay", 0)
        self._questions = _Questions(oracle, self._source.states)
        self._progress = _Progress(self._source.empty)

    @property
    def seen(self) -> int:
        return self._progress.window.stop

    @property
    def pending(self) -> int:
        return super().pending + self.seen - self._progress.decided

    @property
    def asked(self) -> int:
        """The number of questions so far, answered or not."""
        return self._progress.asked

    def push(self, obs: Any, labels: Any = None) -> Int[np.ndarray, " n"]:
        """Takes the next sites, asks the questions that are due, and returns what has settled."""
        rows, progress, released = self._read(obs, labels), self._progress, []
        while rows.shape[1]:
            room = progress.decided + self._delay + 1 - progress.window.stop
            progress = progress._replace(window=progress.window.joined(rows[:, :room]))
            if rows.shape[1] >= room:
                progress, evidence = self._decide(progress, self._delay // 2 + 1)
                released.append(evidence)
            else:
                require_possible(self._scores(progress.window)[0].terms, progress.window.start)
            rows = rows[:, room:]
        return self._commit(progress, released)

    def finish(self) -> Int[np.ndarray, " n"]:
        """Ends the stream, asks the last questions, and returns the rest of the path."""
        undecided = self.seen - self._progress.decided
        if not undecided:
            return super().finish()
        progress, evidence = self._decide(self._progress, undecided)
        return np.concatenate([self._commit(progress, [evidence]), super().finish()])

    def _commit(self, progress: _Progress, released: list[LogEvidence]) -> Int[np.ndarray, " n"]:
        path = self._decode(np.concatenate([self._source.empty.rows, *released], 1))
        self._progress = progress
        self._questions.answers.clear()
        self._source.take_chunk()
        return path

    def _scores(self, window: Window) -> tuple[Forward, Float[np.ndarray, "1 n"]]:
        return self._source.run(_errors_removed, window)

    def _price(self, progress: _Progress) -> float:
        """The least gain that is worth a question. It falls as unspent questions pile up.

        It falls more slowly the longer the stream, so it comes to rest where it buys the rate,
        while the share of questions left unspent goes to zero.
        """
        allowed = self._rate * progress.window.stop
        if progress.asked >= allowed:
            return math.inf
        unspent = (allowed - progress.asked) / (1 + math.sqrt(allowed) / 4)
        return max(progress.best_gain * math.exp(-unspent), _LEAST_GAIN)

    def _decide(self, progress: _Progress, sites: int) -> tuple[_Progress, LogEvidence]:
        """Asks about the oldest undecided sites, and gives their evidence with the answers."""
        window, first = progress.window, progress.decided - progress.window.start
        due, unasked = slice(first, first + sites), np.ones(sites, bool)
        forward, gains = self._scores(window)
        require_possible(forward.terms, window.start)
        progress = progress._replace(best_gain=max(progress.best_gain, float(gains[0, due].max())))

        def rescore(labelled: Window) -> bool:
            nonlocal forward, gains
            forward, gains = self._scores(labelled)
            return bool((forward.terms > -np.inf).all())

        while (offers := np.where(unasked, gains[0, due], 0)).max() > self._price(progress):
            best = int(offers.argmax())
            window = self._questions.label(window, progress.decided + best, rescore)
            unasked[best], progress = False, progress._replace(asked=progress.asked + 1)
        kept = window.since(max(0, due.stop - self._delay - 1), forward.messages)
        return progress._replace(window=kept, decided=progress.decided + sites), window.rows[:, due]


def _ballots(chain: Chain, schedule: Schedule) -> tuple[Forward, Int[Array, " size"]]:
    forward, marginals = kernels.lagged_marginals(chain, 0, schedule)
    return forward, votes(marginals)


class QueryByCommittee(Stream):
    """Asks about a site as it arrives, if models drawn at random disagree on its state.

    This is the rule of Seung, Opper & Sompolinsky, as Anderson & Moore give it. For each site,
    `voters` members are drawn, and each votes for its filter's likeliest state. Their version space
    is here the posterior over the members, `weights`: a member that the data rule out is not drawn
    again, and the questions die out as the weight gathers on members that agree.

    Args:
        committee: models drawn before this stream was seen, from a prior or from earlier data.
        oracle: as for `OnlineSelector`.

    >>> import jax, bshmm_jax as bs
    >>> rivals = bs.Committee([bs.BinarySymmetricHMM(0.5, eps) for eps in (0.0, 1.0)])
    >>> learner = bs.QueryByCommittee(jax.random.key(0), rivals, oracle=[1] * 20)
    >>> labels = learner.push([1] * 20)
    >>> learner.asked, learner.weights.tolist()
    (1, [1.0, 0.0])
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        committee: Committee,
        oracle: Callable[[int], Any] | Any,
        *,
        voters: int = 2,
        schedule: Schedule = "auto",
    ) -> None:
        super().__init__(several(committee, "QueryByCommittee"), schedule)
        self._voters = whole_number(voters, "voters", 2)
        self._seed = np.asarray(jax.random.bits(key, (4,), jnp.uint32))
        self._questions = _Questions(oracle, self._source.states)
        self._log_weights, self._asked = np.asarray(jnp.log(committee.weights), float), 0

    @property
    def asked(self) -> int:
        """The number of questions so far, answered or not."""
        return self._asked

    @property
    def weights(self) -> Float[np.ndarray, " members"]:
        """P(member | the observations and labels so far)."""
        return np.exp(self._log_weights - np.logaddexp.reduce(self._log_weights))

    def push(self, obs: Any, labels: Any = None) -> Int[np.ndarray, " n"]:
        """Takes the next sites, and returns their labels: given, answered, or else MISSING."""
        rows, start, states = self._read(obs, labels), self.seen, self._source.states
        known = np.full(rows.shape[1], MISSING, index_dtype(states))
        if labels is not None and len(known):
            known[:] = as_codes(labels, "labels", states, "state")
        window, log_weights, asked = self._window, self._log_weights, self._asked
        while (done := window.stop - start) < len(known):
            held, window = window.size, window.joined(rows[:, done : done + SMALLEST_SIZE - 1])
            forward, ballots = self._poll(window)
            running = log_weights[:, None] + forward.terms[:, held:].cumsum(1, np.float64)
            require_possible(running.max(0, keepdims=True), start + done)
            disputed = self._disputed(start + done, running, ballots[:, held:])
            # Past a question, the votes must be taken again with its answer.
            last = held + int(disputed.argmax()) if disputed.any() else window.size - 1
            window = window._replace(rows=window.rows[:, : last + 1])
            if disputed.any():
                window = self._questions.label(window, window.stop - 1, self._has_survivor)
                known[window.stop - 1 - start] = self._questions.answers[window.stop - 1]
                forward, asked = self._poll(window)[0], asked + 1
            log_weights = log_weights + forward.terms[:, held : last + 1].sum(1, np.float64)
            window = window.since(last, forward.messages)
        self._window, self._log_weights, self._asked = window, log_weights, asked
        self._questions.answers.clear()
        self._source.take_chunk()
        return known

    def _poll(self, window: Window) -> tuple[Forward, Int[np.ndarray, "members n"]]:
        return self._source.run(_ballots, window)

    def _has_survivor(self, window: Window) -> bool:
        return bool((self._poll(window)[0].terms[:, -1] > -np.inf).any())

    def _disputed(self, start: int, log_weights: np.ndarray, ballots: np.ndarray) -> np.ndarray:
        """Whether each site's voters differ. They are keyed by the site, and not by its chunk."""
        sites = ballots.shape[1]
        bits = np.random.PCG64(self._seed).advance(start * self._voters)
        points = np.random.Generator(bits).random((sites, self._voters))
        below = np.exp(log_weights - log_weights.max(0)).cumsum(0)
        drawn = (below[:, :, None] <= (points * below[-1, :, None])).sum(0)
        cast = ballots[drawn, np.arange(sites)[:, None]]
        return (cast != cast[:, :1]).any(1)
