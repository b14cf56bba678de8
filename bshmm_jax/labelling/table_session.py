"""A session whose answers go to a label file."""

import contextlib
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import NamedModel
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import DONT_KNOW, Answer
from bshmm_jax.labelling.answers import Answers, is_settled
from bshmm_jax.labelling.dialogue import Question, Session, runs_of
from bshmm_jax.labelling.engine import Engine
from bshmm_jax.labelling.recording import Sites
from bshmm_jax.labelling.tables import TableLoop


class TableSession(Session):
    """The labelling of a table.

    Args:
        elsewhere: the rows that other label files answer, which cannot be changed from here.
    """

    def __init__(
        self,
        loop: TableLoop,
        engine: Engine,
        file: AnswerFile,
        elsewhere: Bool[np.ndarray, " rows"],
        ahead: int,
    ) -> None:
        self._loop, self._file, self._elsewhere = loop, file, elsewhere
        self._edits: list[int] = []  # of the file, for each change
        self.table, self.columns, self.path = loop.table, loop.recording.columns, file.path
        super().__init__(engine, loop.names, ahead)

    def decoded_table(self) -> pd.DataFrame:
        return self._loop.decoded_table(self.view.estimate)

    def named_model(self) -> NamedModel:
        return self._loop.named_model(self.view.estimate)

    def _save(self, sites: Sites, answers: Answers, question: Question | None) -> None:
        states = answers["state"][sites]
        if (held := self._elsewhere[sites] & (states != self.labels[sites])).any():
            row = self.table.cells.index[sites[held.argmax()]]
            raise ValueError(f"row {row} is labelled in another label file; change it there")
        word = DONT_KNOW if states[0] == MISSING else self.names[states[0]]
        if is_settled(answers[sites]).any():
            edits = [partial(self._file.add, Answer(*ends, word)) for ends in _ends(sites)]
        else:
            edits = [partial(self._file.remove, *ends) for ends in _ends(sites)]
        if question:
            drawn = 1 / int(self._engine.open_sites().sum()) if question.audit else 0.0
            decoded = self.names[self.view.decoded[question.site]] if drawn else ""
            asked = Answer(question.site, question.site, word, drawn, decoded)
            edits = [partial(self._file.add, asked, question.gain), *edits[len(sites) == 1 :]]
        with contextlib.ExitStack() as on_failure:
            for edit in edits:
                edit()
                on_failure.callback(self._file.undo)
            on_failure.pop_all()
        self._edits.append(len(edits))

    def _unsave(self, sites: Sites, answers: Answers) -> None:
        while self._edits[-1]:
            self._file.undo()
            self._edits[-1] -= 1
        del self._edits[-1]


def _ends(sites: Sites) -> list[tuple[int, int]]:
    """A label file's intervals. They are many where the rows of sequences interleave."""
    return [(int(run[0]), int(run[-1])) for run in runs_of(sites)]
