"""The page's front end in a notebook."""

from typing import Any

import anywidget

from bshmm_jax.labelling.page import assets
from bshmm_jax.labelling.page.controller import Controller
from bshmm_jax.labelling.session import Session


class LabellingWidget(anywidget.AnyWidget):
    """What `LabellingLoop.widget` returns."""

    _esm = assets.widget_module()
    _css = assets.text("style.css")

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.on_msg(self._reply)

    def _reply(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        if message["name"] == "assets":
            reply = {"html": assets.text("index.html"), "bokeh": assets.bokeh_module()}
        else:
            reply = self._controller.handle(message["name"], message["fields"])
        self.send({"id": message["id"], "reply": reply})


def widget_of(loop: Any, names: Any) -> LabellingWidget:
    return LabellingWidget(Controller(Session(loop, names)))
