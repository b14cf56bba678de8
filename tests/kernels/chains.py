"""Random chains with every feature that a kernel must handle."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bshmm_jax._arrays import MISSING, index_dtype
from bshmm_jax.kernels.chain import Chain, Normal, Symbols, Weights


class Case(NamedTuple):
    evidence: str
    states: int
    batch: tuple[int, ...]
    sites: int
    features: str = ""

    def __str__(self):
        return "-".join(map(str, self)).replace(" ", "_")


def _table(rng, shape, zeros):
    p = rng.dirichlet(np.ones(shape[-1]), shape[:-1]) + 0.02
    if zeros:
        p *= (rng.random(shape) < 0.7) | (p == p.max(-1, keepdims=True))
    return p / p.sum(-1, keepdims=True)


def _drawn(rng, rows):
    return (rng.random((*rows.shape[:-1], 1)) > rows.cumsum(-1)[..., :-1]).sum(-1)


def random_chain(case, seed=0, dtype=np.float32):
    """Its data come from the model, so every sequence is possible."""
    rng, (kind, states, batch, sites, features) = np.random.default_rng(seed), case
    zeros, shape = "zeros" in features, (*batch, sites)
    initial = _table(rng, (states,), zeros)
    bonds = (sites - 1,) if "varying" in features else ()
    bonds = (*batch, sites - 1) if "own" in features else bonds
    stay = 0.999 if "sticky" in features else 0.7
    transition = stay * np.eye(states) + (1 - stay) * _table(rng, (*bonds, states, states), zeros)
    path = np.empty(shape, int)
    path[..., 0] = _drawn(rng, np.broadcast_to(initial, (*batch, states)))
    for t in range(1, sites):
        bond = np.broadcast_to(
            transition[..., t - 1, :, :] if bonds else transition, (*batch, states, states)
        )
        path[..., t] = _drawn(
            rng, np.take_along_axis(bond, path[..., t - 1, None, None], -2)[..., 0, :]
        )
    gaps = rng.random(shape) < 0.1 * ("gaps" in features)
    if "silence" in features:
        gaps[..., sites // 4 : -sites // 4] = True

    def weights(p):
        return Weights.of(jnp.asarray(p, dtype))

    if kind == "normal":
        mean, std = rng.normal(0, 1, (states, 2)), rng.uniform(0.5, 1.5, (states, 2))
        std = std / 40 if "sharp" in features else std
        obs = np.where(gaps[..., None], np.nan, rng.normal(mean[path], std[path]))
        evidence = Normal(*(jnp.asarray(x, dtype) for x in (mean, std, obs)))
    else:
        symbols = {"whole": 2, "words": 200}.get(kind, 3)
        table = np.eye(2) * 0.6 + 0.2 if kind == "whole" else _table(rng, (states, symbols), zeros)
        obs = np.where(gaps, MISSING, _drawn(rng, table[path])).astype(index_dtype(symbols))
        evidence = Symbols(weights(table), jnp.asarray(obs))
        if kind == "dense":
            evidence = weights(np.where(gaps[..., None], 1, table.T[np.maximum(obs, 0)]))
    labels = np.where(rng.random(shape) < 0.03, path, MISSING).astype(index_dtype(states))
    lengths = rng.integers(1, sites + 1, batch, np.int32) if "ragged" in features else None
    known = labels if "labels" in features else None, lengths
    if kind != "whole":
        return Chain(weights(initial), weights(transition), evidence, *known)
    flip = 50 if "dear" in features else 8 if "boundary" in features else 5
    start, bond, site = (Weights(jnp.asarray(x, dtype)) for x in (
        np.zeros(2), flip * (np.eye(2) - 1), 4 * (np.eye(2) - 1)))  # fmt: skip
    return Chain(start, bond, evidence._replace(table=site), *known, whole=True)
