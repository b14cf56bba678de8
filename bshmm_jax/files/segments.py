"""Runs of one state as intervals, in forms that `read_labels` reads back."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bshmm_jax.files.atomic import replacing
from bshmm_jax.files.table import Table
from bshmm_jax.files.timeline import Timeline
from bshmm_jax.files.times import Kind, split_name
from bshmm_jax.files.words import printable
from bshmm_jax.files.writing import check_fits, free_name, write_table


def _is_track(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def check_segments(path: Path, timeline: Timeline) -> None:
    """Refuses, before any work is done, a file that cannot hold these data's intervals."""
    check_fits(path, 0)
    if not _is_track(path):
        return
    clock, rows = timeline.clock, timeline.arrangement
    if clock is None or rows is None or np.isnan(clock.unit or 1) or np.isnan(rows.times).any():
        raise ValueError(
            f"{path}: an Audacity track needs the time of every row; give --time or --rate, or "
            "write a .csv"
        )
    pieces = np.split(rows.times[rows.order], rows.starts[1:])
    if (np.diff(np.concatenate(sorted(pieces, key=lambda times: times[0]))) < 0).any():
        raise ValueError(f"{path}: a track cannot hold sequences whose times overlap; write a .csv")


def write_segments(
    path: Path,
    table: Table,
    timeline: Timeline,
    states: Int[np.ndarray, " rows"],
    confidence: Float[np.ndarray, " rows"],
    names: Sequence[str],
) -> None:
    """Writes each run of one state: as an Audacity track if `path` is .txt, or else as a table."""
    check_segments(path, timeline)
    order, seconds = timeline.sequences.order, timeline.seconds
    goes_on = np.ones(len(order), bool)  # from each row of `order` to the next
    goes_on[np.cumsum(timeline.sequences.lengths) - 1] = False
    same = goes_on[:-1] & (np.diff(states[order]) == 0)
    timed = seconds is not None and not np.isnan(seconds).any()
    in_place = np.diff(order) == 1
    first = np.flatnonzero(np.r_[True, ~(same if timed else same & in_place)])
    last = np.r_[first[1:], len(order)] - 1
    opening, closing = order[first], order[last + goes_on[last]]
    labels = np.array(names, object)[states[opening]]
    if _is_track(path):
        _write_track(path, timeline, opening, closing, ~goes_on[last], labels)
        return
    columns: dict[str, np.ndarray] = {}
    if not timed or in_place[same].all():
        numbers = table.cells.index.to_numpy()
        columns |= {"row": numbers[opening], "end_row": numbers[order[last]]}
    if timed:
        times, unit = _as_typed(table, timeline)
        columns |= {f"start{unit}": times[opening], f"end{unit}": times[closing]}
    mean = np.add.reduceat(confidence[order].astype(np.float64), first) / (last + 1 - first)
    columns |= {"confidence": mean.round(4), "label": labels}
    frame = pd.DataFrame({free_name(table, name): values for name, values in columns.items()})
    if timeline.sequence_column:
        sequences = table.column(timeline.sequence_column)
        frame.insert(0, str(sequences.name), sequences.to_numpy()[opening])
    write_table(frame, path, like=table)


def _as_typed(table: Table, timeline: Timeline) -> tuple[np.ndarray, str]:
    """Each row's time, and the unit or zone that its column's name gives."""
    if not timeline.columns:
        return np.round(np.asarray(timeline.seconds), 6), " (s)"
    *date, time = map(table.column, timeline.columns)
    cells = date[0].str.removesuffix(" 00:00:00") + " " + time if date else time
    _, unit = split_name(str(time.name))
    return cells.to_numpy(), f" ({unit})" if unit else ""


def _write_track(
    path: Path,
    timeline: Timeline,
    opening: np.ndarray,
    closing: np.ndarray,
    breaks_off: np.ndarray,
    labels: np.ndarray,
) -> None:
    assert timeline.clock
    assert timeline.arrangement
    seconds, step = (
        np.asarray(timeline.seconds),
        timeline.arrangement.step * (timeline.clock.unit or 1),
    )
    if timeline.clock.kind != Kind.NUMBERS or abs(seconds.min()) > 1.5 * step:
        seconds = seconds - seconds.min()
    by_time = np.argsort(seconds[opening], kind="stable")
    starts, ends = seconds[opening][by_time], (seconds[closing] + step * breaks_off)[by_time]
    ends = np.minimum(ends, np.r_[starts[1:], np.inf])
    lines = zip(starts, ends, labels[by_time], strict=True)
    with replacing(path) as draft:
        text = "".join(f"{start:.6f}\t{end:.6f}\t{printable(name)}\n" for start, end, name in lines)
        draft.write_text(text, encoding="utf-8")
