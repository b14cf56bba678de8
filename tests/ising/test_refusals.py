import jax
import numpy as np
import pytest

import bshmm_jax as bs
from bshmm_jax import ising

OBS = [0, 0, 1, 0, 1, 1]


def model(q=0.05, eps=0.02):
    return bs.BinarySymmetricHMM(q, eps)


REFUSALS = {
    "J must be positive": lambda: ising.frozen_wall_gains(3, -1.0, 2.0),
    "h must be positive and finite": lambda: ising.three_domain_gains(1.0, [2.0, np.inf]),
    "not nan": lambda: ising.map_error(np.nan, 1.0),
    "above the limit of 500": lambda: ising.map_entropy(1.0, 1e-9),
    "use eps below 0.5": lambda: ising.find_domains(model(eps=0.7), OBS),
    "use q below 0.5": lambda: ising.supervising_gain(model(q=0.5), OBS, OBS),
    "BinarySymmetricHMM": lambda: ising.energy("model", OBS, OBS),
    "m must be a regime": lambda: ising.critical_noise(1.5, 0),
    "word of 1 to": lambda: ising.ground_states("-x-"),
    "plain integer": lambda: ising.ground_states(3.5),
    "from 1 to 10000": lambda: ising.ground_states(10**9),
    "too many ground states": lambda: ising.ground_states("+---" * 60),
    "a site in known": lambda: ising.ground_states(3, known={0: 1}),
    "must be a spin": lambda: ising.ground_states(3, known={1: 0}),
    "'nearest' or 'uniform'": lambda: ising.frozen_wall_gains(3, 1.5, 2.0, ties="first"),
    "shapes must be a list": lambda: ising.count_domains(OBS, 3),
    "at most 256 bonds": lambda: ising.count_domains(OBS, [300]),
    "from_spins": lambda: ising.bonds([1, -1, 1, 1, 1, 1]),
    "outside jit": lambda: jax.jit(ising.map_error)(1.0, 1.0),
    "energy is infinite": lambda: ising.energy(model(eps=0), OBS, OBS),
    "come from find_domains": lambda: ising.domain_sizes(OBS, 3),
    "path is None": lambda: ising.three_domains(OBS, None),
    "known must be a dict": lambda: ising.ground_states(3, known=[1]),
    "at least one site": lambda: ising.bonds([]),
    "one q and one eps": lambda: ising.find_domains(
        bs.BinarySymmetricHMM.per_site([0.1] * 5, 0.1), OBS
    ),
    r"path\[2\] is 2": lambda: ising.gauge_spins(OBS, [0, 0, 2, 0, 0, 0]),
    "shape": lambda: ising.three_domains(OBS, OBS[1:]),
    "lengths": lambda: ising.bonds([OBS], lengths=[7]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_named(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()


def test_a_traced_bad_symbol_marks_its_sequence_alone():
    model, path = bs.BinarySymmetricHMM(0.05, 0.02), np.array([[0, 0, 1, 1, 1, 1]] * 2)

    @jax.jit
    def results(obs):
        gain = ising.supervising_gain(model, obs, path)
        return gain, ising.count_domains(obs, [3]), ising.three_domains(obs, path).up

    gain, counts, up = jax.device_get(results(np.array([[0, 0, 1, 0, 1, 1], [0, 0, 1, 0, 1, -1]])))
    assert np.isnan(gain).tolist() == [[False] * 6, [True] * 6]
    assert counts.tolist() == [[1], [bs.MISSING]]
    assert up.sum(1).tolist() == [1, 0]
