"""Settings shared by the tests and the docstrings' examples."""

import gc
import os

import jax
import matplotlib.pyplot as plt
import pytest
from beartype import BeartypeConf, beartype
from jaxtyping import install_import_hook

# Nearly all of the suite's time is compilation, which these flags make three times as fast.
# Set XLA_FLAGS, even to nothing, to test with the compiler as users have it.
QUICK_COMPILATION = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):  # later releases abort on this flag
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    os.environ.setdefault("PJRT_NPROC", "1")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes many objects, and collecting them at the default pace takes a third of the time.
gc.set_threshold(200_000, 50, 100)
plt.switch_backend("Agg")


def checked(function):
    """beartype knows `Self` only in a whole class, and JAX builds pytrees of what are no arrays."""
    if "Self" in str(function.__annotations__) or function.__name__ == "__init__":
        return function
    return beartype(function, conf=BeartypeConf(is_pep484_tower=True))


# In the layers that work on arrays, each call is checked against its annotations and their shapes.
install_import_hook(
    [f"bshmm_jax.{x}" for x in ("kernels", "emissions", "lattice")], "conftest.checked"
)


def pytest_sessionfinish():
    gc.freeze()  # or the last collections take longer than xdist waits for a worker


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    """Examples write their files in a temporary folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_figure_left_open():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def doctests_in_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("scratch_folder")
