import io
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

from bshmm_jax import plots


def curve(*rows):
    return [SimpleNamespace(labels=n, error=real, expected_error=hope) for n, real, hope in rows]


def test_each_strategy_has_its_real_and_its_expected_error_in_percent():
    curves = {"gain": curve((0, 0.5, 0.25), (8, 0.125, 0)), r"$\no$": curve((0, np.nan, 0.25))}
    _, ax = plt.subplots()
    assert plots.learning_curves(curves, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    real, expected, _, alone = ax.lines
    assert real.get_xydata().tolist() == [[0, 50], [8, 12.5]]
    assert expected.get_xydata().tolist() == [[0, 25], [8, 0]]
    assert real.get_color() == expected.get_color() != alone.get_color()
    legend = ax.get_legend()
    assert legend.get_texts()[0].get_text() == "gain"
    assert [line.get_linestyle() for line in legend.get_lines()] == ["-", "--", "--"]


@pytest.mark.parametrize("curves", [{}, {"gain": []}])
def test_nothing_to_draw_is_refused(curves):
    with pytest.raises(ValueError, match="one or more"):
        plots.learning_curves(curves)


def test_a_curve_without_a_name_is_refused():
    with pytest.raises(TypeError, match="map names to curves"):
        plots.learning_curves(curve((0, 0.5, 0.5)))
