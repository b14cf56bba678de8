"""Times fits of each family beside hmmlearn's and dynamax's, on 20,000 sites of three states.

    python experiments/fits.py [--only TEXT]

Against hmmlearn, `bs.fit` meets the best of 8 runs. Against dynamax, whose starts are random
draws, both take 20 steps of EM from the true model.
"""

import argparse
import logging
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmark import timed
from dynamax import hidden_markov_model as dynamax
from hmmlearn import hmm as hmmlearn

import bshmm_jax as bs
from bshmm_jax import emissions as e

KEY, SITES, STEPS = jax.random.key(0), 20_000, 20
CHAIN = np.full(3, 1 / 3), 0.94 * np.eye(3) + 0.02
LEVELS, ONES, SHARES = np.array([0.0, 3, 6]), np.ones(3), 0.7 * np.eye(3) + 0.1
SLOPES, SPHERES = np.array([[2.0, 0], [-2, 1], [0, -2]]), np.tile(np.eye(2), (3, 1, 1))
TURNS = 0.9 * np.array([[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in (-0.6, 0, 0.6)])

# Each gives the peer's call, whose result is the log-likelihood that it reaches.
Peer = Callable[[Any, np.ndarray], Callable[[], Any]]


def best_of_eight(kind: type, **options: Any) -> Peer:
    def run(family: Any, obs: np.ndarray) -> float:
        data = obs.reshape(SITES, -1).astype(int if family.discrete else float)
        runs = (kind(3, n_iter=100, random_state=seed, **options) for seed in range(8))
        return max(hmm.fit(data).score(data) for hmm in runs)

    return lambda *problem: partial(run, *problem)


def steps_of(hmm: Any, parameters: dict[str, Any], obs: Any, inputs: Any = None) -> partial:
    """dynamax's `fit_em` compiles again at each call, so its steps are put under one `jit`."""
    start, properties = hmm.initialize(
        KEY,
        initial_probs=jnp.asarray(CHAIN[0]),
        transition_matrix=jnp.asarray(CHAIN[1]),
        **{f"emission_{name}": x for name, x in parameters.items()},
    )

    @jax.jit
    def run(start: Any, obs: jax.Array, inputs: Any) -> jax.Array:
        def step(state: tuple, _: None) -> tuple[tuple, jax.Array]:
            counts, value = hmm.e_step(state[0], obs, inputs)
            batch = jax.tree.map(lambda x: x[None], counts)
            return hmm.m_step(state[0], properties, batch, state[1]), value

        memory = hmm.initialize_m_step_state(start, properties)
        return jax.lax.scan(step, (start, memory), length=STEPS)[1][-1]

    return partial(run, start, *jax.device_put((obs, inputs)))


def regression(family: Any, obs: np.ndarray) -> partial:
    given = {
        "weights": family.weights[:, None],
        "biases": family.intercept[:, None],
        "covariances": family.std[:, None, None] ** 2,
    }
    return steps_of(dynamax.LinearRegressionHMM(3, 2, 1), given, obs[:, :1], obs[:, 1:])


def logistic(family: Any, obs: np.ndarray) -> partial:
    given = {"weights": family.weights, "biases": family.intercept}
    return steps_of(dynamax.LogisticRegressionHMM(3, 2), given, obs[:, 0], obs[:, 1:])


def autoregression(family: Any, obs: np.ndarray) -> partial:
    hmm = dynamax.LinearAutoregressiveHMM(3, 2)
    given = {
        "weights": family.coefficients[:, 0],
        "biases": family.intercept,
        "covariances": family.covariance,
    }
    return steps_of(hmm, given, obs, hmm.compute_inputs(jnp.asarray(obs)))


def multinomial(family: Any, obs: np.ndarray) -> partial:
    given = {"probs": family.probabilities[:, None]}
    return steps_of(dynamax.MultinomialHMM(3, 1, 3, 5), given, obs[:, None])


FROM_SCRATCH: list[tuple[Any, Peer]] = [
    (e.Categorical(SHARES), best_of_eight(hmmlearn.CategoricalHMM, implementation="scaling")),
    (e.Poisson(1 + 2 * LEVELS), best_of_eight(hmmlearn.PoissonHMM, implementation="scaling")),
    (e.Gaussian(LEVELS, ONES), best_of_eight(hmmlearn.GaussianHMM, implementation="scaling")),
    (
        e.MultivariateGaussian(SLOPES, SPHERES),
        best_of_eight(hmmlearn.GaussianHMM, covariance_type="full", implementation="scaling"),
    ),
]
FROM_THE_TRUTH: list[tuple[Any, Peer]] = [
    (e.Regression(SLOPES, 0 * ONES, ONES), regression),
    (e.LogisticRegression(SLOPES, 0 * ONES), logistic),
    (e.VectorAutoregressive(0 * SLOPES, TURNS[:, None], SPHERES), autoregression),
    (e.Multinomial(SHARES, 5), multinomial),
]


def report(family: Any, peer: Peer, from_scratch: bool) -> str:
    model = bs.EmissionHMM(*CHAIN, family)
    obs = np.asarray(bs.sample(KEY, model, SITES)[1])
    jax.clear_caches()

    def ours() -> Any:
        if from_scratch:
            return bs.fit(KEY, type(family), obs, states=3).log_likelihoods[-1]
        return bs.fit_em(model, obs, max_steps=STEPS, tol=0).log_likelihoods[-1]

    calls = ours, peer(family, obs)
    (first, value), (peers_first, peers_value) = map(timed, calls)
    rounds = [[timed(call)[0] for call in calls] for _ in range(1 if peers_first > 4 else 5)]
    run, peers_run = map(statistics.median, zip(*rounds, strict=True))
    return (
        f"{type(family).__name__}: first call {first:.2f} s, compiled {run:.3f} s; "
        f"{'hmmlearn' if from_scratch else 'dynamax'} {peers_first:.2f} s and {peers_run:.3f} s; "
        f"{peers_run / run:.1f} times as fast; log-likelihood {value - peers_value:+.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="fit the families whose name holds this text")
    only = parser.parse_args().only
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for cases in FROM_SCRATCH, FROM_THE_TRUTH:
        for family, peer in cases:
            if only in type(family).__name__:
                print(report(family, peer, cases is FROM_SCRATCH), flush=True)


if __name__ == "__main__":
    main()
