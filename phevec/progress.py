"""How far long work has come: a bar on a terminal, and plain lines in a log. Short work shows nothing."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BEFORE_SHOWN = 2.0
_SECONDS_PER_REDRAW = 0.25
_SECONDS_PER_FIRST_LINE = 30.0
_SECONDS_PER_LINE_AT_MOST = 300.0
_SECONDS_TO_PACE, _STEPS_TO_PACE = 4.0, 3
_SECONDS_TO_ANNOUNCE, _SECONDS_TO_WARN = 60, 1800

bars_are_wanted = True
"""False for a log that a program reads, even if it goes to a terminal."""


class Progress:
    """Call it with the units just done, from any thread. `total` and `note` may be changed on the way."""

    def __init__(self, name: str, total: float | None, unit: str) -> None:
        self.name, self.total, self.unit, self.note = name, total, unit, ""
        self.when_paced: Callable[[float], object] | None = None
        """Called once with the seconds left, when enough work has been timed to tell."""
        self.opened = time.monotonic()
        self._lock = threading.Lock()
        self.done: float = 0
        self._steps: int = 0
        self.restart()

    def __call__(self, units: float = 1) -> None:
        with self._lock:
            self.done, self._steps, self._advanced = self.done + units, self._steps + 1, time.monotonic()
            if self.when_paced and self.is_paced and (left := self.seconds_left) is not None:
                tell, self.when_paced = self.when_paced, None
                tell(left)

    def restart(self, done: float = 0) -> None:
        """Count on from `done`, such as the steps of a checkpoint or of a warm-up, which tell nothing of the pace."""
        self.done = self._done_at_start = done
        self._started = self._advanced = time.monotonic()
        self._steps = 0

    @property
    def is_paced(self) -> bool:
        return self._steps >= _STEPS_TO_PACE and self._advanced - self._started >= _SECONDS_TO_PACE

    @property
    def seconds_left(self) -> float | None:
        """None without a pace or a total, and once the work has outlasted them."""
        done, total, advanced = self.done, self.total, self._advanced
        if not total or (timed := done - self._done_at_start) <= 0:
            return None
        left = (advanced - self._started) * (total - done) / timed - (time.monotonic() - advanced)
        return left if left > 0 else None

    def __str__(self) -> str:
        done, total, left = self.done, self.total, self.seconds_left
        parts = []
        if self.unit and (done or total):
            parts.append(f"{done:,.0f}{f' of {max(total, done):,.0f}' if total else ''} {self.unit}")
        parts.append(f"about {in_words(left)} left" if left else f"{in_words(time.monotonic() - self.opened)} so far")
        return ", ".join([*parts, self.note] if self.note else parts)


@contextmanager
def progress(name: str, total: float | None = None, unit: str = "", advice: str = "") -> Iterator[Progress]:
    """Without a `total`, only the time so far is shown. Without a `unit`, the count is not. It may be nested.

    With `advice` on how to shorten it, long work is announced as soon as its pace is known.
    """
    state = Progress(name, total, unit)
    if advice:
        state.when_paced = lambda seconds: announce(name, seconds, advice)
    with _Display.current() as display:
        display.open.append(state)
        try:
            yield state
        finally:
            display.open.remove(state)


def tracked(
    items: Iterable[T],
    name: str,
    unit: str = "",
    total: float | None = None,
    advice: str = "",
    size: Callable[[T], float] = lambda _: 1,
) -> Iterator[T]:
    """For a loop that does the work of each item. An item, such as a batch, may have a `size` of several units."""
    with progress(name, len(items) if total is None and isinstance(items, Sized) else total, unit, advice) as advance:
        for item in items:
            yield item
            advance(size(item))


def announce(work: str, seconds: float, advice: str) -> None:
    """Say how long some work will take, if that is long. Hours are a warning, which Python shows unasked."""
    if seconds >= _SECONDS_TO_ANNOUNCE:
        level = logging.WARNING if seconds >= _SECONDS_TO_WARN else logging.INFO
        log.log(level, "%s will take about %s here. %s", work, in_words(seconds), advice)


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


def is_shown() -> bool:
    """Whether anybody would see progress."""
    return _is_watched() or log.isEnabledFor(logging.INFO)


def _is_watched() -> bool:
    if not bars_are_wanted or logging.getLogger("phevec").level > logging.INFO:
        return False
    is_terminal = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return is_terminal or "ipykernel" in sys.modules


class _Display:
    """One line for all the work in hand. A thread keeps it, so that the clock moves during one long step."""

    _running: "_Display | None" = None
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.open: list[Progress] = []
        self._ended = threading.Event()

    @classmethod
    @contextmanager
    def current(cls) -> Iterator["_Display"]:
        with cls._lock:
            display = cls._running or cls()
            if is_first := cls._running is None and is_shown():
                cls._running = display
        if not is_first:
            yield display
            return
        thread = threading.Thread(target=display._draw_bars if _is_watched() else display._log_lines, daemon=True)
        thread.start()
        try:
            yield display
        finally:
            cls._running = None
            display._ended.set()
            thread.join()

    def _shown(self) -> Progress | None:
        """The outermost work whose time left is known, or else the innermost."""
        lasting = [state for state in self.open[:] if time.monotonic() - state.opened >= _SECONDS_BEFORE_SHOWN]
        return next((state for state in lasting if state.seconds_left), lasting[-1] if lasting else None)

    def _log_lines(self) -> None:
        pause = _SECONDS_PER_FIRST_LINE
        while not self._ended.wait(pause):
            if state := self._shown():
                share = f"{min(state.done / state.total, 1):.0%}, " if state.total else ""
                log.info("%s: %s%s", state.name, share, str(state))
            pause = min(pause * 1.2, _SECONDS_PER_LINE_AT_MOST)

    def _draw_bars(self) -> None:
        if self._ended.wait(_SECONDS_BEFORE_SHOWN):
            return
        try:
            from tqdm import tqdm
        except ImportError:
            # A bare GPU host has none.
            self._log_lines()
            return
        # The count of rows is given, since tqdm hides its bars on a terminal that reports none.
        with tqdm(total=1, bar_format=" ", leave=False, file=sys.stderr, nrows=20) as bar:
            while not self._ended.wait(_SECONDS_PER_REDRAW):
                # While Java starts, the descriptor leads to a file of its output.
                if _is_watched() and (state := self._shown()):
                    _redraw(bar, state)


def _redraw(bar: Any, state: Progress) -> None:
    columns = 0
    with suppress(OSError, ValueError):
        columns = os.get_terminal_size(sys.stderr.fileno()).columns
    # On a narrow terminal the name gives way to the time left.
    bar.ncols = (columns or 120) - 1
    name = state.name[: max(bar.ncols - len(str(state).removesuffix(state.note)) - 16, 12)]
    name = name.replace("{", "{{").replace("}", "}}")
    bar.n = min(state.done / state.total, 1) if state.total else 0
    bar.bar_format = name + (" {percentage:3.0f}%|{bar:10}| {desc}" if state.total else ": {desc}")
    bar.set_description_str(str(state))
