"""Any number of sites in few enough buckets to draw, with nothing brief left out.

A bucket is `width` consecutive sites; the last may have fewer.
"""

import numpy as np
from jaxtyping import Float, Int, Real


def extremes(
    values: Real[np.ndarray, " sites"], width: int
) -> tuple[Real[np.ndarray, " buckets"], Real[np.ndarray, " buckets"]]:
    """Each bucket's least and greatest value, so that a spike shows. Only a whole gap is NaN."""
    starts = np.arange(0, len(values), width)
    return np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)


def shares(
    states: Int[np.ndarray, " sites"], num_states: int, width: int
) -> Float[np.ndarray, "K buckets"]:
    """Each state's share of each bucket, in tenths rounded up, so that one site shows."""
    starts = np.arange(0, len(states), width)
    counts = [np.add.reduceat(states == k, starts, dtype=np.int32) for k in range(num_states)]
    return np.ceil(10 * np.array(counts) / np.diff(starts, append=len(states))) / 10
