"""Ask, tell and estimate again, in rounds."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING, as_array
from bshmm_jax.active.answers import Evidence, posed
from bshmm_jax.active.loop_checks import (
    check_strategy,
    checked_data,
    checked_learning,
    checked_mistakes,
    checked_worth,
)
from bshmm_jax.active.questions import (
    NO_SITES,
    Index,
    Sites,
    answerer,
    excerpt_sites,
    flat_sites,
    host_states,
    states_at,
)
from bshmm_jax.active.relearning import is_nameless, naming_sites, relearned
from bshmm_jax.active.selection import _cost, _exclude, select
from bshmm_jax._arrays import whole_number
from bshmm_jax.inference.data import outline, real_sites, sites_shape
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.smoothing import smooth
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.problem import Names
from bshmm_jax.models.base import Model
from bshmm_jax.models.committee import Committee

# These score a label in overlap, which is 2 for each error.
_IN_OVERLAP = ("gain", "marginal_gain", "domains")


class Round(NamedTuple):
    """A point of a learning curve.

    Attributes:
        labels: the questions put so far, those answered "don't know" included.
        cost: what they have cost.
        error: the share of wrong sites, or NaN if the true states are not given.
        expected_error: the share that the model expects.
    """

    labels: int
    cost: float
    error: float
    expected_error: float


class LabellingLoop:
    """Chooses labels in rounds, each in the light of the answers so far.

    Call `ask` and `tell` in turn, or let `run` do so with an oracle. A batch shares one budget, and
    no site is asked about twice. Only the first rounds compile anything. The loop lives on the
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
            are renamed after the answers.
        fixed, prior, sweeps: as for `fit_em` and `sample_committee`. A single model's default prior
            adds a tenth of a count to everything, so that no answer is impossible.
        states: the true states, only to measure the error.
        key: for "random" and for learning; by default `jax.random.key(0)`.

    Attributes:
        model: the model or committee as it now stands.
        path, marginals: the present estimate of the states, and their posterior.
        curve: a `Round` for the start, and one for each `tell`.

    >>> import bshmm_jax as bs
    >>> obs, states = [0, 0, 0, 1, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1, 1]
    >>> loop = bs.LabellingLoop(bs.BinarySymmetricHMM(0.05, 0.1), obs, states=states)
    >>> [point.error for point in loop.run(states, budget=1).curve]
    [0.25, 0.0]
    """

    model: Any
    path: Int[Array, "*batch N"]
    marginals: Float[Array, "*batch N K"]
    curve: list[Round]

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
        learn: bool = False,
        fixed: Names = (),
        prior: Prior | None = None,
        sweeps: int = 50,
        states: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> None:
        like = outline(model)
        data = checked_data(model, obs, lengths)
        self._count, shape = like.num_states, sites_shape(like, data.obs)
        self._real = np.asarray(real_sites(data.lengths, shape))
        self._excluded = ~self._real | np.asarray(
            _exclude(0 if exclude is None else exclude, shape)
        )
        self._cost = np.broadcast_to(np.asarray(_cost(1 if cost is None else cost, shape)), shape)
        self._states = states_at(states, "states", self._real, self._count)
        answers = states_at(labels, "labels", self._real, self._count)
        self._strategy, self._key = strategy, jax.random.key(0) if key is None else key
        self._learning, self._prior = checked_learning(model, learn, fixed, prior, sweeps), prior
        doubt = checked_mistakes(mistakes, like)
        check_strategy(strategy, model, fallible=doubt is not None)

        self._evidence = Evidence(data.obs, jnp.asarray(answers), data.lengths, doubt)
        self.model, self.curve, self._asked = model, [], np.zeros(shape, bool)
        # Hard questions find the model's errors, and a refit adapts to them, so that they come to
        # support any names. Fallible answers count for naming only if they were asked for that.
        voters = (answers >= 0) | (doubt is None) | isinstance(model, Committee)
        self._estimate(answers, self._asked, voters)

    @property
    def labels(self) -> Int[Array, "*batch N"]:
        """The answers so far, and MISSING elsewhere."""
        return self._evidence.answers

    @property
    def expected_errors(self) -> float:
        """The number of sites at which the model expects `path` to be wrong."""
        return self.curve[-1].expected_error * int(self._real.sum())

    def ask(self, budget: int = 1, *, min_worth: float | None = None) -> Index:
        """The next sites to label, best first, as an index: one array for each axis of `path`.

        They are fewer than `budget`, or none, when no more are open or worth asking about. Asking
        changes nothing.

        Args:
            min_worth: leaves out the sites that are worth less than this for each unit of their
                cost. Worth is in errors removed for "gain", "marginal_gain" and "domains", in nats
                for "excerpt", and otherwise the strategy's score.
        """
        budget, least = whole_number(budget, "budget", 0), checked_worth(min_worth)
        barred, naming = self._barred(), self._naming_sites()[:budget]
        barred.flat[naming] = True
        sites, worth = self._best_sites(min(budget - len(naming), int((~barred).sum())), barred)
        return np.unravel_index(np.append(naming, sites[worth >= least]), barred.shape)

    def tell(self, sites: Any, answers: Any) -> None:
        """Takes in one answer for each site, and estimates again. If it fails, nothing changes.

        Args:
            sites: an index as `ask` gives it, of those sites or any others; for one sequence, also
                a list. A new answer replaces an old one.
            answers: states, and None, NaN or MISSING for "don't know".
        """
        flat = flat_sites(sites, self._real)
        replies = np.atleast_1d(as_array(answers, "answers"))
        if replies.shape != flat.shape:
            raise ValueError(f"answers has shape {replies.shape}, but there are {len(flat)} sites")
        self._take(flat, host_states(replies, "answers", self._count))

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
        answer = answerer(oracle, self._real, self._count)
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

    def __repr__(self) -> str:
        return (
            f"LabellingLoop({self.curve[-1].labels} questions put, "
            f"{self.expected_errors:.4g} errors expected)"
        )

    def _round_key(self, purpose: int) -> PRNGKeyArray:
        return jax.random.fold_in(self._key, 2 * len(self.curve) + purpose)

    def _barred(self) -> np.ndarray:
        return self._excluded | self._asked | (np.asarray(self.labels) >= 0)

    def _naming_sites(self) -> Sites:
        if self._learning is None or not is_nameless(self.model, self._learning.fixed):
            return NO_SITES
        votes = _only(self._evidence, self._voters)
        sites = np.ravel(naming_sites(self.model, votes, self._asked, self._barred()))
        return np.array([*dict.fromkeys(sites[sites >= 0])], np.intp)

    def _best_sites(self, budget: int, barred: np.ndarray) -> tuple[Sites, np.ndarray]:
        """The strategy's choice, and what each site is worth for a unit of its cost."""
        if not budget:
            return NO_SITES, np.empty(0)
        model, obs, known = posed(self.model, self._evidence)
        if self._strategy == "excerpt":
            search = {"model": model, "obs": obs, **known}
            sites, worth = excerpt_sites(search, budget, barred, self._cost)
            return sites, np.full(len(sites), worth)
        from_path = self._strategy in ("gain", "domains") and not isinstance(model, Committee)
        selection = select(
            model,
            obs,
            budget,
            strategy=self._strategy,
            key=self._round_key(0),
            path=self.path if from_path else None,
            pooled=True,
            exclude=barred,
            cost=self._cost,
            **known,
        )
        index = selection.sites()
        worths = np.asarray(selection.score)[index] / (2 if self._strategy in _IN_OVERLAP else 1)
        return np.ravel_multi_index(index, barred.shape), worths

    def _take(self, sites: Sites, replies: Int[np.ndarray, " questions"]) -> None:
        if not len(sites):
            return
        answers, asked = np.array(self.labels), self._asked.copy()
        answers.flat[sites[replies >= 0]], asked.flat[sites] = replies[replies >= 0], True
        voters = self._voters.copy()
        if not voters.all():
            voters.flat[np.intersect1d(sites, self._naming_sites())] = True
        self._estimate(answers, asked, voters)

    def _take_what_fits(self, sites: Sites, replies: Int[np.ndarray, " questions"]) -> None:
        """Someone may have worked hard for these answers, so one bad one must not cost the rest."""
        try:
            self._take(sites, replies)
        except ValueError:
            for one in np.arange(len(sites))[:, None]:
                with contextlib.suppress(ValueError):
                    self._take(sites[one], replies[one])
            raise

    def _estimate(self, answers: np.ndarray, asked: np.ndarray, voters: np.ndarray) -> None:
        """Moves the loop on to these answers, but only once nothing more can fail."""
        model, evidence = self.model, self._evidence._replace(answers=jnp.asarray(answers))
        if self._learning is not None:
            key, votes = self._round_key(1), _only(evidence, voters)
            learned = relearned(key, model, evidence, votes, self._prior, self._learning)
            if any(np.isnan(x).any() for x in jax.tree.leaves(learned)):
                smooth(model, evidence.obs, labels=answers, lengths=evidence.lengths)  # says why
                raise ValueError("the prior rules these data out; raise its zeros")
            model = learned
        heard, obs, known = posed(model, evidence)
        marginals = smooth(heard, obs, **known).marginals
        if isinstance(model, Committee):
            path = jnp.where(self._real, marginals.argmax(-1), MISSING).astype(answers.dtype)
        else:
            path = viterbi(heard, obs, prefer=self.path if self.curve else None, **known)
        self.curve.append(self._measured(np.asarray(path), np.asarray(marginals), asked))
        self.model, self.path, self.marginals = model, path, marginals
        self._evidence, self._asked, self._voters = evidence, asked, voters

    def _measured(self, path: np.ndarray, marginals: np.ndarray, asked: np.ndarray) -> Round:
        others = path[..., None] != np.arange(self._count)
        expected = marginals.sum(where=others, dtype=np.float64) / self._real.sum()
        wrong = (path != self._states)[self._states >= 0]
        error = wrong.mean() if len(wrong) else np.nan
        cost = self._cost.sum(where=asked, dtype=np.float64)
        return Round(int(asked.sum()), float(cost), float(error), float(expected))


def _only(evidence: Evidence, sites: np.ndarray) -> Evidence:
    return evidence._replace(answers=jnp.where(sites, evidence.answers, MISSING))
