"""Slow, plain float64 answers that share no code with the package."""

import itertools

import jax
import numpy as np
import scipy.stats

import bshmm_jax as bs

ENUMERABLE_LENGTH = {1: 5, 2: 9, 3: 6, 4: 5}


def log(p):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(p, float))


def log_terms(model, obs, labels=None):
    """Log initial (K,), transitions (N - 1, K, K) and evidence (N, K) of one sequence."""
    obs = np.asarray(obs, float)
    length, states = len(obs), model.num_states
    gaps = np.isnan(obs) | (obs == bs.MISSING)
    transition = log(model.transition)
    if isinstance(model, bs.LogLikelihoodHMM):
        evidence = np.where(np.isnan(obs), 0, obs)
    elif isinstance(model, bs.GaussianHMM):
        mean, std = (np.asarray(x, float).reshape(states, -1) for x in (model.mean, model.std))
        z = (obs.reshape(length, 1, -1) - mean) / std
        evidence = np.nansum(-(z**2) / 2 - np.log(std * np.sqrt(2 * np.pi)), -1)
    elif isinstance(model, bs.BinarySymmetricHMM):
        J, h = (np.asarray(x, float)[..., None] for x in (model.J, model.h))
        transition = -np.logaddexp(0, -2 * J[..., None] * (2 * np.eye(2) - 1))
        agrees = np.where(obs[:, None] == np.arange(2), 1, -1)
        evidence = np.where(gaps[:, None], 0, -np.logaddexp(0, -2 * h * agrees))
    else:
        emission = log(model.emission).reshape(states, -1, model.num_symbols)
        symbols, gaps = (
            np.where(gaps, 0, obs).astype(int).reshape(length, -1),
            gaps.reshape(length, -1),
        )
        terms = emission[:, np.arange(symbols.shape[1]), symbols]
        evidence = np.where(gaps, 0, terms).sum(-1).T
    if labels is not None:
        known = np.asarray(labels, float)[:, None]
        evidence = np.where((known >= 0) & (known != np.arange(states)), -np.inf, evidence)
    if transition.ndim == 2:
        transition = np.broadcast_to(transition, (length - 1, states, states))
    return log(model.initial), transition[: length - 1], evidence


def score(terms, paths):
    """The joint log-probability of paths (..., N)."""
    initial, transition, evidence = terms
    paths = np.asarray(paths, int)
    sites = np.arange(paths.shape[-1])
    bonds = transition[sites[:-1], paths[..., :-1], paths[..., 1:]]
    return initial[paths[..., 0]] + bonds.sum(-1) + evidence[sites, paths].sum(-1)


class Enumeration:
    """Every path of one tiny sequence, with its probability."""

    def __init__(self, model, obs, labels=None, tolerance=1e-5):
        self.terms = log_terms(model, obs, labels)
        self.length, self.states = self.terms[2].shape
        self.paths = np.array(list(itertools.product(range(self.states), repeat=self.length)))
        self.scores = score(self.terms, self.paths)
        self.log_likelihood = np.logaddexp.reduce(self.scores)
        self.possible = self.log_likelihood > -np.inf
        self.weights = np.exp(self.scores - (self.log_likelihood if self.possible else 0))
        self.map_paths = self.paths[self.scores >= self.scores.max() - tolerance]
        self.one_hot = self.paths[..., None] == np.arange(self.states)

    @property
    def marginals(self):
        return np.einsum("p,pnk->nk", self.weights, self.one_hot)

    @property
    def pair_marginals(self):
        return np.einsum("p,pni,pnj->nij", self.weights, self.one_hot[:, :-1], self.one_hot[:, 1:])

    @property
    def entropy(self):
        return -(self.weights * log(np.where(self.weights > 0, self.weights, 1))).sum()

    @property
    def losses(self):
        """(N, K): how far the best path through each state is from the best."""
        through = np.where(self.one_hot, self.scores[:, None, None], -np.inf).max(0)
        return self.scores.max() - through

    def is_map(self, path):
        return (self.map_paths == np.asarray(path)).all(-1).any()


def best_score(terms):
    initial, transition, evidence = terms
    message = initial + evidence[0]
    for step, seen in zip(transition, evidence[1:], strict=True):
        message = (message[:, None] + step).max(0) + seen
    return message.max()


