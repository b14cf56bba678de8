"""Where a loop's answers are kept. A store is merged into the log before each write."""

import contextlib
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from bshmm_jax._arrays import MISSING
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.atomic import locked
from bshmm_jax.files.labels import DONT_KNOW, Answer, Known, Labels, merge
from bshmm_jax.files.words import counted
from bshmm_jax.labelling.log import (
    CANT_TELL,
    EDIT,
    NO_EDITS,
    Asked,
    Edits,
    Entry,
    Log,
    edits_at,
    joined,
)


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
            content = self.path.read_bytes() if self.path.is_file() else b""
            journal = self._journal.read_bytes() if self._journal.is_file() else b""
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


def _codes(edits: Edits) -> Int[np.ndarray, " answers"]:
    """A number for each pair of a site and its answer."""
    return edits["first"] * 2**16 + edits["answer"]


class LabelFiles(Store):
    """The label file that takes new answers, and `earlier` ones, which are only read."""

    def __init__(self, file: AnswerFile, earlier: Sequence[Labels]) -> None:
        super().__init__(file.path)
        self._file, self._earlier, table = file, earlier, file.table
        answers = merge(table, earlier, file.names).answers
        self._elsewhere = Log(len(table), (Entry(edits_of(answers, file.names)),))

    def known(self) -> Known:
        """What the files said when they were last read."""
        file = self._file
        return merge(file.table, [*self._earlier, *filter(None, [file.labels])], file.names)

    def read(self, content: bytes) -> Edits:
        self._file.load(content)
        return edits_of(self.known().answers, self._file.names)

    def write(self, log: Log) -> Log:
        if not len(changes := log.changes_from(self._held)):
            return log
        there, here = self._elsewhere.answers[changes["first"]], changes["answer"]
        clash = np.where(there == CANT_TELL, here == MISSING, (there >= 0) & (here != there))
        if clash.any():
            row = self._file.table.cells.index[changes["first"][clash.argmax()]]
            raise ValueError(f"row {row} is labelled in another label file; change it there")
        edits = joined(changes)
        self._written(log, self._file.change(answers_of(edits, self._file.names), edits["gain"]))
        return log

    def export(self, path: Path) -> None:
        """Writes one label file with the answers of all, and the remarks of the last."""
        file = self._file
        if self.path.exists():
            shutil.copyfile(self.path, path)
        copy = AnswerFile(path, file.table, file.names, obs=file.obs)
        own = Log(len(file.table), (Entry(edits_of(copy.answers(), file.names)),))
        edits = joined(self._held.changes_from(own))
        copy.change(answers_of(edits, file.names), edits["gain"])


def edits_of(answers: Sequence[Answer], names: Sequence[str]) -> Edits:
    """What label files say, where a state overrules "can't tell" and an audit stays one."""
    state = {DONT_KNOW: CANT_TELL} | {name: code for code, name in enumerate(names)}
    answers = sorted(answers, key=lambda answer: answer.label != DONT_KNOW)
    codes = np.array([state[answer.label] for answer in answers], int)
    firsts, lasts = [answer.first for answer in answers], [answer.last for answer in answers]
    edits = edits_at(firsts, codes, last=lasts, asked=np.where(codes < 0, Asked.PLAIN, Asked.NEVER))
    audits = [answer for answer in answers if answer.probability]
    drawn = edits_at(
        sites := np.array([answer.first for answer in audits], int),
        Log(max(lasts, default=0) + 1, (Entry(edits),)).answers[sites],
        asked=Asked.AUDIT,
        chance=[answer.probability for answer in audits],
        decoded=[state[answer.decoded] for answer in audits],
    )
    return np.concatenate([edits, drawn])


def answers_of(edits: Edits, names: Sequence[str]) -> list[Answer]:
    word = {MISSING: "", CANT_TELL: DONT_KNOW} | dict(enumerate(names))
    return [
        Answer(first, last, word[answer], *((chance, word[decoded]) if why == Asked.AUDIT else ()))
        for first, last, answer, why, chance, decoded, _ in edits.tolist()
    ]
