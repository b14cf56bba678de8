"""How a loop learns when it is given no model: the labels make a stack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from bshmm_jax._arrays import MISSING
from bshmm_jax.labelling.candidates import Candidates
from bshmm_jax.labelling.choosing import Stacked, stacked
from bshmm_jax.labelling.clusters import Clusters
from bshmm_jax.labelling.learner import Estimate, Fitted, Labels, Learner, Marginals
from bshmm_jax.labelling.log import Log
from bshmm_jax.labelling.recording import Mask, Sites
from bshmm_jax.models.stack import Stack

DEFAULT_STRATEGY = "margin"
DEFAULT_AUDIT = 0.2


def _stacked_on_bytes(candidates: Candidates, labels: bytes) -> Stacked:
    return stacked(candidates, np.frombuffer(labels, np.int8))


@dataclass(frozen=True)
class LabelsFirst(Learner):
    """Stacking decodes the recording on its way, so the trees need not read it again.

    A loop that an earlier version saved brings single models, which are decoded as any other.
    """

    candidates: Candidates

    decodes_sitewise = True
    calibrates = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_recent"}

    @cached_property
    def _recent(self) -> Callable[[bytes], Stacked]:
        return lru_cache(2)(partial(_stacked_on_bytes, self.candidates))

    def _stacked(self, labels: Labels) -> Stacked:
        return self._recent(labels[self.recording.order].astype(np.int8).tobytes())

    def _at_sites(self, values: np.ndarray, fill: int) -> np.ndarray:
        out = np.full((len(self.recording), *values.shape[1:]), fill, values.dtype)
        out[self.recording.order] = values
        return out

    def fit(self, model: Any, log: Log, key: PRNGKeyArray) -> Fitted:
        choice = self._stacked(log.labels).choice
        return Fitted(choice.stack, f"a stack, led by {choice.name}")

    def marginals(self, fitted: Fitted, labels: Labels) -> Marginals:
        if not isinstance(fitted.model, Stack):
            return super().marginals(fitted, labels)
        return self._at_sites(self._stacked(labels).marginals, 0)

    def held_out(self, fitted: Fitted, labels: Labels, sites: Sites) -> Int[np.ndarray, " n"]:
        if not isinstance(fitted.model, Stack):
            return super().held_out(fitted, labels, sites)
        return self._at_sites(self._stacked(labels).held_out, MISSING)[sites]

    @cached_property
    def _clusters(self) -> Clusters:
        candidates = self.candidates
        return Clusters(candidates.features, 2 * candidates.states + 2, candidates.seed)

    def first_questions(self, estimate: Estimate, barred: Mask, budget: int) -> Sites:
        order = self.recording.order
        known = self.candidates.stretches(estimate.labels[order])
        return order[self._clusters.covering(known, barred[order], budget)]
