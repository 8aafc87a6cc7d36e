"""What a job logs to MLflow. It is kept in full, so that what the server misses can be sent later."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Field

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 10


def milliseconds() -> int:
    return int(time.time() * 1000)


class RunRecord(BaseModel, ser_json_inf_nan="constants"):
    name: str
    started: int = Field(default_factory=milliseconds)
    run_id: str | None = None
    """None until the store has heard of the run."""
    params: dict[str, str] = Field(default_factory=dict)
    metrics: list[tuple[str, float, int, int]] = Field(default_factory=list)
    """Name, value, time and step."""
    figures: dict[str, float] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    status: str | None = None
    ended: int | None = None
    params_sent: int = 0
    metrics_sent: int = 0


class Run:
    """One MLflow run, as a method's `Journal`. `offer` sends what it can of the record, and never raises."""

    def __init__(self, record: RunRecord, offer: Callable[[RunRecord], object]) -> None:
        self.record, self.figures, self.notes = record, record.figures, record.notes
        self._offer = offer
        self._flushed = time.monotonic()

    def curve(self, name: str, step: int, value: float) -> None:
        if math.isfinite(value):
            self.record.metrics.append((name, float(value), milliseconds(), int(step)))
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def figure(self, name: str, value: float) -> None:
        self.figures[name] = float(value)
        self.curve(name, 0, value)

    def note(self, text: str) -> None:
        log.info("%s", text)
        self.notes.append(text)
        self.flush()

    def params(self, values: Mapping[str, Any]) -> None:
        """Nested mappings get dotted names."""
        self.record.params |= {name: str(value) for name, value in _flatten(values)}
        self.flush()

    def flush(self) -> None:
        self._offer(self.record)
        self._flushed = time.monotonic()


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
