"""A log that is kept in a file, which is merged into it before each write."""

import contextlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files.atomic import locked
from bshmm_jax.files.words import counted
from bshmm_jax.labelling.log import EDIT, NO_EDITS, Edits, Entry, Log, joined
from bshmm_jax.labelling.recording import Sites

_SECONDS_TO_SAVE = 0.1


class Store(ABC):
    """A file that holds all the answers of a log, and that others may change meanwhile.

    Each loop that writes the file also appends its edits to a hidden journal beside it, so the
    others follow it exactly. Of any other change, new answers are taken in. But an answer that is
    gone, or one that a loop has since replaced, is what a stale copy looks like, and is undone.

    Attributes:
        notices: sentences about such changes, for the person who labels.
    """

    def __init__(self, path: Path) -> None:
        self.path, real = path, path.resolve()
        self.notices: list[str] = []
        self._journal = real.with_name(f".{real.name}.edits")
        self._followed: int | None = None  # the bytes of the journal that the log has taken in
        self._content: bytes | None = None
        self._replaced = _codes(NO_EDITS)

    @abstractmethod
    def read(self, content: bytes) -> Edits:
        """The answers in `content`, which is the file as it now stands."""

    @abstractmethod
    def write(self, log: Log) -> Log:
        """Stores `log` and returns it, within `opened`. If it fails, the file is as it was."""

    @contextlib.contextmanager
    def opened(self, log: Log) -> Iterator[Log]:
        """Yields `log` with what others have done to the file, and keeps other loops out."""
        with locked(self.path):
            content = _bytes_of(self.path)
            journal = _bytes_of(self._journal) if os.access(self._journal, os.R_OK) else b""
            if (content, len(journal)) != (self._content, self._followed):
                self._content = None  # so that a failure reads it again
                log = self._merged(log, content, journal)
            yield log

    def _merged(self, log: Log, content: bytes, journal: bytes) -> Log:
        self._held = Log(log.size, (Entry(self.read(content)),))
        is_open = self._followed is not None
        self._followed = self._followed if is_open else len(journal)
        news = journal[self._followed :]
        ours = log.plus(Entry(np.frombuffer(news, EDIT, len(news) // EDIT.itemsize)))
        self._replaced = np.union1d(self._replaced, _codes(log.changes_from(ours)))
        found = self._held.changes_from(ours)
        stale = (found["answer"] == MISSING) | np.isin(_codes(found), self._replaced)
        if is_open and stale.any():
            time.sleep(_SECONDS_TO_SAVE)  # a spreadsheet may be halfway through saving it
            if (finished := _bytes_of(self.path)) != content:
                return self._merged(log, finished, journal)
        if len(taken := ours.plus(Entry(found[~stale])).changes_from(log)):
            log = log.plus(Entry(joined(taken)))
        if stale.any():
            self.write(log)
        else:
            self._content, self._followed = content, len(journal)
        if is_open and len(taken):
            self._share(found[~stale])
            self.notices.append(
                f"{self.path.name} has {counted(len(taken), 'row')} from elsewhere."
            )
        if is_open and stale.any():
            self.notices.append(
                f"{self.path.name} had lost the latest answer for {counted(stale.sum(), 'row')}, "
                "and has it again. To take an answer back, do so here."
            )
        return log

    def _written(self, log: Log, content: bytes) -> None:
        """Notes that the file now has this content, which holds the answers of `log`."""
        self._share(log.changes_from(self._held))
        self._replaced = np.union1d(self._replaced, _codes(self._held.changes_from(log)))
        self._held, self._content = log, content

    def _share(self, edits: Edits) -> None:
        # The answers are safe by now. With no journal, other loops only put back what this removes.
        with contextlib.suppress(OSError):
            self._journal.touch(self.path.stat().st_mode & 0o666)
            with self._journal.open("ab") as journal:
                journal.truncate(journal.tell() - journal.tell() % EDIT.itemsize)  # a torn edit
                journal.write(joined(edits).tobytes())
            self._followed = self._journal.stat().st_size


def _bytes_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _codes(edits: Edits) -> Int[np.ndarray, " answers"]:
    """A number for each pair of a site and its answer."""
    return edits["first"] * 2**16 + edits["answer"]


class StoredLog:
    """The present log, for any thread. An edit reaches the store, or raises and has not happened.

    Attributes:
        revision: rises with every change of the log.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.revision, self._lock = log, 0, threading.RLock()
        self.store: Store | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes its own way, so it must not write to the store."""
        return vars(self) | {"store": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def record(
        self, sites: Sites, answers: Any, questions: Edits = NO_EDITS, author: object = None
    ) -> Entry:
        """Answers flat `sites`; MISSING removes. `questions` say why they were asked about."""
        with self._editing() as write:
            entry = Entry(self.log.answering(sites, answers, questions), author)
            self._moved_to(write(self.log.plus(entry)))
        return entry

    def append(self, entry: Entry) -> None:
        with self._editing() as write:
            self._moved_to(write(self.log.plus(entry)))

    def withdraw(self, entry: Entry) -> None:
        with self._editing() as write:
            self._moved_to(write(self.log.without(entry)))

    def keep_in(self, store: Store) -> None:
        """Merges the log with `store`, which from now on gets each edit as it is made."""
        with self._lock, store.opened(self.log) as log:
            self.store = store
            self._moved_to(log)

    def sync(self) -> None:
        """Takes in what others have done to the store, and writes back what it has lost."""
        if self.store:
            self.keep_in(self.store)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Callable[[Log], Log]]:
        """Merges the store into the log, and yields the way to write the next one."""
        with self._lock:
            store = self.store
            with store.opened(self.log) if store else contextlib.nullcontext(self.log) as log:
                self._moved_to(log)
                yield store.write if store else lambda log: log

    def _moved_to(self, log: Log) -> None:
        self.log, self.revision = log, self.revision + (log is not self.log)
