"""A simulated door, a noisy sensor of its draught, and a camera that shows the truth."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import NamedModel, write_model, write_table
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.sampling import sample
from bshmm_jax.labelling.page import assets
from bshmm_jax.labelling.session import Session
from bshmm_jax.models.general import GaussianHMM

_ROWS = 2000


class Demo:
    """Writes the recording, its pictures and its model into `folder`."""

    observed, media = "draught", "camera"
    introduction = (
        "A noisy sensor feels the draught through a door, and a model guesses from it when the "
        "door is open. Look at the picture, and answer what you see. The page asks where an "
        "answer mends most guesses: watch the true error fall faster than with random labels. "
        "Nothing is kept when the demo ends."
    )

    def __init__(self, folder: Path, seed: int) -> None:
        self._model = GaussianHMM(
            [0.5, 0.5], [[0.98, 0.02], [0.03, 0.97]], mean=[0, 1], std=[0.9, 0.9]
        )
        self._truth, obs = map(np.asarray, sample(jax.random.key(seed), self._model, _ROWS))
        self._obs = obs.astype(float).round(3)
        self._random_ranks = np.random.default_rng(seed).permutation(_ROWS)
        self._errors: dict[int, tuple[float, float]] = {}

        times = pd.date_range("2025-06-02 09:00", periods=_ROWS, freq="10s")
        pictures, door = times.strftime("%H-%M-%S.svg"), assets.text("door.svg")
        for picture, time, is_open in zip(pictures, times.time, self._truth, strict=True):
            frame = door.replace("{time}", str(time)).replace(
                "{door}", "open" if is_open else "closed"
            )
            (folder / picture).write_text(frame, encoding="utf-8")
        self.data, self.model_file = folder / "simulated door.csv", folder / "model.json"
        columns = {"time": times, self.observed: self._obs, self.media: pictures}
        write_table(pd.DataFrame(columns), self.data)
        write_model(NamedModel(self._model, ["closed", "open"], [self.observed]), self.model_file)

    @property
    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """The true error by the number of labels, with those given and with as many random ones."""
        errors = self._errors.items()
        return {
            "true": [(count, true) for count, (true, _) in errors],
            "random": [(count, random) for count, (_, random) in errors],
        }

    def measure(self, session: Session) -> None:
        view = session.view
        count = int((view.estimate.labels != MISSING).sum())
        labels = np.where(self._random_ranks < count, self._truth, MISSING)
        random = np.asarray(viterbi(self._model, self._obs, labels=labels))
        errors = float(np.mean(view.decoded != self._truth)), float(np.mean(random != self._truth))
        self._errors = {n: pair for n, pair in self._errors.items() if n < count} | {count: errors}
