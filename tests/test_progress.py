import logging
import re
import sys
import time
from types import SimpleNamespace

import pexpect
import pytest

from phevec import progress as module
from phevec.progress import Progress, in_words, progress, tracked

WORK = """
import logging, sys, types
from phevec import progress as module
from phevec.jobs.cli.logs import logging_to_stderr
now = [0]
module.time = types.SimpleNamespace(monotonic=lambda: now[0])
module._SECONDS_BEFORE_SHOWN = module._SECONDS_PER_FIRST_LINE = 0.01
with logging_to_stderr("embed", sys.argv[1] == "json"), module.progress("Encoding", 4000, "people") as advance:
    now[0] = 100
    advance(1000)
    input()
    logging.getLogger("phevec").info("A line of the log")
"""


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return now


def on_a_terminal(log_format, awaited, **options):
    child = pexpect.spawn(sys.executable, ["-c", WORK, log_format], encoding="utf-8", timeout=120, **options)
    child.setecho(False)
    child.expect(awaited)
    shown = child.before + child.after
    child.sendline()
    return shown + child.read()


def screen(written):
    """What stays visible, once each carriage return has written over its line."""
    lines = []
    for line in written.split("\n"):
        visible = ""
        for part in line.split("\r"):
            visible = part + visible[len(part) :]
        lines.append(visible.rstrip())
    return [line for line in lines if line]


@pytest.mark.parametrize("dimensions", [(24, 80), (0, 0)])
def test_a_terminal_gets_a_bar_with_the_time_left_that_tears_no_line(dimensions, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    bar = r"Encoding  25%\|.{10}\| 1,000 of 4,000 people, about 5 minutes left"
    assert screen(on_a_terminal("text", bar, dimensions=dimensions)) == ["A line of the log"]


def test_a_json_log_gets_no_bar_even_on_a_terminal():
    shown = on_a_terminal("json", "1,000 of 4,000 people")
    assert all(re.fullmatch(r"\{[ -~]*\}", line) for line in shown.strip().split("\r\n"))


def test_a_log_gets_plain_lines_and_standard_output_nothing(clock, caplog, capsys, monkeypatch):
    monkeypatch.setattr(module, "_SECONDS_PER_FIRST_LINE", 0.01)
    monkeypatch.setattr(module, "_SECONDS_BEFORE_SHOWN", 0)
    with caplog.at_level(logging.INFO, "phevec"), progress("train"), progress("Training", 200, "steps") as advance:
        clock[0] = 100
        advance.note = "loss 0.5"
        advance(50)
        deadline = time.monotonic() + 120
        while "25%" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
    assert caplog.messages[-1] == "Training: 25%, 50 of 200 steps, about 5 minutes left, loss 0.5"
    assert capsys.readouterr() == ("", "")


def test_short_work_shows_nothing(caplog, capsys, monkeypatch):
    monkeypatch.setattr(module, "_SECONDS_BEFORE_SHOWN", 600)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with caplog.at_level(logging.INFO, "phevec"), progress("Encoding", 2) as advance:
        advance(2)
    assert (caplog.text, *capsys.readouterr()) == ("", "", "")


def test_the_steps_of_a_checkpoint_do_not_count_towards_the_pace(clock):
    resumed = Progress("Training", 1000, "steps")
    resumed.restart(800)
    clock[0] = 600
    resumed(100)
    assert str(resumed) == "900 of 1,000 steps, about 10 minutes left"


@pytest.mark.parametrize(
    ("seconds_per_batch", "said"),
    [(0.5, []), (2, [("INFO", "3 minutes")]), (200, [("WARNING", "5.4 hours")])],
)
def test_long_work_is_announced_once_with_what_shortens_it(clock, caplog, seconds_per_batch, said):
    with caplog.at_level(logging.INFO, "phevec"):
        for _ in tracked(range(100), "Encoding", advice="Take a smaller model."):
            clock[0] += seconds_per_batch
    expected = [(level, f"Encoding will take about {time} here. Take a smaller model.") for level, time in said]
    assert [(record.levelname, record.message) for record in caplog.records] == expected


def test_times_are_rounded_as_a_person_would():
    expected = {0.2: "1 second", 41.4: "41 seconds", 700: "12 minutes", 18_000: "5 hours", 260_000: "3 days"}
    assert {seconds: in_words(seconds) for seconds in expected} == expected
