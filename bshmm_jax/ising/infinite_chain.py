"""The exact MAP error and entropy of an infinite chain, in every regime, on the host in float64.

Viterbi's message obeys u' = clip(u + h y, -J, J). Seen from the edge it last touched, it walks on
m rungs, u = J - d h. The ratio of the numbers of best paths into the two states changes only at an
edge: an overshoot resets it to 1, and an exact hit, which is a tie, adds one count to the other.
So a linear solve gives the time spent on each rung, and a geometric series the law of the ratio.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from bshmm_jax._arrays import is_traced
from bshmm_jax.ising._arguments import require_positive
from bshmm_jax.models.couplings import on_boundary, regime

HIGHEST_REGIME = 500
_NEGLIGIBLE = 1e-14
# On a boundary the ratios fill the rationals. Merging those this close in logarithm, at their
# mean, is a relative error of about 1e-6. Elsewhere they are small integers, and none merge.
_BIN = 4e-3


class _Messages(NamedTuple):
    """The stationary law of the message. Side 0: the edge last touched is the true state's."""

    edge: int  # J, in units of h / 4.
    eps: float
    log_ratio: Float[np.ndarray, " ratios"]  # ln(paths into the other state / the edge's state)
    rate: Float[np.ndarray, "ratios side"]  # Edge visits per site.
    dwell: Float[np.ndarray, "side rung side"]  # Sites spent on each rung before the next visit.
    crossing: Float[np.ndarray, " side"]  # The chance that the next visit is to the other edge.


def map_error(
    J: ArrayLike, h: ArrayLike, *, truth: tuple[ArrayLike, ArrayLike] | None = None
) -> Float[np.ndarray, "..."]:
    """The share of wrong sites in a uniformly drawn MAP path of an infinite chain.

    It jumps where the regime changes, and has a value of its own on each boundary. `J` and `h`
    broadcast and must be concrete, with 2J/h at most 500.

    Args:
        truth: the couplings `(J0, h0)` that made the data, if not those that decode them. The error
            then depends on `J` and `h` only through their regime, or the boundary that they lie on.

    >>> from bshmm_jax import ising
    >>> print(f"{ising.map_error(1.5, ising.coupling(0.1)):.6f}")
    0.028995
    >>> ising.map_error(1.5, [2.0, 1.16, 0.9], truth=(1.5, 1.16)).round(5).tolist()
    [0.03199, 0.02576, 0.02965]
    """
    if truth is not None and not (isinstance(truth, tuple | list) and len(truth) == 2):
        raise ValueError("truth must be a pair of couplings, such as (model.J, model.h)")
    return _on_grid(_error, J, h, *(truth or (J, h)))


def map_entropy(J: ArrayLike, h: ArrayLike) -> Float[np.ndarray, "..."]:
    """The zero-temperature entropy: ln(number of MAP paths) per site of an infinite chain.

    `J` and `h` are as for `map_error`.

    >>> from bshmm_jax import ising
    >>> print(f"{ising.map_entropy(1.5, ising.coupling(0.1)):.6f}")
    0.004862
    """
    return _on_grid(_entropy, J, h, J, h)


def _on_grid(
    measure: Callable[[_Messages], float], J: ArrayLike, h: ArrayLike, J0: ArrayLike, h0: ArrayLike
) -> np.ndarray:
    if is_traced((J, h, J0, h0)):
        raise ValueError("map_error and map_entropy run in NumPy: call them outside jit and grad")
    require_positive(J=J, h=h, J0=J0, h0=h0)
    J, h = np.broadcast_arrays(np.asarray(J, float), np.asarray(h, float))
    if np.any(HIGHEST_REGIME * h < 2 * J):
        raise ValueError(
            f"2J/h is {np.max(2 * J / h):.4g}, above the limit of {HIGHEST_REGIME}: "
            "simulate so noisy a chain with sample and viterbi"
        )
    at_point = np.vectorize(lambda *point: measure(_messages(*point)), otypes=[float])
    true = np.asarray(J0, float), np.asarray(h0, float)
    return at_point(*true, np.asarray(regime(J, h)), np.asarray(on_boundary(J, h)))[()]


def _entropy(messages: _Messages) -> float:
    # Paths into the edge's state multiply only when the walk crosses, and then by the ratio.
    return messages.log_ratio @ messages.rate @ messages.crossing


def _error(messages: _Messages) -> float:
    """Meet two independent messages, from the left and the right, at a site whose spin is +1."""
    rungs = messages.dwell.shape[1]
    toward_truth = np.array([1, -1])
    u = np.outer(messages.edge - 4 * np.arange(rungs), toward_truth)
    law = np.einsum("ra,ads->dsr", messages.rate, messages.dwell)
    mass = law.sum(axis=-1)

    error = 0.0
    for left, right in np.ndindex(2, 2):
        wrong_to_right = np.add.outer(
            toward_truth[left] * messages.log_ratio, toward_truth[right] * messages.log_ratio
        )
        wrong_share = 1 / (1 + np.exp(-wrong_to_right))
        tied = law[:, left] @ wrong_share @ law[:, right].T
        strict = np.outer(mass[:, left], mass[:, right])
        for evidence, chance in (4, 1 - messages.eps), (-4, messages.eps):
            field = np.add.outer(u[:, left], u[:, right]) + evidence
            error += chance * (strict[field < 0].sum() + tied[field == 0].sum())
    return error


def _messages(J0: float, h0: float, m: int, boundary: bool) -> _Messages:
    """The decoder's regime sets the ladder, and the true couplings the chances of its steps."""
    q, eps = np.exp(-np.logaddexp(0, [2 * J0, 2 * h0]))
    move = np.array([[1 - q, q], [q, 1 - q]])
    outward, inward = np.diag([1 - eps, eps]) @ move, np.diag([eps, 1 - eps]) @ move

    # A step onto rung 0 is a visit to the edge, so it ends the walk.
    up_one = np.eye(m, k=-1)
    up_one[:, 0] = 0
    walk = np.kron(up_one, outward) + np.kron(np.eye(m, k=1), inward)
    dwell = np.linalg.solve((np.eye(2 * m) - walk).T, np.eye(2 * m, 2)).T.reshape(2, m, 2)

    overshoot = dwell[:, 0] @ outward
    hit = dwell[:, 1] @ outward if m > 1 else np.zeros((2, 2))
    cross = (dwell[:, -1] @ inward)[:, ::-1]
    visit = overshoot + hit + cross
    visits = np.array([visit[1, 0], visit[0, 1]])
    visits /= visits @ dwell.sum(axis=(1, 2))

    rate = (visits @ (overshoot if boundary else overshoot + cross))[None]
    log_ratio = np.zeros(1)
    generations = [(log_ratio, rate)]
    while rate.sum() > _NEGLIGIBLE * eps * visits.sum():
        children = [(np.logaddexp(0, log_ratio), rate @ hit)]
        if boundary:
            children.append((np.logaddexp(0, -log_ratio), rate @ cross))
        log_ratio, rate = _merge(children)
        generations.append((log_ratio, rate))
    edge = 2 * m if boundary else 2 * m - 1
    return _Messages(edge, eps, *_merge(generations), dwell, cross.sum(axis=1))


def _merge(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    log_ratio, rate = (np.concatenate(column) for column in zip(*parts, strict=True))
    bins = np.rint(log_ratio / _BIN).astype(int)
    merged = np.stack([np.bincount(bins, side) for side in rate.T], axis=1)
    total = merged.sum(axis=1)
    used = total > 0
    return np.bincount(bins, log_ratio * rate.sum(axis=1))[used] / total[used], merged[used]
