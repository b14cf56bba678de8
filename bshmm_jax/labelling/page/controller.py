"""Replies to the front end's requests, while a thread refits behind them."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.files import write_model, write_table
from bshmm_jax.labelling import tables
from bshmm_jax.labelling.log import CANT_TELL
from bshmm_jax.labelling.page.demo import Demo
from bshmm_jax.labelling.page.timeline import Timeline
from bshmm_jax.labelling.session import Session

Reply = dict[str, Any]
_MAX_BUCKETS = 4096
_MAX_TICKS = 100
_LABELS_LISTED = 100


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
    """One session, for any number of tabs. The front end's sites are the timeline's places."""

    def __init__(
        self,
        session: Session,
        *,
        media: str | None = None,
        time: str | None = None,
        budget: int | None = None,
        demo: Demo | None = None,
    ) -> None:
        self.timeline = Timeline(session, media, time)
        self._session, self._budget, self._demo = session, budget, demo
        self._lock = threading.RLock()
        self._revision, self._log, self._problem = 0, session.log, ""
        self._edited_at = np.zeros(len(self.timeline), np.int32)
        self._on_show: int | None = None  # the site of the last question that was sent
        if demo:
            session.after_refit = lambda: demo.measure(session)
            demo.measure(session)

    def handle(self, name: str, fields: Any) -> Reply:
        """The reply to a request; if it is refused, the reason, and nothing has changed."""
        questions = (self._layout, self._state, self._view, self._row, self._labels)
        edits = (self._answer, self._look_up, self._remove, self._skip, self._undo)
        handlers = {each.__name__[1:]: each for each in (*questions, self._neighbour, *edits)}
        try:
            if name not in handlers or not isinstance(fields, dict):
                raise ValueError(f"there is no such request as {name!r}")
            return handlers[name](Fields(fields))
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
        table = self._session.table
        return {
            "title": table.path.name if table else "Labelling loop",
            "sites": len(self.timeline),
            "names": list(self._session.names),
            "channels": self.timeline.channels(),
            "tickLines": 1 + self.timeline.tick_text(0).count("\n"),
            "downloads": self._downloads(),
            "demo": self._demo is not None,
        }

    def _question(self) -> Reply | None:
        spent = self._budget is not None and self._session.answered >= self._budget
        if spent or (question := self._session.question()) is None:
            return None
        self._on_show = question.site
        return {"site": int(self.timeline.places[question.site]), "audit": bool(question.audit)}

    def _state(self, fields: Fields) -> Reply:
        session = self._session
        with self._lock:
            try:
                self._catch_up()
            except (ValueError, OSError) as fault:
                self._problem = refusal(fault)["refused"]
            session.refresh_soon()
            refitting, view = session.refitting, session.view
            self._problem = " ".join(session.take_notices()) or self._problem
            error = view.error
            interval = {"estimate": error.estimate, "low": error.low, "high": error.high}
            return {
                "revision": self._revision,
                "fits": session.fits,
                "refitting": refitting,
                "problem": self._problem,
                "question": self._question(),
                "canUndo": session.can_undo,
                "count": int((session.log.answers != MISSING).sum()),
                "left": self._budget and max(0, self._budget - session.answered),
                "saved": f"answers go to {session.path.name}" if session.path else "not on disk",
                "error": None if math.isnan(error.estimate) else interval,
                "audits": error.audits,
                "forecast": error.forecast if error.contradicts else None,
                "model": session.view.model_name,
                "change": {"edits": view.edits, "rows": view.changed} if view.edits else None,
                "curve": self._demo.curve if self._demo else [],
            }

    def _view(self, fields: Fields) -> Reply:
        places = len(self.timeline)
        start = fields.whole("start", 0, places - 1)
        stop = fields.whole("stop", start + 1, places)
        width = fields.whole("width", -((start - stop) // _MAX_BUCKETS), places)
        tick = fields.whole("tick", -((start - stop) // _MAX_TICKS), 3 * places)
        question = self._question()
        return self.timeline.view(start, stop, width, tick, bool(question and question["audit"]))

    def _interval(self, fields: Fields) -> tuple[int, int]:
        first = fields.whole("first", 0, len(self.timeline) - 1)
        return first, fields.whole("last", first, len(self.timeline) - 1)

    def _name(self, state: int) -> str:
        return "can't tell" if state == CANT_TELL else self._session.names[state]

    def _row(self, fields: Fields) -> Reply:
        timeline, (first, last) = self.timeline, self._interval(fields)
        answers = timeline.answers(slice(first, last + 1))
        agreed = answers[0] != MISSING and (answers == answers[0]).all()
        return {
            "first": int(timeline.numbers[first]),
            "last": int(timeline.numbers[last]),
            "time": timeline.time(first, last),
            "label": self._name(answers[0]) if agreed else None,
            "labelled": bool((answers != MISSING).any()),
            "cells": timeline.cells(first),
            "media": timeline.media(first),
        }

    def _label(self, first: int, last: int) -> Reply:
        state = int(self.timeline.answers([first])[0])
        return {
            "first": int(first),
            "last": int(last),
            "rows": self.timeline.numbers[[first, last]].tolist(),
            "time": self.timeline.time(first, last),
            "state": state,
            "name": self._name(state),
        }

    def _labels(self, fields: Fields) -> Reply:
        """The latest labels of those that match by state, by row or by time."""
        timeline, (firsts, lasts) = self.timeline, self.timeline.labels()
        if query := str(fields.get("query", "")).strip().casefold():
            states = range(CANT_TELL, len(self._session.names))
            named = [state for state in states if query in self._name(state).casefold()]
            found = np.isin(timeline.answers(firsts), named)
            if (digits := query.replace(",", "")).isdecimal():
                row = float(digits)
                found |= (timeline.numbers[firsts] <= row) & (row <= timeline.numbers[lasts])
            if timeline.times is not None:
                found |= np.array([query in t.casefold() for t in timeline.times[firsts]], bool)
            firsts, lasts = firsts[found], lasts[found]
        edited = np.maximum(self._edited_at[firsts], self._edited_at[lasts])
        latest = np.argsort(-edited, kind="stable")[:_LABELS_LISTED]
        return {"labels": [self._label(firsts[i], lasts[i]) for i in latest], "total": len(firsts)}

    def _neighbour(self, fields: Fields) -> Reply:
        """The label that starts next after a place, or next before it, going round at the ends."""
        place = fields.whole("site", 0, len(self.timeline) - 1)
        firsts, lasts = self.timeline.labels()
        if not len(firsts):
            return {"label": None}
        nearest = (
            (fields.whole("direction", -1, 1) * (firsts - place) - 1) % len(self.timeline)
        ).argmin()
        return {"label": self._label(firsts[nearest], lasts[nearest])}

    def _answer(self, fields: Fields) -> Reply:
        state = fields.whole("state", CANT_TELL, len(self._session.names) - 1)
        with self._lock:
            first, last = self._seen_sites(fields)
            self._session.answer(first, None if state == CANT_TELL else state, last, self._on_show)
            return self._edited()

    def _look_up(self, fields: Fields) -> Reply:
        if self._demo is None:
            raise ValueError("only the demo knows the answers")
        first, last = self._interval(fields)
        truth = self._demo.truth[self.timeline.sites[first : last + 1]]
        if (truth != truth[0]).any():
            raise ValueError("The state changes within these rows; select fewer.")
        return self._answer(Fields(fields, state=int(truth[0])))

    def _remove(self, fields: Fields) -> Reply:
        with self._lock:
            self._session.remove(*self._seen_sites(fields))
            return self._edited()

    def _seen_sites(self, fields: Fields) -> tuple[int, int]:
        """The ends of the request's interval, if the tab has shown every answer in it."""
        timeline, (first, last) = self.timeline, self._interval(fields)
        if ((first < timeline.breaks) & (timeline.breaks <= last)).any():
            raise ValueError("These rows are in different sequences; label each on its own.")
        self._catch_up()
        self._check_seen(fields, self._edited_at[first : last + 1].max())
        return int(timeline.sites[first]), int(timeline.sites[last])

    def _skip(self, fields: Fields) -> Reply:
        site = self.timeline.sites[fields.whole("site", 0, len(self.timeline) - 1)]
        with self._lock:
            self._session.skip(int(site))
            return self._edited()

    def _undo(self, fields: Fields) -> Reply:
        with self._lock:
            self._check_seen(fields, self._revision)
            self._session.undo()
            return self._edited()

    def _check_seen(self, fields: Fields, revision: int) -> None:
        """No tab may replace or take back an answer that it has not shown."""
        if fields.whole("revision", 0, self._revision) < revision:
            raise ValueError(
                "Another tab got there first, so its answer stands and this one was not taken."
            )

    def _edited(self) -> Reply:
        self._problem = ""
        return self._state(Fields())

    def _catch_up(self) -> None:
        """Notes where the answers have changed, here or anywhere else."""
        self._session.sync()
        if (log := self._session.log) is not self._log:
            self._revision += 1
            changed = (log.answers != self._log.answers)[self.timeline.sites]
            self._edited_at[changed], self._log = self._revision, log
