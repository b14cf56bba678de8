"""What every family owes to the rest of the toolkit."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bshmm_jax as bs
from tests import oracles
from tests.emissions.families import CHAIN, EXAMPLES

KEY = jax.random.key(0)
# Context is grown, not fitted, and reads ahead. It has tests of its own.
EVERY = pytest.mark.parametrize("name", [x for x in bs.emissions.FAMILIES if x != "context"])


def simulated(name, length):
    example = EXAMPLES[name]
    states, obs = bs.sample(KEY, EXAMPLES["gaussian" if example.source else name].model(), length)
    return np.asarray(states), np.array((example.source or np.asarray)(obs), float)


@EVERY
def test_inference_agrees_with_scipy_and_the_model_file_with_the_model(name, tmp_path):
    model, (_, obs) = EXAMPLES[name].model(), simulated(name, 100)
    evidence = EXAMPLES[name].density(obs)
    assert_allclose(model.log_density(jax.numpy.asarray(obs)), evidence, rtol=1e-4, atol=1e-4)
    terms = np.log(CHAIN[0]), np.tile(np.log(CHAIN[1]), (99, 1, 1)), evidence
    marginals, _, value = oracles.forward_backward(terms)
    assert_allclose(bs.smooth(model, obs).marginals, marginals, atol=1e-4)
    assert_allclose(bs.log_likelihood(model, obs), value, rtol=1e-5)

    sizes = model.emission.alphabets()
    symbols = [list("abc"[:size]) or None for size in sizes] if any(sizes) else None
    bs.files.write_model(
        bs.files.NamedModel(model, ["x", "y"], list("uvw"[: len(sizes)]), symbols),
        tmp_path / "m.json",
    )
    jax.tree.map(assert_array_equal, bs.files.read_model(tmp_path / "m.json").model, model)


@pytest.mark.slow
@EVERY
def test_gaps_streams_and_selection(name):
    model, (_, obs) = EXAMPLES[name].model(), simulated(name, 100)
    obs[40:43] = np.nan
    stream = bs.StreamingFilter(model)
    streamed = np.concatenate([stream.push(chunk) for chunk in np.array_split(obs, 23)])
    assert_allclose(streamed, bs.filter(model, obs).marginals, atol=1e-5)
    assert_allclose(streamed[41], streamed[40] @ np.array(CHAIN[1]), atol=1e-5)
    assert_allclose(
        bs.log_likelihood(model, [obs, obs[:60]])[1], bs.log_likelihood(model, obs[:60]), rtol=1e-5
    )
    best, greedy = bs.plan(model, obs, 1), bs.select(model, obs, 1)
    assert_allclose(best.removed, greedy.score.max() / 2, atol=1e-3)
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(jax.grad(bs.log_likelihood)(model, obs))
    )


@pytest.mark.slow
@EVERY
def test_every_learner_recovers_the_parameters(name):
    example, (states, obs) = EXAMPLES[name], simulated(name, 4000)
    truth, options = example.model(), {}
    only_whole_sites = name in ("classifier", "multinomial")
    obs[np.random.default_rng(0).random(obs.shape[: 1 if only_whole_sites else None]) < 0.02] = (
        np.nan
    )
    if example.source:  # only the chain has true values
        fitted, options = bs.fit_em(truth, obs, labels=states).model, {"labels": states}
    else:
        fitted = bs.fit(KEY, example.fit or type(truth.emission), obs, **example.options).model
    errors = bs.standard_errors(fitted, obs, fixed="initial", **options)
    climbed = bs.fit_gradient(truth, obs, **options).model
    few = np.where(np.arange(4000) % 50, bs.MISSING, states)
    with warnings.catch_warnings(action="ignore", category=bs.FitWarning):
        committee = bs.sample_committee(
            KEY,
            fitted,
            obs,
            8,
            sweeps=60,
            labels=options.get("labels", few),
        )
    for key, value in list(fitted.parameters_by_name().items())[1:]:
        drawn, error = committee.members.parameters_by_name()[key], np.asarray(errors[key])
        assert (np.abs(value - truth.parameters_by_name()[key]) < 4 * error).all(), key
        assert (np.abs(value - climbed.parameters_by_name()[key]) < 0.2 * error).all(), key
        assert (np.abs(value - drawn.mean(0)) < 3 * error).all(), key
        assert 0.3 < np.mean(drawn.std(0) / error) < 2, key


@pytest.mark.slow
@EVERY
def test_residuals_are_standard_normal_or_refused_with_the_reason(name):
    model, (_, obs) = EXAMPLES[name].model(), simulated(name, 3000)
    if EXAMPLES[name].source:
        for call in (
            lambda: bs.sample(KEY, model, 5),
            lambda: bs.residuals(model, obs),
            lambda: bs.bic(model, obs),
        ):
            with pytest.raises(ValueError, match=r"law of the"):
                call()
        return
    if not model.emission.defines("cdf"):
        with pytest.raises(ValueError, match="cannot give residuals"):
            bs.residuals(model, obs, key=KEY)
        return
    responses = len(model.emission.alphabets()) - model.emission.num_inputs
    residuals = np.reshape(bs.residuals(model, obs, key=jax.random.key(1)), (3000, -1))
    for z in residuals[2:, :responses].T:
        assert stats.kstest(z, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(z[1:], z[:-1])[0, 1]) < 0.07
    assert len(bs.plots.check(model, obs).axes) == 1 + 3 * responses


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("poisson", -1, "whole numbers from 0"),
        ("negative-binomial", 0.5, "use Gaussian"),
        ("gamma", 0, "replace a zero"),
        ("von-mises", 90, "multiply degrees"),
        ("classifier", -2, "softmax"),
        ("channels", 0, "replace a zero"),
    ],
)
def test_a_value_outside_the_support_is_named_with_its_remedy(name, value, remedy):
    model, (_, obs) = EXAMPLES[name].model(), simulated(name, 100)
    obs[17] = value
    with pytest.raises(ValueError, match=rf"obs\[17.*{remedy}") as caught:
        bs.smooth(model, obs)
    assert (caught.value.argument, caught.value.index[0]) == ("obs", 17)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("multivariate-gaussian", lambda x: stats.norm.logpdf(x, [0, 3], [1, 2**0.5])),
        ("channels", lambda x: stats.gamma.logpdf(x, [1, 9], scale=[1, 2 / 3])),
    ],
)
def test_a_gap_in_one_channel_leaves_the_others_their_say(name, other):
    expected = np.log(np.dot(CHAIN[0], np.exp(other(1.5))))
    assert_allclose(bs.log_likelihood(EXAMPLES[name].model(), [[1.5, None]]), expected, rtol=1e-5)


class Exponential(bs.emissions.Emission):
    rate: jax.Array
    constraints = {"rate": "positive"}  # noqa: RUF012

    def log_density(self, obs):
        return jax.scipy.stats.expon.logpdf(obs[:, None], scale=1 / self.rate[None])


@pytest.mark.slow
def test_a_family_of_ones_own_needs_only_a_density(tmp_path):
    states, _ = simulated("gaussian", 3000)
    obs = np.random.default_rng(0).exponential(np.array([0.2, 5])[states])
    fitted = bs.fit_gradient(bs.EmissionHMM(*CHAIN, Exponential([1.0, 0.5])), obs).model
    assert (
        np.abs(fitted.emission.rate - np.array([5, 0.2]))
        < 3 * bs.standard_errors(fitted, obs, fixed="initial")["rate"]
    ).all()
    bs.files.write_model(bs.files.NamedModel(fitted, ["x", "y"], ["u"]), tmp_path / "m.json")
    assert_array_equal(
        bs.files.read_model(tmp_path / "m.json", families=[Exponential]).model.emission.rate,
        fitted.emission.rate,
    )
    for call, cause in [
        (lambda: bs.fit_em(fitted, obs), "fit_gradient"),
        (lambda: bs.fit(KEY, Exponential, obs), "no update"),
        (lambda: Exponential([1, -1]), r"rate\[1\] is -1"),
        (lambda: bs.files.read_model(tmp_path / "m.json"), "families="),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


class Waiting(Exponential):
    def update(self, obs, weights):
        return Waiting(weights.sum(0) / (obs @ weights))


class WaitingWithMore(Exponential):
    """An argument that learners do not offer does no harm."""

    @classmethod
    def start(cls, obs, weights, other):
        return cls(weights.sum(0) / (obs @ weights))

    def update(self, obs, weights, other):
        return self.start(obs, weights, other)


@pytest.mark.parametrize("family", [Waiting, pytest.param(WaitingWithMore, marks=pytest.mark.slow)])
def test_an_update_on_plain_arrays_fits_from_scratch_across_gaps(family):
    rng, states = np.random.default_rng(0), np.arange(1000) // 50 % 2
    obs = np.where(rng.random(1000) < 0.3, np.nan, rng.exponential(np.array([0.02, 0.5])[states]))
    rate = np.sort(bs.fit(KEY, family, obs).model.emission.rate)
    assert_allclose(rate, [1 / np.nanmean(obs[states == k]) for k in (1, 0)], rtol=0.05)


class Line(bs.emissions.Emission):
    """A site is a response and its input."""

    slope: jax.Array
    intercept: jax.Array
    std: jax.Array
    constraints = {"intercept": "location", "std": "scale"}  # noqa: RUF012
    joins_channels, site_shape = True, (2,)

    def log_density(self, obs):
        mean = self.intercept[None] + obs[:, 1:] * self.slope[None]
        return jax.scipy.stats.norm.logpdf(obs[:, :1], mean, self.std[None])

    def update(self, obs, weights):
        def of_state(w):
            slope, intercept = jax.numpy.polyfit(obs[:, 1], obs[:, 0], 1, w=w**0.5)
            misses = obs[:, 0] - intercept - slope * obs[:, 1]
            return slope, intercept, (w @ misses**2 / w.sum()) ** 0.5

        return Line(*jax.vmap(of_state, 1)(weights))


@pytest.mark.slow
def test_the_default_start_finds_states_that_differ_only_in_a_slope():
    (x, noise), states = np.random.default_rng(0).normal(size=(2, 1000)), np.arange(1000) // 50 % 2
    obs = np.stack([1e8 + (2 * states - 1) * x + 0.5 * noise, x], -1)
    model = bs.fit(KEY, Line, obs).model
    assert_allclose(np.sort(model.emission.slope), [-1, 1], atol=0.1)
    assert_allclose(model.emission.intercept, 1e8, atol=0.1, rtol=0)
    assert abs((bs.viterbi(model, obs) == states).mean() - 0.5) > 0.47


def test_a_subclass_of_hmm_is_sent_to_a_family():
    with pytest.raises(TypeError, match=r"bs\.emissions\.Emission"):
        type("Own", (bs.HMM,), {})(*CHAIN)
