"""Whether stored realisations come from this kernel: an edit keeps its name and its settings."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bshmm_jax.sweeps.engine import Engine, Program
from bshmm_jax.sweeps.fingerprint import UNKNOWN, fingerprint
from bshmm_jax.sweeps.layout import parameters_at
from bshmm_jax.sweeps.processes import agreed
from bshmm_jax.sweeps.progress import Progress
from bshmm_jax.sweeps.store import refusal
from bshmm_jax.sweeps.tally import WITNESSES, Tally


class KernelCheck(NamedTuple):
    """Computes a file's realisations again, as far as there is reason to doubt them.

    Attributes:
        is_from_here: Whether the file comes from these devices and versions. Only then does another
            fingerprint mean an edit, which may show in any realisation.
        spot_check: Whether the first realisations of any other file are compared.
    """

    path: Path
    tally: Tally
    is_from_here: bool
    spot_check: bool
    report: Progress

    def accept(self, program: Program, engine_for: Callable[[Program, int], Engine]) -> None:
        """Mark the program's points as its own, or raise `ValueError`."""
        own = agreed(lambda: fingerprint(program.jaxpr))
        started = program.points[self.tally.count[program.points] > 0]
        stored, counts = self.tally.fingerprint[started], self.tally.count[started]
        is_known = own != UNKNOWN and UNKNOWN not in stored
        is_same = not len(started) or (is_known and (stored == own).all())
        is_edited = not is_same and is_known and self.is_from_here
        if is_edited or (not is_same and self.spot_check):
            engine = engine_for(program, len(started))
            self._compare(engine, started, np.minimum(counts, WITNESSES))
            if is_edited:
                self.report.say("the kernel has changed, so all that is stored is checked first")
                self._compare(engine, started, counts)
        self.tally.fingerprint[program.points] = own

    def _compare(self, engine: Engine, points: np.ndarray, counts: np.ndarray) -> None:
        again = Tally(self.tally.grid, self.tally.results, 0)
        for count in np.unique(counts).tolist():
            some = points[counts == count]
            for step in engine.steps(some, again.count[some], count):
                again.add(*step)
        if found := self.tally.difference(again, points):
            name, point = found
            values = parameters_at(self.tally.grid, np.array(point))
            where = "".join(f", at {axis} = {value}" for axis, value in values.items())
            raise refusal(self.path, f"comes from another kernel, whose {name!r} differs{where}")
