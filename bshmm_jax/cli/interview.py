"""The dialogue of `bshmm label`."""

import contextlib
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.cli import inputs
from bshmm_jax.cli.options import Asking, Knowledge, Source, say
from bshmm_jax.files import read_labels, write_model
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import DONT_KNOW, merge
from bshmm_jax.files.words import Lookup, counted, listed, printable
from bshmm_jax.labelling.dialogue import Session
from bshmm_jax.labelling.table_session import TableSession

_CONTEXT_ROWS = 4
_CELL_WIDTH = 24
# The page keeps questions ready, so that it need not wait for a refit.
_AHEAD = 20


def session_of(
    source: Source, knowledge: Knowledge, asking: Asking, target: Path, web: bool
) -> TableSession:
    """A session that adds its answers to `target`, and knows those that are there already."""
    inputs.check_targets(source._replace(labels=[]), knowledge, target)
    loop = inputs.loop_of(source, knowledge)
    table, names = loop.table, loop.names
    file = AnswerFile(target, table, names, obs=str(table.column(source.obs[0]).name))
    others = [path for path in source.labels or [] if path.resolve() != target.resolve()]
    earlier = inputs.label_files(source._replace(labels=others), table)
    known = merge(table, earlier + ([read_labels(target, table)] if file.answers() else []), names)
    elsewhere = merge(table, earlier, names).states != MISSING
    return TableSession(
        loop, inputs.engine_of(loop, known, asking), file, elsewhere, _AHEAD if web else 1
    )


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
            write_model(session.named_model(), save_model)
    print(f"Added {counted(session.answered, 'answer')} to {session.path}.")
    if session.view.error.audits:
        say(str(session.view.error))


class Interview:
    """Asks about one row at a time."""

    def __init__(self, session: Session) -> None:
        self._session, self._model_name = session, "the given model"
        self._observed = [session.table.column(name).name for name in session.columns]

    def run(self, budget: int | None) -> None:
        session = self._session
        known = int((session.labels != MISSING).sum())
        print(f"{counted(known, 'label')} so far. Each answer is saved to {session.path} at once.")
        print("Type a state, or ? if you cannot tell; skip (or Enter), undo or quit.")
        while True:
            for refusal in session.refresh() if session.stale else []:
                print(refusal)
            if self._model_name != session.view.model_name:
                self._model_name = session.view.model_name
                say(f"model: {self._model_name}")
            if session.answered == budget:
                return
            if (question := session.question()) is None:
                print("No row is left to ask about.")
                return
            if not self._ask(question.site):
                return

    def _ask(self, position: int) -> bool:
        """Deals with one row, and returns whether to go on."""
        session, names = self._session, self._session.names
        print(f"\n{self._context(position)}")
        choices = printable("/".join(names))
        while True:
            try:
                typed = input(f"Row {session.table.cells.index[position]} [{choices}]: ")
            except EOFError:
                print()
                return False
            word, state = typed.strip().lower(), Lookup(names)(typed)
            if state is not None or word == DONT_KNOW:
                session.answer(position, state)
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

    def _context(self, position: int) -> str:
        """The rows around `position` in the columns that fit, then its cells in the others."""
        session, width = self._session, shutil.get_terminal_size().columns
        rows = session.recording.sequence_of(position)
        at = int(np.searchsorted(rows, position))
        rows = rows[max(0, at - _CONTEXT_ROWS) : at + _CONTEXT_ROWS + 1]
        cells = session.table.cells.iloc[rows]
        labels = ["" if k == MISSING else session.names[k] for k in session.labels[rows]]
        numbers = [
            f"{'>' if row == position else ' '} {number}"
            for row, number in zip(rows, cells.index, strict=True)
        ]
        first, last = _column("  row", numbers), _column("label", labels)
        columns = [_column(str(name), list(column)) for name, column in cells.items()]
        shown = [name in self._observed for name in cells.columns]
        room = (
            width
            - len(first[0] + last[0])
            - sum(len(c[0]) for c, s in zip(columns, shown, strict=True) if s)
        )
        others = []
        for place, column in enumerate(columns):
            if not shown[place] and (room := room - len(column[0])) < 0:
                cell = str(session.table.cells.iloc[position, place])
                others.append(f"{cells.columns[place]}={cell}")
            else:
                shown[place] = True
        kept = [column for column, show in zip(columns, shown, strict=True) if show]
        lines = ["".join(parts).rstrip() for parts in zip(first, *kept, last, strict=True)]
        return "\n".join([*lines, *textwrap.wrap(printable("  ".join(others)), width, max_lines=5)])


def _column(title: str, cells: list[str]) -> list[str]:
    texts = [
        printable(text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 3] + "...")
        for text in (title, *cells)
    ]
    return [text.ljust(max(map(len, texts)) + 2) for text in texts]
