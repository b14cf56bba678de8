import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.tables import FIRST_ROW, OPTIONS, best_position, columns

LABEL = f"label {OPTIONS} --labels answers.csv"


def asked(dialogue):
    return [int(row) - FIRST_ROW for row in re.findall(r"Row (\d+) \[out/in\]: ", dialogue)]


def saved():
    file = columns(Path("answers.csv").read_text())
    return {
        int(row) - FIRST_ROW: word for row, word in zip(file["row"], file["label"], strict=True)
    }


def test_each_question_allows_for_answers_skips_and_undoing(bshmm):
    dialogue = bshmm(LABEL, typed="undo\nOUT\nu\nin\nmaybe\n\n?\nquit\nin\n").out
    first = best_position({})
    second = best_position({first: "in"})
    third = best_position({first: "in"}, [second])
    fourth = best_position({first: "in"}, [second, third])
    undone = best_position({first: "out"})
    assert asked(dialogue) == [first, first, undone, first, second, second, third, fourth]
    assert saved() == {first: "in", third: "?"}
    assert f"> {first + FIRST_ROW} " in dialogue

    # A skipped row is asked again in the next run, and one answered with ? is not.
    assert asked(bshmm(f"{LABEL} --budget 1", typed="out\nout\n").out) == [second]
    assert saved() == {first: "in", third: "?", second: "out"}


def test_the_questions_end_with_the_rows(bshmm):
    dialogue = bshmm(LABEL, typed="in\n" * 20).out
    assert sorted(asked(dialogue)) == sorted(saved()) == list(range(18))
    assert "No row is left" in dialogue


def test_a_killed_terminal_session_has_lost_no_answer_and_resumes(bshmm):
    pty = pytest.importorskip("pty")
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "bshmm_jax", *LABEL.split()]
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    screen, answers = "", ["in", "out", "in"]
    try:
        for count, answer in enumerate([*answers, None], 1):
            while len(asked(screen)) < count:
                shown = os.read(keyboard, 4096)
                assert shown, screen
                screen += shown.decode()
            if answer:
                os.write(keyboard, f"{answer}\n".encode())
    finally:
        process.kill()
        os.close(keyboard)
    assert process.wait() == -signal.SIGKILL
    *answered, pending = asked(screen)
    assert saved() == dict(zip(answered, answers, strict=True))

    dialogue = bshmm(LABEL).out
    assert dialogue.startswith("3 labels so far")
    assert asked(dialogue) == [pending]
