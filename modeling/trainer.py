"""The one training loop. It imports neither Spark nor MLflow, so it runs on a bare GPU host."""

import logging
import math
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import nn
from tqdm import tqdm

from phevec.errors import InputError, SettingsError
from phevec.modeling.networks.devices import best_device, to_device
from phevec.modeling.networks.weights import seeded

log = logging.getLogger(__name__)

Schedule = Literal["constant", "linear", "inverse-sqrt"]

_STEPS_PER_REPORT = 50
_POINTS_PER_CURVE = 1000
_SECONDS_PER_LOG_LINE = 30
_LOWEST_LINEAR_RATE = 0.02


class Curves(Protocol):
    def curve(self, name: str, step: int, value: float) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How to optimise, with AdamW. Training ends at `epochs`, at `steps` or by `patience`, whichever comes first."""

    learning_rate: float
    """The peak rate."""
    epochs: int | None = None
    steps: int | None = None
    schedule: Schedule = "constant"
    """How the rate falls after the warm-up."""
    warmup_steps: int = 0
    """Shortened to a tenth of the expected steps, so that small data reaches the peak rate too."""
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    """Applies to matrices, not to biases and norms."""
    max_gradient_norm: float | None = 1.0
    validate_every: int | None = None
    """Steps between validations. Without it, each epoch ends with one."""
    patience: int | None = 5
    """Validations in a row without a new best, after the warm-up, that end training."""
    seed: int = 0

    def expected_steps(self, steps_per_epoch: int) -> int:
        by_epochs = None if self.epochs is None else self.epochs * max(steps_per_epoch, 1)
        return min(limit for limit in (self.steps, by_epochs) if limit is not None)

    def warmup(self, expected_steps: int) -> int:
        return max(min(self.warmup_steps, expected_steps // 10), 1)

    def rate(self, step: int, expected_steps: int) -> float:
        """The learning rate of a step, counted from 1."""
        warmup = self.warmup(expected_steps)
        if step <= warmup:
            return self.learning_rate * step / warmup
        if self.schedule == "inverse-sqrt":
            return self.learning_rate * math.sqrt(warmup / step)
        if self.schedule == "linear":
            # The floor keeps a run learning if it outlasts the estimate of its length.
            left = (expected_steps - step) / max(expected_steps - warmup, 1)
            return self.learning_rate * max(left, _LOWEST_LINEAR_RATE)
        return self.learning_rate


@dataclass(frozen=True)
class Outcome:
    steps: int
    kept_step: int
    """The step whose weights the network now holds."""
    validation_loss: float | None
    """At `kept_step`. None if there was nothing to validate on, and the last weights were kept."""


def train(
    name: str,
    objective: nn.Module,
    plan: Plan,
    *,
    batches: Callable[[int], Iterable[Any]],
    steps_per_epoch: int,
    validation: Callable[[], Iterable[Any]] = tuple,
    journal: Curves,
    device: torch.device | None = None,
) -> Outcome:
    """Minimise `objective(batch)`, a mean loss, and leave the best weights on the CPU in evaluation mode.

    `batches(epoch)` gives one pass over the training data; `steps_per_epoch` may be an estimate of its length.
    `validation()` gives the same batches every time, or none. A batch is anything that `to_device` can move.
    The curves are `NAME/train_loss` and `NAME/validation_loss`.
    """
    device = device or best_device()
    expected = plan.expected_steps(steps_per_epoch)
    best = _BestWeights(objective)
    try:
        optimiser = _Optimiser(objective.to(device).train(), plan, device)
        with (
            seeded(plan.seed, device),
            closing(_Progress(name, expected, journal)) as progress,
            closing(_steps(name, plan, batches)) as steps,
        ):
            for step, batch, validate in steps:
                progress.advance(step, optimiser.step(batch, plan.rate(step, expected)))
                if not validate:
                    continue
                progress.report()
                loss = optimiser.evaluate(validation())
                if loss is not None:
                    progress.validated(loss)
                    best.offer(step, loss, counts=step > plan.warmup(expected))
                if best.failures == plan.patience:
                    break
        best.restore()
    finally:
        objective.zero_grad()
        objective.cpu().eval()
    return Outcome(step, best.step or step, best.loss)


def _steps(
    name: str, plan: Plan, batches: Callable[[int], Iterable[Any]]
) -> Generator[tuple[int, Any, bool], None, None]:
    """Each step's number and batch, and whether validation follows it, as it always does the last."""
    step = epoch = 0
    while epoch != plan.epochs:
        first = step
        for batch, ends_epoch in _marking_last(batches(epoch)):
            step += 1
            is_last = step == plan.steps or (ends_epoch and epoch + 1 == plan.epochs)
            is_due = ends_epoch if plan.validate_every is None else step % plan.validate_every == 0
            yield step, batch, is_due or is_last
            if is_last:
                return
        if step == first:
            raise InputError(f"The training people give {name} nothing to learn from. Use a larger CDM.")
        epoch += 1


