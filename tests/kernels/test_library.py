"""A native library that cannot serve leaves the scans working, and `bshmm info` says why."""

import _ctypes
import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import bshmm_jax as bs
from bshmm_jax.cli import main
from bshmm_jax.kernels.native import library

library._path = lambda name: sys.argv[1]
print(bs.viterbi(bs.BinarySymmetricHMM(0.05, 0.2), [0, 0, 1, 0, 0]).tolist())
main(["info"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", [__file__, _ctypes.__file__], ids=["no library", "no exports"])
def test_a_library_that_cannot_be_loaded_is_passed_over(path):
    native = os.environ | {"BSHMM_NATIVE": "1"}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM, path], text=True, env=native)
    assert said.startswith("[0, 0, 0, 0, 0]")
    assert "scans, since the native back end cannot be loaded" in said
