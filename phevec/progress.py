"""How far long work has come: a bar on a terminal, and plain lines in a log. Short work shows nothing."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

log = logging.getLogger(__name__)

_SECONDS_BEFORE_BAR = 2.0
_SECONDS_PER_REDRAW = 0.25
_SECONDS_PER_FIRST_LINE = 30.0
_SECONDS_PER_LINE_AT_MOST = 300.0

bars_are_wanted = True
"""False for a log that a program reads, even if it goes to a terminal."""


class Progress:
    """Call it with the units just done, from any thread. `total` and `note` may be changed on the way."""

    def __init__(self, name: str, total: float | None, unit: str) -> None:
        self.name, self.total, self.unit, self.note = name, total, unit, ""
        self.done = self._done_at_start = 0.0
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, units: float = 1) -> None:
        with self._lock:
            self.done += units

    def restart(self, done: float = 0) -> None:
        """Count on from `done`, such as the steps of a checkpoint, which tell nothing of the pace."""
        with self._lock:
            self.done = self._done_at_start = done
            self._started = time.monotonic()

    def __str__(self) -> str:
        done, total, elapsed = self.done, self.total, time.monotonic() - self._started
        parts = []
        if self.unit and (done or total):
            parts.append(f"{done:,.0f}{f' of {max(total, done):,.0f}' if total else ''} {self.unit}")
        if total and self._done_at_start < done < total:
            parts.append(f"about {in_words(elapsed * (total - done) / (done - self._done_at_start))} left")
        else:
            parts.append(f"{in_words(elapsed)} so far")
        return ", ".join([*parts, self.note] if self.note else parts)


@contextmanager
def progress(name: str, total: float | None = None, unit: str = "") -> Iterator[Progress]:
    """Without a `total`, only the time so far is shown. Without a `unit`, the count is not."""
    state, ended = Progress(name, total, unit), threading.Event()
    show = _draw_bar if _is_watched() else _log_lines if log.isEnabledFor(logging.INFO) else None
    if show is None:
        yield state
        return
    # A thread shows it, so that the clock moves during one long step.
    thread = threading.Thread(target=show, args=(state, ended), name="progress", daemon=True)
    thread.start()
    try:
        yield state
    finally:
        ended.set()
        thread.join()


@contextmanager
def above_bars() -> Iterator[None]:
    """What is written to the terminal inside this does not tear a bar."""
    tqdm = getattr(sys.modules.get("tqdm"), "tqdm", None)
    with tqdm.external_write_mode(sys.stderr) if tqdm and _is_watched() else nullcontext():
        yield


def in_words(seconds: float) -> str:
    """Rounded as a person would: `40 seconds`, `12 minutes`, `5.2 hours`."""
    if seconds < 90:
        return "1 second" if seconds < 1.5 else f"{seconds:.0f} seconds"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{round(seconds / 3600, 1):g} hours" if seconds < 48 * 3600 else f"{round(seconds / 86400, 1):g} days"


def _is_watched() -> bool:
    if not bars_are_wanted or logging.getLogger("phevec").level > logging.INFO:
        return False
    is_terminal = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return is_terminal or "ipykernel" in sys.modules


def _log_lines(state: Progress, ended: threading.Event) -> None:
    pause = _SECONDS_PER_FIRST_LINE
    while not ended.wait(pause):
        share = f"{min(state.done / state.total, 1):.0%}, " if state.total else ""
        log.info("%s: %s%s", state.name, share, str(state))
        pause = min(pause * 1.5, _SECONDS_PER_LINE_AT_MOST)


def _draw_bar(state: Progress, ended: threading.Event) -> None:
    if ended.wait(_SECONDS_BEFORE_BAR):
        return
    try:
        from tqdm import tqdm
    except ImportError:
        # A bare GPU host has none.
        _log_lines(state, ended)
        return
    # The count of rows is given, since tqdm hides its bars on a terminal that reports none.
    with tqdm(total=1, bar_format=" ", leave=False, file=sys.stderr, nrows=20) as bar:
        _redraw(bar, state)
        while not ended.wait(_SECONDS_PER_REDRAW):
            _redraw(bar, state)


def _redraw(bar: Any, state: Progress) -> None:
    columns = 0
    with suppress(OSError, ValueError):
        columns = os.get_terminal_size(sys.stderr.fileno()).columns
    name = state.name.replace("{", "{{").replace("}", "}}")
    bar.ncols = (columns or 120) - 1
    bar.n = min(state.done / state.total, 1) if state.total else 0
    bar.bar_format = name + (" {percentage:3.0f}%|{bar:10}| {desc}" if state.total else ": {desc}")
    bar.set_description_str(str(state))
