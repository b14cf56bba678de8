"""A small log of two rooms whose rows interleave, and its answers by enumeration."""

import csv
import io
import itertools
import json
from pathlib import Path

import numpy as np

MODEL = (Path(__file__).parents[1] / "fixtures" / "categorical_v1.json").read_text()
STATES = ["out", "in"]
ROOMS = np.array(list("ABABABABABABABABAA"))
MOTION = [{"0": "no", "1": "Yes", ".": ""}[symbol] for symbol in "100.00001000010100"]
TRUTH = np.array([STATES[int(state)] for state in "101010101000010100"])
LOG = "room,time,motion,note,truth\n" + "".join(
    f"{room},09:{minute:02},{motion},{['007', '1.50', '=1+1'][minute % 3]},{truth}\n"
    for minute, (room, motion, truth) in enumerate(zip(ROOMS, MOTION, TRUTH, strict=True))
)
OPTIONS = "log.csv --obs motion --sequence room --model-file model.json"
FIRST_ROW = 2


def columns(text):
    header, *rows = csv.reader(io.StringIO(text))
    return {name: [row[place] for row in rows] for place, name in enumerate(header)}


def enumerated(labels, model=None):
    """The MAP path and P(in) at each row, given `labels` as {position: state's name}."""
    model = model or json.loads(MODEL)
    initial, transition, emission = (
        np.array(model[k]) for k in ("initial", "transition", "emission")
    )
    best, inside = np.empty(len(ROOMS), int), np.empty(len(ROOMS))
    for room in "AB":
        (positions,) = np.nonzero(room == ROOMS)
        paths = np.array(list(itertools.product([0, 1], repeat=len(positions))))
        weights = initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1)
        for states, position in zip(paths.T, positions, strict=True):
            if MOTION[position]:
                weights *= emission[states, int(MOTION[position] == "Yes")]
            if position in labels:
                weights *= states == STATES.index(labels[position])
        best[positions], inside[positions] = (
            paths[weights.argmax()],
            weights @ paths / weights.sum(),
        )
    return best, inside


def expected_errors(path, inside):
    return np.where(path, 1 - inside, inside).sum()


def errors_removed(position, labels):
    """The wrong rows that a label at `position` is expected to correct."""
    path, inside = enumerated(labels)
    chances = zip(STATES, (1 - inside[position], inside[position]), strict=True)
    after = (p * expected_errors(*enumerated(labels | {position: state})) for state, p in chances)
    return expected_errors(path, inside) - sum(after)


def best_position(labels, excluded=()):
    positions = [p for p in range(len(ROOMS)) if p not in labels and p not in excluded]
    return max(positions, key=lambda position: errors_removed(position, labels))
