"""Which of a test's cases the README's command has time for."""

import pytest


def quick_among(cases, *quick):
    """All the cases, for `parametrize`. Those that are not `quick` are marked as slow."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
