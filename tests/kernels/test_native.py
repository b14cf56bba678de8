"""The native kernels against their oracle, the sequential scans."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bshmm_jax import kernels
from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.kernels import native, random
from bshmm_jax.kernels.chain import Weights
from bshmm_jax.kernels.native.library import call
from tests.kernels.chains import Case, random_chain
from tests.tiers import quick_among

pytestmark = pytest.mark.skipif(bool(native.absence()), reason=str(native.absence()))

ALL = "labels ragged gaps"
QUICK = [
    Case("whole", 2, (19,), 333, ALL),
    Case("symbols", 3, (2, 5), 1501, ALL + " zeros"),
    Case("normal", 5, (), 2311, "gaps labels"),
]
SLOW = [
    Case("whole", 2, (), 1),
    Case("whole", 2, (3,), 9001, "boundary " + ALL),
    Case("whole", 2, (2,), 4099, "dear labels"),
    Case("whole", 2, (), 70_001, "silence"),
    Case("symbols", 1, (3,), 17, ALL),
    Case("symbols", 2, (9,), 1, "labels"),
    Case("symbols", 2, (3,), 1, "varying"),
    Case("symbols", 2, (3,), 2, "varying ragged"),
    Case("symbols", 4, (3,), 4096, "varying zeros " + ALL),
    Case("symbols", 16, (11,), 64, ALL),
    Case("symbols", 130, (2,), 65, ALL),
    Case("words", 2, (17,), 1025, "zeros " + ALL),
    Case("dense", 2, (5,), 3000, "zeros " + ALL),
    Case("dense", 7, (1,), 5000, "sticky"),
    Case("whole", 2, (), 2001, "silence"),
    Case("normal", 2, (33,), 127, "varying " + ALL),
    Case("normal", 4, (3,), 2500, "sharp zeros " + ALL),
]
CASES = [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)]


def agree(operation, *arguments, atol=1e-5, rtol=1e-5, schedule="native", **options):
    ours, oracle = (operation(*arguments, s, **options) for s in (schedule, "sequential"))
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(oracle), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, atol=atol, rtol=rtol)
    return ours


def preference(chain):
    states = np.random.default_rng(1).integers(-1, chain.num_states, chain.shape)
    return np.where(states < 0, MISSING, states).astype(index_dtype(chain.num_states))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_best_paths(case):
    chain = random_chain(case)
    assert agree(kernels.viterbi, chain, None)[1].all()
    agree(kernels.viterbi, chain, preference(chain))
    agree(kernels.draw_best_path, chain, random.seeds(jax.random.key(0), case.batch))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_posteriors_and_counts(case):
    chain = random_chain(case)
    assert agree(kernels.smooth, chain)[1].all()
    agree(
        kernels.expected_counts,
        chain,
        slopes=chain.has_probabilities and "zeros" in case.features and case.evidence != "normal",
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", quick_among([*QUICK, *SLOW[1::3], SLOW[-3]], *QUICK), ids=str)
def test_the_other_operations(case):
    chain = random_chain(case)
    for operation in (
        kernels.log_likelihood,
        kernels.filter,
        kernels.pair_marginals,
        kernels.path_entropy,
        kernels.log_best_paths,
    ):
        agree(operation, chain)
    # A random number may fall between two roundings of one probability.
    seeds = random.seeds(jax.random.key(0), case.batch)
    ours, oracle = (kernels.draw_path(chain, seeds, s)[0] for s in ("native", "sequential"))
    assert (ours != oracle).mean() < 1e-3
    agree(kernels.best_paths_left, chain, rtol=1e-4)
    agree(kernels.log_marginals, chain, atol=1e-4, rtol=1e-4)
    agree(kernels.losses, replace(chain, whole=False), atol=1e-4)
    if case.states <= 16 and case.sites < 10_000:  # the scans take N times the longest reach
        agree(kernels.sitewise_gains, chain, jnp.float32(1e-6), atol=1e-3, rtol=1e-3)
    if case.states <= 16:
        path, _ = kernels.viterbi(chain, None, "native")
        ours, oracle = (
            kernels.label_gains(chain, chain, path, s)[0] for s in ("native", "sequential")
        )
        np.testing.assert_allclose(ours.gain, oracle.gain, atol=1e-4 * (1 + abs(oracle.gain).max()))
        np.testing.assert_allclose(ours.wrong, oracle.wrong, atol=1e-5)
        # A link between sites that are nearly sure is a ratio of rounding errors.
        unsure = (oracle.wrong > 1e-2) & (oracle.wrong < 0.9)
        unsure &= np.roll(unsure, 1, -1)
        np.testing.assert_allclose(ours.link[unsure], oracle.link[unsure], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("case", quick_among([*QUICK, *SLOW[:3]], *QUICK), ids=str)
def test_blocked_scans_and_float64(case):
    chain = random_chain(case)
    agree(kernels.viterbi, chain, None, schedule="blocked")
    agree(kernels.smooth, chain, schedule="blocked")
    with jax.enable_x64(True):
        chain = random_chain(case, dtype=np.float64)
        agree(kernels.viterbi, chain, None)
        agree(kernels.smooth, chain, atol=1e-11, rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*QUICK, *SLOW], ids=str)
def test_operations_agree_with_each_other(case):
    """It compiles no scan, so it is quick enough to take every size through the sanitizers."""
    chain, seeds = random_chain(case), random.seeds(jax.random.key(0), case.batch)
    (marginals, value), _ = kernels.smooth(chain, "native")
    counts, _ = kernels.expected_counts(chain, "native", slopes=False)
    np.testing.assert_allclose(
        np.where(
            marginals.any(-1, keepdims=True), np.exp(kernels.log_marginals(chain, "native")[0]), 0
        ),
        marginals,
        atol=1e-4,
    )
    assert kernels.best_paths_left(chain, "native")[0].min() >= 0
    for other in kernels.filter(chain, "native")[0][1], counts.log_likelihood:
        np.testing.assert_allclose(other, value, rtol=1e-5, atol=1e-5)
    pairs, _ = kernels.pair_marginals(chain, "native")
    np.testing.assert_allclose(np.sum(pairs, -2), np.asarray(marginals)[..., 1:, :], atol=1e-5)

    def along(values, path):
        index = np.maximum(path, 0).astype(int)[..., None]
        return np.take_along_axis(np.asarray(values), index, -1)[..., 0][np.asarray(path) >= 0]

    losses, (path, _) = kernels.losses(chain, "native")[0], kernels.viterbi(chain, None, "native")
    for best in path, kernels.draw_best_path(chain, seeds, "native")[0]:
        assert along(losses, best).max() < 1e-2
    assert along(marginals, kernels.draw_path(chain, seeds, "native")[0]).min() > 0
    if case.states <= 16:
        gains, _ = kernels.label_gains(chain, chain, path, "native")
        np.testing.assert_allclose(gains.wrong[path >= 0], 1 - along(marginals, path), atol=1e-5)
        assert kernels.sitewise_gains(chain, jnp.float32(1e-3), "native")[0].min() > -1e-3


@pytest.mark.slow
@pytest.mark.parametrize("states", [2, 3])
def test_a_chain_that_hardly_forgets_is_as_good_as_in_float64(states):
    chain = random_chain(Case("symbols", states, (), 70_001, "silence sticky"))
    agree(kernels.viterbi, chain, None)
    found = kernels.smooth(chain, "native")[0].marginals
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, chain)
        expected, _ = kernels.smooth(wide, "sequential")
        np.testing.assert_allclose(found, expected.marginals, atol=1e-5)


@pytest.mark.parametrize(
    "case", [Case("whole", 2, (21,), 5000, ALL), Case("normal", 3, (21,), 5000, ALL)], ids=str
)
def test_batch_mates_change_nothing(case):
    chain = random_chain(case)
    path, (marginals, value) = (
        kernels.viterbi(chain, None, "native")[0],
        kernels.smooth(chain, "native")[0],
    )
    for row in range(0, 21, 4):
        evidence = chain.evidence._replace(obs=chain.evidence.obs[row])
        alone = replace(
            chain, evidence=evidence, labels=chain.labels[row], lengths=chain.lengths[row]
        )
        np.testing.assert_array_equal(kernels.viterbi(alone, None, "native")[0], path[row])
        posterior, _ = kernels.smooth(alone, "native")
        np.testing.assert_allclose(posterior.marginals, marginals[row], atol=1e-6, rtol=0)
        np.testing.assert_allclose(posterior.log_likelihood, value[row], rtol=1e-6)


@pytest.mark.parametrize("case", QUICK[:2], ids=str)
def test_any_bytes_mark_their_sequences_and_no_others(case):
    chain, rng = random_chain(case), np.random.default_rng(2)

    def spoiled(x):
        junk = rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, x.shape, x.dtype)
        return np.where(rng.random(x.shape) < 0.3 * np.prod(case.batch) / x.size, junk, x)

    evidence = chain.evidence._replace(obs=spoiled(chain.evidence.obs))
    chain = replace(
        chain, evidence=evidence, labels=spoiled(chain.labels), lengths=spoiled(chain.lengths)
    )
    _, ok = agree(kernels.smooth, chain)
    assert ok.any()
    assert not ok.all()
    agree(kernels.viterbi, chain, spoiled(preference(chain)))
    gains, _ = kernels.label_gains(chain, chain, spoiled(preference(chain)), "native")
    assert np.isnan(gains.gain[~ok]).all()
    nan = replace(
        chain, initial=Weights(chain.initial.log.at[0].set(jnp.nan), chain.initial.probability)
    )
    assert not agree(kernels.viterbi, nan, None)[1].any()


def test_rankings():
    rng = np.random.default_rng(3)
    score = rng.normal(size=(6, 3001)).round(1).astype(np.float32)
    agree(kernels.discounted, score, (rng.random(score.shape) ** 0.2).astype(np.float32))
    score[rng.random(score.shape) < 0.2] = np.nan
    agree(kernels.best_sites, score, np.array([0, 1, 40, 2000, 3001, -5], np.int32))


def test_draws():
    seeds, chain = (
        random.seeds(jax.random.key(4), (3,)),
        random_chain(Case("symbols", 5, (), 300, "varying zeros")),
    )
    agree(kernels.draw_states, seeds, chain.initial.probability, chain.transition.probability, 300)
    agree(kernels.draw_flips, seeds, np.array([2**29], np.uint32), 777, walk=True)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [(np.ones(3, np.float32), 1)],
        [(np.ones(3, np.float32), 1), (np.ones(2, np.float32), 1)],
        [(np.ones(3, np.float32), 1), (np.ones(3, np.int8), 1)],
        [(np.ones(3, np.float32), 1), (None, 1)],
    ],
)
def test_operands_that_do_not_fit_are_refused_unread(arguments):
    with pytest.raises(Exception, match=r"argument is missing|an operand"):
        jax.block_until_ready(call("discounted", (), arguments, [((3,), np.float32)]))
