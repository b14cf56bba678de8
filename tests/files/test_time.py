"""The order of rows, holes, and labels that give times, as other programs write them."""

import numpy as np
import pandas as pd
import pytest

from bshmm_jax.files import read_labels, read_table, read_timeline
from bshmm_jax.files.segments import write_segments

NAMES = ["off", "on"]


def timed(times, name="time"):
    return f"{name},x\n" + "".join(f"{time},1\n" for time in times)


def minutes(start, count, spelling="%Y-%m-%d %H:%M:%S", **zone):
    return list(pd.date_range(start, periods=count, freq="min", **zone).strftime(spelling))


def pieces(timeline):
    return [rows[rows >= 0].tolist() for rows in timeline.sequences.one_batch().rows]


def drawn(labels):
    return "".join(".-#"[max(state + 1, 0)] for state in labels.states(NAMES).tolist())


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([2, 0, 3, 1], [[1, 3, 0, 2]]),
        ([3, 2, 2, 1], [[3, 2, 1, 0]]),
        ([0, 1, "", 2, 500, 501], [[0, 1, 2, 3], [4, 5]]),
        ([0, 0, 1, 1, 5, 6], [[0, 1, 2, 3, 4, 5]]),
        ([*range(10, 20), *range(10)], [[*range(10, 20), *range(10)]]),
        ([*range(10), *np.arange(10) + 0.4], [[*range(10)], [*range(10, 20)]]),
        ([*range(9), 9.1, 9, *range(10, 15)], [[*range(9), 10, 9, *range(11, 16)]]),
        (minutes("2024-03-01 23:58", 4, "%Y%m%d%H%M"), [[0, 1, 2, 3]]),
        (["2024-12", "2024-11", "2025-01"], [[1, 0, 2]]),
        (pd.to_timedelta([24, 22, 23], "h"), [[1, 2, 0]]),
        (minutes("2024-03-01 23:58", 4, "%H:%M"), [[0, 1, 2, 3]]),
        (minutes("2024-03-01 23:58", 4, "%d/%m/%Y %H:%M"), [[0, 1, 2, 3]]),
        (minutes("2024-03-01 23:58", 4, "%m/%d/%Y %I:%M %p"), [[0, 1, 2, 3]]),
        (minutes("2024-10-27 00:00", 200, "%F %T%z", tz="Europe/Berlin"), [[*range(200)]]),
    ],
)
def test_rows_are_ordered_by_time_and_cut_where_it_breaks(save, times, expected):
    timeline = read_timeline(read_table(save(timed(times))), time="time")
    assert pieces(timeline) == expected
    assert bool(timeline.notes) == (expected != [list(range(len(times)))])


def test_shuffled_recordings_need_their_sequences(save):
    table = read_table(save("room,time\nb,1\na,2\na,0\nb,2\na,1\nb,0\n"))
    with pytest.raises(ValueError, match=r"same time.*--sequence"):
        read_timeline(table, time="time")
    timeline = read_timeline(table, "room")
    assert (pieces(timeline), timeline.names) == ([[5, 0, 3], [2, 4, 1]], ["b", "a"])


def test_a_column_that_is_only_called_time_orders_nothing(save):
    table = read_table(save(timed([0.52, 0.31, 0.77, 0.35, 41.0, 0.44])))
    assert pieces(read_timeline(table)) == [[0, 1, 2, 3, 4, 5]]
    with pytest.raises(ValueError, match="no column 'clock'"):
        read_timeline(table, time="clock")


def test_an_observed_column_is_no_clock_by_its_name(save):
    table = read_table(save(timed(range(30, 0, -1), "T")))  # a cooling cup
    assert pieces(read_timeline(table, observed=["t"])) == [[*range(30)]]
    assert pieces(read_timeline(table)) == [[*range(29, -1, -1)]]


@pytest.mark.parametrize("times", [list(range(30)), minutes("2024-03-01 09:00", 30)])
def test_a_clock_with_a_slip_is_refused_and_not_ignored(save, times):
    with pytest.raises(ValueError, match="row 12"):
        read_timeline(read_table(save(timed([*times[:10], "oops", *times[11:]]))))
    words = read_table(save(timed(["morning", "evening"] * 15)))
    assert pieces(read_timeline(words)) == [[*range(30)]]


