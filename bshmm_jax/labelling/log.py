"""The log of edits. It is a loop's only state: labels, model, decoding and curve follow from it."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.recording import Sites

CANT_TELL = -1


class Asked(enum.IntEnum):
    """Why a site was asked about. A later edit of its answer keeps the greater reason."""

    NEVER = 0
    PLAIN = 1
    DOUBT = 2  # the strategy chose it
    AUDIT = 3


EDIT = np.dtype(
    [
        ("first", "<i8"),
        ("last", "<i8"),
        ("answer", "<i2"),  # a state, CANT_TELL, or MISSING to remove the answer
        ("asked", "i1"),
        ("chance", "<f8"),  # with which the site was drawn at random, or 0
        ("decoded", "<i2"),  # the state decoded there when it was asked about
        ("gain", "<f4"),  # the errors that its answer was expected to remove
    ]
)
Edits = np.ndarray
"""An array of `EDIT`. A question is an edit of one site that has no answer yet."""


def edits_at(sites: Any, answer: Any = MISSING, **fields: Any) -> Edits:
    """One edit for each site."""
    edits = np.zeros(len(sites), EDIT)
    given = {"first": sites, "last": sites, "answer": answer, "decoded": MISSING, "gain": np.nan}
    for name, values in (given | fields).items():
        edits[name] = values
    return edits


NO_EDITS = edits_at([])


def joined(edits: Edits) -> Edits:
    """The same edits, with neighbours that say the same joined into intervals."""
    before, after = edits[:-1], edits[1:]
    follows = (after["first"] == before["last"] + 1) & (after["answer"] == before["answer"])
    follows &= (before["asked"] == after["asked"]) & (before["chance"] + after["chance"] == 0)
    intervals = edits[np.append(True, ~follows)[: len(edits)]]
    intervals["last"] = edits["last"][np.append(~follows, True)[: len(edits)]]
    return intervals


@dataclass(frozen=True, eq=False)
class Entry:
    """The edits of one `tell` or one key press, which are undone together.

    Attributes:
        author: the loop or session that made them. None for labels that were given at the start
            or found in a store, which nobody here can undo.
        is_skip: whether the edits are questions that were put off, and so change nothing.
    """

    edits: Edits
    author: object = None
    is_skip: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy can still be undone, and leaves its author, which may be a page, behind."""
        return Entry, (self.edits, None if self.author is None else object(), self.is_skip)


@dataclass(frozen=True, eq=False)
class Log:
    """The entries, oldest first, for `size` sites. It never changes, so threads may share it."""

    size: int
    entries: tuple[Entry, ...]

    def plus(self, entry: Entry) -> "Log":
        return Log(self.size, (*self.entries, entry))

    def without(self, entry: Entry) -> "Log":
        return Log(self.size, tuple(each for each in self.entries if each is not entry))

    @cached_property
    def rounds(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if not entry.is_skip)

    @cached_property
    def edits(self) -> Edits:
        """All in order, after one that leaves every site without an answer."""
        parts = edits_at([0]), *(entry.edits for entry in self.rounds)
        # np.concatenate would compare the fields of each part, which takes ten times as long.
        return np.frombuffer(b"".join(part.tobytes() for part in parts), EDIT)

    @cached_property
    def _latest(self) -> Int[np.ndarray, " sites"]:
        """The index in `edits` of the last one at each site."""
        first, lengths = self.edits["first"], self.edits["last"] - self.edits["first"] + 1
        index = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        latest = np.zeros(self.size, np.int32)
        latest[np.arange(len(index)) + (first + lengths - np.cumsum(lengths))[index]] = index
        return latest

    @cached_property
    def answers(self) -> Int[np.ndarray, " sites"]:
        """A state, CANT_TELL or MISSING."""
        return self.edits["answer"][self._latest]

    @cached_property
    def labels(self) -> Int[np.ndarray, " sites"]:
        """A state or MISSING."""
        return np.where(self.answers == CANT_TELL, np.int16(MISSING), self.answers)

    @cached_property
    def asked(self) -> Int[np.ndarray, " sites"]:
        return self.edits["asked"][self._latest]

    @property
    def audits(self) -> Sites:
        """The audit questions that were answered with a state."""
        return np.flatnonzero((self.asked == Asked.AUDIT) & (self.answers >= 0))

    def at(self, sites: Sites) -> Edits:
        """What holds at each of these sites."""
        edits = self.edits[self._latest[sites]]
        edits["first"] = edits["last"] = sites
        return edits

    def changes_from(self, other: "Log") -> Edits:
        """What holds at each site where `other` has another answer, or differs on an audit."""
        audited = (self.asked == Asked.AUDIT) != (other.asked == Asked.AUDIT)
        return self.at(np.flatnonzero((self.answers != other.answers) | audited))

    def answering(self, sites: Sites, answers: Any, questions: Edits) -> Edits:
        """The edits that give `sites` these answers, and note why `questions` were asked."""
        questions = questions[questions["asked"] > self.asked[questions["first"]]]
        edited = np.union1d(sites, questions["first"])
        edits = self.at(edited)
        edits[np.searchsorted(edited, questions["first"])] = questions
        edits["answer"] = self.answers[edited]
        edits["answer"][np.searchsorted(edited, sites)] = answers
        edits["asked"] = np.maximum(edits["asked"], edits["answer"] == CANT_TELL)
        removed = edits["answer"] == MISSING
        edits[removed] = edits_at(edited[removed])
        return joined(edits)
