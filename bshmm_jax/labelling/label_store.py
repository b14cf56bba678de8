"""Label files as the store of a log."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import DONT_KNOW, Answer, Known, Labels, merge
from bshmm_jax.labelling.log import CANT_TELL, Asked, Edits, Entry, Log, edits_at, joined
from bshmm_jax.labelling.stored_log import Store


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
