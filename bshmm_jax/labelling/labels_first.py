"""How a loop learns when it is given no model: the labels choose one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from bshmm_jax.labelling.candidates import Candidates
from bshmm_jax.labelling.choosing import chosen, rebuilt
from bshmm_jax.labelling.learner import Estimate, Fitted, Learner
from bshmm_jax.labelling.log import Log
from bshmm_jax.labelling.recording import Mask, Sites

DEFAULT_STRATEGY = "marginal_gain"
DEFAULT_AUDIT = 0.2


@dataclass(frozen=True)
class LabelsFirst(Learner):
    candidates: Candidates

    decodes_sitewise = True

    def fit(self, model: Any, log: Log, key: PRNGKeyArray) -> Fitted:
        choice = chosen(self.candidates, self.recording.whole.gather(log.labels))
        return Fitted(choice.model, choice.name)

    def refit(self, fitted: Fitted, labels: Int[np.ndarray, " sites"]) -> Fitted:
        model = rebuilt(self.candidates, fitted.name, self.recording.whole.gather(labels))
        return fitted._replace(model=model or fitted.model)

    @cached_property
    def _members(self) -> list[Sites]:
        """Each cluster's sites, in a random order."""
        rows, clusters = self.recording.whole.rows.ravel(), self.candidates.clusters
        order = self.candidates.generator().permutation(len(rows))
        return [rows[order[clusters[order] == c]] for c in np.unique(clusters[clusters >= 0])]

    def first_questions(self, estimate: Estimate, barred: Mask, budget: int) -> Sites:
        """Spreads over the data's clusters, by the square roots of their sizes.

        A model that the labels have not yet checked has doubts that are not worth asking about.
        Later, only a cluster that has no label comes before them.
        """
        labelled = estimate.labels >= 0
        rounds = budget if labelled.sum() < len(self._members) else 1
        claims = [
            (-(len(members) ** 0.5) / (held + 0.25), site)
            for members in self._members
            for held, site in zip(
                range(labelled[members].sum(), rounds), members[~barred[members]], strict=False
            )
        ]
        return np.array([site for _, site in sorted(claims)[:budget]], np.intp)
