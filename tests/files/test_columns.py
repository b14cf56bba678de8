import numpy as np
import pandas as pd
import pytest

from bshmm_jax.files import read_table
from bshmm_jax.files.columns import copies, holds_measurements

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(20, 3, 200), RANDOM.normal(size=200)


def table_of(save, **columns):
    return read_table(save(pd.DataFrame(columns).to_csv(index=False)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (X[:40].round(3), True),
        ((X / 4).round() / 2, True),
        ((10 * X).round().astype(int), True),
        (RANDOM.integers(20, size=200), False),
        (RANDOM.choice([0, 0.5, 1], 200), False),
        (RANDOM.choice([-1, 1], 200), False),
        (RANDOM.choice(["N1", "N2", "3"], 200), False),
    ],
)
def test_quantities_are_told_from_codes(save, values, expected):
    assert holds_measurements(table_of(save, x=values), "x") == expected


def test_a_column_in_other_units_or_words_is_a_copy_and_a_close_one_is_not(save):
    columns = {
        "fahrenheit": (1.8 * X + 32).round(1),
        "celsius": X.round(3),
        "falling": -np.log(X).round(2),
        "close": (X + 0.02 * NOISE).round(3),
        "warm": (X > 20).astype(int),
        "word": np.where(X > 20, "a", "b"),
        "counter": np.arange(200),
        "total": X.cumsum(),
    }
    found = copies(table_of(save, **columns), list(columns))
    assert found == {"fahrenheit": "celsius", "falling": "celsius", "word": "warm"}
