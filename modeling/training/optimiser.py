"""Single steps of training and of validation."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from phevec.modeling.layers.weights import seeded
from phevec.modeling.training.devices import to_device
from phevec.modeling.training.plan import Plan
from phevec.modeling.training.process_group import ProcessGroup

_LARGE_MATRIX = 100_000


class Optimiser:
    """Takes steps without ever waiting for the device. It computes in mixed precision wherever that is faster."""

    def __init__(self, objective: nn.Module, plan: Plan, device: torch.device) -> None:
        self._objective, self._plan, self._device = objective, plan, device
        self._ranks = ProcessGroup.current()
        self._weights = [weight for weight in objective.parameters() if weight.requires_grad]
        alike: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, weight in objective.named_parameters():
            if weight.requires_grad:
                factor = math.prod(value for start, value in plan.rate_factors.items() if name.startswith(start))
                alike.setdefault((factor, plan.weight_decay if weight.ndim > 1 else 0.0), []).append(weight)
        groups = [
            {"params": found, "factor": factor, "weight_decay": decay} for (factor, decay), found in alike.items()
        ]
        self._adam = torch.optim.AdamW(groups, betas=plan.betas, eps=plan.epsilon, fused=True)
        # GPUs before Ampere have only float16, whose small gradients vanish unless the loss is scaled.
        is_old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._low_precision = torch.float16 if is_old_gpu else torch.bfloat16
        self._is_mixed = device.type == "cuda" or _gains_on_cpu(objective)
        self._scaler = torch.GradScaler(device.type, enabled=is_old_gpu)

    def step(self, batch: Any, rate: float, active: int = 1) -> torch.Tensor:
        """In a process group, `active` ranks have a batch, and this one's may be None."""
        for group in self._adam.param_groups:
            group["lr"] = rate * group["factor"]
        self._adam.zero_grad()
        loss = torch.zeros((), device=self._device, requires_grad=True) if batch is None else self._loss(batch)
        self._scaler.scale(loss).backward()
        if self._ranks.size > 1:
            loss = self._averaged(loss.detach(), active)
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
        return self._ranks.broadcast_from_rank_zero(torch.stack(losses).mean().item()) if losses else None

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict()["state"], "scaler": self._scaler.state_dict()}

    def resume(self, state: dict[str, Any]) -> None:
        moments = {int(number): moment for number, moment in state["adam"].items()}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])

    def _averaged(self, loss: torch.Tensor, active: int) -> torch.Tensor:
        """Gives every rank the mean gradient, in one all-reduce, and returns the mean loss."""
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._weights]
        flat = self._ranks.all_reduce(torch.cat([part.flatten() for part in (*gradients, loss)])).div_(active)
        for weight, part in zip(self._weights, flat[:-1].split([one.numel() for one in gradients]), strict=True):
            weight.grad = part.view_as(weight)
        return flat[-1].clone()

    def _loss(self, batch: Any) -> torch.Tensor:
        with torch.autocast(self._device.type, self._low_precision, enabled=self._is_mixed):
            return self._objective(to_device(batch, self._device)).float()


def _gains_on_cpu(objective: nn.Module) -> bool:
    """Mixed precision needs bfloat16 instructions, and matrices large enough to repay the conversions."""
    largest = max((part.weight.numel() for part in objective.modules() if isinstance(part, nn.Linear)), default=0)
    return largest >= _LARGE_MATRIX and torch.cpu.get_capabilities().get("avx512_bf16", False)
