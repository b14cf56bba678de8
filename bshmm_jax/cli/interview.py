"""The dialogue of `bshmm label`."""

import shutil
import textwrap
from pathlib import Path

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.cli.inputs import Source
from bshmm_jax.files import label_form
from bshmm_jax.files._problem import Picks
from bshmm_jax.files.answers import AnswerFile
from bshmm_jax.files.labels import DONT_KNOW
from bshmm_jax.files.words import Lookup, counted, listed, printable

_CONTEXT_ROWS = 4
_CELL_WIDTH = 24


class Interview:
    """Asks about one row at a time, and adds each answer to the file `target`."""

    def __init__(self, source: Source, target: Path, strategy: str, seed: int) -> None:
        source._replace(labels=[]).check_targets(target)
        table = source.table()
        self._file = AnswerFile(target, table)
        if self._file.has_content():
            source = source._replace(labels=[*source.labels, target])
        self._problem = source.problem(table)
        self._observed = [table.column(name).name for name in source.obs]
        self._strategy, self._seed = strategy, seed
        # Each row dealt with in this run, and whether it was answered or skipped.
        self._history: list[tuple[Picks, bool]] = []
        self._best_of_batch: dict[int, Picks] = {}

    def run(self, budget: int | None) -> None:
        known = int((self._problem.labels != MISSING).sum())
        print(
            f"{counted(known, 'label')} so far. Each answer is saved to {self._file.path} at once."
        )
        print("Type a state, or ? if you cannot tell; skip (or Enter), undo or quit.")
        pick: Picks | None = self._best()
        try:
            while pick is not None and len(pick.positions):
                pick = self._ask(pick, budget)
        except KeyboardInterrupt as stop:
            print()
            stop.add_note(f"Your answers are in {self._file.path}; the same command resumes.")
            raise
        if pick is not None:
            print("No row is left to ask about.")
        print(f"Added {counted(self._answered(), 'answer')} to {self._file.path}.")

    def _answered(self) -> int:
        return sum(answered for _, answered in self._history)

    def _best(self) -> Picks:
        for index in range(len(self._problem.batches)):
            if index not in self._best_of_batch:
                pick = self._problem.pick_in(index, 1, self._strategy, self._seed)
                self._best_of_batch[index] = pick
        return Picks.best([pick for _, pick in sorted(self._best_of_batch.items())], 1)

    def _ask(self, pick: Picks, budget: int | None) -> Picks | None:
        """Deals with one row, and returns the next; None to stop."""
        (position,) = pick.positions
        names = self._problem.named.states
        print(f"\n{self._context(position)}")
        choices = printable("/".join(names))
        while True:
            try:
                typed = input(f"Row {self._problem.table.cells.index[position]} [{choices}]: ")
            except EOFError:
                print()
                return None
            word, state = typed.strip().lower(), Lookup(names)(typed)
            if state is not None or word == DONT_KNOW:
                self._save(pick, DONT_KNOW if state is None else names[state])
                self._mark(position, MISSING if state is None else state, excluded=True)
                return None if self._answered() == budget else self._best()
            if word in ("", "s", "skip"):
                self._history.append((pick, False))
                self._mark(position, MISSING, excluded=True)
                return self._best()
            if word in ("q", "quit"):
                return None
            if word not in ("u", "undo"):
                print(f"Type one of {listed(names)}, ?, skip, undo or quit.")
            elif self._history:
                return self._undo()
            else:
                print(f"Nothing to undo in this run; earlier answers are in {self._file.path}.")

    def _save(self, pick: Picks, answer: str) -> None:
        # Other strategies' gains would take a pass over the data, and the answer must not wait.
        gain = pick.scores / 2 if self._strategy == "gain" else np.full(1, np.nan)
        form = label_form(self._problem.table, pick.positions, gain, obs=str(self._observed[0]))
        form[form.columns[-1]] = answer
        self._file.append(form)
        self._history.append((pick, True))

    def _undo(self) -> Picks:
        pick, answered = self._history.pop()
        if answered:
            self._file.take_back()
        self._mark(pick.positions[0], MISSING, excluded=False)
        return pick

    def _mark(self, position: int, state: int, excluded: bool) -> None:
        self._problem.labels[position], self._problem.excluded[position] = state, excluded
        for index, batch in enumerate(self._problem.batches):
            if (batch.rows == position).any():
                self._best_of_batch.pop(index, None)

    def _context(self, position: int) -> str:
        """The rows around `position` in the columns that fit, then its cells in the others."""
        problem, width = self._problem, shutil.get_terminal_size().columns
        rows = problem.sequences.containing(position)
        at = int(np.searchsorted(rows, position))
        rows = rows[max(0, at - _CONTEXT_ROWS) : at + _CONTEXT_ROWS + 1]
        cells = problem.table.cells.iloc[rows]
        labels = ["" if k == MISSING else problem.named.states[k] for k in problem.labels[rows]]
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
                cell = str(problem.table.cells.iloc[position, place])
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
