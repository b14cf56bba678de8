"""Labels first, on public recordings, beside two baselines.

    python experiments/recordings.py FOLDER [--seeds 4] [--only TEXT] [--baselines]

FOLDER holds the recordings, which docs/labelling.md lists. Each budget is spent in five equal
rounds, with answers from the truth column and one set of defaults for all.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import bshmm_jax as bs
from bshmm_jax.labelling.candidates import Candidates

ROUNDS = 5
SURE = 0.99


class Case(NamedTuple):
    """With no `columns`, all are observed but the truth and the sequence."""

    file: str
    budget: int
    sequence: str | None = "sequence"
    truth: str = "state"
    columns: tuple[str, ...] = ()
    words: bool = False

    def __str__(self) -> str:
        return f"{self.file} ({', '.join(self.columns) or 'all'}), {self.budget} labels"


CASES = [
    Case("field/ecg.csv", 200),
    Case("field/freeze.csv", 100, None),
    Case("field/gaze.csv", 200),
    Case("field/pump.csv", 200),
    Case("field/speech.csv", 100),
    Case("field/eeg_eye.csv", 100, None),
    Case("field/wells.csv", 200),
    Case("field/ion1.csv", 100, None, "open", ("current",)),
    Case("field/ion5.csv", 200, None, "open", ("current",)),
    Case("field/ion5_drift.csv", 200, None, "open", ("current",)),
    Case("field/office.txt", 50, None, "Occupancy", ("Light",)),
    Case("field/office.txt", 50, None, "Occupancy", ("Light", "CO2", "Temperature")),
    Case("field/sleep.csv", 200, "night", "stage", ("chambon",), words=True),
    Case("field/boats.csv", 50, "boat", "behaviour", ("step", "turn")),
    Case("room/room_pir.csv", 50, columns=("pir_any",), words=True),
]


class Recording(NamedTuple):
    obs: np.ndarray
    states: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, folder: Path, case: Case) -> "Recording":
        table = bs.files.read_table(folder / case.file, [*case.columns, case.truth])
        batch, names = table.sequences(case.sequence).one_batch(), table.words(case.truth)
        others = [c for c in table.cells.columns if c not in (case.truth, case.sequence)]
        columns = [
            table.symbols(c, names) if case.words else table.numbers(c)
            for c in case.columns or others
        ]
        obs = columns[0] if len(columns) == 1 else np.stack(columns, -1)
        return cls(batch.gather(obs), batch.gather(table.symbols(case.truth)), batch.lengths)

    @property
    def num_states(self) -> int:
        return int(self.states.max()) + 1


class Run(NamedTuple):
    error: float
    expected_error: float
    is_covered: bool
    sure_rows: int
    sure_and_wrong: int


def labels_first(data: Recording, budget: int, seed: int, rounds: int, **options: object) -> Run:
    loop = bs.LabellingLoop.from_data(
        data.obs,
        data.num_states,
        lengths=data.lengths,
        channels=data.obs.ndim == 3,
        states=data.states,
        key=jax.random.key(seed),
        **options,
    ).run(data.states, budget, rounds)
    (*_, error, expected), (_, low, high) = loop.curve[-1], loop.error_estimate
    sure = (np.asarray(loop.marginals).max(-1) >= SURE) & (np.asarray(loop.labels) < 0)
    wrong = np.asarray(loop.decoded) != data.states
    return Run(error, expected, low <= error <= high, sure.sum(), (sure & wrong).sum())


def trees_alone(data: Recording, budget: int, seeds: range) -> float:
    """The same trees with no chain, which ask where they are least sure."""
    arguments = data.obs, data.num_states, data.lengths, data.obs.ndim == 3, None
    candidates, errors = Candidates(jax.random.key(0), *arguments), []
    truth = data.states[candidates.real]
    for seed in seeds:
        labels, doubt = np.full(len(truth), bs.MISSING), np.zeros(len(truth))
        order = np.random.default_rng(seed).permutation(len(truth))
        for _ in range(ROUNDS):
            ranks = np.argsort(np.where(labels < 0, -doubt, np.inf)[order], kind="stable")
            asked = order[ranks[: budget // ROUNDS]]
            labels[asked] = truth[asked]
            known = candidates.stretches(labels)
            chances = candidates.features.grow(known, data.num_states, 100, seed).chances
            doubt = 1 - chances.max(1)
        errors.append(((chances.argmax(1) != truth) & (labels < 0)).mean())
    return float(np.mean(errors))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--strategy", help="instead of the default")
    parser.add_argument("--baselines", action="store_true")
    options = parser.parse_args()
    chosen, seeds = {"strategy": options.strategy} if options.strategy else {}, range(options.seeds)
    for case in (case for case in CASES if options.only in str(case)):
        data, start = Recording.of(options.folder, case), time.perf_counter()
        runs = np.array([labels_first(data, case.budget, x, ROUNDS, **chosen) for x in seeds])
        seconds, mean = (time.perf_counter() - start) / len(runs) / ROUNDS, Run(*runs.mean(0))
        line = (
            f"{case}: {mean.error:.2%} (worst {runs[:, 0].max():.2%}), expected "
            f"{mean.expected_error:.2%}, covered {mean.is_covered:.0%}, {mean.sure_and_wrong:.1f} "
            f"of {mean.sure_rows:.0f} sure rows wrong, {seconds:.1f} s a round"
        )
        if options.baselines:
            random = np.mean([labels_first(data, case.budget, x, 1, audit=1).error for x in seeds])
            line += f"; random {random:.2%}; trees {trees_alone(data, case.budget, seeds):.2%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
