import warnings

import pytest

import bshmm_jax as bs


@pytest.fixture(autouse=True)
def unexpected_warnings_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", bs.FitWarning)
        yield
