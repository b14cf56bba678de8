import matplotlib.pyplot as plt
import pytest

from tests.sweeps import toy


@pytest.fixture(scope="session")
def uninterrupted():
    return toy.run()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
