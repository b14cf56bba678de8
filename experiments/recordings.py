"""Labels first, on public recordings, beside two baselines.

    python experiments/recordings.py FOLDER [--seeds 8] [--only TEXT] [--baselines]

FOLDER holds the recordings, which docs/labels-first.md lists. Each budget is spent in five equal
rounds, with answers from the truth column and one set of defaults for all.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import bshmm_jax as bs

ROUNDS = 5


class Case(NamedTuple):
    file: str
    columns: tuple[str, ...]
    truth: str
    budget: int
    sequence: str | None = None
    words: bool = False

    def __str__(self) -> str:
        return f"{self.file} ({', '.join(self.columns)}), {self.budget} labels"


CASES = [
    Case("field/office.txt", ("Light",), "Occupancy", 50),
    Case("field/office.txt", ("Light", "CO2", "Temperature"), "Occupancy", 50),
    Case("field/ion1.csv", ("current",), "open", 100),
    Case("field/ion5.csv", ("current",), "open", 200),
    Case("field/ion5_drift.csv", ("current",), "open", 200),
    Case("field/sleep.csv", ("chambon",), "stage", 200, "night", words=True),
    Case("field/boats.csv", ("step", "turn"), "behaviour", 50, "boat"),
    Case("room/room_pir.csv", ("pir_any",), "state", 50, "sequence", words=True),
]


class Recording(NamedTuple):
    obs: np.ndarray
    states: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, folder: Path, case: Case) -> "Recording":
        table = bs.files.read_table(folder / case.file, [*case.columns, case.truth])
        batch, names = table.sequences(case.sequence).one_batch(), table.words(case.truth)
        columns = [
            table.symbols(c, names) if case.words else table.numbers(c) for c in case.columns
        ]
        obs = columns[0] if len(columns) == 1 else np.stack(columns, -1)
        return cls(batch.gather(obs), batch.gather(table.symbols(case.truth)), batch.lengths)


def labels_first(data: Recording, budget: int, seed: int, **options: Any) -> tuple[float, Any]:
    loop = bs.LabellingLoop.from_data(
        data.obs,
        int(data.states.max()) + 1,
        lengths=data.lengths,
        channels=data.obs.ndim == 3,
        states=data.states,
        key=jax.random.key(seed),
        **options,
    ).run(data.states, budget, ROUNDS)
    return loop.curve[-1].error, loop.error_estimate


def classifier(data: Recording, budget: int, seed: int) -> float:
    """A random forest on each row and its running means, which asks where it is least sure."""
    from scipy.ndimage import uniform_filter1d
    from sklearn.ensemble import RandomForestClassifier

    values = data.obs.reshape(*data.states.shape, -1)
    values = (
        np.eye(values.max() + 1)[values[..., 0].clip(0)] if values.dtype.kind == "i" else values
    )
    values = np.where(np.isnan(values), np.nanmean(values, (0, 1)), values)
    smoothed = [uniform_filter1d(values, size, axis=1) for size in (1, 5, 25)]
    points, truth = np.concatenate(smoothed, -1)[data.states >= 0], data.states[data.states >= 0]
    asked, doubt = np.zeros(len(truth), bool), np.zeros(len(truth))
    order = np.random.default_rng(seed).permutation(len(truth))
    for _ in range(ROUNDS):
        asked[
            order[
                np.argsort(np.where(asked, np.inf, -doubt)[order], kind="stable")[
                    : budget // ROUNDS
                ]
            ]
        ] = True
        forest = RandomForestClassifier(random_state=seed).fit(points[asked], truth[asked])
        doubt = 1 - forest.predict_proba(points).max(1)
    return float(((forest.predict(points) != truth) & ~asked).mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--strategy", help="instead of the default")
    parser.add_argument("--baselines", action="store_true", help="needs scikit-learn")
    options = parser.parse_args()
    chosen = {"strategy": options.strategy} if options.strategy else {}
    for case in (case for case in CASES if options.only in str(case)):
        data, seeds, start = (
            Recording.of(options.folder, case),
            range(options.seeds),
            time.perf_counter(),
        )
        runs = [labels_first(data, case.budget, seed, **chosen) for seed in seeds]
        errors, covered = (
            [error for error, _ in runs],
            sum(e.low <= error <= e.high for error, e in runs),
        )
        seconds = (time.perf_counter() - start) / len(runs) / ROUNDS
        line = f"{case}: {np.mean(errors):.2%} (worst {max(errors):.2%}), "
        line += f"covered {covered}/{len(runs)}, {seconds:.1f} s a round"
        if options.baselines:
            random = [labels_first(data, case.budget, seed, audit=1)[0] for seed in seeds]
            forest = [classifier(data, case.budget, seed) for seed in seeds]
            line += f"; random labels {np.mean(random):.2%}; classifier {np.mean(forest):.2%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
