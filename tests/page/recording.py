"""A small recording whose names and cells would do harm if they were taken for markup."""

import numpy as np
import pandas as pd
from matplotlib.image import imsave

import bshmm_jax as bs

ROWS, FIRST_ROW = 600, 2
NAMES = ["closed", "<b>open</b>"]
MARKUP = "<img src=x onerror=alert(1)>"
OPTIONS = ["trace.csv", "--obs", "current", "--out", "labels.csv"]


def write_recording(folder):
    states = np.arange(ROWS) // 40 % 2
    current = np.random.default_rng(0).normal(states, 0.7).round(3)
    times = pd.date_range("2024-03-01 09:00", periods=ROWS, freq="10s")
    pictures = ["../private.png", "model.json", "gone.png", *["frame.png"] * (ROWS - 3)]
    columns = {"time": times, "current": current, "<i>note</i>": MARKUP, "picture": pictures}
    pd.DataFrame(columns).to_csv(folder / "trace.csv", index=False)
    for path in (folder / "frame.png", folder.parent / "private.png"):
        imsave(path, np.add.outer(np.arange(60), np.arange(120)))
    model = bs.GaussianHMM([0.5, 0.5], [[0.97, 0.03], [0.03, 0.97]], [0, 1], [0.7, 0.7])
    bs.files.write_model(bs.files.NamedModel(model, NAMES, ["current"]), folder / "model.json")
    return states


def saved_labels():
    """What labels.csv says, by position."""
    states = bs.files.read_labels("labels.csv", bs.files.read_table("trace.csv")).states(NAMES)
    return {int(position): int(states[position]) for position in np.flatnonzero(states >= 0)}
