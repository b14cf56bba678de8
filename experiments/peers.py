"""The benchmark's jobs as other libraries do them, each in its fastest form.

A peer maps a job's name to a function of `(model, obs)`, which returns the call to be timed.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Call = functools.partial
Peer = dict[str, Callable[[Any, jax.Array], Call]]


def _emission(model: Any) -> Any:
    return model.emission if model.num_symbols else (model.mean, model.std)


def _batched(function: Callable[..., Any]) -> Callable[[Any, jax.Array], Call]:
    """From a function of (initial, transition, log-likelihoods) of one sequence."""

    @jax.jit
    def run(initial: jax.Array, transition: jax.Array, emission: Any, obs: jax.Array) -> Any:
        def one(obs: jax.Array) -> Any:
            if isinstance(emission, tuple):
                mean, std = emission
                return function(
                    initial,
                    transition,
                    jax.scipy.stats.norm.logpdf(obs[:, None], mean[None], std[None]),
                )
            return function(initial, transition, jnp.log(emission).T[obs.astype(jnp.int32)])

        return one(obs) if obs.ndim == 1 else jax.vmap(one)(obs)

    return lambda model, obs: Call(run, model.initial, model.transition, _emission(model), obs)


def _dynamax() -> dict[str, Peer]:
    from dynamax.hidden_markov_model import CategoricalHMM, hmm_posterior_mode, hmm_smoother
    from dynamax.hidden_markov_model.parallel_inference import hmm_smoother as parallel_smoother

    def marginals(smoother: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: jax.Array) -> tuple[jax.Array, jax.Array]:
            posterior = smoother(*arguments)
            return posterior.smoothed_probs, posterior.marginal_loglik

        return run

    def sample(model: Any, obs: jax.Array) -> Call:
        hmm = CategoricalHMM(model.num_states, 1, model.num_symbols)
        parameters, _ = hmm.initialize(
            initial_probs=model.initial,
            transition_matrix=model.transition,
            emission_probs=model.emission[:, None],
        )
        draw = jax.vmap(lambda key: hmm.sample(parameters, key, obs.shape[1]))
        return Call(jax.jit(draw), jax.random.split(jax.random.key(0), len(obs)))

    def em_step(model: Any, obs: jax.Array) -> Call:
        smooth = _batched(hmm_smoother)(model, obs)

        @jax.jit
        def step(*arguments: jax.Array) -> list[jax.Array]:
            posterior = smooth.func(*arguments)
            seen = jax.nn.one_hot(arguments[-1], model.num_symbols)
            emissions = jnp.einsum("bnk,bnm->bkm", posterior.smoothed_probs, seen)
            counts = posterior.trans_probs.sum(0), emissions.sum(0)
            return [n / n.sum(-1, keepdims=True) for n in counts]

        return Call(step, *smooth.args)

    return {
        "dynamax": {
            "viterbi": _batched(hmm_posterior_mode),
            "smooth": _batched(marginals(hmm_smoother)),
            "sample": sample,
            "em_step": em_step,
        },
        "dynamax, parallel": {"smooth": _batched(marginals(parallel_smoother))},
    }


def _hmmlearn() -> dict[str, Peer]:
    """Its sampler is a Python loop over sites, and is left out."""
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    def job(run: Callable[..., Any]) -> Callable[[Any, jax.Array], Call]:
        def prepare(model: Any, obs: jax.Array) -> Call:
            def rows(p: Any) -> np.ndarray:
                return np.asarray(p, float) / np.asarray(p, float).sum(-1, keepdims=True)

            parameters = {"startprob_": rows(model.initial), "transmat_": rows(model.transition)}
            if model.num_symbols:
                parameters["emissionprob_"] = rows(model.emission)
            else:
                mean, std = (np.asarray(x, float)[:, None] for x in _emission(model))
                parameters |= {"n_features": 1, "means_": mean, "covars_": std**2}
            symbols = np.asarray(obs, int if model.num_symbols else float).reshape(-1, 1)
            lengths, states = [obs.shape[-1]] * (obs.size // obs.shape[-1]), model.num_states
            kind = CategoricalHMM if model.num_symbols else GaussianHMM

            def call() -> Any:
                hmm = kind(states, implementation="scaling", init_params="", n_iter=1)
                for name, value in parameters.items():
                    setattr(hmm, name, value)
                return run(hmm, symbols, lengths)

            return Call(call)

        return prepare

    def em_step(hmm: Any, *data: Any) -> tuple[np.ndarray, np.ndarray]:
        hmm.fit(*data)
        return hmm.transmat_, hmm.emissionprob_

    return {
        "hmmlearn": {
            "viterbi": job(lambda hmm, *data: hmm.predict(*data)),
            "smooth": job(lambda hmm, *data: hmm.score_samples(*data)[::-1]),
            "em_step": job(em_step),
        }
    }


def _plain_viterbi(initial: jax.Array, transition: jax.Array, evidence: jax.Array) -> jax.Array:
    def forward(best: jax.Array, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = (best - best.max())[:, None] + jnp.log(transition)
        return scores.max(0) + seen, scores.argmax(0)

    best, pointers = lax.scan(forward, jnp.log(initial) + evidence[0], evidence[1:])
    first, rest = lax.scan(lambda s, row: (row[s], s), best.argmax(), pointers, reverse=True)
    return jnp.append(first, rest)


def _plain_smooth(initial: jax.Array, transition: jax.Array, evidence: jax.Array) -> Any:
    def forward(predicted: jax.Array, seen: jax.Array) -> tuple[jax.Array, Any]:
        joint = predicted * seen
        return (joint[:, None] * transition).sum(0) / joint.sum(), joint

    def backward(later: jax.Array, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (transition * (later * seen)[None]).sum(1) / later.sum(), later

    _, joint = lax.scan(forward, initial, jnp.exp(evidence))
    _, later = lax.scan(backward, jnp.ones_like(initial), jnp.exp(evidence), reverse=True)
    return joint * later / (joint * later).sum(-1, keepdims=True), jnp.log(joint.sum(-1)).sum()


def available() -> dict[str, Peer]:
    """The installed peers. A plainly written scan stands in for an absent dynamax."""
    peers: dict[str, Peer] = {}
    for package, load in ("dynamax", _dynamax), ("hmmlearn", _hmmlearn):
        if importlib.util.find_spec(package):
            peers |= load()
        else:
            print(f"{package} is not installed, and is skipped")
    if "dynamax" not in peers:
        plain = {"viterbi": _batched(_plain_viterbi), "smooth": _batched(_plain_smooth)}
        peers["plain lax.scan"] = plain
    return peers
