"""The share of MAP errors that one round of labels removes, for each strategy on the same data."""

import jax
import numpy as np

import bshmm_jax as bs

SEQUENCES, LENGTH = 100, 10**5
STRATEGIES = {
    "gain": {},
    "gain, not spread": {"spread": False},
    "marginal_gain": {"strategy": "marginal_gain"},
    "uniqueness": {"strategy": "uniqueness"},
    "domains": {"strategy": "domains"},
    "entropy": {"strategy": "entropy"},
    "entropy, spread": {"strategy": "entropy", "spread": True},
    "margin": {"strategy": "margin"},
    "random": {"strategy": "random", "key": jax.random.key(1)},
}

for eps, share in (0.1, 0.0077), (0.2, 0.0169):
    model = bs.BinarySymmetricHMM.from_ising(1.5, bs.ising.coupling(eps))
    states, obs = bs.sample(jax.random.key(0), model, LENGTH, SEQUENCES)
    path = bs.viterbi(model, obs)
    errors = np.asarray((path != states).sum(-1))
    print(f"eps = {eps}, labels at {share:.2%} of sites, MAP error {errors.mean() / LENGTH:.2%}")
    for name, options in STRATEGIES.items():
        chosen = bs.select(model, obs, round(share * LENGTH), path=path, **options)
        after = bs.viterbi(model, obs, labels=bs.reveal(states, chosen.mask), prefer=path)
        removed = 100 * (errors - np.asarray((after != states).sum(-1))) / errors
        line = f"  {name:18} {removed.mean():.2f}% ± {removed.std() / SEQUENCES**0.5:.2f}"
        if name == "gain":
            line += f", predicted {50 * chosen.score[chosen.mask].sum() / errors.sum():.2f}%"
        print(line, flush=True)
