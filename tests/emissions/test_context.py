"""Windowed features, the trees that read them, and stacks of models."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from bshmm_jax.emissions.windows import FEATURES_A_SIGNAL, window_features
from bshmm_jax.labelling.stretches import Stretches
from bshmm_jax.labelling.trees import Features

CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
SPREAD_OF_THREE = 7
RESTLESS = bs.emissions.Context([[SPREAD_OF_THREE]], [[1]], [[-1]], [[-2]], [0.5, 0.5], 1e9, [])
MEMBERS = [bs.EmissionHMM(*CHAIN, RESTLESS), bs.GaussianHMM(*CHAIN, [1e9, 1e9], [1, 3])]
STACK = bs.Stack(MEMBERS, [0.75, 0.25], temperature=2)
OBS = 1e9 + np.array([0, 0, np.nan, 0, 0, 3, -3, 3, -3])


@pytest.mark.parametrize("length", [1, 5, 900])
def test_features_are_those_of_pandas_windows_in_spite_of_gaps_and_drift(length):
    random = np.random.default_rng(length)
    x = pd.Series(random.normal(np.arange(length)).astype(np.float32), dtype=float)
    x[1:] = x[1:].mask(random.random(length - 1) < 0.1)
    expected = [x, x - 7]
    for reach in 1, 4, 13, 40, 121, 364:

        def sides(values, reach=reach):
            left, right = (v.rolling(reach, min_periods=0) for v in values(x))
            return (left.sum(), left.count()), (right.sum()[::-1], right.count()[::-1])

        window = x.rolling(2 * reach + 1, min_periods=1, center=True)
        before, after = (
            (a / n).fillna(x) for a, n in sides(lambda x: (x.shift(), x[::-1].shift()))
        )
        (a, m), (b, n) = sides(lambda x: (x.diff().abs(), x[::-1].diff().abs()))
        step = ((a + b) / (m + n)).fillna(0)
        expected += [x - window.mean(), window.mean(), before, after, after - before]
        expected += [window.std(ddof=0), step, (b / n).fillna(step) - (a / m).fillna(step)]
    found = np.stack(list(window_features(x.to_numpy(np.float32), np.float32([7]))))
    assert len(found) == FEATURES_A_SIGNAL
    assert_allclose(found[:, x.notna()], np.stack(expected[:-7])[:, x.notna()], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("symbols", [None, 3])
def test_saved_trees_vote_as_they_did_when_they_were_grown(symbols):
    random, real = np.random.default_rng(0), np.arange(300) < np.array([[300], [40]])
    states = np.tile(np.arange(300) // 25 % 3, (2, 1))
    obs = random.normal(states[..., None], 1, (2, 300, 2)).astype(np.float32)
    obs[(random.random(obs.shape) < 0.2) | ~real[..., None]] = np.nan
    if symbols:
        obs = np.nan_to_num(obs.round().clip(0, 2), nan=bs.MISSING).astype(np.int8)
    features = Features(obs, real, symbols)
    labels = np.where(np.arange(340) % 7, bs.MISSING, states[real])
    family, chances = features.grow(Stretches.of(labels, np.zeros(340, bool)), 3, 20, seed=0)
    family = bs.emissions.Context(**vars(family))  # which checks it
    evidence = np.asarray(family.evidence(obs).log)[real]
    assert_allclose(
        evidence, np.log(chances / family.prior[None]) * features.seen[:, None], atol=1e-5
    )
    assert (chances.argmax(1) != states[real]).mean() < 0.2
    order = jax.numpy.array([2, 0, 1])
    assert_allclose(np.asarray(family.renamed(order).evidence(obs).log)[real], evidence[:, order])


@pytest.mark.slow
def test_a_stack_mixes_its_members_marginals_under_jit_too():
    labels = np.where(np.arange(9) == 1, 0, bs.MISSING)
    each = [np.asarray(bs.smooth(member, OBS, labels=labels).marginals) for member in MEMBERS]
    odds = (0.75 * each[0] + 0.25 * each[1]) ** 0.5
    marginals = bs.smooth(STACK, OBS, labels=labels).marginals
    assert_allclose(marginals, odds / odds.sum(1, keepdims=True), atol=1e-6)
    assert marginals[1].tolist() == [1, 0]
    assert marginals.argmax(1).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]

    def doubt(stack):
        posterior = bs.smooth(stack, OBS - 1e9, labels=labels)
        return posterior.marginals[:, 1].sum()

    near = bs.Stack([x.with_offset(np.array(-1e9)) for x in MEMBERS], [0.75, 0.25], 2)
    value, slopes = jax.jit(jax.value_and_grad(doubt))(near)
    assert_allclose(value, marginals[:, 1].sum(), rtol=1e-5)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slopes))
    assert slopes.temperature != 0


def test_a_stack_is_saved_as_data_and_the_file_of_version_3_opens(tmp_path):
    bs.files.write_model(bs.files.NamedModel(STACK, ["calm", "wild"], ["x"]), tmp_path / "m.json")
    for path in tmp_path / "m.json", Path(__file__).parents[1] / "fixtures" / "stack_v3.json":
        jax.tree.map(assert_array_equal, bs.files.read_model(path).model, STACK)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bs.viterbi(STACK, OBS), r"stack\.members"),
        (lambda: bs.sample(jax.random.key(0), STACK, 5), r"stack\.members"),
        (lambda: bs.sample(jax.random.key(0), MEMBERS[0], 5), "not of the observations"),
        (lambda: bs.fit(jax.random.key(0), bs.emissions.Context, OBS), "choose_model"),
        (lambda: bs.Stack(MEMBERS, [1]), "2 members"),
        (lambda: bs.Stack(MEMBERS, [1, 1]), "sum"),
        (lambda: bs.Stack([MEMBERS[0], bs.BinarySymmetricHMM(0.1, 0.1)], [1, 0]), "num_symbols"),
        (lambda: bs.emissions.Context([[0]], [[1]], [[0]], [[-1]], [1], 0, []), "later split"),
        (lambda: bs.emissions.Context([[43]], [[1]], [[-1]], [[-1]], [1], 0, []), "0 to 42"),
    ],
)
def test_a_refusal_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()
