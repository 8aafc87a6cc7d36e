"""The command line's log, on standard error: plain lines, or one JSON object per line."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from phevec import progress


class _AboveBars(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with progress.above_bars():
            super().emit(record)


class _JsonFormatter(logging.Formatter):
    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "command": self._command,
            "message": record.getMessage(),
        }
        return json.dumps(entry | ({"exit_code": record.exit_code} if hasattr(record, "exit_code") else {}))


@contextmanager
def logging_to_stderr(command: str, as_json: bool) -> Iterator[None]:
    log = logging.getLogger("phevec")
    handler = _AboveBars(sys.stderr)
    if as_json:
        handler.setFormatter(_JsonFormatter(command))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Some libraries add a handler to the root logger, which would print each line again.
    log.propagate = False
    progress.bars_are_wanted = not as_json
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = progress.bars_are_wanted = True
