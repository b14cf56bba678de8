"""Every function of (model, obs) on every model, under JAX's transformations."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bshmm_jax as bs
from tests import oracles
from tests.tiers import quick_among

KEY = jax.random.key(0)
FUNCTIONS = {
    "viterbi": bs.viterbi,
    "smooth": bs.smooth,
    "filter": bs.filter,
    "pair_marginals": bs.pair_marginals,
    "path_entropy": bs.path_entropy,
    "log_likelihood": bs.log_likelihood,
    "log_map_count": bs.log_map_count,
    "map_margin": bs.map_margin,
    "overlap_gain": bs.overlap_gain,
    "k_best": lambda model, obs: bs.k_best(model, obs, 2),
    "sample_posterior": lambda model, obs: bs.sample_posterior(KEY, model, obs),
    "log_joint": lambda model, obs: bs.log_joint(model, obs, np.ones(4, int)),
    "expected_overlap": lambda model, obs: bs.expected_overlap(model, obs, np.ones(4, int)),
    "select": lambda model, obs: bs.select(model, obs, 2, strategy="entropy"),
}
SYMBOLS = np.array([[0, 1, 1, 0], [1, bs.MISSING, 0, 0], [0, 0, 1, 1]])
REALS = np.random.default_rng(0).normal(size=(3, 4, 2))


def chain(p):
    return [0.4, 0.6], [[1 - p, p], [0.3, 0.7]]


MODELS = {
    "binary": (lambda p: bs.BinarySymmetricHMM(p, 0.25), SYMBOLS),
    "per site": (lambda p: bs.BinarySymmetricHMM.per_site([p, 0.3, 0.1], 0.25), SYMBOLS),
    "categorical": (lambda p: bs.CategoricalHMM(*chain(p), [[0.8, 0.2], [0.1, 0.9]]), SYMBOLS),
    "gaussian": (lambda p: bs.GaussianHMM(*chain(p), [0, 1], [1, 2]), REALS[..., 0]),
    "log-likelihood": (lambda p: bs.LogLikelihoodHMM(*chain(p)), REALS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", quick_among(MODELS, "binary", "gaussian"))
def test_jit_vmap_and_eval_shape_without_retracing(name):
    build, batch = MODELS[name]
    traces = []

    def everything(model, obs):
        traces.append(name)
        return {name: function(model, obs) for name, function in FUNCTIONS.items()}

    run = jax.jit(jax.vmap(jax.vmap(everything, (None, 0)), (0, None)))
    for values in (0.1, 0.2), (0.0, 0.4):
        models = [build(p) for p in values]
        results = jax.device_get(run(oracles.stack(models), batch))
        for i, j in np.ndindex(2, 3):
            exact = oracles.Enumeration(models[i], batch[j])
            found = jax.tree.map(lambda x, at=(i, j): x[at], results)
            assert exact.is_map(found["viterbi"])
            assert_allclose(found["smooth"].marginals, exact.marginals, atol=1e-5)
            assert_allclose(found["pair_marginals"], exact.pair_marginals, atol=1e-5)
            assert_allclose(found["path_entropy"], exact.entropy, atol=1e-5)
            assert_allclose(found["log_likelihood"], exact.log_likelihood, rtol=1e-5)
            assert_allclose(found["log_joint"], exact.scores[-1], rtol=1e-5)
            assert_allclose(found["k_best"][1], np.sort(exact.scores)[:-3:-1], rtol=1e-5)
            assert found["select"].mask.sum() == 2
            assert not any(np.isnan(x).any() for x in jax.tree.leaves(found))
    shapes = jax.eval_shape(run, oracles.stack(models), batch)
    assert jax.tree.map(lambda x: (x.shape, x.dtype), shapes) == jax.tree.map(
        lambda x: (x.shape, x.dtype), results
    )
    assert traces == [name]


def test_a_new_value_does_not_compile_a_direct_call_again(caplog):
    bs.smooth(bs.BinarySymmetricHMM(0.1, 0.2), SYMBOLS)
    models = [bs.BinarySymmetricHMM(0, 0.5), bs.BinarySymmetricHMM.from_ising(1, np.float64(2))]
    with jax.log_compiles():
        for model in models:
            bs.smooth(model, SYMBOLS)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


def test_bad_data_under_jit_spoils_only_its_own_sequence():
    model, obs = bs.BinarySymmetricHMM(0.0, 0.0), np.array([[1, 1, 1], [1, 0, 1], [1, 2, 1]])
    path, posterior = jax.jit(lambda *a: (bs.viterbi(*a), bs.smooth(*a)))(model, obs)
    assert path.tolist() == [[1] * 3, [bs.MISSING] * 3, [bs.MISSING] * 3]
    assert_allclose(posterior.log_likelihood, [np.log(0.5), -np.inf, -np.inf], rtol=1e-6)
    assert np.isnan(posterior.marginals).all((1, 2)).tolist() == [False, True, True]


@pytest.mark.parametrize("function", [bs.viterbi, bs.smooth])
@pytest.mark.parametrize("field", ["initial", "transition", "emission"])
def test_a_parameter_that_became_nan_is_named(function, field):
    good = MODELS["categorical"][0](0.1)
    for index in np.ndindex(getattr(good, field).shape):
        broken = getattr(good, field).at[index].set(np.nan)
        with pytest.raises(ValueError, match="parameter that is NaN"):
            function(type(good).unchecked(**{**vars(good), field: broken}), SYMBOLS)


def test_importing_is_light():
    code = (
        "import sys, jax; before = dict(jax.config.values); import bshmm_jax as bs; "
        "bs.viterbi, bs.select, bs.fit; "
        "assert not {'matplotlib', 'pandas', 'xarray'} & set(sys.modules); "
        "assert dict(jax.config.values).items() >= before.items(); "
        "jax.config.update('jax_num_cpu_devices', 3)"  # refused once a back end has started
    )
    subprocess.run([sys.executable, "-c", code], check=True)
