"""A network's steps and losses, for the journal and for whoever watches."""

import math
from collections.abc import Callable
from typing import Any

import torch

from phevec.errors import SettingsError
from phevec.progress import Progress

_STEPS_PER_REPORT = 50
_POINTS_PER_CURVE = 1000
_STEPS_TO_WARM_UP = 2
"""These also open the stream, replay it up to a checkpoint and load kernels, so the pace is taken after them."""


def diverged(name: str, step: int) -> SettingsError:
    return SettingsError(
        f"Training {name} diverged: its loss or weights were not finite by step {step:,}. Lower its learning_rate."
    )


class Curves:
    def __init__(
        self, name: str, expected_steps: int, curve: Callable[[str, int, float], None], shown: Progress
    ) -> None:
        self._name, self._curve, self._shown = name, curve, shown
        self._steps_per_report = max(_STEPS_PER_REPORT, expected_steps // _POINTS_PER_CURVE)
        self.step = self._steps_here = 0
        self._unreported: list[torch.Tensor] = []
        self._points: list[tuple[str, int, float]] = []
        self._latest: dict[str, float] = {}

    def advance(self, loss: torch.Tensor) -> None:
        self.step += 1
        self._unreported.append(loss)
        self._shown()
        self._steps_here += 1
        if self._steps_here == _STEPS_TO_WARM_UP:
            self._shown.restart(self.step)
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
        self._shown.restart(self.step)
        for point in state["points"]:
            self._record(*point)

    def _record(self, curve: str, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            raise diverged(self._name, step)
        self._curve(f"{self._name}/{curve}", step, loss)
        self._points.append((curve, step, loss))
        self._latest[curve] = loss
        self._shown.note = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in self._latest.items())
