"""The one training loop. It imports only PyTorch, NumPy and pyarrow, so it runs on a bare GPU host."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from phevec.errors import InputError
from phevec.modeling.layers.weights import seeded
from phevec.modeling.training import checkpoint
from phevec.modeling.training.curves import Curves, diverged
from phevec.modeling.training.devices import best_device, prefetched
from phevec.modeling.training.forecast import StageTime
from phevec.modeling.training.optimiser import Optimiser
from phevec.modeling.training.plan import Plan
from phevec.modeling.training.process_group import ProcessGroup
from phevec.progress import Progress, progress

if TYPE_CHECKING:
    from phevec.modeling.method import Journal

__all__ = ["Plan", "TrainingResult", "train"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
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
    sharded: bool = False,
    steps_per_epoch: int,
    validation: Callable[[], Iterable[Any]] = tuple,
    journal: "Journal",
    device: torch.device | None = None,
) -> TrainingResult:
    """Minimise `objective(batch)`, a mean loss, and leave the best weights on the CPU in evaluation mode.

    `batches(epoch)` gives one pass over the training data, the same whenever it is asked for that epoch;
    `steps_per_epoch` may be an estimate of its length. `validation()` gives the same batches every time, or none.
    A batch is anything that `to_device` can move. The curves are `NAME/train_loss` and `NAME/validation_loss`.
    If the journal holds a checkpoint called `name`, training goes on from it and ends as it would have.

    Each step takes one batch from every rank. Ranks take turns at `batches`, unless those are `sharded`.
    """
    device, ranks = device or best_device(), ProcessGroup.current()
    plan = plan.enlarged(ranks.size)
    expected_steps = plan.expected_steps(math.ceil(steps_per_epoch / ranks.size))

    def ahead(own: Iterable[Any]) -> Iterable[Any]:
        # On a CPU, a thread that prepares batches would only take a core from the network.
        return prefetched(own, device) if device.type == "cuda" else own

    def rounds(epoch: int) -> Iterator[tuple[Any, int]]:
        return ranks.rounds(ahead(batches(epoch) if sharded else islice(batches(epoch), ranks.rank, None, ranks.size)))

    def tell_pace(seconds: float, steps_done: int) -> None:
        forecast.timed(name, StageTime(seconds, (expected_steps - steps_done) * plan.enlarged_by, plan.steps_setting))

    forecast = journal.forecast
    title = f"{'Timing' if forecast.is_rehearsing else 'Training'} {name}"
    try:
        with seeded(plan.seed + ranks.rank, device), progress(title, expected_steps, "steps") as shown:
            curves = Curves(name, expected_steps, journal.curve, shown)
            shown.when_paced = lambda seconds: tell_pace(seconds, curves.step)
            loop = _TrainingLoop(name, objective.to(device).train(), plan, expected_steps, curves, journal, device)
            if saved := journal.load_checkpoint(name):
                loop.resume(checkpoint.from_bytes(saved))
            if forecast.is_rehearsing:
                loop.rehearse(rounds, shown)
                # The real run takes these steps again.
                tell_pace((shown.seconds_left or 0) * expected_steps / max(expected_steps - curves.step, 1), 0)
                return TrainingResult(curves.step, curves.step, None)
            if not loop.position.is_finished:
                loop.train(rounds, lambda: ahead(validation()))
                loop.finish()
    finally:
        objective.zero_grad()
        objective.cpu().eval()
    forecast.ended(name)
    return TrainingResult(curves.step, loop.best.step or curves.step, loop.best.loss)


@dataclass
class _Position:
    epoch: int = 0
    steps_before_epoch: int = 0
    is_finished: bool = False


@dataclass
class _Best:
    """The best validation so far, and how many since then have failed to beat it."""

    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    step: int | None = None
    loss: float | None = None
    failures: int = 0


class _TrainingLoop:
    def __init__(
        self,
        name: str,
        objective: nn.Module,
        plan: Plan,
        expected_steps: int,
        curves: Curves,
        journal: "Journal",
        device: torch.device,
    ) -> None:
        self._name, self._objective, self._plan, self._expected_steps = name, objective, plan, expected_steps
        self._curves, self._journal = curves, journal
        # The batch size depends on the device, so a checkpoint resumes only with the same steps and rate.
        self._pace = [expected_steps, plan.learning_rate]
        self._optimiser = Optimiser(objective, plan, device)
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            self._generators["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        self._saved_at = time.monotonic()
        self.position = _Position()
        self.best = _Best()

    def train(self, batches: Callable[[int], Iterable[Any]], validation: Callable[[], Iterable[Any]]) -> None:
        with closing(self._steps(batches)) as steps:
            for step, (batch, active), is_validated in steps:
                if step <= self._curves.step:
                    continue
                rate = self._plan.rate(step, self._expected_steps)
                self._curves.advance(self._optimiser.step(batch, rate, active))
                if is_validated:
                    self._validate(validation())
                if self.best.failures == self._plan.patience:
                    return
                if time.monotonic() - self._saved_at >= self._journal.checkpoint_seconds:
                    self._save()

    def rehearse(self, batches: Callable[[int], Iterable[Any]], shown: Progress) -> None:
        """Take steps until rank 0 knows its pace."""
        with closing(self._steps(batches)) as steps:
            for step, (batch, active), _ in islice(steps, max(self._expected_steps // 20, 5)):
                self._curves.advance(self._optimiser.step(batch, self._plan.rate(step, self._expected_steps), active))
                if ProcessGroup.current().broadcast_from_rank_zero(shown.is_paced):
                    return

    def finish(self) -> None:
        if self.best.weights:
            self._objective.load_state_dict(self.best.weights)
        if not all(weight.isfinite().all() for weight in self._objective.parameters()):
            raise diverged(self._name, self._curves.step)
        self.best.weights = {}
        self.position.is_finished = True
        self._save()

    def resume(self, state: dict[str, Any]) -> None:
        if not state["position"]["is_finished"] and state.get("pace") != self._pace:
            log.info("%s: starting again, since the interrupted run had batches of another size", self._name)
            return
        self.position, self.best = _Position(**state["position"]), _Best(**state["best"])
        self._objective.load_state_dict(state["weights"])
        self._curves.resume(state["progress"])
        if self.position.is_finished:
            log.info("%s: taken from an interrupted run, which had finished it", self._name)
            return
        log.info("%s: resuming an interrupted run after step %s", self._name, f"{self._curves.step:,}")
        self._optimiser.resume(state["optimiser"])
        # The checkpoint is rank 0's, and the other ranks must not draw its dropout.
        for kind in () if ProcessGroup.current().rank else self._generators.keys() & state["generators"].keys():
            self._generators[kind].set_state(state["generators"][kind])

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if ProcessGroup.current().rank:
            return
        state = {
            "pace": self._pace,
            "position": vars(self.position),
            "best": vars(self.best),
            "weights": self._objective.state_dict(),
            "progress": self._curves.state(),
        }
        if not self.position.is_finished:
            state["optimiser"] = self._optimiser.state()
            state["generators"] = {kind: generator.get_state() for kind, generator in self._generators.items()}
        self._journal.save_checkpoint(self._name, checkpoint.to_bytes(state))

    def _validate(self, batches: Iterable[Any]) -> None:
        self._curves.report()
        loss, step = self._optimiser.evaluate(batches), self._curves.step
        if loss is None:
            return
        self._curves.validated(loss)
        if self.best.loss is None or loss < self.best.loss:
            weights = {name: tensor.clone() for name, tensor in self._objective.state_dict().items()}
            self.best = _Best(weights, step, loss)
        elif step > self._plan.warmup(self._expected_steps):
            self.best.failures += 1

    def _steps(self, batches: Callable[[int], Iterable[Any]]) -> Generator[tuple[int, Any, bool], None, None]:
        """From the start of the current epoch: each step, its batch, and whether validation follows it."""
        plan, position = self._plan, self.position
        while True:
            step = position.steps_before_epoch
            for batch, following in pairwise(chain(batches(position.epoch), [None])):
                step, ends_epoch = step + 1, following is None
                is_last = step == plan.steps or (ends_epoch and position.epoch + 1 == plan.epochs)
                is_due = ends_epoch if plan.validate_every is None else step % plan.validate_every == 0
                yield step, batch, is_due or is_last
                if is_last:
                    return
            if step == position.steps_before_epoch:
                raise InputError(f"The training people give {self._name} nothing to learn from. Use a larger CDM.")
            position.epoch, position.steps_before_epoch = position.epoch + 1, step
