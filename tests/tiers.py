"""Which of a test's cases CI has time for."""

import pytest

THOROUGH = [pytest.mark.slow, pytest.mark.thorough]


def ci_takes(cases, *taken):
    """All the cases, for `parametrize`. Those that are not `taken` are marked as thorough."""
    return [case if case in taken else pytest.param(case, marks=THOROUGH) for case in cases]
