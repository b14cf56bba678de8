"""Streams give the answers of the whole sequence, however they are cut, in bounded memory."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bshmm_jax as bs
from tests import oracles

BINARY = bs.BinarySymmetricHMM(q=0.05, eps=0.1)


def cuts(rng, length, longest):
    """Chunks of any size from 0 to `longest`."""
    edges = np.minimum(np.cumsum(rng.integers(0, longest + 1, 4 * length + 20)), length)
    edges = np.r_[0, edges[: np.argmax(edges == length) + 1]]
    return list(map(slice, edges[:-1], edges[1:]))


def run(stream, obs, labels=None, chunks=(slice(None),)):
    pushed = [stream.push(obs[c], None if labels is None else labels[c]) for c in chunks]
    return np.concatenate([*pushed, stream.finish()])


def lagged(terms, lag):
    initial, transition, evidence = terms
    with np.errstate(invalid="ignore"):
        return [
            oracles.forward_backward((initial, transition[: t + lag], evidence[: t + lag + 1]))[0][
                t
            ]
            for t in range(len(evidence))
        ]


def problems(states, count, length):
    rng = np.random.default_rng(states)
    for i in range(count):
        model = oracles.random_categorical(rng, states, zeros=0.4 * (i % 2), coarse=i % 4 < 2)
        yield rng, model, *oracles.random_sequence(rng, model, length, labelled=0.05)


@pytest.mark.parametrize(
    ("states", "lag", "schedule"),
    [(1, 2, "auto"), (2, 0, "auto"), (2, 11, "auto"), (3, 2, "blocked"), (4, 100, "auto")],
)
def test_smoother_sees_exactly_lag_sites_ahead(states, lag, schedule):
    for rng, model, obs, labels in problems(states, 8, 30):
        terms = oracles.log_terms(model, obs, labels)
        stream = bs.FixedLagSmoother(model, lag, schedule=schedule)
        assert_allclose(run(stream, obs, labels, cuts(rng, 30, 9)), lagged(terms, lag), atol=3e-6)
        assert_allclose(stream.log_likelihood, oracles.forward_backward(terms)[2], rtol=1e-6)


def test_smoother_answers_as_soon_as_it_can():
    stream = bs.FixedLagSmoother(BINARY, 11)
    assert [len(stream.push([0] * n)) for n in (10, 1, 1, 0, 5)] == [0, 0, 1, 0, 5]
    assert (stream.seen, len(stream.finish()), len(stream.finish())) == (17, 11, 0)


@pytest.mark.parametrize(
    ("states", "schedule"), [(1, "auto"), (2, "auto"), (3, "blocked"), (4, "auto")]
)
def test_decoder_gives_a_map_path(states, schedule):
    for rng, model, obs, labels in problems(states, 24, 60):
        terms = oracles.log_terms(model, obs, labels)
        path = run(bs.StreamingViterbi(model, schedule=schedule), obs, labels, cuts(rng, 60, 7))
        assert len(path) == 60
        assert_allclose(oracles.score(terms, path), oracles.best_score(terms), rtol=0, atol=1e-4)


def test_chunks_longer_than_any_compiled_size():
    _, model, obs, labels = next(problems(2, 1, 16400))
    terms = oracles.log_terms(model, obs, labels)
    _, filtered, log_likelihood = oracles.forward_backward(terms)
    stream = bs.StreamingFilter(model)
    assert_allclose(run(stream, obs, labels), filtered, atol=3e-6)
    assert_allclose(stream.log_likelihood, log_likelihood, rtol=1e-6)
    path = run(bs.StreamingViterbi(model), obs, labels)
    assert_allclose(oracles.score(terms, path), oracles.best_score(terms), rtol=0, atol=1e-3)


def varying_binary(rng):
    model = bs.BinarySymmetricHMM.per_site(rng.uniform(0, 0.7, 39), rng.uniform(0, 0.5, 40))
    return model, rng.integers(0, 2, 40)


def varying_gaussian(rng):
    transitions = oracles.distributions(rng, (39, 2, 2))
    model = bs.GaussianHMM([0.3, 0.7], transitions, [[0, 1], [1, 0]], np.ones((2, 2)))
    return model, np.where(rng.random((40, 2)) < 0.3, np.nan, rng.normal(size=(40, 2)))


@pytest.mark.parametrize("problem", [varying_binary, varying_gaussian])
def test_parameters_that_vary_along_the_chain(problem):
    rng = np.random.default_rng(0)
    model, obs = problem(rng)
    terms, chunks = oracles.log_terms(model, obs), cuts(rng, 40, 9)
    assert_allclose(
        run(bs.FixedLagSmoother(model, 5), obs, None, chunks), lagged(terms, 5), atol=3e-6
    )
    path = run(bs.StreamingViterbi(model), obs, None, chunks)
    assert_allclose(oracles.score(terms, path), oracles.best_score(terms), rtol=0, atol=1e-4)
    with pytest.raises(ValueError, match="only 40 sites"):
        bs.StreamingViterbi(model).push(np.concatenate([obs, obs[:1]]))


def test_a_committee_is_averaged():
    members, obs = [BINARY, bs.BinarySymmetricHMM(0.3, 0.2)], np.array([0, 1, 1, 0, 1])
    answers = [oracles.forward_backward(oracles.log_terms(m, obs)) for m in members]
    stream = bs.StreamingFilter(bs.Committee(members))
    assert_allclose(run(stream, obs), (answers[0][1] + answers[1][1]) / 2, atol=1e-6)
    assert_allclose(np.exp(stream.log_likelihood), np.exp([a[2] for a in answers]).mean(), 1e-5)


def test_a_state_comes_back_from_far_below_the_smallest_float():
    model, obs = bs.BinarySymmetricHMM(q=0.0, eps=0.01), np.repeat([0, 1], [100, 101])
    chunks = [slice(i, i + 50) for i in range(0, 201, 50)]
    assert_allclose(run(bs.StreamingFilter(model), obs, None, chunks)[-1], [0.01, 0.99], atol=1e-4)
    assert run(bs.StreamingViterbi(model), obs, None, chunks).all()


@pytest.mark.parametrize(
    ("q", "chunk", "last", "path"),
    [
        (0.05, [bs.MISSING] * 2, 1, [1, 1]),
        (0.9, [bs.MISSING] * 2, 1, [1, 0]),
        (0.01, [0, 1], 1, [1, 1]),
        (0.0, [1, 1], 0, [0, 0]),
    ],
)
def test_a_stream_that_does_not_settle_takes_no_more_room(q, chunk, last, path):
    decoder, sizes = bs.StreamingViterbi(bs.BinarySymmetricHMM(q, eps=0.1)), []
    for _ in range(100):
        assert not len(decoder.push(chunk * 30))
        sizes.append(len(pickle.dumps(decoder)))
    assert decoder.pending == 6000
    assert sizes[-1] <= sizes[10]
    assert_array_equal(decoder.push([None], labels=[last]), [*path * 3000, last])


@pytest.mark.parametrize("make", [bs.StreamingViterbi, lambda m: bs.FixedLagSmoother(m, 11)])
def test_neither_memory_nor_compilation_grows(make, caplog):
    rng, stream = np.random.default_rng(0), make(BINARY)
    stream.push(rng.integers(0, 2, 50))
    stream.push(np.zeros(50, int))
    before = len(pickle.dumps(stream))
    with jax.log_compiles():
        for size in range(1, 51):
            stream.push(rng.integers(0, 2, size))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(0)
        assert "Compiling" in caplog.text
    stream.push(np.zeros(50, int))
    assert len(pickle.dumps(stream)) < before + 100


def test_decoder_emits_early_and_resumes_from_a_copy():
    obs = np.asarray(bs.sample(jax.random.key(0), BINARY, 3000)[1])
    decoder, parts = bs.StreamingViterbi(BINARY), []
    for chunk in obs.reshape(-1, 50):
        parts.append(decoder.push(chunk))
        assert decoder.pending < 20
        decoder = pickle.loads(pickle.dumps(decoder))
    path = np.concatenate(parts)
    assert_array_equal(path, bs.viterbi(BINARY, obs)[: len(path)])


def test_max_delay_forces_and_says_so():
    decoder = bs.StreamingViterbi(bs.BinarySymmetricHMM(q=0.0, eps=0.1), max_delay=3)
    assert decoder.push([0, 0, 0, 0]).tolist() == [0]
    assert decoder.push([1, 1, 1, 1, 1]).tolist() == [1] * 5
    assert (decoder.pending, decoder.forced) == (3, 6)
    patient = bs.StreamingViterbi(BINARY, max_delay=5)
    assert_array_equal(run(patient, np.repeat([0, 1], 9)), np.repeat([0, 1], 9))
    assert patient.forced == 0


@pytest.mark.parametrize("make", [bs.StreamingFilter, bs.StreamingViterbi])
def test_a_bad_chunk_is_named_and_not_taken(make):
    model = bs.BinarySymmetricHMM(q=0.0, eps=0.0)
    stream = make(model)
    first = stream.push([1, 1, 1])
    for obs, labels, message in [
        ([1, -1], None, r"from site 3, obs\[1\] is -1.*from_spins"),
        ([1, 1], [1, 2], r"labels\[1\] is 2"),
        ([1, 1], [1], "labels has shape"),
        ([1, 0], None, "site 4 of the stream is impossible"),
        ([1, 1, 1], [None, None, 0], "site 5 of the stream is impossible"),
        (1, None, "even if it holds a single site"),
        ([[1, 1]], None, "one stream"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.push(obs, labels)
    rest = run(stream, np.ones(2, int))
    assert_array_equal(np.concatenate([first, rest]), run(make(model), np.ones(5, int)))
    with pytest.raises(ValueError, match="finished"):
        stream.push([1])


def test_bad_arguments():
    with pytest.raises(ValueError, match="lag is -1"):
        bs.FixedLagSmoother(BINARY, -1)
    with pytest.raises(TypeError, match="one model"):
        bs.StreamingViterbi(bs.Committee([BINARY]))
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(bs.StreamingFilter(BINARY).push)(np.zeros(3, int))
