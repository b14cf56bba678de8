"""A small recording whose names and cells would do harm if they were taken for markup."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib.image import imsave

import bshmm_jax as bs
from bshmm_jax.cli import main

ROWS, FIRST_ROW = 600, 2
NAMES = ["closed", "<b>open</b>"]
MARKUP = "<img src=x onerror=alert(1)>"
NIGHTS = ["1", "7", "12"]


def write_recording(folder):
    states = np.arange(ROWS) // 40 % 2
    current = np.random.default_rng(0).normal(states, 0.7).round(3)
    times = pd.date_range("2024-03-01 09:00", periods=ROWS, freq="10s")
    pictures = ["../private.png", "model.json", "gone.png", *["frame.png"] * (ROWS - 3)]
    columns = {"time": times, "current": current, "<i>note</i>": MARKUP, "picture": pictures}
    columns |= {"night": np.repeat(NIGHTS, ROWS // 3), "sound": ["hour.wav"] * 360 + [""] * 240}
    pd.DataFrame(columns).to_csv(folder / "trace.csv", index=False)
    for path in (folder / "frame.png", folder.parent / "private.png"):
        imsave(path, np.add.outer(np.arange(60), np.arange(120)))
    write_model(folder, NAMES)
    return states


def write_model(folder, names):
    model = bs.GaussianHMM([0.5, 0.5], [[0.97, 0.03], [0.03, 0.97]], [0, 1], [0.7, 0.7])
    bs.files.write_model(bs.files.NamedModel(model, names, ["current"]), folder / "model.json")


def arguments(*options):
    """Of `bshmm`, to label the recording on the page."""
    model = [] if "--names" in options else ["--model-file", "model.json"]
    page = ["--out", "labels.csv", "--web", "--no-browser"]
    return ["label", "trace.csv", "--obs", "current", *model, *options, *page]


def controller_of(*options):
    """What that command would serve."""
    with mock.patch("bshmm_jax.labelling.page.server.serve") as serve:
        assert main(arguments(*options)) == 0
    return serve.call_args.args[0]()


def saved_labels(names=NAMES):
    """What labels.csv says, by position."""
    if not Path("labels.csv").exists():
        return {}
    states = bs.files.read_labels("labels.csv", bs.files.read_table("trace.csv")).states(names)
    return {int(position): int(states[position]) for position in np.flatnonzero(states >= 0)}
