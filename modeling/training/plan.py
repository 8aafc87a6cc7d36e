"""How long to train, and at what rate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from phevec.histories import PEOPLE_PER_GROUP
from phevec.modeling.training.devices import largest_batch_factor
from phevec.modeling.training.process_group import ProcessGroup

Schedule = Literal["constant", "linear", "inverse-sqrt"]

_LOWEST_LINEAR_RATE = 0.02
_FEWEST_STEPS, _FEWEST_STEPS_PER_EPOCH = 5000, 200


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How to optimise, with AdamW. Training ends at `epochs`, at `steps` or by `patience`, whichever comes first."""

    learning_rate: float
    """The peak rate."""
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    """Multiplies the rate of the weights whose names start with a key."""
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
    steps_setting: str = "steps"
    """The method's setting that gives `steps`, to tell a user who would wait long."""
    enlarged_by: int = 1

    def enlarged(self, factor: int) -> Self:
        """For batches `factor` times as large: the same data in fewer steps, with Adam's rate scaled by the root."""

        def fewer(steps: int | None) -> int | None:
            return steps and math.ceil(steps / factor)

        return replace(
            self,
            learning_rate=self.learning_rate * math.sqrt(factor),
            enlarged_by=self.enlarged_by * factor,
            steps=fewer(self.steps),
            warmup_steps=fewer(self.warmup_steps) or 0,
            validate_every=fewer(self.validate_every),
        )

    def batch_factor(self, wanted: int | None, steps_per_epoch: int, people: int) -> int:
        """What to multiply the batch size by: `wanted`, or the most that fits the GPU and leaves enough steps.

        A batch never spans two row groups, which caps the factor too.
        """
        room = min(self.expected_steps(steps_per_epoch) // _FEWEST_STEPS, steps_per_epoch // _FEWEST_STEPS_PER_EPOCH)
        factor = wanted or min(room, int(ProcessGroup.current().broadcast_from_rank_zero(largest_batch_factor())))
        return max(min(factor, round(steps_per_epoch * min(PEOPLE_PER_GROUP / people, 1))), 1)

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