def _marking_last(batches: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    held: list[Any] = []
    for batch in batches:
        if held:
            yield held.pop(), False
        held.append(batch)
    if held:
        yield held.pop(), True


class _Optimiser:
    """Takes steps without ever waiting for the device. A GPU computes in mixed precision, a CPU in float32."""

    def __init__(self, objective: nn.Module, plan: Plan, device: torch.device) -> None:
        self._objective, self._plan, self._device = objective, plan, device
        self._weights = [weight for weight in objective.parameters() if weight.requires_grad]
        groups = [
            {"params": [weight for weight in self._weights if weight.ndim > 1], "weight_decay": plan.weight_decay},
            {"params": [weight for weight in self._weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(groups, betas=plan.betas, eps=plan.epsilon, fused=True)
        # GPUs before Ampere have only float16, whose small gradients vanish unless the loss is scaled.
        is_old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._low_precision = torch.float16 if is_old_gpu else torch.bfloat16
        self._scaler = torch.GradScaler(device.type, enabled=is_old_gpu)

    def step(self, batch: Any, rate: float) -> torch.Tensor:
        for group in self._adam.param_groups:
            group["lr"] = rate
        loss = self._loss(batch)
        self._adam.zero_grad()
        self._scaler.scale(loss).backward()
        if self._plan.max_gradient_norm is not None:
            self._scaler.unscale_(self._adam)
            nn.utils.clip_grad_norm_(self._weights, self._plan.max_gradient_norm, foreach=True)
        self._scaler.step(self._adam)
        self._scaler.update()
        return loss.detach()

    def evaluate(self, batches: Iterable[Any]) -> float | None:
        """The mean of the batches' losses. An objective that draws noise draws the same every time."""
        self._objective.eval()
        with torch.no_grad(), seeded(self._plan.seed, self._device):
            losses = [self._loss(batch) for batch in batches]
        self._objective.train()
        return torch.stack(losses).mean().item() if losses else None

    def _loss(self, batch: Any) -> torch.Tensor:
        with torch.autocast(self._device.type, self._low_precision, enabled=self._device.type == "cuda"):
            return self._objective(to_device(batch, self._device)).float()


class _BestWeights:
    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._weights: dict[str, torch.Tensor] = {}
        self.step: int | None = None
        self.loss: float | None = None
        self.failures = 0

    def offer(self, step: int, loss: float, counts: bool) -> None:
        if self.loss is None or loss < self.loss:
            self._weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
            self.step, self.loss, self.failures = step, loss, 0
        elif counts:
            self.failures += 1

    def restore(self) -> None:
        if self._weights:
            self._network.load_state_dict(self._weights)


class _Progress:
    """Curves for the journal; a bar for someone watching, or else a log line now and then."""

    def __init__(self, name: str, expected_steps: int, journal: Curves) -> None:
        self._name, self._expected_steps, self._journal = name, expected_steps, journal
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(desc=name, total=expected_steps, unit="step", disable=not is_watched, leave=False)
        self._steps_per_report = max(_STEPS_PER_REPORT, expected_steps // _POINTS_PER_CURVE)
        self._step = 0
        self._unreported: list[torch.Tensor] = []
        self._latest: dict[str, float] = {}
        self._logged_at = time.monotonic()

    def advance(self, step: int, loss: torch.Tensor) -> None:
        self._step = step
        self._unreported.append(loss)
        self._bar.update()
        if len(self._unreported) == self._steps_per_report:
            self.report()

    def report(self) -> None:
        """Reading the losses makes the host wait for the device, so it is done for many steps at once."""
        if self._unreported:
            self._record("train_loss", torch.stack(self._unreported).mean().item())
            self._unreported.clear()

    def validated(self, loss: float) -> None:
        self._record("validation_loss", loss)

    def close(self) -> None:
        self._bar.close()

    def _record(self, curve: str, loss: float) -> None:
        if not math.isfinite(loss):
            raise SettingsError(
                f"Training {self._name} diverged: its {curve.replace('_', ' ')} is not finite by step {self._step:,}. "
                "Lower its learning_rate."
            )
        self._journal.curve(f"{self._name}/{curve}", self._step, loss)
        self._latest[curve] = loss
        summary = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in self._latest.items())
        self._bar.set_postfix_str(summary, refresh=False)
        if self._bar.disable and time.monotonic() - self._logged_at >= _SECONDS_PER_LOG_LINE:
            log.info("%s: step %s of about %s, %s", self._name, f"{self._step:,}", f"{self._expected_steps:,}", summary)
            self._logged_at = time.monotonic()
