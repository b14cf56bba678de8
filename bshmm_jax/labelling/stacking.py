"""A stack's weights and temperature, from what its members said of labels they had not seen."""

import numpy as np
from jaxtyping import Float, Int

from bshmm_jax.models.stack import mixed

# No label costs more than one of this probability, since it may be the label that is wrong.
_LEAST_PROBABILITY = 0.01
_STEPS = 200
_LEAST_WEIGHT, _SHARED_FAVOUR = 0.03, 3
_WRONG_LABELS = 0.25
_TEMPERATURES = np.geomspace(1 / 4, 256, 121)


def losses(right: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """In nats, from the probability that was given to each label."""
    return -np.log(right + _LEAST_PROBABILITY)


def stacking_weights(
    right: Float[np.ndarray, "members labels"],
    counts: Float[np.ndarray, " labels"],
    favour: Float[np.ndarray, " members"],
) -> Float[np.ndarray, " members"]:
    """The mixture under which the held-out labels are likeliest (Yao et al., 2018), by EM.

    Light members are dropped, but never the last.

    Args:
        counts: what each label counts for.
        favour: imagined labels that only this member foretold, beside a few that all share.
    """
    likelihood, weights = np.exp(-losses(right)), np.ones(len(right))
    favour = favour + _SHARED_FAVOUR / len(right)
    for _ in range(2):
        for _ in range(_STEPS):
            weights = weights * (likelihood @ (counts / (weights @ likelihood))) + favour
            weights /= weights.sum()
        kept = np.append(weights[:-1] >= _LEAST_WEIGHT, True)
        weights, favour = weights * kept, favour * kept
    return weights / weights.sum()


def calibrating_temperature(
    held_out: Float[np.ndarray, "labels K"],
    answers: Int[np.ndarray, " labels"],
    counts: Float[np.ndarray, " labels"],
    mixture: Float[np.ndarray, "rows K"],
) -> float:
    """The temperature at which held-out labels are likeliest (Guo et al., 2017).

    Labels are asked for where rows are hard, so each quarter of them by confidence stands for the
    rows of `mixture` that have that confidence. As in Platt's scaling, part of a label is taken to
    be wrong, and one more for each state that none has shown, so that a few right ones do not make
    for certainty.
    """
    if not len(answers):
        return float(_TEMPERATURES[-1])
    edges = np.quantile(held_out.max(1), [0.25, 0.5, 0.75])
    quarter = np.searchsorted(edges, held_out.max(1))
    rows = np.bincount(np.searchsorted(edges, mixture.max(1)), minlength=4) / len(mixture)
    weights = counts * (rows[quarter] + 0.01) / np.bincount(quarter, counts)[quarter]
    states = held_out.shape[1]
    unshown = states - len(np.unique(answers))
    wrong = (_WRONG_LABELS + unshown) / (counts.sum() + 1 + unshown)
    targets = np.where(answers[:, None] == np.arange(states), 1 - wrong, wrong / (states - 1))

    def loss(temperature: float) -> float:
        return -weights @ (targets * np.log(mixed([held_out], [1.0], temperature) + 1e-12)).sum(1)

    def is_modest(temperature: float) -> bool:
        """Held-out labels cannot vouch for more while a state is missing among them."""
        few = mixture[:: 1 + len(mixture) // 2000]
        return not unshown or bool(mixed([few], [1.0], temperature).max(1).mean() <= 1 - wrong)

    return float(min(filter(is_modest, _TEMPERATURES[::-1]), key=loss, default=_TEMPERATURES[-1]))
