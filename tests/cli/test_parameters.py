import numpy as np
import pytest

from bshmm_jax.cli.parameters import print_parameters
from bshmm_jax.files import NamedModel
from bshmm_jax.labelling.fitting import Fitted
from tests.emissions.families import EXAMPLES


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_number_of_any_family_gets_a_title_of_its_own(name, capsys):
    model = EXAMPLES[name].model()
    sizes, parameters = model.emission.alphabets(), model.parameters_by_name()
    symbols = [list("pqrstu")[:size] or None for size in sizes] if any(sizes) else None
    named = NamedModel(model, ["[off]", "on"], list("xyzw")[: len(sizes)], symbols)
    errors = {key: np.full(value.shape, 0.1) for key, value in parameters.items()}
    print_parameters(Fitted(named, model, errors, 0.0, [], {}, {}))
    _, *titles = (line.split("  ")[0] for line in capsys.readouterr().out.splitlines())
    assert len(set(titles)) == len(titles) == sum(x.size for x in parameters.values()) - 2
    assert titles[1] == "P(next state on | state [off])"
