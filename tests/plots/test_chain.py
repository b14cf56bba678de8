import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bshmm_jax as bs

MODEL = bs.BinarySymmetricHMM.from_ising(J=1.5, h=2.0)
N, WALL = 500, 350
# One 3-domain, 0 1 0 1, between two labelled walls: the paper gives its gains in closed form.
OBS = np.r_[np.zeros(WALL, int), 1, 0, np.ones(N - WALL - 2, int)]
LABELS = np.full(N, bs.MISSING)
LABELS[[WALL - 1, WALL + 2]] = 0, 1


def draw(model=MODEL, obs=OBS, **options):
    return bs.plots.chain(model, obs, **{"labels": LABELS} | options)


def drawn(ax, label):
    (artist,) = ax.findobj(lambda artist: artist.get_label() == label and artist.axes is ax)
    return artist


def test_each_track_shows_the_domain_as_a_hand_calculation_has_it():
    _, ax = plt.subplots()
    queries = np.arange(N) == WALL
    assert draw(queries=queries, states=OBS, start=WALL - 1, stop=WALL + 3, ax=ax) is ax
    seen, decoded, believed, worth = ax.child_axes
    sites = np.arange(WALL - 1, WALL + 3)
    assert ax.get_xlim() == (WALL - 1.5, WALL + 2.5)
    np.testing.assert_array_equal(seen.lines[0].get_xydata().T, [sites, [0, 1, 0, 1]])
    assert drawn(decoded, "MAP path").get_data().values.tolist() == [0, 0, 0, 1]
    assert drawn(decoded, "true states").get_data().values.tolist() == [0, 1, 0, 1]
    assert drawn(decoded, "label").get_xydata().tolist() == [[WALL - 1, 0], [WALL + 2, 1]]

    # The weights of 00, 01, 10 and 11 at the two free sites.
    weights = np.exp([1.5, 1.5 - 4, -4.5 + 4, 1.5])
    ones = np.array([weights[2] + weights[3], weights[1] + weights[3]]) / weights.sum()
    np.testing.assert_allclose(believed.patches[0].get_data().values, [0, *ones, 1], atol=1e-5)
    gains = np.array([0.803, 0.9116]) / 2 + ones  # eqs 34 and 30, and the site itself
    np.testing.assert_allclose(worth.patches[0].get_data().values, [0, *gains, 0], atol=1e-4)
    np.testing.assert_allclose(drawn(worth, "query").get_xydata(), [[WALL, gains[0]]], atol=1e-4)
    (shade,) = drawn(ax, "frustrated domain").get_paths()
    assert shade.get_extents().intervalx.tolist() == [WALL - 0.5, WALL + 1.5]


@pytest.mark.parametrize(
    ("options", "first", "last"),
    [({"start": 400}, 400, 499), ({"stop": 230}, 30, 229), ({"stop": 1}, 0, 0)],
)
def test_the_stretch_shown(options, first, last):
    assert draw(**options).get_xlim() == (first - 0.5, last + 0.5)


def test_by_default_the_stretch_is_around_the_greatest_gain():
    assert draw().get_xlim() == pytest.approx((WALL - 100, WALL + 100), abs=0.5)


def test_a_gap_is_not_drawn_and_a_name_stays_text():
    obs = np.where(np.arange(N) == 1, bs.MISSING, OBS)
    ax = draw(obs=obs, stop=3, names=[r"$\no$", "_on"])
    np.testing.assert_array_equal(ax.child_axes[0].lines[0].get_ydata(), [0, np.nan, 0])
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert len(ax.child_axes[2].get_legend().get_texts()) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs": np.stack([OBS, OBS])}, "a batch; draw one sequence"),
        ({"start": 9, "stop": 9}, "0 <= start < stop <= 500"),
        ({"start": -5}, "start is -5"),
        ({"obs": np.zeros(30_000), "labels": None, "start": 0, "stop": 30_000}, "limit of 20,000"),
        ({"names": ["a"]}, "names has 1 entries"),
        ({"queries": np.arange(N)}, "true or false at each site"),
        ({"states": OBS + 1}, r"states\[350\] is 2"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        draw(**options)
    assert not plt.get_fignums()
