"""Muon for the head's matrices. torch's own works in bfloat16, which is slow on most CPUs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from plotllm.training.optimiser import OptimiserSettings

NARROWEST = 24  # a matrix with a shorter side trains with AdamW
MOMENTUM = 0.95
QUINTIC = 3.4445, -4.775, 2.0315  # five rounds of this polynomial bring every singular value near one


class HeadOptimiser(OptimiserSettings):
    def build(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        wide = [each for each in module.parameters() if each.ndim == 2 and min(each.shape) >= NARROWEST]
        rest = [each for each in module.parameters() if each.ndim != 2 or min(each.shape) < NARROWEST]
        return [
            torch.optim.AdamW(rest, self.rate, weight_decay=0, fused=True),
            Muon(wide, self.rate, self.weight_decay),
        ]


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
                direction = _orthogonal(matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(
                    direction, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5
                )  # as large as AdamW's


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(
            x, torch.addmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2]), x, beta=QUINTIC[0]
        )
    return x