def test_a_typed_time_is_put_on_the_scale_of_the_rows(save):
    timeline = read_timeline(read_table(save(timed(minutes("2024-03-01 23:58", 6)))))
    assert timeline.parse("00:01") == timeline.parse("2.3.2024 00:01") == timeline.seconds[3]


SECONDS = timed(range(8))
EXPECTED = ".--###.."
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t{}\n" + "".join(
    f"{n}\t{view} 1\t1\t{span}\t0.0\t{name}\n"
    for n, span, name in [(1, "0.9\t2.1", "off"), (2, "2.9\t5.2", "on")]
    for view in ("Waveform", "Spectrogram")
)
EVENTS = [(0.9, "off", "START"), (2.1, "off", "STOP"), (2.9, "on", "START"), (5.2, "on", "STOP")]
EXPORTS = {
    "audacity": "0.9\t2.1\toff\n2.9\t5.2\ton\n",
    "raven": RAVEN.format("Annotation"),
    "raven, with a column of one's own": RAVEN.format("Call type"),
    "boris, aggregated": "Observation id,Subject,Behavior,Behavior type,Start (s),Stop (s),"
    "Duration (s)\no,cow,off,POINT,1.0,1.0,NA\no,cow,off,POINT,2.1,2.1,NA\n"
    "o,cow,on,STATE,2.9,5.2,2.3\n",
    "boris 7": "Observation id\to\n\nTime offset (s)\t0.0\n\nvariable\tvalue\n\n"
    "Time\tFPS\tSubject\tBehavior\tStatus\n"
    + "".join(f"{time}\t25.0\tcow\t{name}\t{status}\n" for time, name, status in EVENTS),
    "boris 8": "Observation id,Subject,Behavior,Behavior type,Time\n"
    + "".join(f"o,cow,{name},{status},{time}\n" for time, name, status in EVENTS),
    "elan": "label\t\t00:00:00.900\t0.9\t00:00:02.100\t2.1\t00:00:01.200\t1.2\toff\n"
    "label\t\t00:00:02.900\t2.9\t00:00:05.200\t5.2\t00:00:02.300\t2.3\ton\n",
    "elan, in msec": '"#file:///a.wav"\n\nt\tAl\t900\t2100\toff\nt\tAl\t2900\t5200\ton\n',
    "elan, a tier for each state": "off\t\t0.9\t2.1\t\non\t\t2.9\t5.2\t\n",
    "elan, a column for each tier": "Begin Time - msec\tEnd Time - msec\ta\tb\n"
    "900\t2100\toff\t\n2900\t5200\t\ton\n",
    "instants": "Time (ms),label\n1100,off\n1900,off\n3000,on\n4000,on\n5000,on\n",
    "seconds": "Start (s),End (s),label\n1,3,off\n3,5,on\n",
    "durations": "onset_s,duration_ms,label\n1,2000,off\n3,3000,on\n",
}
CLOCKS = {
    "seconds": SECONDS,
    "milliseconds": timed(range(0, 8000, 1000), "timeMs"),
    "a row of units": timed(["ms", *range(0, 8000, 1000)]).replace("ms,1", "ms,V"),
    "dates": timed(f"2024-03-01 09:00:0{second}" for second in range(8)),
    "midnight": timed(["23:59:58", "23:59:59", *(f"00:00:0{second}" for second in range(6))]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_each_program_s_table_labels_the_same_rows_on_any_clock(save, export):
    for data in CLOCKS.values():
        labels = read_labels(save(EXPORTS[export], "marks.txt"), read_table(save(data)))
        assert drawn(labels) == EXPECTED, data


@pytest.mark.parametrize(
    ("data", "marks", "expected"),
    [
        (timed(np.arange(6) / 10), f"0.1,{0.1 + 0.2},on\n0.3,0.4,off", ".##--."),
        (SECONDS, "0,3.02,on\n2.98,4,off", "###--..."),
        (SECONDS, "1.1,1.3,on\n6.8,6.9,off", ".#.....-"),
        (SECONDS, "0,1.1,off\n1.1,1.3,on\n1.3,3,off", "----...."),
        (timed([3, 1, 0, 2]), "1,2,on", ".#.#"),
        (timed(minutes("2024-03-01 23:58", 5, "%H:%M")), "23:59,00:01,on", ".###."),
        (timed(minutes("2024-03-01 23:58", 5)), "23:58,23:59,on\n0:01,0:02,off", "##.--"),
        (timed(minutes("2024-06-01 08:00", 3), "Time (UTC)"), "10:01+02:00,10:02+02:00,on", ".##"),
        (timed(minutes("2024-06-01", 3, "%F %T%z", tz="Asia/Tokyo")), "00:01,00:02,on", ".##"),
        ("start,end,x\n0,30,1\n30,60,1\n60,90,1\n90,120,1\n", "30,90,on", ".##."),
    ],
)
def test_an_interval_finds_its_rows(save, data, marks, expected):
    path = save(f"start,end,label\n{marks}\n", "marks.csv")
    assert drawn(read_labels(path, read_table(save(data)))) == expected


ROOMS = "room,time,note\n" + "".join(f"{room},{t},\n" for t in range(4) for room in "ab")
SPRING = minutes("2024-03-31 01:58", 4, tz="Europe/Berlin")


def test_an_interval_is_matched_by_time_and_sequence_alone(save):
    path = save(",room,start,end,note,label\n0,b,1,2,door,on\n", "marks.csv")
    assert drawn(read_labels(path, read_table(save(ROOMS)), sequence="room")) == "...#.#.."


@pytest.mark.parametrize(
    ("data", "marks", "options", "cause"),
    [
        (ROOMS, "start,end,label\n1,2,on\n", {"sequence": "room"}, "several parts"),
        (ROOMS, "room,start,end,label\na,1,2,on\n", {}, "name it with --sequence"),
        (timed(range(8), "time (frames)"), EXPORTS["audacity"], {}, "different units"),
        (timed(SPRING), "100\t170\ton\n", {}, "the clocks seem to change"),
        (timed(SPRING), "start,end,label\n01:58Z,01:59Z,on\n", {}, "time zone"),
        (timed(SPRING), "start,end,label\n01:59,01:58,on\n", {}, "ends before it starts"),
        (timed(SPRING), "start,duration,label\n01:58,2,on\n", {}, "has no unit"),
        (timed(minutes("2024-01-01", 1500)), "start,end,label\n0:10,0:20,on\n", {}, "several days"),
        (timed([0, 1, 2, 900]), "400\t401\ton\n", {}, "no row of"),
        (SECONDS, EXPORTS["boris 8"].rpartition("o,")[0], {}, "row 4.*no partner"),
        (SECONDS, EXPORTS["boris 8"].replace("cow,on", "ox,on"), {}, "more than one 'Subject'"),
    ],
)
def test_times_that_could_mean_other_rows_are_refused(save, data, marks, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_labels(save(marks, "marks.txt"), read_table(save(data)), **options)


@pytest.mark.parametrize("name", ["runs.csv", "runs.txt"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        *((data, {}) for data in CLOCKS.values()),
        (timed([5, 3, 1, 0, 2, 4, 901, 900], "Time (ms)"), {"time": "Time (ms)"}),
        ("x\n" + "1\n" * 8, {"rate": 30}),
        ("id,time\n" + "".join(f"{t // 5},{t}\n" for t in range(8)), {"sequence": "id"}),
    ],
)
def test_segments_read_back_as_the_states_that_they_came_from(save, tmp_path, data, options, name):
    table = read_table(save(data))
    for states in np.random.default_rng(0).integers(2, size=(4, 8)):
        timeline = read_timeline(table, **options)
        write_segments(tmp_path / name, table, timeline, states, np.ones(8), NAMES)
        back = read_labels(tmp_path / name, table, **options)
        assert back.states(NAMES).tolist() == states.tolist()


def test_segments_of_interleaved_sequences_are_a_table_but_no_track(save, tmp_path):
    table = read_table(save(ROOMS))
    decoding = table, read_timeline(table, "room"), np.arange(8) // 5, np.ones(8) / 2, NAMES
    write_segments(tmp_path / "runs.csv", *decoding)
    assert (tmp_path / "runs.csv").read_text().split() == [
        "room,start,end,confidence,label",
        *["a,0,3,0.5,off", "a,3,3,0.5,on", "b,0,2,0.5,off", "b,2,3,0.5,on"],
    ]
    with pytest.raises(ValueError, match="times overlap"):
        write_segments(tmp_path / "runs.txt", *decoding)
