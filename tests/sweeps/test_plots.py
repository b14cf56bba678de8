import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from bshmm_jax import plots, sweeps


def result_of(**coords):
    shape = [len(labels) for labels in coords.values()]
    values = xr.DataArray(np.arange(np.prod(shape)).reshape(shape), coords, list(coords))
    return xr.Dataset({"x": values, "x_se": 0.1 * values}, attrs={"complete": 1, "realizations": 2})


def test_any_sweep_gets_a_panel_for_each_result_whatever_its_name(uninterrupted):
    figure = plots.sweep_result(uninterrupted.assign_attrs(study="learning"))
    assert [ax.get_ylabel() for ax in figure.axes] == [
        "hits",
        "hit_share",
        "halves",
        "size",
        "walk",
    ]
    bars = figure.axes[3].containers[1]
    at_scale = uninterrupted.sel(scale=3)
    assert bars.get_label() == "scale = 3"
    np.testing.assert_allclose(bars.lines[0].get_xydata().T, [at_scale["p"], at_scale["size"]])
    heights = [np.ptp(segment[:, 1]) for segment in bars.lines[2][0].get_segments()]
    np.testing.assert_allclose(heights, 2 * at_scale["size_se"])


def test_two_long_axes_make_a_map_and_a_third_more_panels():
    result = result_of(a=np.arange(20.0)[::-1], b=np.arange(15), c=["u", "v"])
    panels = [ax for ax in plots.sweep_result(result).axes if ax.get_xlabel() == "a"]
    assert [ax.get_title("left") for ax in panels] == ["c = u", "c = v"]
    np.testing.assert_array_equal(panels[1].collections[0].get_array(), result["x"][::-1, :, 1].T)
    assert [ax.collections[0].get_clim() for ax in panels] == [(0, 599)] * 2


@pytest.mark.parametrize("coords", [{}, {"a": [1.0]}, {"a": [r"$\no$", "b"], "b": [r"$\no$", "c"]}])
def test_single_points_and_text_labels_are_drawn(coords):
    result = result_of(**coords)
    _, ax = plt.subplots()
    assert plots.sweep_panel(result, "x", ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert sum(len(bars.lines[0].get_ydata()) for bars in ax.containers) == result["x"].size


def test_an_unknown_result_is_refused():
    with pytest.raises(ValueError, match="'y' is not one of this sweep's results: x"):
        plots.sweep_panel(result_of(a=[1, 2]), "y")


@pytest.mark.parametrize(
    ("study", "name"), [("robustness", "regret"), ("optimum", "error_when_wrong")]
)
def test_a_stored_result_of_a_study_that_has_since_changed_is_drawn(study, name):
    result = sweeps.read_result(Path(__file__).parents[1] / "fixtures" / f"{study}_v1.nc")
    bars = [bars for ax in plots.sweep_result(result).axes for bars in ax.containers]
    drawn = np.concatenate([np.array(each.lines[0].get_ydata(), float) for each in bars])
    assert np.isin(result[name], drawn).all()
