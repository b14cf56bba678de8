"""The widget in a real JupyterLab, and label files that a real LibreOffice has saved."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import bshmm_jax as bs
from tests.page.programs import absent, program
from tests.page.recording import ROWS, saved_labels
from tests.page.screen import MARKS, answer_truly, expect, part, question

pytestmark = MARKS

CELL = """\
import bshmm_jax as bs
obs = bs.files.read_table("trace.csv").numbers("current")
loop = bs.LabellingLoop(bs.files.read_model("model.json").model, obs)
loop.widget(["closed", "open"], "loop.npz")"""


@pytest.fixture
def notebook(recording, start, tab, tmp_path):
    """A notebook of one cell, on a laptop's screen."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    cells = [nbformat.v4.new_code_cell(CELL)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "label.ipynb")
    folders = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--LabApp.news_url=None"]
    options += ["--LabApp.extension_manager=readonly", "--ServerApp.log_level=INFO"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    path = f"{Path(sys.executable).parent}:/usr/bin"
    address = start("jupyterlab", *options, PATH=path, **folders)[1]
    return tab(address.replace("/lab?", "/lab/tree/label.ipynb?"), height=650)


def test_the_widget_keeps_its_answers_across_a_restart_of_the_kernel(notebook, recording):
    page, given = notebook, {}

    def run_the_cell_and_answer():
        expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        expect(part(page, "status")).to_be_empty()  # a new widget
        question(page)
        expect(part(page, "count")).to_have_text(str(len(given)))
        part(page, "prompt").click()
        part(page, "question").scroll_into_view_if_needed()
        for name in ("prompt", "states", "detail"):
            expect(part(page, name)).to_be_in_viewport(ratio=0.99)
        given.update(answer_truly(page, recording, 3, first_row=0))
        question(page)

    run_the_cell_and_answer()
    page.get_by_title(re.compile(r"^Restart the kernel( \(.*\))?$")).click()
    page.get_by_role("dialog").get_by_role("button", name="Confirm Kernel Restart").click()
    part(page, "prompt").click()
    expect(part(page, "alert")).to_contain_text("kernel is not answering")
    run_the_cell_and_answer()
    for item in ("Settings", "Theme", "JupyterLab Dark"):
        page.locator(".lm-MenuBar, .lm-Menu").get_by_text(item, exact=True).click()
    expect(page.locator(".bshmm")).to_have_css("color-scheme", "dark")
    part(page, "prompt").click()
    given |= answer_truly(page, recording, 1, first_row=0)

    obs = bs.files.read_table("trace.csv").numbers("current")
    labels = bs.LabellingLoop.load("loop.npz", obs).labels.tolist()
    assert {site: labels[site] for site in range(ROWS) if labels[site] >= 0} == given
    assert len(given) == 7
    expect(page.locator(".jp-CodeCell")).to_have_count(1)  # the keys did not reach the notebook


@pytest.fixture(scope="module")
def libreoffice(tmp_path_factory):
    """Carries out a command of `libreoffice.py`."""
    office, python = program("soffice"), program("/usr/bin/python3")
    if subprocess.run([python, "-Ic", "import uno"], capture_output=True).returncode:
        absent("python3-uno")
    script, profile = Path(__file__).with_name("libreoffice.py"), tmp_path_factory.mktemp("office")
    command = [python, "-I", script, office, profile]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def do(*words):
            process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
            process.stdin.flush()
            assert process.stdout.readline() == b"done\n"

        yield do


def test_a_label_file_that_libreoffice_sorts_loses_nothing(open_page, recording, libreoffice):
    path = Path("labels.csv").absolute()
    page = open_page()
    given = answer_truly(page, recording, 5)
    page.goto("about:blank")
    libreoffice("open", path)
    libreoffice("sort")
    assert "label" not in pd.read_csv(path).columns  # the header has moved down

    page = open_page()
    expect(part(page, "count")).to_have_text("5")
    libreoffice("open", path)
    given |= answer_truly(page, recording, 2)
    libreoffice("sort")  # its copy lacks the last two
    expect(part(page, "alert")).to_contain_text("had lost the latest answer for 2 rows")
    assert saved_labels() == given
    given |= answer_truly(page, recording, 1)
    assert saved_labels() == given
    assert len(given) == 8
