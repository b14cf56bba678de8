"""The programs that the browser tests drive. Only CI must have them."""

import os
import shutil

import pytest


def absent(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


def program(*names):
    """The path of the first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or absent(names[0])
