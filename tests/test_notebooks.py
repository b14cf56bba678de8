"""The notebooks run, and are committed with clean results.

To refresh their results: `jupyter execute --inplace notebooks/*.ipynb`.
"""

import re
import warnings

import matplotlib.pyplot as plt
import nbformat
import pytest

import bshmm_jax as bs
from tests.test_docs import ROOT, broken_links

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
QUICK = "2-domains-and-gains"

# These replace the values in each notebook's cell tagged "parameters". With one length for all,
# notebooks that run in one process share their compiled programs.
SMALL = {
    "LENGTH": 300,
    "MINUTES": 100,
    "SIDE": 48,  # a small image cannot tell J from the noise
    "BUDGET": 8,
    "POINTS": 2,
    "REALIZATIONS": 8,
    "STEPS": 20,
    "MEMBERS": 4,
    "SWEEPS": 20,
    "ROUNDS": 2,
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def figure_count(path):
    outputs = [output for cell in cells(path, "code") for output in cell.outputs]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize(
    "path",
    [pytest.param(p, id=p.stem, marks=[pytest.mark.slow] * (p.stem != QUICK)) for p in NOTEBOOKS],
)
def test_it_runs_at_a_small_size_and_draws_its_figures(path):
    namespace = {"__name__": "__main__"}
    with plt.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.FitWarning)  # so small a fit need not converge
        warnings.simplefilter("ignore", RuntimeWarning)  # nor so short a chain hold a domain
        for cell in cells(path, "code"):
            exec(compile(cell.source, f"{path.name}, {cell.id}", "exec"), namespace)
            if "parameters" in cell.metadata.get("tags", ()):
                namespace.update({name: SMALL[name] for name in namespace if name.isupper()})
    assert len(plt.get_fignums()) == figure_count(path) > 0


@each_notebook
def test_it_is_committed_as_one_clean_run(path):
    code = cells(path, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(?<!\w)/\w+/|[A-Z]:\\| at 0x", text), "a path or an address"
    assert path.stat().st_size < 600_000


@each_notebook
def test_its_links_lead_somewhere(path):
    assert broken_links("\n\n".join(cell.source for cell in cells(path, "markdown")), path) == []
