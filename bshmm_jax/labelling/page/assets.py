"""The front end's files: this package's own, and BokehJS from the installed Bokeh."""

import importlib.metadata
import re
from pathlib import Path

STATIC = Path(__file__).with_name("static")


def text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def bokeh_module() -> str:
    """BokehJS as a module, which leaves alone any other Bokeh on a notebook's page."""
    folder = importlib.metadata.distribution("bokeh").locate_file("bokeh/server/static/js")
    bundles = "\n".join(
        Path(str(folder), name).read_text("utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js")
    )
    run = f"(function () {{\n{bundles}\n}}).call(root);"
    return f"const root = {{}};\n{run}\nexport default root.Bokeh;"


def widget_module() -> str:
    """The widget's modules as one, since anywidget has no address to import others from."""
    joined = "".join(text(js.name) for js in sorted(STATIC.glob("*.js")) if js.stem != "page")
    return re.sub(r"^import [^;]*;", "", joined, flags=re.MULTILINE)
