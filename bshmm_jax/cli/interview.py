"""The dialogue of `bshmm label`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.prompt import Prompt
from rich.table import Column, Table
from rich.text import Text

from bshmm_jax._arrays import MISSING
from bshmm_jax.cli import inputs, reports
from bshmm_jax.cli.options import Asking, Knowledge, Source, say
from bshmm_jax.cli.outputs import Output
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import DONT_KNOW
from bshmm_jax.files.words import Lookup, counted, listed, printable
from bshmm_jax.labelling.label_store import LabelFiles
from bshmm_jax.labelling.session import Session
from bshmm_jax.labelling.tables import loop_on, named_model

_CONTEXT_ROWS = 4
_CELL_WIDTH = 24
_ANSWERS_BETWEEN_ACCOUNTS = 10
# The page keeps questions ready, so that it need not wait for a refit.
_AHEAD = 20


def session_of(
    source: Source, knowledge: Knowledge, asking: Asking, target: Path, web: bool
) -> Session:
    """A session that adds its answers to `target`, and knows those that are there already."""
    others = [path for path in source.labels or [] if path.resolve() != target.resolve()]
    source = source._replace(labels=others)
    recording = inputs.recording_of(source, knowledge, {"--out": (target, Output.ANSWERS)})
    table, names = recording.table, recording.names
    file = AnswerFile(target, table, names, obs=str(table.column(source.obs[0]).name))
    store = LabelFiles(file, inputs.label_files(source, table))
    inputs.screen(source, recording, known := store.known())
    loop = loop_on(recording, known, *asking)
    loop.keep_in(store)
    return Session(loop, names, _AHEAD if web else 1)


@contextlib.contextmanager
def leaving(session: Session, save_model: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        print()
        stop.add_note(f"Your answers are in {session.path}; the same command resumes.")
        raise
    finally:
        if save_model:
            reports.save(named_model(session.loop), save_model)
    print(f"Added {counted(session.answered, 'answer')} to {session.path}.")
    say("\n".join(session.loop.when_to_stop().sentences()))


class Interview:
    """Asks about one row at a time."""

    def __init__(self, session: Session) -> None:
        self._session, self._told_at = session, 0
        self._observed = [session.table.column(name).name for name in session.recording.columns]
        self._console = Console(markup=False, emoji=False, highlight=False)

    def run(self, budget: int | None) -> None:
        session = self._session
        known = int((session.log.labels != MISSING).sum())
        print(f"{counted(known, 'label')} so far. Each answer is saved to {session.path} at once.")
        print("Type a state, or ? if you cannot tell; skip (or Enter), undo or quit.")
        while True:
            session.sync()
            if session.stale:
                session.refresh()
            for notice in session.take_notices():
                print(notice)
            if session.answered == budget:
                return
            if session.answered >= self._told_at + _ANSWERS_BETWEEN_ACCOUNTS:
                self._told_at = session.answered
                say("\n".join(session.view.stopping.sentences()))
            if (question := session.question()) is None:
                print("No row is left to ask about.")
                return
            if not self._ask(question.site):
                return

    def _ask(self, position: int) -> bool:
        """Deals with one row, and returns whether to go on."""
        session, names = self._session, self._session.names
        self._show(position)
        prompt = Text(printable(f"Row {session.table.cells.index[position]} [{'/'.join(names)}]"))
        while True:
            try:
                typed = Prompt.ask(prompt, console=self._console)
            except EOFError:
                print()
                return False
            word, state = typed.strip().lower(), Lookup(names)(typed)
            if state is not None or word == DONT_KNOW:
                session.answer(position, state, question=position)
            elif word in ("", "s", "skip"):
                session.skip(position)
            elif word in ("q", "quit"):
                return False
            elif word not in ("u", "undo"):
                print(f"Type one of {listed(names)}, ?, skip, undo or quit.")
                continue
            elif session.undo() is None:
                print(f"Nothing to undo in this run; earlier answers are in {session.path}.")
                continue
            return True

    def _show(self, position: int) -> None:
        """The rows around `position` in the columns that fit, then its cells in the others."""
        session, console = self._session, self._console
        rows = session.recording.sequence_of(position)
        at = int(np.argmax(rows == position))
        rows = rows[max(0, at - _CONTEXT_ROWS) : at + _CONTEXT_ROWS + 1]
        cells = session.table.cells.iloc[rows]
        marks = np.where(rows == position, "> ", "  ")
        first = ["  row", *(mark + str(row) for mark, row in zip(marks, cells.index, strict=True))]
        last = ["label", *("" if k < 0 else session.names[k] for k in session.log.labels[rows])]
        columns = [first, *([name, *column] for name, column in cells.items()), last]
        columns = [[printable(str(cell)) for cell in column] for column in columns]
        widths = np.minimum([max(map(cell_len, column)) for column in columns], _CELL_WIDTH) + 2
        needed = np.array([True, *cells.columns.isin(self._observed), True])
        fits = needed | (np.cumsum(widths * ~needed) <= console.width - widths[needed].sum())
        titles, *lines = zip(*(columns[i] for i in np.flatnonzero(fits)), strict=True)
        heads = (Column(title, max_width=_CELL_WIDTH, no_wrap=True) for title in titles)
        table = Table(*heads, box=None, pad_edge=False)
        for line in lines:
            table.add_row(*line)
        here = 1 + min(at, _CONTEXT_ROWS)
        others = Text(
            "  ".join(f"{columns[i][0]}={columns[i][here]}" for i in np.flatnonzero(~fits))
        )
        others.truncate(5 * console.width, overflow="ellipsis")
        console.print("", table, *filter(None, [others]), sep="\n")
