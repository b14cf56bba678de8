"""A simulated ion channel whose true states are known, so that the page can show the real error."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import NamedModel, write_model, write_table
from bshmm_jax.inference.decoding import viterbi
from bshmm_jax.inference.sampling import sample
from bshmm_jax.labelling.session import Session
from bshmm_jax.models.general import GaussianHMM

_ROWS = 2000


class Demo:
    """Writes the recording and its model into `folder`.

    Attributes:
        curve: the number of labels, the true error, and that with as many random labels.
    """

    def __init__(self, folder: Path, seed: int) -> None:
        self._model = GaussianHMM(
            [0.5, 0.5], [[0.98, 0.02], [0.03, 0.97]], mean=[0, 1], std=[0.9, 0.9]
        )
        self.truth, obs = map(np.asarray, sample(jax.random.key(seed), self._model, _ROWS))
        self._obs, self._order = (
            obs.astype(float).round(3),
            np.random.default_rng(seed).permutation(_ROWS),
        )
        self.data, self.model_file = folder / "simulated channel.csv", folder / "model.json"
        write_table(
            pd.DataFrame({"time": np.arange(_ROWS) / 1000, "current": self._obs}), self.data
        )
        write_model(NamedModel(self._model, ["closed", "open"], ["current"]), self.model_file)
        self.curve: list[tuple[int, float, float]] = []

    def measure(self, session: Session) -> None:
        view = session.view
        count = int((view.estimate.labels != MISSING).sum())
        random = viterbi(
            self._model, self._obs, labels=np.where(self._order < count, self.truth, MISSING)
        )
        errors = (float(np.mean(np.asarray(path) != self.truth)) for path in (view.decoded, random))
        self.curve = [
            *(point for point in self.curve if point[0] < count),
            (count, next(errors), next(errors)),
        ]
