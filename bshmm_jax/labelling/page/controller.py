"""Replies to the front end's requests, while a thread refits behind them."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import write_model, write_table
from bshmm_jax.labelling import tables
from bshmm_jax.labelling.log import CANT_TELL
from bshmm_jax.labelling.page import places
from bshmm_jax.labelling.page.axis import Axis
from bshmm_jax.labelling.page.demo import Demo
from bshmm_jax.labelling.session import Session

Reply = dict[str, Any]
_MAX_BUCKETS = 4096
_MAX_TICKS = 100


def refusal(error: Exception) -> Reply:
    cause = str(error)
    if isinstance(error, OSError):
        cause = f"Nothing was saved or changed: {error.strerror or error}"
        cause += f" ({error.filename})." if error.filename else "."
    return {"refused": cause[:1].upper() + cause[1:] if " " in cause[:6] else cause}


class Fields(dict[str, Any]):
    """A request's fields."""

    def whole(self, name: str, least: int, most: int) -> int:
        value = self.get(name)
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"{name} must be a whole number from {least} to {most}")
        return value


class Controller:
    """One session, for any number of tabs. The front end's sites are the axis's places.

    The `revision` counts the changes of the answers, and each edit names the last that its tab saw.
    """

    def __init__(
        self,
        session: Session,
        *,
        media: str | None = None,
        budget: int | None = None,
        demo: Demo | None = None,
    ) -> None:
        self.axis = Axis(session, media)
        self._session, self._demo = session, demo
        self._budget, self._allowed = budget, budget or 0
        self._lock = threading.RLock()
        self._revision, self._log, self._notices = 0, session.log, ""
        self._edited_at = np.zeros(len(self.axis), np.int32)
        self._handlers: dict[str, Callable[[Fields], Reply]] = {
            "layout": self._layout,
            "state": self._state,
            "view": self._view,
            "row": lambda fields: self.axis.describe(*self._interval(fields)),
            "labels": self._labels,
            "places": self._places,
            "next_label": partial(self._step, places.next_label),
            "next_doubt": partial(self._step, places.next_doubt),
            "next_sequence": partial(self._step, places.next_sequence),
            "answer": partial(self._edit, self._answer),
            "remove": partial(self._edit, self._remove),
            "skip": partial(self._edit, self._skip),
            "undo": partial(self._edit, self._undo),
            "go_on": partial(self._edit, self._go_on),
        }
        if demo:
            session.after_refit = lambda: demo.measure(session)
            demo.measure(session)

    def handle(self, name: str, fields: Any) -> Reply:
        """The reply to a request; if it is refused, the reason, and nothing has changed."""
        try:
            if name not in self._handlers or not isinstance(fields, dict):
                raise ValueError(f"there is no such request as {name!r}")
            return self._handlers[name](Fields(fields))
        except (ValueError, OSError) as error:
            return refusal(error)

    def write(self, name: str, path: Path) -> None:
        """Writes the download called `name`."""
        session = self._session
        if name not in self._downloads():
            raise ValueError(f"there is no such download as {name!r}")
        session.sync()
        if name == "model.json":
            session.wait()
            write_model(tables.named_model(session.loop), path)
        elif name == "decoded.csv":
            session.wait()
            write_table(tables.decoded_table(session.loop), path, like=session.table)
        elif (session.log.answers != MISSING).any():
            session.loop.store.export(path)  # type: ignore[union-attr]
        else:
            raise ValueError("There are no labels to download yet.")

    def _downloads(self) -> dict[str, str]:
        session = self._session
        if session.table is None or session.path is None:
            return {}
        labels = f"labels{session.path.suffix}"
        return {labels: "Labels", "decoded.csv": "Decoded table", "model.json": "Model"}

    def _layout(self, fields: Fields) -> Reply:
        session, axis = self._session, self.axis
        return {
            "title": session.table.path.name if session.table else "Labelling loop",
            "introduction": self._demo.introduction if self._demo else "",
            "file": session.path and session.path.name,
            "sites": len(axis),
            "names": list(session.names),
            "channels": axis.channels(),
            "tickLines": 1 + axis.tick_text(0).count("\n"),
            "sequences": places.named_sequences(axis),
            "placeKinds": places.kinds(axis),
            "media": axis.media is not None,
            "budget": self._budget,
            "downloads": self._downloads(),
        }

    def _left(self) -> int | None:
        return self._budget and max(0, self._allowed - self._session.answered)

    def _question(self) -> Reply | None:
        if self._left() == 0 or (question := self._session.question()) is None:
            return None
        return {"site": int(self.axis.places[question.site]), "audit": bool(question.audit)}

    def _state(self, fields: Fields) -> Reply:
        session, fault = self._session, ""
        with self._lock:
            try:
                self._catch_up()
            except (ValueError, OSError) as error:
                fault = refusal(error)["refused"]
            session.refresh_soon()
            # In this order, so that no old view is ever called up to date.
            refitting, fits, view = session.refitting, session.fits, session.view
            self._notices = " ".join(session.take_notices()) or self._notices
            return {
                "revision": self._revision,
                "fits": fits,
                "refitting": refitting,
                "problem": fault or self._notices,
                "question": self._question(),
                "canUndo": session.can_undo,
                "count": int((session.log.answers != MISSING).sum()),
                "left": self._left(),
                "expected": view.stopping.expected_error,
                "account": view.stopping.sentences(),
                "model": view.model_name,
                "change": {"edits": view.edits, "rows": view.changed} if view.edits else None,
                "curves": {"expected": view.stopping.curve}
                | (self._demo.curves if self._demo else {}),
            }

    def _view(self, fields: Fields) -> Reply:
        start, size = self._place(fields, "start"), len(self.axis)
        stop = fields.whole("stop", start + 1, size)
        width = fields.whole("width", -((start - stop) // _MAX_BUCKETS), size)
        tick = fields.whole("tick", -((start - stop) // _MAX_TICKS), 3 * size)
        question = self._question()
        return self.axis.view(start, stop, width, tick, bool(question and question["audit"]))

    def _place(self, fields: Fields, name: str) -> int:
        return fields.whole(name, 0, len(self.axis) - 1)

    def _interval(self, fields: Fields) -> tuple[int, int]:
        first = self._place(fields, "first")
        return first, fields.whole("last", first, len(self.axis) - 1)

    def _labels(self, fields: Fields) -> Reply:
        return places.found_labels(self.axis, str(fields.get("query", "")), self._edited_at)

    def _places(self, fields: Fields) -> Reply:
        text, here = str(fields.get("text", "")), self._place(fields, "site")
        return {"places": places.typed_places(self.axis, text, here)}

    def _step(self, step: Callable[[Axis, int, int], Reply], fields: Fields) -> Reply:
        return step(self.axis, self._place(fields, "site"), fields.whole("direction", -1, 1))

    def _edit(self, edit: Callable[[Fields], Reply], fields: Fields) -> Reply:
        """The state after an edit, with a sentence on what was `done`."""
        with self._lock:
            self._catch_up()
            outcome = edit(fields)
            self._notices = ""
            return self._state(fields) | outcome

    def _answer(self, fields: Fields) -> Reply:
        axis, (first, last) = self.axis, self._seen_interval(fields)
        state = fields.whole("state", CANT_TELL, len(self._session.names) - 1)
        asked = fields.get("question") is not None
        self._session.answer(
            int(axis.sites[first]),
            None if state == CANT_TELL else state,
            int(axis.sites[last]),
            int(axis.sites[self._place(fields, "question")]) if asked else None,
        )
        verb = "Saved" if self._session.path else "Labelled"
        return {"done": f"{verb} {axis.rows_text(first, last)} as {axis.answer_name(state)}."}

    def _remove(self, fields: Fields) -> Reply:
        first, last = self._seen_interval(fields)
        self._session.remove(int(self.axis.sites[first]), int(self.axis.sites[last]))
        return {"done": f"Removed the label of {self.axis.rows_text(first, last)}."}

    def _skip(self, fields: Fields) -> Reply:
        place = self._place(fields, "site")
        self._session.skip(int(self.axis.sites[place]))
        return {"done": f"Skipped {self.axis.rows_text(place, place)}."}

    def _undo(self, fields: Fields) -> Reply:
        self._check_seen(fields, self._revision)
        if (edits := self._session.undo()) is None:
            raise ValueError("there is nothing to undo.")
        ends = self.axis.places[[*edits["first"], *edits["last"]]]
        first, last = int(ends.min()), int(ends.max())
        done = f"Undid the last edit, of {self.axis.rows_text(first, last)}."
        return {"done": done, "undone": {"first": first, "last": last}}

    def _go_on(self, fields: Fields) -> Reply:
        if self._budget and self._left() == 0:
            self._allowed = self._session.answered + self._budget
        return {"done": ""}

    def _seen_interval(self, fields: Fields) -> tuple[int, int]:
        """The request's interval, if the tab has shown every answer in it."""
        first, last = self._interval(fields)
        if self.axis.sequence_at(first) != self.axis.sequence_at(last):
            raise ValueError("These rows are in different sequences; label each on its own.")
        self._check_seen(fields, self._edited_at[first : last + 1].max())
        return first, last

    def _check_seen(self, fields: Fields, revision: int) -> None:
        """No tab may replace or take back an answer that it has not shown."""
        if fields.whole("revision", 0, self._revision) < revision:
            raise ValueError("Another tab or program got there first, so this edit was not taken.")

    def _catch_up(self) -> None:
        """Notes where the answers have changed, here or anywhere else."""
        try:
            self._session.sync()
        finally:
            if (log := self._session.log) is not self._log:
                self._revision += 1
                changed = (log.answers != self._log.answers)[self.axis.sites]
                self._edited_at[changed], self._log = self._revision, log