def forward_backward(terms):
    """Smoothed marginals, filtered marginals and the log-likelihood."""
    initial, transition, evidence = terms
    forward, backward = np.empty_like(evidence), np.zeros_like(evidence)
    forward[0] = initial + evidence[0]
    for t in range(1, len(evidence)):
        forward[t] = np.logaddexp.reduce(forward[t - 1, :, None] + transition[t - 1]) + evidence[t]
        backward[-t - 1] = np.logaddexp.reduce(transition[-t] + evidence[-t] + backward[-t], 1)
    norms = np.logaddexp.reduce(forward, 1)
    return np.exp(forward + backward - norms[-1]), np.exp(forward - norms[:, None]), norms[-1]


def distributions(rng, shape, zeros=0.0, coarse=False):
    """Random rows that sum to 1. Coarse ones take few values, so that paths tie."""
    weights = rng.gamma(1.0, size=shape) + 0.01
    if coarse:
        weights = rng.permuted(np.broadcast_to(1.0 + (np.arange(shape[-1]) == 0), shape), axis=-1)
    spared = np.arange(shape[-1]) == rng.integers(shape[-1], size=(*shape[:-1], 1))
    weights = np.where((rng.random(shape) < zeros) & ~spared, 0, weights)
    return weights / weights.sum(-1, keepdims=True)


def random_categorical(rng, states, symbols=3, **kind):
    shapes = (states,), (states, states), (states, symbols)
    return bs.CategoricalHMM(*(distributions(rng, shape, **kind) for shape in shapes))


def random_sequence(rng, model, length, gaps=0.2, labelled=0.15):
    """Possible observations and labels for a model with one channel of symbols."""
    initial, transition, emission = (
        np.asarray(p, float) for p in (model.initial, model.transition, model.emission)
    )
    states = [rng.choice(len(initial), p=initial / initial.sum())]
    for _ in range(length - 1):
        row = transition[states[-1]]
        states.append(rng.choice(len(row), p=row / row.sum()))
    cumulative = emission[states].cumsum(-1)
    obs = (rng.random((length, 1)) * cumulative[:, -1:] > cumulative).sum(-1)
    obs = np.where(rng.random(length) < gaps, bs.MISSING, obs)
    return obs, np.where(rng.random(length) < labelled, states, bs.MISSING)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class Cases:
    """Tiny random problems, each with its own model, to be run in one `vmap`."""

    def __init__(self, rng, models, length):
        self.models = models
        self.obs, self.labels = stack([random_sequence(rng, m, length) for m in models])
        self.lengths = np.where(
            rng.random(len(models)) < 0.5, length, rng.integers(1, length + 1, len(models))
        )
        self.exact = [
            Enumeration(model, obs[:n], labels[:n])
            for model, obs, labels, n in zip(
                models, self.obs, self.labels, self.lengths, strict=True
            )
        ]

    def run(self, function, *per_case, **options):
        """`function(model, obs, *per_case, ...)` of each case, beside its enumeration."""

        def one(model, obs, labels, lengths, *rest):
            return function(model, obs, *rest, labels=labels, lengths=lengths, **options)

        results = jax.vmap(one)(stack(self.models), self.obs, self.labels, self.lengths, *per_case)
        results = jax.device_get(results)
        return [(jax.tree.map(lambda x, i=i: x[i], results), e) for i, e in enumerate(self.exact)]


def mixed_cases(states, count=40, seed=0):
    """Categorical cases with structural zeros, ties, gaps, labels and lengths mixed."""
    rng = np.random.default_rng([seed, states])
    models = [
        random_categorical(rng, states, zeros=0.3 * (i % 2), coarse=i % 4 < 2) for i in range(count)
    ]
    return Cases(rng, models, ENUMERABLE_LENGTH[states])


def positive_cases(states, count=40):
    """Like `mixed_cases`, but with no zero transition, so that the fastest arithmetic runs."""
    rng = np.random.default_rng([1, states])
    models = []
    for i in range(count):
        chain = random_categorical(rng, states, coarse=i % 4 < 2)
        rest = random_categorical(rng, states, zeros=0.3 * (i % 2), coarse=i % 4 < 2)
        models.append(bs.CategoricalHMM(rest.initial, chain.transition, rest.emission))
    return Cases(rng, models, ENUMERABLE_LENGTH[states])


def fits_law(counts, law):
    """A chi-square test at the level 1e-5, with the rare outcomes pooled."""
    counts, expected = np.ravel(counts), np.ravel(law) * np.sum(counts)
    if counts[expected == 0].any():
        return False
    rare = expected < 5
    counts = np.append(counts[~rare], counts[rare].sum())
    expected = np.append(expected[~rare], expected[rare].sum())
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 5)).sum()
    return scipy.stats.chi2.sf(statistic, len(counts) - 1 + rare.all()) > 1e-5
