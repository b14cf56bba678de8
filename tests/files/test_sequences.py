import numpy as np
import pytest

from bshmm_jax import MISSING
from bshmm_jax.files import Sequences


@pytest.mark.parametrize(
    "lengths",
    [[1], [5, 5], [200_000] + [2] * 50_000, [300_000 // k for k in range(1, 400)]],
    ids=["one row", "equal", "one long and many short", "every scale"],
)
def test_batches_hold_each_row_once_in_order_and_with_little_padding(lengths):
    ids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(lengths)), lengths))
    batches = Sequences(ids).batches()
    assert len(batches) <= 3
    assert all(batch.rows.size <= 2 * batch.lengths.sum() + 2**20 for batch in batches)

    positions, back, seen = np.arange(len(ids)), np.full(len(ids), -1), []
    for batch in batches:
        laid_out = batch.gather(positions)
        inside = np.arange(laid_out.shape[1]) < batch.lengths[:, None]
        assert (laid_out[~inside] == MISSING).all()
        assert (np.diff(laid_out)[inside[:, 1:]] > 0).all()
        owners = batch.gather(ids)
        assert (owners == owners[:, :1])[inside].all()
        seen += owners[:, 0].tolist()
        batch.scatter(laid_out, back)
    assert sorted(seen) == list(range(len(lengths)))
    np.testing.assert_array_equal(back, positions)
