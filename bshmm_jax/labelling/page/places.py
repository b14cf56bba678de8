"""Where to go: to a place that was typed, or to a label, a sequence or a doubtful stretch."""

import contextlib
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bshmm_jax.files.words import quoted
from bshmm_jax.labelling.page.axis import Axis

Place = dict[str, Any]
"""The `first` and `last` place to select, and perhaps a `title` and the places `around` to show."""

_NAMED_SEQUENCES = 40  # as many as fit above the overview
_DOUBTFUL_STRETCHES = 50
_CONTEXT = 100  # rows on either side of a stretch
_LABELS_LISTED = 100


def _sequence(axis: Axis, index: int) -> Place:
    first, stop = axis.edges[index : index + 2].tolist()
    return {
        "first": first,
        "last": first,
        "around": {"first": first, "last": stop - 1},
        "name": axis.sequence_names[index],
        "title": axis.sequence_title(first),
    }


def named_sequences(axis: Axis) -> list[Place]:
    """The overview's sequences, or some of very many, each with the `room` until the next."""
    if (count := len(axis.sequence_names)) == 1:
        return []
    named = np.arange(count)
    if count > _NAMED_SEQUENCES:
        evenly = np.arange(_NAMED_SEQUENCES // 2) * len(axis) // (_NAMED_SEQUENCES // 2)
        named = np.unique(axis.sequence_at(evenly))
    rooms = np.diff(axis.edges[named], append=len(axis))
    return [
        _sequence(axis, index) | {"room": room}
        for index, room in zip(named.tolist(), rooms.tolist(), strict=True)
    ]


def next_sequence(axis: Axis, place: int, direction: int) -> Place:
    if (count := len(axis.sequence_names)) == 1:
        raise ValueError("the recording is all one sequence.")
    return _sequence(axis, (axis.sequence_at(place) + direction) % count)


def next_label(axis: Axis, place: int, direction: int) -> Place:
    """The label that starts next after a place, or next before it, going round at the ends."""
    firsts, lasts = axis.labels()
    if not len(firsts):
        raise ValueError("there are no labels yet.")
    nearest = ((direction * (firsts - place) - 1) % len(axis)).argmin()
    return {"first": int(firsts[nearest]), "last": int(lasts[nearest])}


def found_labels(axis: Axis, query: str, edited_at: Int[np.ndarray, " places"]) -> dict[str, Any]:
    """The latest `labels` of the `total` that match by state, by row or by time."""
    firsts, lasts = axis.labels()
    if query := query.strip().casefold():
        answers = axis.answers(firsts)
        named = [each for each in np.unique(answers) if query in axis.answer_name(each).casefold()]
        found = np.isin(answers, named)
        if (digits := query.replace(",", "")).isdecimal():
            row = float(digits)
            found |= (axis.numbers[firsts] <= row) & (row <= axis.numbers[lasts])
        if axis.times is not None:
            found |= np.array([query in time.casefold() for time in axis.times[firsts]], bool)
        firsts, lasts = firsts[found], lasts[found]
    edited = np.maximum(edited_at[firsts], edited_at[lasts])
    latest = np.argsort(-edited, kind="stable")[:_LABELS_LISTED]
    labels = [_label(axis, int(firsts[i]), int(lasts[i])) for i in latest]
    return {"labels": labels, "total": len(firsts)}


def _label(axis: Axis, first: int, last: int) -> Place:
    state = int(axis.answers(first))
    return {
        "first": first,
        "last": last,
        "rows": axis.numbers[[first, last]].tolist(),
        "time": axis.time(first, last),
        "state": state,
        "name": axis.answer_name(state),
    }


def next_doubt(axis: Axis, place: int, direction: int) -> Place:
    """The peak of the most doubtful stretch or, from such a peak, that of the next in rank."""
    stretches = doubtful_stretches(axis.doubt(), axis.edges)
    if not stretches:
        raise ValueError("the model is in no doubt anywhere.")
    peaks = [peak for _, peak, _ in stretches]
    rank = (peaks.index(place) + direction) % len(peaks) if place in peaks else 0
    first, peak, last = stretches[rank]
    around = {"first": first - _CONTEXT, "last": last + _CONTEXT}
    return {"first": peak, "last": peak, "around": around}


def doubtful_stretches(
    doubt: Float[np.ndarray, " places"], edges: Int[np.ndarray, " edges"]
) -> list[tuple[int, int, int]]:
    """The first place, peak and last place of the runs of more than the mean doubt, within
    sequences: first the run with the most expected errors."""
    high = doubt > doubt.mean()
    firsts = np.union1d(np.flatnonzero(np.diff(high)) + 1, edges[:-1])
    stops = np.append(firsts[1:], len(doubt))
    errors = np.add.reduceat(doubt, firsts) * high[firsts]
    worst = np.argsort(-errors, kind="stable")[: min(_DOUBTFUL_STRETCHES, high[firsts].sum())]
    return [
        (first, first + int(doubt[first:stop].argmax()), stop - 1)
        for first, stop in zip(firsts[worst].tolist(), stops[worst].tolist(), strict=True)
    ]


def kinds(axis: Axis) -> list[str]:
    """The words for what can be typed."""
    sequence = [axis.sequence_word] if len(axis.sequence_names) > 1 else []
    return ["row", *(["time"] if axis.seconds is not None else []), *sequence]


def typed_places(axis: Axis, text: str, here: int) -> list[Place]:
    """What `text` may mean: a sequence, a row and a time, or the one that its first word names."""
    text = text.strip()
    finders = {axis.sequence_word: _named, "sequence": _named, "row": _numbered, "time": _timed}
    readings = [
        (find, text[len(word) :].strip())
        for word, find in finders.items()
        if text.casefold().startswith(word.casefold())
    ]
    for tried in (readings[:1], [(find, text) for find in (_named, _numbered, _timed)]):
        if places := [place for find, rest in tried for place in find(axis, rest, here)]:
            return places
    rows = f"{axis.numbers.min():,} to {axis.numbers.max():,}"
    example = f", and a time looks like {quoted(axis.time(here, here))}" if axis.time(0, 0) else ""
    raise ValueError(f"there is no such place as {quoted(text)}. The rows are {rows}{example}.")


def _named(axis: Axis, text: str, here: int) -> list[Place]:
    names = [name.strip().casefold() for name in axis.sequence_names]
    found = len(names) > 1 and text.casefold() in names
    return [_sequence(axis, names.index(text.casefold()))] if found else []


def _numbered(axis: Axis, text: str, here: int) -> list[Place]:
    digits = text.replace(",", "")
    found = np.flatnonzero(axis.numbers == float(digits)).tolist() if digits.isdecimal() else []
    return [{"first": place, "last": place, "title": f"row {text}"} for place in found]


def _timed(axis: Axis, text: str, here: int) -> list[Place]:
    """The row nearest to a time: in the sequence nearest to `here` that spans that time."""
    if axis.seconds is None:
        return []
    with contextlib.suppress(ValueError):
        wanted = axis.seconds_of(text)
        starts, ends = (each.reduceat(axis.seconds, axis.edges[:-1]) for each in (np.fmin, np.fmax))
        spanning = np.flatnonzero((starts <= wanted) & (wanted <= ends))
        if len(spanning):
            nearest = spanning[np.abs(spanning - axis.sequence_at(here)).argmin()]
            first, stop = axis.edges[nearest : nearest + 2]
            place = int(first + np.nanargmin(np.abs(axis.seconds[first:stop] - wanted)))
            return [{"first": place, "last": place, "title": f"time {axis.time(place, place)}"}]
    return []
