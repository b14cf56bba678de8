"""Brute force in float64, sharing nothing with the package."""

import functools
import itertools

import numpy as np


def half_log_odds(p):
    return np.log((1 - p) / p) / 2


def rows(table):
    return np.array([line.split() for line in table.strip().splitlines()], float)


def arrows(state):
    return "".join("u" if spin > 0 else "d" for spin in state)


def signs(word):
    return np.array([1 if bond == "+" else -1 for bond in word])


@functools.cache
def all_spins(sites):
    return np.array(list(itertools.product([1, -1], repeat=sites)))


def symbols_with_bonds(word):
    return np.concatenate([[0], np.cumsum(signs(word) < 0) % 2]).astype(np.int8)


def lowest(states, energies):
    return states[energies < energies.min() + 1e-9]


def frozen_domain(word, J, h, known=None):
    """Every configuration with both walls up, and its energy."""
    z = all_spins(len(word) + 1)
    for site, spin in {0: 1, -1: 1, **(known or {})}.items():
        z = z[z[:, site] == spin]
    return z, -J * (z[:, :-1] * z[:, 1:]) @ signs(word) - h * z.sum(axis=1)


def frozen_gains(word, J, h, ties="nearest", known=None):
    """The ground states, and eq 15 for each of their sites."""
    z, energies = frozen_domain(word, J, h, known)
    posterior = np.exp(energies.min() - energies)
    posterior /= posterior.sum()
    states = lowest(z, energies)
    gains = np.zeros(states.shape)
    for (row, site), spin in np.ndenumerate(states):
        wrong = z[:, site] != spin
        if wrong.any():
            after = lowest(z[wrong], energies[wrong])
            if ties == "nearest":
                after = lowest(after, (after != states[row]).sum(axis=1))
            change = after.mean(axis=0) - states[row]
            change[site] = 0
            gains[row, site] = posterior[wrong] @ z[wrong] @ change
    return states, gains


@functools.cache
def all_paths(sites):
    x = all_spins(sites).astype(float)
    return x, (x[:, :-1] * x[:, 1:]).sum(axis=1)


def map_paths(y, J, h, labels):
    """Every MAP path, as spins. In `y` and `labels`, 0 is absent."""
    x, agreement = all_paths(len(y))
    allowed = x @ labels == np.count_nonzero(labels)
    return lowest(x, np.where(allowed, -J * agreement - h * (x @ y), np.inf))


def odd_run_gains(n, J, h):
    """The nearest-rule gains of an odd run too long to enumerate, by transfer matrices."""
    spins = np.array([1, -1])
    step = np.exp(-J * np.outer(spins, spins) + h * spins)
    power = [np.linalg.matrix_power(step, k) for k in range(n + 1)]
    sites = np.arange(n + 1)
    states = np.array([(-1) ** (sites + (sites > kink)) for kink in range(0, n, 2)])
    gains = np.zeros(states.shape)
    for (row, i), spin in np.ndenumerate(states[:, :-1]):
        survivors = states[states[:, i] != spin]
        if len(survivors):
            change = survivors[np.argmax(survivors @ states[row])] - states[row]
            label = int(spin > 0)
            for k in set(np.flatnonzero(change)) - {i}:
                if k > i:
                    weight = power[i][0, label] * power[k - i][label] * power[n - k][:, 0]
                else:
                    weight = power[k][0] * power[i - k][:, label] * power[n - i][label, 0]
                gains[row, i] += change[k] * weight @ spins / power[n][0, 0]
    return gains
