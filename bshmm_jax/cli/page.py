"""The commands that open the labelling page."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bshmm_jax.cli.options import Asking, Knowledge, NoBrowser, Port, Seed, Source

if TYPE_CHECKING:
    from bshmm_jax.labelling.session import Session


def open_page(session: "Session", port: int, no_browser: bool, **options: Any) -> None:
    from bshmm_jax.labelling.page.controller import Controller
    from bshmm_jax.labelling.page.server import serve

    serve(lambda: Controller(session, **options), port, browser=not no_browser)


def demo(port: Port = 0, no_browser: NoBrowser = False, seed: Seed = 0) -> None:
    """Try the labelling page on a simulated recording.

    It shows the true error falling, beside that of as many random labels.
    """
    from bshmm_jax.cli.interview import session_of
    from bshmm_jax.labelling.page.demo import Demo

    with tempfile.TemporaryDirectory() as folder:
        simulation = Demo(Path(folder), seed)
        source, knowledge = (
            Source(simulation.data, [simulation.observed]),
            Knowledge(model_file=simulation.model_file),
        )
        session = session_of(
            source, knowledge, Asking(audit=0.2, seed=seed), Path(folder, "labels.csv"), web=True
        )
        open_page(session, port, no_browser, media=simulation.media, demo=simulation)
