"""Learning curves for the journal; a bar for someone watching, or else a log line now and then."""

import logging
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from phevec.errors import SettingsError

log = logging.getLogger(__name__)

_STEPS_PER_REPORT = 50
_POINTS_PER_CURVE = 1000
_SECONDS_PER_LOG_LINE = 30


def diverged(name: str, step: int) -> SettingsError:
    return SettingsError(
        f"Training {name} diverged: its loss or weights were not finite by step {step:,}. Lower its learning_rate."
    )


class Progress:
    def __init__(self, name: str, expected_steps: int, curve: Callable[[str, int, float], None]) -> None:
        self._name, self._expected_steps, self._curve = name, expected_steps, curve
        self._bar = None
        if (sys.stderr.isatty() or "ipykernel" in sys.modules) and log.isEnabledFor(logging.INFO):
            # Imported here, since a bare GPU host has no tqdm, and no log to show either.
            from tqdm import tqdm

            self._bar = tqdm(desc=name, total=expected_steps, unit="step", leave=False)
        self._steps_per_report = max(_STEPS_PER_REPORT, expected_steps // _POINTS_PER_CURVE)
        self.step = 0
        self._unreported: list[torch.Tensor] = []
        self._points: list[tuple[str, int, float]] = []
        self._latest: dict[str, float] = {}
        self._logged_at = time.monotonic()

    def advance(self, loss: torch.Tensor) -> None:
        self.step += 1
        self._unreported.append(loss)
        if self._bar is not None:
            self._bar.update(self.step - self._bar.n)
        if len(self._unreported) == self._steps_per_report:
            self.report()

    def report(self) -> None:
        """Reading the losses makes the host wait for the device, so it is done for many steps at once."""
        if self._unreported:
            self._record("train_loss", self.step, torch.stack(self._unreported).mean().item())
            self._unreported.clear()

    def validated(self, loss: float) -> None:
        self._record("validation_loss", self.step, loss)

    def state(self) -> dict[str, Any]:
        return {"step": self.step, "points": self._points}

    def resume(self, state: dict[str, Any]) -> None:
        """The journal of a resumed run is a new one, so it gets the earlier points too."""
        self.step = state["step"]
        for point in state["points"]:
            self._record(*point)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _record(self, curve: str, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise diverged(self._name, step)
        self._curve(f"{self._name}/{curve}", step, loss)
        self._points.append((curve, step, loss))
        self._latest[curve] = loss
        summary = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in self._latest.items())
        if self._bar is not None:
            self._bar.set_postfix_str(summary, refresh=False)
        elif time.monotonic() - self._logged_at >= _SECONDS_PER_LOG_LINE:
            log.info("%s: step %s of about %s, %s", self._name, f"{step:,}", f"{self._expected_steps:,}", summary)
            self._logged_at = time.monotonic()
